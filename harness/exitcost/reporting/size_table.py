"""The sizes as a table, either all of them or folded to fit one screen."""

from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

from exitcost.reporting.size_answer import evidence_of
from exitcost.reporting.tables import UNKNOWN, Table
from exitcost.sizes.candidates import Candidate, SizeFigure
from exitcost.sizes.catalogue import Availability
from exitcost.sizes.choice import SizeChoice
from exitcost.support.sizes import format_size
from exitcost.verdicts.targets import Target, Verdict

_SHORT_LIST = 16
"""A list of up to this many sizes is never folded."""
_FOLDED = "+N stands for N larger sizes of the same family, which have the same verdict."


def unit_of(target: Target, candidates: Sequence[Candidate], column: int) -> tuple[str, float]:
    """Return the heading of a target's figures, and the unit in which they have few digits."""
    largest = max((each.figures[column].judged.value or 0 for each in candidates), default=0)
    if target.figure == "throughput":
        return ("thousand requests/s", 1000) if largest >= 1000 else ("requests/s", 1)
    if target.figure in ("p50", "p99", "time"):
        return (f"{target.figure} (s)", 1) if largest >= 1 else (f"{target.figure} (ms)", 0.001)
    return target.figure.replace("_", " "), 1


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 999.5 else f"{value:.3g}"


def _range_ends(low: float, high: float) -> tuple[str, str]:
    """Round both ends outwards to two digits, so that the range never looks narrower than it is."""
    down, up = Context(2, ROUND_FLOOR), Context(2, ROUND_CEILING)
    ends = down.create_decimal(f"{low:.9g}"), up.create_decimal(f"{high:.9g}")
    return _number(float(ends[0])), _number(float(ends[1]))


def _cell(target: Target, figure: SizeFigure, unit: float) -> str:
    value, ends = figure.judged.value, figure.judged.interval
    if value is None:
        return UNKNOWN
    low, high = _range_ends(*(end / unit for end in ends or (value, value)))
    if bool(figure.may_be_worse) != bool(figure.may_be_better):
        more_is_better = target.figure == "throughput"
        return f"over {low}" if more_is_better == bool(figure.may_be_better) else f"under {high}"
    if not ends or ends[0] == ends[1]:
        return _number(value / unit)
    return f"{_number(value / unit)} [{low}, {high}]"


def _verdict_word(candidate: Candidate) -> str:
    """Name a size's verdict in a word or two."""
    if candidate.availability == Availability.RETIRED:
        return "retired"
    if candidate.has_low_epc and candidate.verdict != Verdict.MISSED:
        return "low EPC"
    return "too close" if candidate.verdict == Verdict.TOO_CLOSE else candidate.verdict


def _folded(choice: SizeChoice) -> list[list[Candidate]]:
    """Group the sizes of a family that have the same verdict for the same reason."""
    groups: dict[object, list[Candidate]] = {}
    for each in choice.candidates:
        key = each.size.family_name, each.verdict, each.has_low_epc
        groups.setdefault(key, []).append(each)
    return list(groups.values())


def _name(group: Sequence[Candidate]) -> str:
    first, *larger = group
    return f"{first.size.name} +{len(larger)}" if larger else first.size.name


def sizes_table(choice: SizeChoice, *, every: bool) -> Table:
    """Tabulate the sizes, smallest first. With `every`, each has its own line and more columns."""
    candidates = choice.candidates
    fold = not every and len(candidates) > _SHORT_LIST
    groups = _folded(choice) if fold else [[each] for each in candidates]
    firsts = [group[0] for group in groups]
    columns = {
        "size": list(map(_name, groups)),
        "cores>": [str(each.size.cores) for each in firsts],
        "EPC>": [format_size(each.size.capacity.epc) for each in firsts],
        "verdict": list(map(_verdict_word, firsts)),
    }
    for number, target in enumerate(choice.targets):
        heading, unit = unit_of(target, candidates, number)
        columns[f"{heading}>"] = [_cell(target, each.figures[number], unit) for each in firsts]
    if every:
        columns["availability"] = [each.availability for each in firsts]
        columns["price>"] = [
            UNKNOWN if each.size.price is None else f"{each.size.price:,.10g}" for each in firsts
        ]
    table = Table(
        f"Sizes, smallest first, {evidence_of(choice)} [with the range]",
        list(columns),
        list(zip(*columns.values(), strict=True)),
        [_FOLDED] if len(groups) < len(candidates) else [],
    )
    return table.without_empty_columns()
