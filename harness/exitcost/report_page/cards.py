"""The answer for one workload, as the report leads with it."""

from collections.abc import Sequence
from dataclasses import dataclass

from exitcost.advice.answers import Answer
from exitcost.analysis.breakdown import PARTS, PREDICTED_PARTS, largest_cost
from exitcost.analysis.scaling import Scaling
from exitcost.analysis.summaries import siblings
from exitcost.analysis.summary import Summary
from exitcost.core.settings import describe
from exitcost.core.terms import Mode
from exitcost.reporting.tables import ratio, seconds, significant, title_of, tuning_verdict
from exitcost.reporting.verdicts import figure_text, scaling_text
from exitcost.results.tunings import TuningRecord
from exitcost.verdicts.targets import Judged, predicted_figure


@dataclass(frozen=True)
class Card:
    """`detail` stands under the headline. A failed run has no `changes`, only its cause."""

    title: str
    headline: str
    detail: str
    basis: str
    why: str
    targets: list[tuple[str, str]]
    """Each verdict, and the target with its figure."""
    changes: list[str]


def _p99(latency_s: float | None) -> str:
    return f", p99 {seconds(latency_s)}" if latency_s else ""


def _headline(answer: Answer, scaling: Scaling | None) -> tuple[str, str]:
    row = answer.row
    slowdown = ratio(row.slowdown, row.slowdown_ci)
    if not row.ok:
        return "flaky" if row.flaky else row.status, ""
    if row.throughput:
        natives = [n for n in siblings(row, answer.rows, Mode.NATIVE) if n.throughput]
        natively = [
            f"natively {significant(n.throughput or 0)}{_p99(n.p99_s)}" for n in natives[:1]
        ]
        return f"{significant(row.throughput)} requests/s{_p99(row.p99_s)}", "; ".join(
            [f"{slowdown} slower", *natively]
        )
    if scaling:
        return scaling_text(scaling), f"{slowdown} in all at this size"
    return slowdown if row.slowdown else "no slowdown known", ""


def _with_prediction(row: Summary, headline: str, detail: str) -> tuple[str, str]:
    """It takes the lead, and what was found on this host goes under it."""
    if not (ahead := row.predicted):
        return headline, detail
    here = f"{row.evidence} here: " + "; ".join(filter(None, [headline, detail]))
    slowdown = ratio(ahead.slowdown, ahead.range)
    if not row.throughput:
        return f"{slowdown} predicted", here
    p99, _ = predicted_figure(row, "p99") or (None, None)
    rate = f"{significant(1 / ahead.time_s)} requests/s{_p99(p99)}"
    return f"{rate}, {slowdown} slower, predicted", here


def card(
    answer: Answer,
    tuning: TuningRecord | None,
    verdicts: Sequence[Judged],
    sizes: Sequence[Scaling],
) -> Card:
    """With those of `verdicts` and `sizes` that belong to its row."""
    row, parts = answer.row, answer.parts
    why = (
        row.cause or " ".join(row.warnings).rstrip(".") or "there is no native run to compare with"
    )
    if ahead := row.predicted:
        cost, whole = largest_cost(ahead.parts), "a request's" if row.throughput else "its"
        why = (
            f"{ahead.parts[cost] / ahead.slowdown:.0%} of {whole} predicted "
            f"{seconds(ahead.time_s)} goes to {PREDICTED_PARTS[cost]}"
        )
    elif parts and row.cost_s:
        cost, whole = largest_cost(parts), "a request's" if row.throughput else "its"
        why = (
            f"{parts[cost] / row.cost_s:.0%} of {whole} {seconds(row.cost_s)} goes to {PARTS[cost]}"
        )
        if row.as_on_hardware:
            why += f" ({row.parts_basis})"
    changes = [f"{item.title}: {item.sign}. {item.action}" for item in answer.advice]
    changes = [tuning_verdict(tuning), *changes] if tuning else changes
    untuned = ["The counts call for no change to the program. exitcost tune tries the settings."]
    caveats = (ahead.notes if ahead else []) + row.warnings
    scaling = next((item for item in sizes if row.config in item.configs), None)
    return Card(
        f"{title_of(row)}, {describe(row.changed)}" if row.changed else title_of(row),
        *_with_prediction(row, *_headline(answer, scaling)),
        f"predicted from {row.basis}" if ahead else row.basis,
        why,
        [(v.verdict, f"{v.target}: {figure_text(v)}") for v in verdicts if v.config == row.config],
        (changes or untuned) + [w for w in caveats if w not in why] if parts else [],
    )
