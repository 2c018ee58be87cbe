"""The command that chooses a size of machine for a target."""

import datetime
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from exitcost.cli import parameters
from exitcost.cli.measure import offer_gramine
from exitcost.cli.parameters import Arguments
from exitcost.errors import ExitcostError

if TYPE_CHECKING:
    from exitcost.cli.console import Terminal
    from exitcost.cli.next_step import NextStep
    from exitcost.sizes.catalogue import Catalogue, Family
    from exitcost.sizes.choice import SizeChoice
    from exitcost.verdicts.targets import Target

_MOST_RUNS = 10


def _check_targets(targets: "list[Target]", is_server: bool) -> None:
    """Refuse a question that no run could answer."""
    if not targets:
        raise ExitcostError(
            "A size is chosen for a target. Give one, such as --require 'throughput>=20000' for a "
            "server, or --require 'time<=30s'."
        )
    for target in targets:
        if target.figure == "startup":
            raise ExitcostError(
                "Start-up is not predicted apart for each size. Limit `time`, which includes a "
                "command's start-up, or judge startup with `exitcost run --profile NAME`."
            )
        if not is_server and target.figure not in ("time", "slowdown"):
            raise ExitcostError(
                f"Only a server has the figure {target.figure}. Give its load with --client, or "
                "limit `time` or `slowdown`."
            )


def _to_choose_from(
    catalogue: "Catalogue", profiles: str | None, today: datetime.date
) -> tuple["Catalogue", dict[str, "Family"]]:
    """Return the families that --profile names, or else all but the retired ones, and those."""
    from exitcost.cli.arguments import split_list
    from exitcost.sizes.catalogue import Availability

    if words := split_list(profiles or ""):
        return catalogue.only([name for word in words for name in catalogue.families_of(word)]), {}
    retired = {
        name: family
        for name, family in catalogue.families.items()
        if family.availability(today) == Availability.RETIRED
    }
    return catalogue.only([name for name in catalogue.families if name not in retired]), retired


def _next_step(choice: "SizeChoice", arguments: Arguments, out: Path) -> "NextStep":
    from exitcost.cli.next_step import on_same_program
    from exitcost.cli.results import failure_step, report_step
    from exitcost.reporting.size_answer import leading_candidate

    lead = leading_candidate(choice)
    if mending := failure_step([choice.native, *choice.rows], out):
        return mending
    lacks_a_figure = any(figure.judged.value is None for figure in lead.figures)
    if choice.recommended or lead.row.estimate or lacks_a_figure:
        return report_step(out)
    same = replace(arguments, profile=None)
    profile = lead.size.family.profile or lead.size.family.stand_in
    return on_same_program("look for faster settings", same, "tune", "--profile", profile)


def _show(terminal: "Terminal", choice: "SizeChoice", arguments: Arguments, out: Path) -> None:
    from exitcost.cli.layout import unbroken
    from exitcost.reporting.headline import caveats, warnings
    from exitcost.reporting.size_answer import answer_paragraphs, choice_notes, source_notes
    from exitcost.reporting.size_table import sizes_table
    from exitcost.reporting.tables import title_of

    first, *others = answer_paragraphs(choice)
    terminal.say(f"{title_of(choice.native)}\n{first}", "bold")
    for paragraph in others:
        terminal.say(paragraph)
    if ran := any(row.ok for row in choice.rows):
        terminal.table(sizes_table(choice, every=arguments.verbose))
        terminal.points(choice_notes(choice))
    rows = [choice.native, *(each.row for each in choice.candidates)]
    terminal.points([*caveats(rows), *warnings(rows)], "yellow")
    if arguments.verbose:
        terminal.points(source_notes(choice))
    more = " --verbose lists every size, with sources." if ran and not arguments.verbose else ""
    terminal.say(f"\nResults are in {unbroken(out)}.{more}")
    terminal.next_step(_next_step(choice, arguments, out))


@click.command(cls=parameters.TakesProgram)
@parameters.workload
@parameters.own_manifest
@click.option(
    "--require",
    "targets",
    multiple=True,
    metavar="TARGET",
    help="A target such as 'throughput>=2000', 'p99<=20ms' or 'time<=30s'. Exit with 1 if every "
    "size misses it, and with 3 if none is shown to meet it but one may.",
)
@click.option(
    "--profile",
    metavar="NAME",
    help="Only the sizes of this family or profile, such as azure-dcsv3.  [default: all]",
)
@click.option(
    "--catalogue",
    "--catalog",
    "catalogue",
    type=parameters.PATH,
    metavar="FILE",
    envvar="EXITCOST_CATALOGUE",
    help="A TOML file with your own machines and prices.",
)
@parameters.runs_up_to(_MOST_RUNS)
@click.option(
    "--sgx",
    type=click.Choice(["auto", "emulator", "estimate"]),
    default="auto",
    help="What to predict from.  [default: the emulator, or an estimate without Gramine]",
)
@parameters.pin
@parameters.out
@parameters.elsewhere
@parameters.verbose
@parameters.as_json
@parameters.gathered
def size(arguments: Arguments, catalogue: Path | None) -> int:
    """Find the smallest cloud machine that meets a target."""
    from exitcost.cli.arguments import options_from, request_from, run_jobs
    from exitcost.cli.console import Terminal
    from exitcost.cli.provisional import with_provisional_lines
    from exitcost.cli.results import note_caveats, parse_targets
    from exitcost.core.terms import Mode
    from exitcost.experiments.job import Job
    from exitcost.reporting.rows import rows_json
    from exitcost.reporting.size_answer import choice_json
    from exitcost.results.store import Store
    from exitcost.results.targets import target_owner
    from exitcost.running.launcher import Variant
    from exitcost.sizes.catalogue import load_catalogue
    from exitcost.sizes.choice import choose
    from exitcost.sizes.predicting import profiles_to_run
    from exitcost.sizes.question import SizeQuestion, keep_question

    targets, today = parse_targets(arguments.targets), datetime.date.today()
    listed, left_out = _to_choose_from(load_catalogue(catalogue), arguments.profile, today)
    offer_gramine(arguments)
    with Terminal() as terminal:
        request = request_from(arguments, terminal)
        workload, settings = request.single()
        _check_targets(targets, is_server=bool(workload.server))
        options = options_from(replace(arguments, profile=None), workload.name, terminal)
        enclaves = [Variant(Mode.SGX, settings, each) for each in profiles_to_run(listed.sizes())]
        job = Job(
            workload=workload,
            variants=[Variant(Mode.NATIVE), *enclaves],
            runs=arguments.runs or _MOST_RUNS,
            fewer_if_long=not arguments.runs,
            manifest=request.manifest,
            startup=False,
        )
        rows = run_jobs([job], with_provisional_lines(options, terminal), arguments)
    store = Store(options.out)
    question = SizeQuestion(
        workload=target_owner(rows[0]),
        targets=[target.text for target in targets],
        catalogue=listed,
        left_out=left_out,
        rows=[row.key for row in rows],
    )
    keep_question(store.folder, question)
    choice = choose(question, store.records(), today)
    if arguments.as_json:
        note_caveats(terminal, rows)
        terminal.json(choice_json(choice) | {"results": rows_json(rows), "out": str(options.out)})
    else:
        _show(terminal, choice, arguments, options.out)
    return choice.exit_code


COMMANDS = (size,)
