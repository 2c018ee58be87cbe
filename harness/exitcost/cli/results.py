"""Showing the rows of a command that measured."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from exitcost.advice.answers import answers, by_workload
from exitcost.advice.rules import advise
from exitcost.analysis.scaling import load_curves, scalings
from exitcost.analysis.summary import Summary
from exitcost.cli.console import Terminal
from exitcost.core.settings import Storage, describe
from exitcost.core.terms import Evidence, Mode
from exitcost.emulation.emulator import NO_SECURITY
from exitcost.errors import ExitcostError
from exitcost.experiments.job import Job
from exitcost.experiments.sweep import ASSUMED_RUN_S, expected_seconds
from exitcost.manifests.risks import ALLOWED_IS_UNPROTECTED, EXITLESS_IS_INSECURE
from exitcost.model.machine_profile import MachineProfile
from exitcost.reporting import tables
from exitcost.reporting.machines import machines_table
from exitcost.reporting.rows import rows_json
from exitcost.reporting.verdicts import scaling_table, targets_table
from exitcost.results.store import Store
from exitcost.results.targets import keep_targets
from exitcost.verdicts.targets import Judged, Target, judge_all


def note_caveats(terminal: Terminal, rows: Sequence[Summary]) -> None:
    """What these runs did not protect."""
    ran = [row for row in rows if row.ok]
    if any(row.evidence == Evidence.EMULATED for row in ran):
        terminal.note(NO_SECURITY)
    if any(row.settings.storage == Storage.ALLOWED for row in ran):
        terminal.note(f'Storage is "allowed", and {ALLOWED_IS_UNPROTECTED}.')
    if any(row.rpc_threads for row in ran):
        terminal.note(f"{EXITLESS_IS_INSECURE}.")


def parse_targets(texts: Sequence[str]) -> list[Target]:
    """Before anything runs, so that nothing runs in vain."""
    return list(map(Target.parse, texts))


def judge_and_keep(
    terminal: Terminal, targets: Sequence[Target], rows: Sequence[Summary], out: Path
) -> list[Judged]:
    """The report of `out` will judge them too."""
    keep_targets(Store(out).folder, [target.text for target in targets])
    if targets and all(row.mode != Mode.SGX for row in rows):
        terminal.note("No enclave ran, so --require cannot pass. Add sgx to --mode.")
    return judge_all(targets, rows)


def show_rows(
    terminal: Terminal,
    rows: Sequence[Summary],
    out: Path,
    as_json: bool,
    targets: Sequence[Target],
    *,
    cpu: bool = False,
) -> list[Judged]:
    """Tables, the breakdown, advice and the verdicts on `targets`, or their JSON."""
    note_caveats(terminal, rows)
    verdicts, sizes, page = judge_and_keep(terminal, targets, rows, out), scalings(rows), None
    if load_curves(rows):
        from exitcost.report_page.report import write_report  # matplotlib is slow to import

        try:
            page = write_report([out], None)
        except ExitcostError as error:
            terminal.note(f"The load curve was not drawn: {error}")
    if as_json:
        more = {"targets": list(map(asdict, verdicts)), "scaling": list(map(asdict, sizes))}
        terminal.json({"results": rows_json(rows), **more, "out": str(out)})
        return verdicts
    groups = by_workload(rows)
    for group in groups:
        terminal.table(tables.results_table(group, cpu=cpu))
        terminal.table(tables.metrics_table(group))
        terminal.table(machines_table(group))
        for answer in answers(group):
            terminal.table(tables.breakdown_table(answer.row, group))
    advice = {i.id: i for group in groups for row in reversed(group) for i in advise(row, group)}
    terminal.advice(advice.values())
    if advice:
        terminal.say()
    terminal.table(scaling_table(sizes))
    terminal.table(targets_table(verdicts, rows))
    terminal.say(f"Results are in {out}" + (f", and the load curve in {page}." if page else "."))
    return verdicts


def show_plan(
    terminal: Terminal, jobs: Sequence[Job], profile: MachineProfile, as_json: bool
) -> None:
    """What a sweep would run."""
    plan = [
        {
            "app": job.workload.name,
            "knobs": job.workload.knobs,
            "mode": v.mode,
            "settings": dict(v.settings),
            "runs": job.runs,
        }
        for job in jobs
        for v in job.variants
    ]
    total, length = (
        sum(job.runs * len(job.variants) for job in jobs),
        expected_seconds(jobs, profile),
    )
    if as_json:
        terminal.json({"plan": plan, "runs": total, "expected_s": length, "evidence": "estimated"})
        return
    cells = [
        [describe(job.workload.knobs), v.mode, describe(v.settings), str(job.runs)]
        for job in jobs
        for v in job.variants
    ]
    note = (
        f"{total:,} runs: an estimated {length / 60:.1f} minutes if the program takes "
        f"{ASSUMED_RUN_S:g} s, and {total:,} s more for each further second."
    )
    terminal.table(
        tables.Table(
            f"Plan for {jobs[0].workload.name}",
            ["knobs", "mode", "settings", "runs>"],
            cells,
            [note],
        ).without_empty_columns()
    )
