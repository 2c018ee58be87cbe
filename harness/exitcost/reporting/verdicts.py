"""The tables that decide something: targets, comparisons, and the cost of further work."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from exitcost.analysis.precision import too_wide
from exitcost.analysis.scaling import Scaling
from exitcost.analysis.statistics import FEWEST_RUNS
from exitcost.analysis.summary import Summary
from exitcost.core.settings import describe
from exitcost.core.terms import Evidence, Mode
from exitcost.reporting.headline import headline
from exitcost.reporting.tables import (
    UNKNOWN,
    Table,
    output_verdict,
    ratio,
    runs_hint,
    seconds,
    significant,
    timed_ratio,
)
from exitcost.verdicts.compare import Change, Comparison, RowVerdict
from exitcost.verdicts.targets import Judged

_IN_SECONDS = ("p50", "p99", "time", "startup")


def _with_interval(
    show: Callable[[float], str], value: float | None, ends: Sequence[float] | None
) -> str:
    if value is None:
        return UNKNOWN
    if not ends or ends[0] == ends[1]:
        return show(value)
    return f"{show(value)} [{show(ends[0])}, {show(ends[1])}]"


def figure_text(judged: Judged, runs: int = FEWEST_RUNS) -> str:
    """Format the figure that a target was judged by, with its interval."""
    show = seconds if judged.figure in _IN_SECONDS else significant
    modelled = judged.evidence.startswith(("predicted", Evidence.ESTIMATED))
    if judged.value is None or not too_wide(judged.interval):
        return _with_interval(show, judged.value, judged.interval)
    if judged.needs_more_runs:
        return f"{show(judged.value)} {runs_hint(judged.interval, runs)}"
    return _with_interval(show, judged.value, judged.interval if modelled else None)


def target_text(judged: Judged, runs: int) -> str:
    """Say whether a target was met, by which figure, and what that rests on."""
    sentence = f"The target {judged.target} is {judged.verdict}"
    if judged.value is not None:
        sentence += f", at {figure_text(judged, runs)}, {judged.evidence}"
    return f"{sentence}. {judged.reason or ''}".rstrip()


def targets_table(verdicts: Sequence[Judged], rows: Sequence[Summary]) -> Table | None:
    """Tabulate the verdicts, with one line for each target and row."""
    knobs = {row.config: describe(row.knobs) for row in rows}
    several = len({knobs[item.config] for item in verdicts}) > 1
    runs = {row.config: row.runs for row in rows}
    cells = [
        [
            item.target,
            item.row,
            knobs[item.config] if several else "",
            figure_text(item, runs[item.config]),
            item.verdict,
            item.evidence,
        ]
        for item in verdicts
    ]
    ranges = any(item.evidence.startswith("predicted") for item in verdicts)
    reasons = (f"{item.verdict.capitalize()}. {item.reason}" for item in verdicts if item.reason)
    shown = list(dict.fromkeys(reasons))
    figure = "figure [range]>" if ranges else "figure [95%]>"
    headings = ["target", "mode", "knobs", figure, "verdict", "evidence"]
    return Table("Targets", headings, cells, shown).without_empty_columns() if cells else None


def point_name(row: Summary, rows: Sequence[Summary]) -> str:
    """Name one point of a sweep by its settings, and by the knobs that differ among `rows`."""
    swept = {
        name: value
        for name, value in row.knobs.items()
        if any(other.knobs.get(name) != value for other in rows)
    }
    return describe({**swept, **row.changed}) or "the defaults"


def sweep_table(points: Sequence[Summary], rows: Sequence[Summary]) -> Table:
    """Tabulate the leading figures of each point of a sweep. `rows` holds all of its rows."""
    cells = []
    for row in points:
        answer = headline(row, rows)
        slowdown = ratio(answer.slowdown, answer.range)
        if answer.runs_needed:
            slowdown += f" [needs {answer.runs_needed} runs]"
        cells.append(
            [
                point_name(row, points),
                slowdown,
                UNKNOWN if row.throughput else seconds(answer.time_s),
                significant(1 / answer.time_s) if row.throughput and answer.time_s else UNKNOWN,
                seconds(answer.p99_s),
                output_verdict(row),
                f"predicted from {row.basis}" if row.predicted else row.basis,
            ]
        )
    modelled = any(row.predicted or row.estimate for row in points)
    slowdown = "slowdown [range]>" if modelled else "slowdown [95%]>"
    headings = ["point", slowdown, "time>", "requests/s>", "p99>", "output", "evidence"]
    bases = {line[-1] for line, row in zip(cells, points, strict=True) if row.ok}
    if len(bases) != 1:
        return Table("All points", headings, cells).without_empty_columns()
    title = f"All points, {bases.pop()}"  # which leaves the figures more room than a column
    return Table(title, headings[:-1], [line[:-1] for line in cells]).without_empty_columns()


def scaling_text(item: Scaling, runs: int = FEWEST_RUNS) -> str:
    """Put the fixed cost and the slowdown of further work in one phrase."""
    fixed = _with_interval(seconds, item.fixed_s, item.fixed_ci)
    further = timed_ratio(item.slowdown, item.slowdown_ci, runs)
    return f"a fixed {fixed}, then {further} for further work"


def scaling_table(items: Sequence[Scaling], runs: int = FEWEST_RUNS) -> Table | None:
    """Tabulate the fixed cost apart from the slowdown of further work."""
    cells = [
        [
            f"{item.app} {item.label} {describe(item.other_knobs)}".strip(),
            item.knob,
            _with_interval(seconds, item.fixed_s, item.fixed_ci),
            seconds(item.native_fixed_s),
            timed_ratio(item.slowdown, item.slowdown_ci, runs),
            item.evidence,
        ]
        for item in items
    ]
    headings = ["run", "size", "fixed cost [95%]>", "natively>", "further work [95%]>", "evidence"]
    note = "From a straight line through the times, so it holds if the work grows as the knob does."
    return Table("Loading apart from working", headings, cells, [note]) if cells else None


def _change(value: Change | None, runs: int) -> str:
    if not value:
        return UNKNOWN
    if too_wide(value.ratio_ci):
        return f"{value.ratio - 1:+.1%} {runs_hint(value.ratio_ci, runs)}"
    return _with_interval(lambda factor: f"{factor - 1:+.1%}", value.ratio, value.ratio_ci)


def _names(comparisons: Sequence[Comparison]) -> list[str]:
    """Name each row. A name has the command or the knobs only if they tell it from another."""
    commands, knobs = defaultdict(set), defaultdict(set)
    for item in comparisons:
        commands[item.app].add(item.command)
        knobs[item.app].add(describe(item.knobs))
    names = []
    for item in comparisons:
        program = item.app
        if item.command and len(commands[item.app]) > 1:
            program = f"{item.command}:"
        if item.knobs and len(knobs[item.app]) > 1:
            program += f" ({describe(item.knobs)})"
        names.append(f"{program} {item.label}")
    return names


def _figures(item: Comparison) -> dict[str, Change | None]:
    """Return the figures that compare a row. A server's are those of a request, if it has any."""
    return {
        "throughput": item.throughput,
        "p99": item.p99,
        "EEXIT a request": item.eexit_per_request,
        "time": None if item.throughput else item.time,
        "EEXIT": None if item.throughput else item.eexit,
    }


def _evidence(item: Comparison) -> str:
    return " to ".join(dict.fromkeys(filter(None, [item.old_evidence, item.new_evidence])))


def comparison_lines(comparisons: Sequence[Comparison], runs: int) -> list[str]:
    """Give a sentence to each SGX row and to each row that is not in order, regressions first."""
    lines = []
    named = zip(_names(comparisons), comparisons, strict=True)
    in_enclave = any(item.mode == Mode.SGX for item in comparisons)
    for name, item in sorted(named, key=lambda pair: not pair[1].regression):
        in_order = item.verdict in (RowVerdict.OK, RowVerdict.NEW, RowVerdict.NOT_JUDGED)
        if in_order and in_enclave and item.mode != Mode.SGX:
            continue
        line = f"{name}, {_evidence(item)}: {item.verdict}"
        line += f"; {item.reason}." if item.reason else "."
        figures = [f"{key} {_change(each, runs)}" for key, each in _figures(item).items() if each]
        if figures:
            line += f" New against old: {', '.join(figures)}."
        lines.append(line)
    return lines


def comparison_table(comparisons: Sequence[Comparison], runs: int = FEWEST_RUNS) -> Table:
    """Tabulate how each figure changed from the old results to the new ones."""
    named = list(zip(_names(comparisons), comparisons, strict=True))
    cells = [
        [
            name,
            *(_change(each, runs) for each in _figures(item).values()),
            item.verdict,
            _evidence(item),
        ]
        for name, item in named
    ]
    figures = ("throughput", "p99", "EEXIT a request", "time", "EEXIT")
    headings = ["run", *(f"{name} [95%]>" for name in figures), "verdict", "evidence"]
    affected = defaultdict(list)
    for name, item in named:
        if item.reason:
            affected[item.reason].append(name)
    notes = [f"{', '.join(names)}: {reason}." for reason, names in affected.items()]
    return Table("Changes", headings, cells, notes).without_empty_columns()
