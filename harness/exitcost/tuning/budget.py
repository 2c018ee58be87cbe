"""How much a tuning may spend: a fixed number of rounds, or else a length of time."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from exitcost.analysis.summary import Summary

RUNS, SECONDS = 25, 60
"""A tuning may take as long as this many runs of the baseline, plus this many seconds."""
_AROUND_A_RUN_S = 0.3
_RESERVE = 0.15
"""This share is kept for the runs of the prediction and breakdown, and on the user's files."""


def length_s(row: Summary) -> float:
    """Return the seconds that one run takes, with a server's start. An estimate takes none."""
    if row.estimate or row.median_s is None:
        return 0
    if row.facts.server:
        return row.median_s + (row.startup_s or 0)
    return row.median_s


@dataclass
class Budget:
    """A budget with `fixed_rounds` has no time limit. Otherwise time counts from its making."""

    fixed_rounds: int | None = None
    spare_s: float = SECONDS
    clock: Callable[[], float] = time.monotonic

    def __post_init__(self) -> None:
        self._began, self._allowed_s = self.clock(), math.inf

    @property
    def is_timed(self) -> bool:
        return not self.fixed_rounds

    def allow_for(self, baseline: Summary) -> None:
        """Set the time limit, which depends on how long the baseline runs."""
        if self.is_timed and not baseline.estimate:
            self._allowed_s = RUNS * length_s(baseline) + self.spare_s

    def rounds(self, rows: Iterable[Summary], share: float = 1) -> float:
        """Return how many rounds of these rows fit in a share of the time that is left."""
        left_s = self._allowed_s * (1 - _RESERVE) - (self.clock() - self._began)
        round_s = sum(length_s(row) + _AROUND_A_RUN_S for row in rows)
        return share * max(0.0, left_s) / max(round_s, _AROUND_A_RUN_S)
