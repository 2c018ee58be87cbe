"""Scoring stored runs with today's model and profiles. Nothing is run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from benchmarks.scorecard.cases import PublishedRun
from benchmarks.scorecard.rerun import FINISHED, folders
from exitcost.analysis.summaries import summarise
from exitcost.model.costs import Part, Parts
from exitcost.model.prediction import Prediction
from exitcost.results.runs import RunRecord
from exitcost.results.store import stored_records


@dataclass(frozen=True)
class RowScore:
    """In the case's unit."""

    case: PublishedRun
    value: float
    low: float
    high: float

    @property
    def error(self) -> float:
        return self.value / self.case.measured - 1

    @property
    def inside(self) -> bool:
        return self.low <= self.case.measured <= self.high


def prediction(case: PublishedRun, folder: Path) -> Prediction:
    """Of the last SGX row in the folder."""
    profile = case.profile()

    def repriced(run: RunRecord) -> RunRecord:
        known = run.configuration
        if not known.profile:  # a native run, which would get a prediction too
            return run
        return replace(run, configuration=known.model_copy(update={"profile": profile}))

    rows = summarise(map(repriced, stored_records(folder)))
    return [row.predicted for row in rows if row.predicted][-1]


def _seconds_beyond(whole: Prediction, less: Sequence[Prediction]) -> Parts:
    """Take the idle run off, part by part. More work makes no part shorter, so only noise can."""
    parts = {}
    for part, share in whole.parts.items():
        idle_s = sum(each.parts[part] * each.native_s for each in less)
        parts[part] = max(0, share * whole.native_s - idle_s)
    return parts


def score(case: PublishedRun, out: Path) -> RowScore | None:
    """None if its runs are not there. Where a run is taken off, the range keeps its proportions."""
    places = folders(case, out)
    if not all((place / FINISHED).exists() for place in places):
        return None
    whole, *less = (prediction(case, place) for place in places)
    parts = _seconds_beyond(whole, less)
    time_s = sum(parts.values())
    if case.unit == "x":
        value = time_s / parts[Part.NATIVE]
        low, high = (end / whole.slowdown for end in whole.range)
        low = max(low, 1 / value)  # as in any prediction, the range never goes below 1x
    else:
        value = time_s if case.unit == "s" else 1e6 * time_s / int(case.knobs["n"])
        low, high = (end / whole.time_s for end in whole.time_range_s)
    return RowScore(case, value, value * low, value * high)


def verdict(scores: Sequence[RowScore]) -> str:
    """The four figures that have a goal."""
    errors = [abs(each.error) for each in scores]
    inside = sum(1 for each in scores if each.inside)
    return (
        f"{len(scores)} rows; median error {median(errors):.0%}, largest {max(errors):.0%}, "
        f"{sum(1 for error in errors if error > 0.4)} above 40%; "
        f"{inside} ({inside / len(scores):.0%}) inside their range; median range "
        f"{median(each.low / each.value for each in scores) - 1:+.0%} to "
        f"{median(each.high / each.value for each in scores) - 1:+.0%}."
    )
