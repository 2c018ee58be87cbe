"""The commands that run fixed experiments: study, calibrate and hardware-check."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from exitcost.cli import parameters
from exitcost.cli.parameters import Arguments
from exitcost.errors import ExitcostError, suggestion

if TYPE_CHECKING:
    from exitcost.reporting.tables import Table
    from exitcost.studies.published import Compared


def _study_text(findings: Sequence["Compared"]) -> str:
    """Say how many published figures now have one of ours beside them, and what ours rest on."""
    ours = [item for item in findings if item.ours]
    text = f"{len(ours)} of {len(findings)} published findings were rerun."
    if bases := " and ".join(dict.fromkeys(item.evidence for item in ours if item.evidence)):
        text += f" The published figures were measured on SGX hardware, and ours are {bases}."
    return text


def _findings_table(title: str, findings: Sequence["Compared"]) -> "Table":
    """Tabulate a study's published figures beside ours."""
    from exitcost.reporting.tables import UNKNOWN, Table

    cells = [
        [
            item.finding,
            item.published,
            item.ours or f"skipped: {item.skipped}",
            (item.evidence or UNKNOWN) + (" *" if item.profile_input else ""),
        ]
        for item in findings
    ]
    notes = []
    if any(item.profile_input for item in findings):
        notes.append("* The profile supplies this figure, so agreement confirms nothing.")
    return Table(title, ["finding", "published (measured)", "ours", "evidence"], cells, notes)


@click.command()
@click.argument("names", nargs=-1, metavar="[unicamp|ibm|eleos|gramine]...")
@click.option(
    "--quick/--full", default=True, help="3 runs at small sizes (default), or 10 at large ones."
)
@parameters.runs()
@parameters.machine
@parameters.elsewhere
@parameters.verbose
@parameters.as_json
@parameters.gathered
def study(arguments: Arguments, names: tuple[str, ...], quick: bool) -> int:
    """Rerun the published studies, and set our figures beside theirs.

    Without hardware the profile is skylake unless you name another, as all were made on SGX1.
    """
    from exitcost.advice.answers import by_workload
    from exitcost.cli.arguments import options_from, run_jobs
    from exitcost.cli.console import Terminal
    from exitcost.cli.results import note_caveats, report_step, show_where
    from exitcost.model.machine_profile import load_machine_profile
    from exitcost.reporting.headline import caveats, trouble, warnings
    from exitcost.reporting.rows import rows_json
    from exitcost.reporting.tables import results_table, title_of
    from exitcost.studies.published import PROFILE, STUDIES, findings_of

    names = tuple(name.lower() for name in names) or tuple(STUDIES)
    for name in set(names) - STUDIES.keys():
        raise ExitcostError(
            f"There is no study '{name}'. "
            + suggestion(name, STUDIES, f"Choose from {', '.join(STUDIES)}.")
        )
    findings, everything = {}, []
    with Terminal() as terminal:
        options = options_from(arguments, "study", terminal)
        if not arguments.profile:  # hardware still gets its own
            sgx1 = load_machine_profile(PROFILE).model_copy(update={"automatic": True})
            options = replace(options, profile=sgx1)
        for name in names:
            jobs = STUDIES[name].jobs(arguments.runs or (3 if quick else 10), quick)
            rows = run_jobs(
                [job.model_copy(update={"optional": True}) for job in jobs], options, arguments
            )
            findings[name] = findings_of(STUDIES[name], rows)
            everything += rows
    if arguments.as_json:
        note_caveats(terminal, everything)
        terminal.json(
            {
                "studies": {name: list(map(asdict, found)) for name, found in findings.items()},
                "results": rows_json(everything),
                "out": str(options.out),
            }
        )
    else:
        terminal.say(_study_text([item for found in findings.values() for item in found]), "bold")
        for name, found in findings.items():
            terminal.table(_findings_table(STUDIES[name].title, found))
        failures = [f"{title_of(row)}: {trouble(row)}" for row in everything if row.is_failure]
        terminal.points([*failures, *caveats(everything), *warnings(everything)], "yellow")
        if arguments.verbose:
            for group in by_workload(everything):
                terminal.table(results_table(group))
        show_where(terminal, options.out, arguments.verbose)
        if everything:
            terminal.next_step(report_step(options.out))
    return 1 if any(row.is_failure for row in everything) else 0


@click.command()
@parameters.output
@parameters.runs(7)
@parameters.machine
@parameters.verbose
@parameters.as_json
@parameters.gathered
def calibrate(arguments: Arguments) -> None:
    """Measure this machine's SGX costs, and write them as a profile."""
    from exitcost.cli.arguments import options_from
    from exitcost.cli.console import Terminal
    from exitcost.cli.layout import unbroken
    from exitcost.cli.next_step import step
    from exitcost.reporting.tables import Table
    from exitcost.studies.calibrate import calibrate as run_probes
    from exitcost.studies.calibrate import profile_text
    from exitcost.support.files import refuse_existing, write_new

    path = arguments.output or Path("calibrated.toml")
    refuse_existing(path)
    with Terminal() as terminal:
        profile = run_probes(
            options_from(arguments, "calibrate", terminal), arguments.runs, path.stem
        )
    write_new(path, profile_text(profile))
    if arguments.as_json:
        terminal.json(profile.model_dump(mode="json") | {"path": str(path)})
        return
    cells = [
        [name, f"{us:g}", profile.sources.get(name, "not available")]
        for name, us in profile.cost_us
    ]
    terminal.say(
        f"Leaving the enclave and entering it again takes {profile.cost_us.transition:g} us, "
        f"{profile.evidence}. Wrote {unbroken(path)}, with this and the other costs.",
        "bold",
    )
    if arguments.verbose:
        terminal.table(Table(profile.description, ["cost", "microseconds>", "source"], cells))
    example = ("run", "--profile", path, "--", "sort", "/etc/passwd")
    terminal.next_step(step("try these costs on a small program", *example))


@click.command("hardware-check")
@parameters.runs(5)
@parameters.profile
@click.option(
    "--sgx",
    type=click.Choice(["hardware", "rehearsal"]),
    default="hardware",
    help="A rehearsal uses the emulator as if it were hardware.",
)
@parameters.debug_gramine
@parameters.out
@parameters.verbose
@parameters.as_json
@parameters.gathered
def hardware_check(arguments: Arguments) -> int:
    """On an SGX machine: calibrate, and set predictions against it, in under ten minutes.

    It writes a profile and a table that are fit to send in: they name no path, user or host.
    """
    from exitcost.cli.arguments import options_from
    from exitcost.cli.console import Terminal
    from exitcost.cli.layout import unbroken
    from exitcost.host.gramine import find_gramine
    from exitcost.host.machine import describe_host
    from exitcost.host.obstacles import hardware_obstacle
    from exitcost.host.survey import read_machine
    from exitcost.reporting.hardware import (
        check_answer,
        check_remarks,
        check_report,
        check_tables,
        errors,
        scores,
    )
    from exitcost.running.device import choose_device
    from exitcost.studies.calibrate import profile_text
    from exitcost.studies.hardware_check import BUDGET_S, RUNS, run_check, trials
    from exitcost.support.files import unused_path, write_new

    if arguments.sgx == "hardware" and (obstacle := hardware_obstacle(read_machine())):
        fix = obstacle.fix if obstacle.removable else "run it elsewhere, or try --sgx rehearsal"
        raise ExitcostError(f"This check needs SGX hardware, but {obstacle.cause}; {fix}.")
    with Terminal() as terminal:
        options = options_from(arguments, "hardware-check", terminal)
        choose_device("emulator", find_gramine(), options.profile)  # it is needed too
        device = choose_device(options.sgx, find_gramine(), options.profile)
        budget_s = BUDGET_S * max(1, arguments.runs / RUNS)
        found = run_check(options, arguments.runs, device, trials(device.profile), budget_s)
    if found.calibration_problem:
        terminal.note(f"Calibration failed: {found.calibration_problem}")
    for pair in found.pairs:
        if pair.failure:
            terminal.note(f"{pair.title}: {pair.failure.status}: {pair.failure.cause}.")
    report = check_report(found.pairs, read_machine(), found.built_in, found.profile)
    folder, files = unused_path(options.out, "to-send"), {"hardware-check.md": report}
    if found.profile:
        files[f"{found.profile.name}.toml"] = profile_text(found.profile)
    for name, text in files.items():
        write_new(folder / name, text)
    if arguments.as_json:
        rows = [pair.reference for pair in found.pairs if pair.reference]
        terminal.json(
            {
                "errors": list(map(asdict, errors(found.pairs))),
                "predictions": list(map(asdict, scores(found.pairs))),
                "host": describe_host().to_json(),
                "tools": rows[-1].tools.to_json() if rows else None,
                "files": [str(folder / name) for name in files],
            }
        )
    else:
        slowdowns, *details = check_tables(found.pairs, found.built_in, found.profile)
        terminal.say(check_answer(found.pairs, found.built_in), "bold")
        terminal.table(slowdowns)
        terminal.points(check_remarks(found.pairs, read_machine(), found.built_in, found.profile))
        if arguments.verbose:
            for table in details:
                terminal.table(table)
        terminal.say(f"\nWrote {' and '.join(files)} in {unbroken(folder)}.")
    return 0 if found.succeeded else 1


COMMANDS = (study, calibrate, hardware_check)
