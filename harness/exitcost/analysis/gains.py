"""Whether a change made a program faster, on a machine that others disturb.

A neighbour on the same core only ever adds time, and to some runs but not others. Medians then
jump between the two speeds, while the fastest runs stay put. So gains compare the fastest third.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from exitcost.analysis.statistics import RESAMPLES, SMALLEST_GAIN, differ

FEWEST_RUNS = 5
"""With fewer on each side, even a clean split is too likely by chance."""
_LEVEL = 0.01
"""One-sided. Over the three `looks` and both sides, chance passes less than 5% of the time."""
_LOOKS = (1.5, 2)
_MOST_CELLS = 2_000_000
Logs = NDArray[np.float64]


def looks(runs: int) -> list[int]:
    """The numbers of runs at which an open question may be asked again."""
    return sorted({runs, *(max(FEWEST_RUNS, int(np.ceil(runs * more))) for more in _LOOKS)})


def _fastest_third(logs: Logs) -> Logs:
    return np.asarray(np.sort(logs)[..., : -(-logs.shape[-1] // 3)].mean(axis=-1))


def undisturbed(times: Sequence[float]) -> float:
    """The geometric mean of the fastest third."""
    return float(np.exp(_fastest_third(np.log(times))))


def _relabellings(size: int) -> NDArray[np.intp]:
    count = max(500, min(RESAMPLES, _MOST_CELLS // size))
    return np.random.default_rng(0).random((count, size)).argsort()


def _chance(before: Logs, after: Logs, orders: NDArray[np.intp]) -> float:
    """How often dealing the same runs out at random shows as large a gain."""
    dealt = np.concatenate([before, after])[orders]
    gains = _fastest_third(dealt[:, : len(before)]) - _fastest_third(dealt[:, len(before) :])
    seen = _fastest_third(before) - _fastest_third(after)
    return float((1 + np.sum(gains >= seen - 1e-12)) / (1 + len(orders)))


def _least_gain(before: Logs, after: Logs, orders: NDArray[np.intp]) -> float:
    """The smallest logarithm of a gain that the runs do not rule out, by halving."""
    low = float(before.min() - after.max())
    high = float(_fastest_third(before) - _fastest_third(after))
    while high - low > 1e-4:
        middle = (low + high) / 2
        if _chance(before, after + middle, orders) <= 0.025:
            low = middle
        else:
            high = middle
    return low


def gain_interval(before: Sequence[float], after: Sequence[float]) -> tuple[float, float] | None:
    """A 95% interval for the gain: every factor that a permutation test does not reject."""
    if min(len(before), len(after)) < FEWEST_RUNS - 1:
        return None
    old, new, orders = np.log(before), np.log(after), _relabellings(len(before) + len(after))
    low, high = _least_gain(old, new, orders), -_least_gain(new, old, orders)
    return float(np.exp(low)), float(np.exp(high))


def faster(before: Sequence[float], after: Sequence[float]) -> bool:
    """Whether the gain is beyond noise, and is not paid for by the typical run."""
    if min(len(before), len(after)) < FEWEST_RUNS:
        return False
    if undisturbed(before) / undisturbed(after) <= 1 + SMALLEST_GAIN:
        return False
    if np.median(after) > np.median(before) and differ(before, after):
        return False
    orders = _relabellings(len(before) + len(after))
    return _chance(np.log(before), np.log(after), orders) <= _LEVEL
