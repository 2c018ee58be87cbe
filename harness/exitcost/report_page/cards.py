"""The answer for one workload, with which the report opens, and the details behind it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from exitcost.advice.answers import Answer
from exitcost.advice.remedies import Advice
from exitcost.analysis.scaling import Scaling
from exitcost.analysis.summary import Summary
from exitcost.emulation.emulator import NO_SECURITY
from exitcost.report_page.costs import cost_table
from exitcost.report_page.tuned import TunedResult
from exitcost.reporting.headline import Headline, caveats, headline
from exitcost.reporting.tables import Table, ratio, title_of
from exitcost.reporting.verdicts import scaling_text, target_text
from exitcost.verdicts.targets import Judged


@dataclass(frozen=True)
class Card:
    """`figure` is the one figure that leads, and `sentences` are the answer in plain words."""

    headline: Headline
    figure: str
    sentences: list[str]
    date: str
    caveats: list[str]
    targets: list[tuple[str, str]]
    """Each verdict, and a sentence with its target and the figure that it was judged by."""
    next_step: str
    costs: Table | None
    advice: list[Advice]
    tuned: TunedResult | None


def unprotected(rows: Sequence[Summary]) -> list[str]:
    """Say what these runs left unprotected. The top of the page already says it of the emulator."""
    return [text for text in caveats(rows) if text != NO_SECURITY]


def _figure(row: Summary, slowdown: float | None) -> str:
    if not row.ok:
        return "flaky" if row.flaky else row.status
    return ratio(slowdown) if slowdown else "no figure"


def _next_step(row: Summary, tuned: TunedResult | None) -> str:
    if "its output is in" in (row.cause or ""):
        return "Read what the failed run printed, in the file named above."
    if not row.slowdown:
        return ""
    if row.estimate:
        return "Run the same command with `exitcost profile` to see which code causes the cost."
    if tuned:
        return "Run `exitcost tune` again with `--production` to write a folder to ship."
    return "Run the same command with `exitcost tune` to look for faster settings."


def card(
    answer: Answer,
    tuned: TunedResult | None,
    verdicts: Sequence[Judged],
    sizes: Sequence[Scaling],
) -> Card:
    """Make a workload's card, with those of `verdicts` and `sizes` that belong to its rows."""
    row, said = answer.row, headline(answer.row, answer.rows)
    sentences = [said.speed, said.times, said.evidence, said.output, said.cause]
    if scaling := next((item for item in sizes if row.config in item.configs), None):
        growth = scaling_text(scaling, row.runs)
        sentences.append(f"As {scaling.knob} grows, it takes {growth}, {row.basis} on this host.")
    if tuned and tuned.row == row:
        said = replace(said, title=f"{title_of(row)}, tuned")
    own = [each for each in verdicts if each.config == row.config]
    return Card(
        headline=said,
        figure=_figure(row, said.slowdown),
        sentences=list(filter(None, sentences)),
        date=row.last_run[:10],
        caveats=unprotected([row]),
        targets=[(each.verdict, target_text(each, row.runs)) for each in own],
        next_step=_next_step(row, tuned),
        costs=cost_table(row, answer.parts),
        advice=answer.advice,
        tuned=tuned,
    )
