"""What run, estimate and sweep print: the answer first, and the details with --verbose."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from exitcost.advice.answers import answers, by_workload
from exitcost.advice.rules import advise
from exitcost.analysis.precision import runs_needed
from exitcost.analysis.scaling import load_curves, scalings
from exitcost.analysis.summary import Summary
from exitcost.cli.console import Terminal
from exitcost.cli.layout import unbroken
from exitcost.cli.next_step import NextStep, on_same_program, quoted, step
from exitcost.cli.parameters import Arguments
from exitcost.core.settings import describe
from exitcost.core.terms import Mode, Status
from exitcost.errors import ExitcostError
from exitcost.experiments.job import Job
from exitcost.experiments.sweep import ASSUMED_RUN_S, expected_seconds
from exitcost.host.gramine import find_gramine
from exitcost.model.machine_profile import MachineProfile
from exitcost.reporting import tables
from exitcost.reporting.headline import (
    Headline,
    caveats,
    headline,
    leading_slowdown,
    trouble,
    warnings,
)
from exitcost.reporting.machines import machines_table
from exitcost.reporting.rows import rows_json
from exitcost.reporting.verdicts import (
    point_name,
    scaling_table,
    sweep_table,
    target_text,
    targets_table,
)
from exitcost.results.store import Store
from exitcost.results.targets import keep_targets
from exitcost.verdicts.targets import Judged, Target, judge_all

_NOT_WORTH_TUNING = 1.1
"""Below this slowdown, the next step is to ship the program."""


def note_caveats(terminal: Terminal, rows: Sequence[Summary]) -> None:
    """Say on stderr what these runs did not protect, where stdout holds only JSON."""
    for caveat in caveats(rows):
        terminal.note(caveat)


def parse_targets(texts: Sequence[str]) -> list[Target]:
    """Parse --require. Call it before anything runs, so that nothing runs in vain."""
    return list(map(Target.parse, texts))


def judge_and_keep(
    terminal: Terminal, targets: Sequence[Target], rows: Sequence[Summary], out: Path
) -> list[Judged]:
    """Judge the targets, and store them so that the report of `out` judges them too."""
    keep_targets(Store(out).folder, [target.text for target in targets], rows)
    if targets and all(row.mode != Mode.SGX for row in rows):
        terminal.note("No enclave ran, so --require cannot pass. Add sgx to --mode.")
    return judge_all(targets, rows)


def leading_rows(rows: Sequence[Summary]) -> list[Summary]:
    """Return the rows of the mode nearest to SGX that was not skipped."""
    tried = [row for row in rows if row.status != Status.SKIPPED] or rows
    mode = max((row.mode for row in tried), key=list(Mode).index)
    return [row for row in rows if row.mode == mode]


def show_headline(terminal: Terminal, answer: Headline) -> None:
    """Print how much slower it is, whether its output was the same, and the largest cost."""
    paragraph = " ".join(filter(None, [answer.speed, answer.times, answer.evidence]))
    terminal.say(paragraph, None if answer.ok else "red")
    for sentence in filter(None, [answer.output, answer.cause]):
        terminal.say(sentence)


def show_targets(terminal: Terminal, verdicts: Sequence[Judged], rows: Sequence[Summary]) -> None:
    """Print a sentence for each target, or a table if several rows were judged."""
    if len({item.config for item in verdicts}) > 1:
        terminal.table(targets_table(verdicts, rows))
        return
    runs = {row.config: row.runs for row in rows}
    for item in verdicts:
        terminal.say(target_text(item, runs[item.config]), "bold")


def show_where(terminal: Terminal, out: Path, verbose: bool) -> None:
    """Say where the results are, and how to see more."""
    more = "" if verbose else " --verbose shows the details."
    terminal.say(f"\nResults are in {unbroken(out)}.{more}")


def report_step(out: Path) -> NextStep:
    """Suggest the report of a results folder."""
    return step("see it all on one page, with plots", "report", out)


def _cause_and_log(row: Summary) -> tuple[str, str]:
    """Split a failure's cause from the name of the file that holds the run's output."""
    cause, _, log = (row.cause or "").partition("; its output is in ")
    return cause, log


def _show_problems(terminal: Terminal, lead: Summary, rows: Sequence[Summary]) -> None:
    """Print what went wrong in the other rows, what was not protected, and any warnings."""
    problems = []
    for row in (row for row in rows if not row.ok and row is not lead):
        same_mode = [other for other in rows if other.mode == row.mode]
        if row.is_failure and len(same_mode) > 1:
            problems.append(f"With {point_name(row, same_mode)}: {trouble(row)}")
        elif row.mode == Mode.DIRECT and _cause_and_log(row)[0] == _cause_and_log(lead)[0]:
            problems.append(f"Under gramine-direct it ended the same way: {row.status}.")
        else:
            problems.append(trouble(row))
    terminal.points([*problems, *caveats(rows), *warnings(rows)], "yellow")


def _show_details(terminal: Terminal, rows: Sequence[Summary], *, cpu: bool) -> None:
    """Print every table of each workload."""
    for group in by_workload(rows):
        terminal.table(tables.results_table(group, cpu=cpu))
        terminal.table(tables.metrics_table(group))
        for answer in answers(group):
            terminal.table(tables.breakdown_table(answer.row, group))


def _show_advice(terminal: Terminal, lead: Summary, rows: Sequence[Summary], verbose: bool) -> None:
    """Print the main advice for the leading row, or with --verbose all of it for every row."""
    items = advise(lead, rows)
    if not verbose:
        terminal.advice(items, every=False)
        return
    by_id = {item.id: item for item in items}
    for group in by_workload(rows):
        for row in group:
            for item in advise(row, group):
                by_id.setdefault(item.id, item)
    terminal.advice(list(by_id.values()), every=True)


def _print_json(
    terminal: Terminal, rows: Sequence[Summary], verdicts: Sequence[Judged], out: Path
) -> None:
    note_caveats(terminal, rows)
    terminal.json(
        {
            "results": rows_json(rows),
            "headlines": [asdict(headline(row, rows)) for row in leading_rows(rows)],
            "targets": list(map(asdict, verdicts)),
            "scaling": list(map(asdict, scalings(rows))),
            "out": str(out),
        }
    )


def failure_step(rows: Sequence[Summary], out: Path) -> NextStep | None:
    """Suggest what to do about a row that failed or was skipped, if there is one."""
    for row in rows:
        _, log = _cause_and_log(row)
        if row.is_failure and Path(log).is_file():
            return NextStep("read what the failed run printed", ["less", quoted(log)])
    if any(row.mode == Mode.SGX and row.status == Status.SKIPPED for row in rows):
        return step("see what this machine lacks", "doctor")
    if any(row.is_failure for row in rows):
        return report_step(out)
    return None


def _after_run(
    lead: Summary,
    rows: Sequence[Summary],
    verdicts: Sequence[Judged],
    arguments: Arguments,
    out: Path,
) -> NextStep:
    """Choose the one command that takes the user furthest from this result."""
    if mending := failure_step([lead, *rows], out):
        return mending
    if lead.mode != Mode.SGX:
        return on_same_program("see what an enclave costs", arguments, "run")
    wanted = [runs_needed(item.interval, lead.runs) for item in verdicts if item.needs_more_runs]
    if runs := max([headline(lead, rows).runs_needed or 0, *wanted]):
        options = ("--runs", runs, "--out", out)
        return on_same_program("narrow the interval", arguments, "run", *options, also=("mode",))
    if lead.estimate and find_gramine():
        arguments = replace(arguments, sgx="auto")
        return on_same_program("run it under Gramine and check its output", arguments, "run")
    if arguments.profile:  # the commands below take one machine
        arguments = replace(arguments, profile=arguments.profile.partition(",")[0])
    if lead.estimate:
        return on_same_program("see which file and function cause the cost", arguments, "profile")
    if (leading_slowdown(lead) or _NOT_WORTH_TUNING) < _NOT_WORTH_TUNING:
        return shipping_step(arguments, "manifest", out)
    return on_same_program("find and prove faster settings", arguments, "tune")


def shipping_step(arguments: Arguments, command: str, out: Path) -> NextStep:
    """Suggest `command` with --production, which works only on the machine that is to ship."""
    if arguments.host or arguments.slurm:
        return report_step(out)
    safe = replace(arguments, storage=None, rpc_threads=None, sgx="auto")
    return on_same_program(
        "write a folder that is fit to ship", safe, command, "--production", also=("budget",)
    )


def show_run(
    terminal: Terminal,
    rows: Sequence[Summary],
    verdicts: Sequence[Judged],
    arguments: Arguments,
    out: Path,
) -> None:
    """Print the result of `run` or `estimate`."""
    if arguments.as_json:
        _print_json(terminal, rows, verdicts, out)
        return
    lead = leading_rows(rows)[0]
    answer = headline(lead, rows)
    terminal.say(answer.title, "bold")
    show_headline(terminal, answer)
    show_targets(terminal, verdicts, rows)
    terminal.table(machines_table(rows))
    _show_advice(terminal, lead, rows, arguments.verbose)
    _show_problems(terminal, lead, rows)
    if arguments.verbose:
        _show_details(terminal, rows, cpu=False)
    show_where(terminal, out, arguments.verbose)
    terminal.next_step(_after_run(lead, rows, verdicts, arguments, out))


def _draw_load_curve(terminal: Terminal, out: Path) -> Path | None:
    from exitcost.report_page.report import write_report  # matplotlib is slow to import

    try:
        return write_report([out], None)
    except ExitcostError as error:
        terminal.note(f"The load curve was not drawn: {error}")
        return None


def _sweep_title(lead: Summary, points: Sequence[Summary], rows: Sequence[Summary]) -> str:
    """Say which point has the lowest slowdown, and whether that is beyond doubt."""
    name, best = point_name(lead, points), headline(lead, rows)
    if len(points) == 1 or not best.slowdown:
        return f"{lead.app}, with {name}:"
    title = f"{lead.app}: of {len(points)} points, the lowest slowdown is with {name}."
    others = (headline(row, rows) for row in points if row is not lead and row.slowdown)
    if any(not (best.range and other.range) or other.range[0] <= best.range[1] for other in others):
        title += " Another point may be as fast."
    return title


def show_sweep(
    terminal: Terminal,
    rows: Sequence[Summary],
    verdicts: Sequence[Judged],
    arguments: Arguments,
    out: Path,
) -> None:
    """Print the best point of a sweep, and then a line for each point."""
    page = _draw_load_curve(terminal, out) if load_curves(rows) else None
    if arguments.as_json:
        _print_json(terminal, rows, verdicts, out)
        return
    points = leading_rows(rows)
    lead = min(points, key=lambda row: (not row.ok, leading_slowdown(row) or math.inf))
    terminal.say(_sweep_title(lead, points, rows), "bold")
    show_headline(terminal, headline(lead, rows))
    show_targets(terminal, verdicts, rows)
    terminal.table(sweep_table(points, rows))
    terminal.table(scaling_table(scalings(rows), lead.runs))
    _show_advice(terminal, lead, rows, arguments.verbose)
    _show_problems(terminal, lead, rows)
    if arguments.verbose:
        _show_details(terminal, rows, cpu=True)
        for group in by_workload(rows):
            terminal.table(machines_table(group))
    show_where(terminal, out, arguments.verbose)
    if page:
        terminal.say(f"The load curve is in {unbroken(page)}.")
    else:
        terminal.next_step(report_step(out))


def show_plan(
    terminal: Terminal, jobs: Sequence[Job], profile: MachineProfile, as_json: bool
) -> None:
    """Print what a sweep would run, and how long it would take."""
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
    terminal.say(
        f"The sweep makes {total:,} runs. That is an estimated {length / 60:.1f} minutes if the "
        f"program takes {ASSUMED_RUN_S:g} s, and {total:,} s more for each further second."
    )
    headings = ["knobs", "mode", "settings", "runs>"]
    title = f"Plan for {jobs[0].workload.name}"
    terminal.table(tables.Table(title, headings, cells).without_empty_columns())
