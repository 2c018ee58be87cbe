"""Whether an interval is too wide to mean anything, and how many runs would narrow it."""

import math
from collections.abc import Sequence
from statistics import NormalDist

from exitcost.analysis.statistics import median_interval

_WIDEST_USEFUL = 4
"""An interval says nothing useful if its upper end is more than this many times its lower end."""
_AIM = 2
"""The runs that we ask for aim well inside that limit, as a few runs show their noise poorly."""
_ROUND_NUMBERS = (10, 15, 20, 30, 50, 100, 200, 500, 1000)


def too_wide(interval: Sequence[float] | None) -> bool:
    """Say whether the interval of a positive figure, such as a ratio, is too wide to print."""
    return interval is not None and interval[1] > _WIDEST_USEFUL * interval[0]


def _typical_width(runs: int) -> float:
    """Return the width of the interval from this many runs, in standard deviations of one run."""
    typical_runs = [NormalDist().inv_cdf((rank + 0.5) / runs) for rank in range(runs)]
    ends = median_interval(typical_runs)
    assert ends
    return ends[1] - ends[0]


def runs_needed(interval: Sequence[float] | None, runs: int) -> int:
    """Return about how many runs would give a useful interval, if `runs` gave this one."""
    choices = [number for number in _ROUND_NUMBERS if number > runs] or [2 * runs]
    if not interval or interval[0] <= 0 or runs < 2:
        return choices[0]
    deviation = math.log(interval[1] / interval[0]) / _typical_width(runs)
    enough = (n for n in choices if deviation * _typical_width(n) <= math.log(_AIM))
    return next(enough, choices[-1])
