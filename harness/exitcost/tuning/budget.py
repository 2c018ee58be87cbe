"""How long a tuning may take, and how much of its work fits in the time that is left."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from exitcost.analysis.summary import Summary
from exitcost.errors import ExitcostError
from exitcost.experiments.durations import duration
from exitcost.support.time_spans import minutes_and_seconds
from exitcost.tuning.steps import FEWEST_PROVING

DEFAULT_S, DEFAULT_RUNS = 300, 25
"""The default budget is this many seconds, or this many runs if those take longer."""
_GRACE = 0.05
"""Work is planned to end within the budget, and is cut off this share of the budget later."""
_OPENING_SHARE, _LEAST_OPENING_S = 0.75, 10
"""The first runs get this share of the budget, or else these seconds to learn what it lacks."""
_MARGIN = 1.5
"""A budget that we suggest or choose is at least this multiple of the least that would do."""
_PROFILED = 1.25
"""A run that is profiled for the breakdown takes about this many times as long."""
_PREDICTION_RUNS = 2
_SLOW_FACTOR, _SLOW_EXTRA_S = 3, 5


def length_s(row: Summary) -> float:
    """Return the seconds that one run takes, with a server's start. An estimate takes none."""
    if row.estimate or row.median_s is None:
        return 0
    if row.facts.server:
        return row.median_s + (row.startup_s or 0)
    return row.median_s


def default_budget_s(run_s: float) -> float:
    """Return the default budget for a program whose runs take this long."""
    return max(DEFAULT_S, DEFAULT_RUNS * run_s)


def _as_typed(seconds: float) -> str:
    """Round a time up, and write it as --budget takes it."""
    return f"{5 * math.ceil(seconds / 5)}s" if seconds <= 90 else f"{math.ceil(seconds / 60)}m"


@dataclass
class Budget:
    """The time of one tuning. There is no limit if `fixed_rounds` is given without `given_s`."""

    given_s: float | None = None
    fixed_rounds: int | None = None
    spent_before_s: float = 0
    """The command had run for this long when the budget was made."""
    clock: Callable[[], float] = time.monotonic
    activity: str = "starting"
    """What the time is being spent on, for someone who waits."""
    around_s: float = 0.3
    """Each run takes this much longer than it is timed, for its files and the check of them."""
    signing_s: float = 0.5
    """The first run of a manifest takes this much longer again, to sign it and count its exits."""
    closing_s: float = 0
    """This is kept for the real run on the user's files, and for writing the results."""

    def __post_init__(self) -> None:
        self._began = self.clock() - self.spent_before_s
        self.limit_s = self.given_s or math.inf
        self.slow_s = math.inf
        """A run of a trial is cut off after this long, as it is far slower than the baseline."""
        self._native_s = self._profile_s = 0.0

    @property
    def is_timed(self) -> bool:
        return bool(self.given_s) or not self.fixed_rounds

    @property
    def fewest_rounds(self) -> int:
        """A change is confirmed in at least this many rounds."""
        return max(FEWEST_PROVING, self.fixed_rounds or 0)

    @property
    def spent_s(self) -> float:
        return self.clock() - self._began

    def charge(self, seconds: float) -> None:
        """Count time that an earlier command spent on runs which this one uses."""
        self._began -= seconds

    def status(self) -> str:
        """Say what is being done, and how much time is left if that is known."""
        if math.isinf(self.limit_s):
            return self.activity
        return f"{self.activity}; {minutes_and_seconds(self.limit_s - self.spent_s)} left"

    def opening_s(self) -> float:
        """Return the seconds that are left for the trace, the repairs and a run of the baseline."""
        return max(_OPENING_SHARE * self.limit_s, _LEAST_OPENING_S) - self.spent_s

    def left_s(self) -> float:
        """Return the seconds that are left for trying and proving moves."""
        return self.limit_s - self.spent_s - self.closing_s - self._profile_s

    def until_cut_off_s(self, *, for_profile: bool = False) -> float:
        """Return the seconds after which whatever still runs is ended."""
        seconds = self.left_s() + _GRACE * self.limit_s
        return seconds + self._profile_s if for_profile else seconds

    def run_s(self, row: Summary) -> float:
        """Return all the time that one more run of this row takes."""
        return 0 if row.estimate else length_s(row) + self.around_s

    def rounds(self, rows: Iterable[Summary], share: float = 1) -> float:
        """Return how many rounds of these rows fit in a share of the time that is left."""
        return share * max(0.0, self.left_s()) / max(0.01, sum(map(self.run_s, rows)))

    def _proof_s(self, native_s: float, runs_s: Sequence[float]) -> float:
        rounds_s = self.fewest_rounds * (native_s + sum(runs_s))
        return rounds_s + _PREDICTION_RUNS * native_s + len(runs_s) * self.signing_s

    def proof_s(self, rows: Iterable[Summary]) -> float:
        """Return the seconds of the fewest rounds of these enclaves, with their native runs."""
        return self._proof_s(self._native_s, list(map(self.run_s, rows)))

    def _needed_s(self, native_s: float, enclave_s: float) -> float:
        """Return the least budget, given runs of these lengths and what has been spent.

        It has to hold one trial, its proof against the baseline, and a profile of each.
        """
        native_s, enclave_s = native_s + self.around_s, enclave_s and enclave_s + self.around_s
        trial_s, profiles_s = enclave_s + self.signing_s, 2 * _PROFILED * enclave_s
        proof_s = self._proof_s(native_s, [enclave_s, enclave_s])
        return self.spent_s + trial_s + proof_s + profiles_s + self.closing_s

    def refusal(self, why: str, needed_s: float) -> ExitcostError:
        """Return the error for a budget that is too small, with one that should do."""
        without = "--runs alone sets no limit" if self.fixed_rounds else "the default always fits"
        return ExitcostError(
            f"A budget of {minutes_and_seconds(self.limit_s)} cannot hold the fewest runs that "
            f"tuning needs: {why}. Give --budget {_as_typed(_MARGIN * needed_s)}, or leave it out, "
            f"as {without}."
        )

    def refusal_at_opening(self) -> ExitcostError:
        """Return the error for first runs that were cut off, so that no length is known."""
        spent_s = self.spent_s
        why = f"its first runs had not ended after {duration(spent_s)}, so their length is unknown"
        return self.refusal(why, self._needed_s(spent_s, spent_s))

    def check_native(self, native_s: float, expected_s: float) -> None:
        """Refuse a budget that would not do even if the enclave were as fast as the native run.

        `expected_s` is the model's estimate of a run in the enclave, or 0 if there will be none.
        """
        if self._needed_s(native_s, min(native_s, expected_s)) > self.limit_s:
            first_runs_s = native_s + 2 * expected_s
            needed_s = first_runs_s + self._needed_s(native_s, expected_s)
            raise self.refusal(f"one native run takes about {duration(native_s)}", needed_s)

    def allow_for(self, native: Summary, baseline: Summary) -> None:
        """Fit the budget to the first timed runs, or refuse one that cannot hold the rest."""
        needed_s = self._needed_s(length_s(native), length_s(baseline))
        longest_s = max(length_s(native), length_s(baseline))
        if needed_s > self.limit_s:
            raise self.refusal(f"one run takes about {duration(longest_s)}", needed_s)
        self._native_s, self._profile_s = self.run_s(native), _PROFILED * self.run_s(baseline)
        if self.is_timed:
            self.limit_s = self.given_s or max(default_budget_s(longest_s), _MARGIN * needed_s)
            self.slow_s = _SLOW_FACTOR * self.run_s(baseline) + _SLOW_EXTRA_S
