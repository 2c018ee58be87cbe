"""The one estimator: the median of the ratios within rounds, with the sign test that goes with it.

A neighbour that slows a whole round cancels in the ratio. One that slows single runs moves some
ratios up and as many down, and leaves their median where it was.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean, median, stdev

SMALLEST_GAIN = 0.02
"""Below this, a difference is within what the harness itself may add."""
FEWEST_RUNS = 7
"""The rounds that an open question gets at first, and then at each further look."""
_LEVEL = 0.02
"""The one-sided level of a single test. tests/test_tuner.py checks the sum over all `looks`."""
_LOOKS = 8
_T_975 = {2: 12.706, 3: 4.303, 4: 3.182, 5: 2.776}
"""Student's t by the number of values. scipy has it too, but would slow every command's start."""


def _unlikely_wins(rounds: int, level: float) -> int:
    """Return the most losses that a fair coin gives with at most this chance, or else -1."""
    chance = 0.0
    for losses in range(rounds + 1):
        ways = math.lgamma(rounds + 1) - math.lgamma(losses + 1) - math.lgamma(rounds - losses + 1)
        if (chance := chance + math.exp(ways - rounds * math.log(2))) > level:
            break
    return losses - 1


def median_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """Return an interval that holds the median with a chance of 95% or more.

    With under six values no two ranks are that sure, so Student's t widens the interval.
    """
    ordered, count = sorted(values), len(values)
    if count in _T_975:
        reach = _T_975[count] * stdev(values) / math.sqrt(count)
        return min(mean(values) - reach, ordered[0]), max(mean(values) + reach, ordered[-1])
    rank = _unlikely_wins(count, 0.025)
    return (ordered[rank], ordered[-1 - rank]) if rank >= 0 else None


@dataclass(frozen=True)
class Ratio:
    """The ratio of two figures, round by round. `ratios` are in ascending order."""

    ratios: Sequence[float]

    @classmethod
    def of(cls, values: Sequence[float], baseline: Sequence[float]) -> "Ratio | None":
        """Pair the rounds that both took part in. Return None if there are none."""
        ratios = sorted(a / b for a, b in zip(values, baseline, strict=False) if a > 0 and b > 0)
        return cls(ratios) if ratios else None

    @property
    def value(self) -> float:
        """The median ratio."""
        return math.exp(median(map(math.log, self.ratios)))

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% interval of `value`."""
        ends = median_interval(list(map(math.log, self.ratios)))
        return None if ends is None else (math.exp(ends[0]), math.exp(ends[1]))

    @property
    def proven(self) -> bool:
        """Whether the ratio is above 1 beyond noise, even if that is asked at every look."""
        rank = _unlikely_wins(len(self.ratios), _LEVEL)
        return rank >= 0 and self.ratios[rank] > 1 and self.value > 1 + SMALLEST_GAIN


def looks(runs: int) -> list[int]:
    """Return the numbers of rounds after which an open question may be asked again."""
    return sorted({runs, *(max(runs, FEWEST_RUNS) * n for n in range(1, _LOOKS + 1))})
