"""The commands that read what is already there: stats, report and compare."""

import re
import sys
from dataclasses import asdict, replace
from pathlib import Path

import click

from exitcost.cli import parameters
from exitcost.core.terms import ExitCode
from exitcost.errors import ExitcostError

_OUTCOMES = {
    ExitCode.HOLDS: "no regression",
    ExitCode.FAILS: "a regression",
    ExitCode.CANNOT_TELL: "not settled",
}


@click.command()
@click.argument(
    "logs",
    nargs=-1,
    required=True,
    type=click.Path(path_type=Path, allow_dash=True, readable=False),
)
@parameters.as_json
def stats(logs: tuple[Path, ...], as_json: bool) -> int:
    """Total the SGX statistics in Gramine logs; - is standard input."""
    from exitcost.advice.logs import advise_on_log, log_evidence
    from exitcost.cli.console import Terminal
    from exitcost.reporting.tables import Table, count, seconds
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
    if len(logs) > 1:
        named.append(("total", total))
    fields = ("eenter", "eexit", "aex", "sync_signals", "async_signals", "processes")
    cells = [
        [
            name,
            *(count(getattr(log.counts(), f)) for f in fields),
            seconds(log.counts().load_time_s),
            log_evidence(log) or "as logged",
        ]
        for name, log in named
    ]
    notes = [f"{name}: {log.reason}" for name, log in named[: len(logs)] if log.reason]
    notes += [
        f"{name} is cut short, so its totals may be too low."
        for name, log in named[: len(logs)]
        if log.partial
    ]
    headings = [
        "log",
        "EENTER>",
        "EEXIT>",
        "AEX>",
        "sync>",
        "async>",
        "processes>",
        "load>",
        "evidence",
    ]
    terminal.table(Table("SGX statistics", headings, cells, notes))
    terminal.advice(advice)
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
@parameters.as_json
def compare(
    old: Path, new: Path, fail_above: str, exits_only: bool, markdown: bool, as_json: bool
) -> int:
    """Compare two results folders.

    Exits with 1 on a regression, and with 3 if the runs cannot rule one out.
    """
    from exitcost.analysis.summaries import load_summaries
    from exitcost.cli.console import Terminal
    from exitcost.reporting.verdicts import comparison_table
    from exitcost.verdicts.compare import compare as compare_rows

    percent = re.fullmatch(r"\s*(\d{1,6}(?:\.\d+|,\d{1,2})?)\s*(%?)\s*", fail_above, re.ASCII)
    limit = float(percent[1].replace(",", ".")) if percent else None
    if not percent or limit is None or (0 < limit < 1 and not percent[2]):
        raise ExitcostError(
            f"--fail-above {fail_above} is not clearly a percentage. Write it like 10%."
        )
    changes, notes, code = compare_rows(
        load_summaries(old), load_summaries(new), limit / 100, gate_time=not exits_only
    )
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

        table = comparison_table(changes)
        heading = _OUTCOMES[code]
        click.echo(f"### SGX cost: {heading}\n\nNew against old, with a limit of {limit:g}%.\n")
        click.echo(markdown_table(replace(table, notes=[*table.notes, *warnings])), nl=False)
    else:
        terminal.table(comparison_table(changes))
    return code


COMMANDS = (stats, report, compare)
