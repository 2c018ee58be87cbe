"""The table of where a workload's time goes, whose printed figures add up to its printed total."""

import math
from collections.abc import Sequence

from exitcost.analysis.breakdown import PREDICTED_PARTS
from exitcost.analysis.summary import Summary
from exitcost.model.costs import Part, Parts
from exitcost.reporting.tables import Table, ratio

_UNITS = {"s": 1.0, "ms": 1e-3, "\u00b5s": 1e-6}


def rounded_to_sum(values: Sequence[float]) -> list[int]:
    """Round each value up or down, so that the results add up to the rounded sum.

    The answer quotes the first two values, so those are rounded as usual wherever the sum allows.
    """
    whole = [math.floor(value) for value in values]
    remainders = [value % 1 for value in values]
    remainders[:2] = [round(remainder) for remainder in remainders[:2]]
    by_remainder = sorted(range(len(values)), key=lambda n: (-remainders[n], n < 2))
    for n in by_remainder[: round(sum(values)) - sum(whole)]:
        whole[n] += 1
    return whole


def _times(values_s: Sequence[float]) -> list[str]:
    """Print the values and then their total, in one unit. The first keeps three digits or more."""
    unit = next((name for name, size in _UNITS.items() if values_s[0] >= size), "\u00b5s")
    decimals = max(0, 2 - math.floor(math.log10(values_s[0] / _UNITS[unit])))
    steps = rounded_to_sum([value / _UNITS[unit] * 10**decimals for value in values_s])
    return [f"{step / 10**decimals:,.{decimals}f} {unit}" for step in [*steps, sum(steps)]]


def cost_table(row: Summary, parts: Parts | None) -> Table | None:
    """Tabulate the prediction's parts if the row has a prediction, and otherwise `parts`."""
    basis, slowdown = row.parts_basis, row.slowdown
    if predicted := row.predicted:
        parts = {part: factor * predicted.native_s for part, factor in predicted.parts.items()}
        basis, slowdown = predicted.label, predicted.slowdown
    if not parts or parts[Part.NATIVE] <= 0:
        return None
    total, native = sum(parts.values()), parts[Part.NATIVE]
    added = sorted(set(parts) - {Part.NATIVE}, key=lambda p: (p == Part.UNEXPLAINED, -parts[p], p))
    large = [part for part in added if abs(parts[part]) >= total / 200]
    lines = {PREDICTED_PARTS[part]: parts[part] for part in [Part.NATIVE, *large]}
    if (rest := total - sum(lines.values())) and abs(rest) >= native / 1000:
        lines["all smaller parts"] = rest
    values = list(lines.values())
    times = _times(values)
    shares = [*rounded_to_sum([100 * value / total for value in values]), 100]
    cells = [
        [name, time, f"{share}%"]
        for name, time, share in zip([*lines, "in the enclave"], times, shares, strict=True)
    ]
    note = f"{times[-1]} in the enclave is {ratio(total / native)} the native {times[0]}."
    if ratio(total / native) != ratio(slowdown):
        note += (
            f" The slowdown of {ratio(slowdown)} differs from that, because it is the median of "
            "each round's own ratio."
        )
    if any(value < 0 for value in values):
        note += " A negative time means that the other parts overlap, or are put too high."
    whose = " of a request" if row.throughput else ""
    return Table(f"Where the time{whose} goes, {basis}", ["part", "time>", "share>"], cells, [note])
