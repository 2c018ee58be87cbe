"""The interval that results of format 1 keep: a bootstrap of the ratio of medians."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 4000


def _resampled_medians(values: Sequence[float], random: np.random.Generator) -> NDArray[np.float64]:
    """Bootstrap the median, at a cost that does not grow with the sample.

    The k-th smallest of n uniform draws has a beta distribution, so the middle of a resample can
    be drawn without the rest of it.
    """
    ordered, n = np.sort(np.asarray(values, dtype=np.float64)), len(values)
    rank = (n + 1) // 2
    low = random.beta(rank, n + 1 - rank, RESAMPLES)
    high = low if n % 2 else low + (1 - low) * random.beta(1, n - rank, RESAMPLES)
    middle = np.minimum((np.array([low, high]) * n).astype(int), n - 1)
    return np.asarray(ordered[middle].mean(axis=0), dtype=np.float64)


def ratio_interval(times: Sequence[float], baseline: Sequence[float]) -> tuple[float, float] | None:
    """Return a 95% bootstrap interval for the ratio of medians, or None for a single run."""
    if min(len(times), len(baseline)) < 2:
        return None
    random = np.random.default_rng(0)
    ratios = _resampled_medians(times, random) / _resampled_medians(baseline, random)
    low, high = np.quantile(ratios, [0.025, 0.975])
    ratio = float(np.median(times) / np.median(baseline))
    return min(float(low), ratio), max(float(high), ratio)
