"""The command that shows which code, file and stage causes the cost."""

from typing import Any

import click

from exitcost.cli import parameters
from exitcost.cli.parameters import Arguments


def _leaders(document: dict[str, Any]) -> list[str]:
    """Name the kind of work, the stage, the file and the function that take the most time."""
    from exitcost.analysis.hotspots import WORKS
    from exitcost.core.attribution import Work

    lines = []
    for kind in ("work", "process", "file", "function"):
        entries = document[f"by_{kind}"]
        if kind in ("file", "function"):  # a name in brackets stands for time that has neither
            entries = [entry for entry in entries if not entry["name"].startswith("(")]
        if not entries or (kind == "process" and len(entries) == 1):
            continue
        top = max(entries, key=lambda entry: entry["time_s"])
        name = WORKS[Work(top["name"])] if kind == "work" else top["name"]
        noun = {"work": "kind of work", "process": "stage"}.get(kind, kind)
        lines.append(f"The costliest {noun}, with {top['share']:.0%} of the time, is {name}.")
    if (idle := 1 - sum(entry["share"] for entry in document["by_work"])) > 0.5:
        lines.append(f"For {idle:.0%} of the time it did not run, but waited.")
    return lines


@click.command(cls=parameters.TakesProgram)
@parameters.workload
@parameters.own_manifest
@parameters.machine
@click.option("--perf", is_flag=True, help="Also record native and gramine-direct runs with perf.")
@parameters.elsewhere
@parameters.verbose
@parameters.as_json
@parameters.gathered
def profile(arguments: Arguments, perf: bool) -> None:
    """Show which stage, file and function causes the cost, with a flame graph."""
    from exitcost.analysis.summary import Summary
    from exitcost.cli.arguments import options_from, perform, request_from
    from exitcost.cli.console import Terminal
    from exitcost.cli.layout import unbroken
    from exitcost.cli.next_step import on_same_program
    from exitcost.experiments.profile_job import ProfileJob
    from exitcost.profile_views.output import ProfileOutput
    from exitcost.reporting.headline import caveats
    from exitcost.results.profiles import PAGE

    with Terminal() as terminal:
        request = request_from(arguments, terminal)
        workload, settings = request.single()
        options = options_from(arguments, workload.name, terminal)
        job = ProfileJob(workload=workload, settings=settings, manifest=request.manifest, perf=perf)
        done = perform(job, options, arguments)
    output = ProfileOutput(done, options.out)
    document = output.write()
    for note in done.attribution.notes:
        terminal.note(note)
    if arguments.as_json:
        terminal.json(document)
        return
    terminal.say(output.headline, "bold")
    terminal.say("\n".join(_leaders(document)))
    terminal.advice(output.advice, every=arguments.verbose)
    terminal.points(caveats([Summary.model_validate(done.configuration)]), "yellow")
    if arguments.verbose:
        for table in output.tables():
            terminal.table(table)
    more = "" if arguments.verbose else " --verbose lists more stages, files and functions."
    page = unbroken(output.folder / PAGE)
    terminal.say(f"\nThe flame graph is {page}, with folded stacks beside it.{more}")
    terminal.next_step(on_same_program("find and prove faster settings", arguments, "tune"))


COMMANDS = (profile,)
