"""Words the floor of a tuning, for the terminal and the report alike."""

from exitcost.analysis.breakdown import PREDICTED_PARTS
from exitcost.analysis.precision import too_wide
from exitcost.reporting.tables import ratio
from exitcost.results.tunings import TuningRecord


def _won_most(tuning: TuningRecord) -> bool:
    """Tell whether the tuning removed half of what SGX added, or more."""
    before, after = tuning.slowdown
    return bool(before and after and after - 1 <= (before - 1) / 2)


def floor_lines(tuning: TuningRecord) -> list[str]:
    """Return a sentence and then one for each remaining cost, or nothing if little remains."""
    floor = tuning.floor
    if not (floor and floor.costs) or _won_most(tuning):
        return []
    ends = floor.range if floor.range and not too_wide(floor.range) else None
    figure = f"{ratio(floor.slowdown, ends)} the native time, {floor.basis}"
    if tuning.untried:
        opening = f"The changes that there was no time for may get below {figure}. What is left is:"
    else:
        opening = (
            f"The floor is {figure}. No safe change was shown to remove these parts of what SGX "
            "adds:"
        )
    lines = [opening]
    for cost in floor.costs:
        lines.append(f"{cost.share:.0%} is {PREDICTED_PARTS[cost.part]}: {cost.reason}.")
    return lines
