"""Fits lines through sweeps: time against the size of the work, or of the enclave."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import linear_regression, median

from exitcost.analysis.statistics import median_interval
from exitcost.analysis.summaries import siblings
from exitcost.analysis.summary import Summary
from exitcost.core.terms import Mode
from exitcost.support.files import digest
from exitcost.support.sizes import PAGE

_LEAST_GROWTH = 1.2
"""A knob is a size if the native time grows by this much over its values."""


@dataclass(frozen=True)
class Scaling:
    """A line through one knob.

    `fixed_s` is the time at size 0, and `slowdown` is that of all further work.
    """

    app: str
    label: str
    knob: str
    other_knobs: dict[str, int | float | str]
    evidence: str
    fixed_s: float
    fixed_ci: tuple[float, float] | None
    native_fixed_s: float
    slowdown: float
    slowdown_ci: tuple[float, float] | None
    configs: list[str]


def along_knobs(rows: Sequence[Summary]) -> Iterator[tuple[str, list[Summary]]]:
    """Yield each knob with the good rows that differ only in its value, in ascending order."""
    lines: dict[tuple[str, str], dict[float, Summary]] = defaultdict(dict)
    for row in (row for row in rows if row.ok):
        for knob, value in row.knobs.items():
            if not isinstance(value, str):
                others = row.knobs | {knob: None}
                key = digest(row.app, row.label, row.basis, row.host.id, row.first_stage, others)
                lines[knob, key][value] = row
    for (knob, _), line in lines.items():
        if len(line) > 1:
            yield knob, [line[value] for value in sorted(line)]


def _rounds(row: Summary, rounds: int) -> list[float]:
    """Return the times of the first rounds. An estimate has none, so its range stands in."""
    if row.estimate:
        return [row.estimate.range_s[0], row.median_s or 0, row.estimate.range_s[1]]
    return row.times_s[:rounds]


def _fit(knob: str, line: Sequence[Summary], natives: Sequence[Summary]) -> Scaling | None:
    """Fit a straight line through each round's times, and take the median over the rounds."""
    first, sizes = line[0], [float(row.knobs[knob]) for row in line]
    rounds = min(row.runs for row in (*natives, *([] if first.estimate else line)))
    typical = [row.median_s or 0 for row in natives]
    if typical[-1] < _LEAST_GROWTH * typical[0]:
        return None
    times = zip(*(_rounds(row, rounds) for row in line), strict=True)
    bases = list(zip(*(_rounds(native, rounds) for native in natives), strict=True))
    if first.estimate:
        bases = [tuple(typical)] * 3
    ours, theirs = ([linear_regression(sizes, each) for each in some] for some in (times, bases))
    if min(fit.slope for fit in theirs) <= 0:
        return None
    fixed = [fit.intercept for fit in ours]
    ratios = [a.slope / b.slope for a, b in zip(ours, theirs, strict=True)]

    def interval(values: list[float]) -> tuple[float, float] | None:
        return (min(values), max(values)) if first.estimate else median_interval(values)

    return Scaling(
        app=first.app,
        label=first.label,
        knob=knob,
        other_knobs={name: value for name, value in first.knobs.items() if name != knob},
        evidence=first.basis,
        fixed_s=median(fixed),
        fixed_ci=interval(fixed),
        native_fixed_s=median(fit.intercept for fit in theirs),
        slowdown=median(ratios),
        slowdown_ci=interval(ratios),
        configs=[row.config for row in line],
    )


def scalings(rows: Sequence[Summary]) -> list[Scaling]:
    """Fit a line for each mode and setting. Servers are left out, as their time has no start-up."""
    found = []
    commands = [row for row in rows if row.mode != Mode.NATIVE and not row.facts.server]
    for knob, line in along_knobs(commands):
        natives = [native for row in line for native in siblings(row, rows, Mode.NATIVE)[:1]]
        if len(natives) == len(line) and (scaling := _fit(knob, line, natives)):
            found.append(scaling)
    return found


def load_curves(rows: Sequence[Summary]) -> list[tuple[str, list[list[Summary]]]]:
    """Return, for each server and swept knob, a line of rows for each mode and setting."""
    curves = defaultdict(list)
    for knob, line in along_knobs([row for row in rows if row.throughput and row.p99_s]):
        curves[line[0].app, knob, digest(line[0].knobs | {knob: None})].append(line)
    return [(knob, lines) for (_, knob, _), lines in curves.items()]


@dataclass(frozen=True)
class StartupLine:
    """A least-squares line through (pages, seconds)."""

    intercept_s: float
    us_per_page: float
    points: list[tuple[int, float]]


def startup_line(rows: Sequence[Summary]) -> StartupLine | None:
    """Fit the rows of one workload and kind of evidence, except those with EDMM or Exitless."""
    plain = (
        r for r in rows if r.ok and r.enclave_size and not r.rpc_threads and not r.settings.edmm
    )
    times = ((row, row.metrics.get("launch_s", row.startup_s)) for row in plain)
    points = sorted(((row.enclave_size or 0) // PAGE, seconds) for row, seconds in times if seconds)
    if len({pages for pages, _ in points}) < 2:
        return None
    slope, intercept = linear_regression([p for p, _ in points], [s for _, s in points])
    return StartupLine(intercept, slope * 1e6, points)
