"""The commands that read what is already there: stats, report and compare."""

import re
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from exitcost.cli import parameters
from exitcost.core.terms import ExitCode
from exitcost.errors import ExitcostError

if TYPE_CHECKING:
    from exitcost.core.counts import Counts
    from exitcost.reporting.tables import Table
    from exitcost.results.gramine_log import LogStats

_OUTCOMES = {
    ExitCode.HOLDS: "no regression",
    ExitCode.FAILS: "a regression",
    ExitCode.CANNOT_TELL: "not settled",
}
_ANSWERS = {
    ExitCode.HOLDS: "There is no regression: nothing that was judged is worse by more than {}.",
    ExitCode.FAILS: "There is a regression: something broke, or is worse by more than {}.",
    ExitCode.CANNOT_TELL: "It is not settled whether anything is worse by more than {}.",
}


def _totals_text(counts: "Counts", evidence: str | None) -> str:
    """Say what the logs counted, and where those counts come from."""
    sentences = []
    if counts.eexit is not None:
        sentences.append(f"The program left the enclave {counts.eexit:,} times by itself (EEXIT).")
    if counts.aex is not None:
        sentences.append(f"Interrupts and faults forced it out {counts.aex:,} times (AEX).")
    whose = "one process" if counts.processes == 1 else f"{counts.processes or 'all'} processes"
    source = evidence or "as logged: a log cannot prove that it came from SGX hardware"
    return " ".join([*sentences, f"The counts are those of {whose}, {source}."])


def _logs_table(logs: Sequence[tuple[str, "LogStats"]]) -> "Table":
    from exitcost.advice.logs import log_evidence
    from exitcost.reporting.tables import Table, count, seconds

    fields = ("eenter", "eexit", "aex", "sync_signals", "async_signals", "processes")
    cells = [
        [
            name,
            *(count(getattr(log.counts(), field)) for field in fields),
            seconds(log.counts().load_time_s),
            log_evidence(log) or "as logged",
        ]
        for name, log in logs
    ]
    figures = ["EENTER>", "EEXIT>", "AEX>", "sync>", "async>", "processes>", "load>"]
    return Table("SGX statistics", ["log", *figures, "evidence"], cells)


@click.command()
@click.argument(
    "logs",
    nargs=-1,
    required=True,
    type=click.Path(path_type=Path, allow_dash=True, readable=False),
)
@parameters.verbose
@parameters.as_json
def stats(logs: tuple[Path, ...], verbose: bool, as_json: bool) -> int:
    """Total the SGX statistics in Gramine logs; - is standard input."""
    from exitcost.advice.logs import advise_on_log, log_evidence
    from exitcost.cli.console import Terminal
    from exitcost.cli.layout import unbroken
    from exitcost.results.gramine_log import LogStats, parse_log
    from exitcost.support.text import open_input, text_blocks

    parsed = []
    for path in logs:
        with sys.stdin.buffer if str(path) == "-" else open_input(path) as stream:
            parsed.append(parse_log(text_blocks(stream)))
    terminal, total = Terminal(), sum(parsed, LogStats())
    counted = {log_evidence(log) for log in parsed if log.totals}
    if len(counted) > 1:
        raise ExitcostError(
            "Some of these logs are emulated and some are not, so they have no total. Give "
            "them separately."
        )

    def summary(log: LogStats) -> dict[str, object]:
        return {**log.counts().to_json()} | {
            "evidence": log_evidence(log),
            "partial": log.partial,
            "reason": log.reason,
        }

    advice = advise_on_log(total)
    if as_json:
        each = [{"path": str(path)} | summary(log) for path, log in zip(logs, parsed, strict=True)]
        terminal.json(summary(total) | {"logs": each, "advice": [asdict(item) for item in advice]})
        return 0 if total.totals else 1
    named = list(zip(map(str, logs), parsed, strict=True))
    if total.totals:
        terminal.say(_totals_text(total.counts(), log_evidence(total)), "bold")
    for name, log in named:
        if log.reason:
            terminal.say(f"{unbroken(name)}: {log.reason}", "yellow")
        if log.partial:
            terminal.say(f"{unbroken(name)} is cut short, so its totals may be too low.", "yellow")
    terminal.advice(advice, every=True)
    if verbose:
        if len(logs) > 1:
            named.append(("total", total))
        terminal.table(_logs_table(named))
    return 0 if total.totals else 1


@click.command()
@click.argument("folders", nargs=-1, required=True, type=parameters.PATH, metavar="DIR...")
@parameters.output
def report(folders: tuple[Path, ...], output: Path | None) -> None:
    """Write an offline HTML page, with Markdown, CSV and figures beside it."""
    from exitcost.report_page.report import write_report

    click.echo(f"Wrote {write_report(folders, output)}.")


@click.command()
@click.argument("old", type=parameters.PATH)
@click.argument("new", type=parameters.PATH)
@click.option(
    "--fail-above",
    default="10%",
    show_default=True,
    metavar="PERCENT",
    help="The growth that counts as a regression.",
)
@click.option("--exits-only", is_flag=True, help="Report times, but fail only on exits.")
@click.option("--markdown", is_flag=True, help="Print a summary for a pull request.")
@parameters.verbose
@parameters.as_json
def compare(
    old: Path,
    new: Path,
    fail_above: str,
    exits_only: bool,
    markdown: bool,
    verbose: bool,
    as_json: bool,
) -> int:
    """Compare two results folders.

    Exits with 1 on a regression, and with 3 if the runs cannot rule one out.
    """
    from exitcost.analysis.summaries import load_summaries
    from exitcost.cli.console import Terminal
    from exitcost.cli.next_step import step
    from exitcost.reporting.verdicts import comparison_lines, comparison_table
    from exitcost.verdicts.compare import compare as compare_rows

    percent = re.fullmatch(r"\s*(\d{1,6}(?:\.\d+|,\d{1,2})?)\s*(%?)\s*", fail_above, re.ASCII)
    limit = float(percent[1].replace(",", ".")) if percent else None
    if not percent or limit is None or (0 < limit < 1 and not percent[2]):
        raise ExitcostError(
            f"--fail-above {fail_above} is not clearly a percentage. Write it like 10%."
        )
    before, after = load_summaries(old), load_summaries(new)
    changes, notes, code = compare_rows(before, after, limit / 100, gate_time=not exits_only)
    runs = min(max((row.runs for row in rows), default=0) for rows in (before, after))
    warnings = list(
        dict.fromkeys([*(text for change in changes for text in change.warnings), *notes])
    )
    terminal = Terminal()
    for warning in warnings:
        terminal.note(warning)
    if as_json:
        listed = [asdict(change) | {"regression": change.regression} for change in changes]
        outcome = {"regression": code == ExitCode.FAILS, "settled": code != ExitCode.CANNOT_TELL}
        terminal.json(outcome | {"changes": listed, "warnings": warnings})
    elif markdown:
        from exitcost.reporting.markup import markdown_table

        table = comparison_table(changes, runs)
        heading = _OUTCOMES[code]
        click.echo(f"### SGX cost: {heading}\n\nNew against old, with a limit of {limit:g}%.\n")
        click.echo(markdown_table(replace(table, notes=[*table.notes, *warnings])), nl=False)
    else:
        terminal.say(_ANSWERS[code].format(f"{limit:g}%"), "bold")
        if exits_only:
            terminal.say("Only exits were judged, and not times.")
        terminal.points(comparison_lines(changes, runs))
        if verbose:
            terminal.table(comparison_table(changes, runs))
        if code == ExitCode.FAILS:
            terminal.say()
            terminal.next_step(step("see where the time goes now", "report", new))
    return code


COMMANDS = (stats, report, compare)
