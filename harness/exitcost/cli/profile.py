"""The command that shows which code, file and stage causes the cost."""

import click

from exitcost.cli import parameters
from exitcost.cli.parameters import Arguments


@click.command(cls=parameters.TakesProgram)
@parameters.workload
@parameters.own_manifest
@parameters.machine
@click.option("--perf", is_flag=True, help="Also record native and gramine-direct runs with perf.")
@parameters.elsewhere
@parameters.as_json
@parameters.gathered
def profile(arguments: Arguments, perf: bool) -> None:
    """Show which stage, file and function causes the cost, with a flame graph."""
    from exitcost.cli.arguments import options_from, perform, request_from
    from exitcost.cli.console import Terminal
    from exitcost.experiments.profile_job import ProfileJob
    from exitcost.profile_views.output import ProfileOutput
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
    terminal.say(f"{output.headline}\n", "bold")
    for table in output.tables():
        terminal.table(table)
    terminal.advice(output.advice)
    terminal.say(f"The flame graph is {output.folder / PAGE}, with folded stacks beside it.")


COMMANDS = (profile,)
