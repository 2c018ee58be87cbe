"""The tables that decide something: targets, comparisons, and the cost of further work."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from exitcost.analysis.scaling import Scaling
from exitcost.analysis.summary import Summary
from exitcost.core.settings import describe
from exitcost.reporting.tables import UNKNOWN, Table, ratio, seconds, significant
from exitcost.verdicts.compare import Change, Comparison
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


def figure_text(judged: Judged) -> str:
    """Format the figure that a target was judged by, with its interval."""
    show = seconds if judged.figure in _IN_SECONDS else significant
    return _with_interval(show, judged.value, judged.interval)


def targets_table(verdicts: Sequence[Judged], rows: Sequence[Summary]) -> Table | None:
    """Tabulate the verdicts, with one line for each target and row."""
    knobs = {row.config: describe(row.knobs) for row in rows}
    several = len({knobs[item.config] for item in verdicts}) > 1
    cells = [
        [i.target, i.row, knobs[i.config] if several else "", figure_text(i), i.verdict, i.evidence]
        for i in verdicts
    ]
    ranges = any(item.evidence.startswith("predicted") for item in verdicts)
    reasons = (f"{item.verdict.capitalize()}. {item.reason}" for item in verdicts if item.reason)
    shown = list(dict.fromkeys(reasons))
    figure = "figure [range]>" if ranges else "figure [95%]>"
    headings = ["target", "mode", "knobs", figure, "verdict", "evidence"]
    return Table("Targets", headings, cells, shown).without_empty_columns() if cells else None


def scaling_text(item: Scaling) -> str:
    """Put the fixed cost and the slowdown of further work in one phrase."""
    fixed = _with_interval(seconds, item.fixed_s, item.fixed_ci)
    return f"a fixed {fixed}, then {ratio(item.slowdown, item.slowdown_ci)} for further work"


def scaling_table(items: Sequence[Scaling]) -> Table | None:
    """Tabulate the fixed cost apart from the slowdown of further work."""
    cells = [
        [
            f"{item.app} {item.label} {describe(item.other_knobs)}".strip(),
            item.knob,
            _with_interval(seconds, item.fixed_s, item.fixed_ci),
            seconds(item.native_fixed_s),
            ratio(item.slowdown, item.slowdown_ci),
            item.evidence,
        ]
        for item in items
    ]
    headings = ["run", "size", "fixed cost [95%]>", "natively>", "further work [95%]>", "evidence"]
    note = "From a straight line through the times, so it holds if the work grows as the knob does."
    return Table("Loading apart from working", headings, cells, [note]) if cells else None


def _change(value: Change | None) -> str:
    if not value:
        return UNKNOWN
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


def comparison_table(comparisons: Sequence[Comparison]) -> Table:
    """Tabulate how each figure changed from the old results to the new ones."""
    named = list(zip(_names(comparisons), comparisons, strict=True))
    cells = [
        [
            name,
            *map(_change, (item.throughput, item.p99, item.eexit_per_request)),
            *map(_change, (None, None) if item.throughput else (item.time, item.eexit)),
            item.verdict,
            " to ".join(dict.fromkeys(filter(None, [item.old_evidence, item.new_evidence]))),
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
