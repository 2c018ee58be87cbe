"""How many rounds there is time for, and how long they will take."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, median

from exitcost.core.terms import Mode
from exitcost.experiments.planning import RunPlan
from exitcost.results.runs import Outcome

FEWEST_ROUNDS = 3
SECONDS_EACH = 20
"""The time for all the runs of an average configuration. Three modes then take a minute."""
_AROUND_A_RUN_S, _LONG_START_S = 0.06, 1.0


def seconds_of(outcome: Outcome) -> float:
    """Estimate how long a run took, including its private view and a server's start."""
    return (outcome.wall_s or 0) + (outcome.startup_s or 0) + _AROUND_A_RUN_S


def rounds_for(run_s: Sequence[float], most: int) -> int:
    """Return how many rounds there is time for, given one run's length for each configuration."""
    return min(most, max(FEWEST_ROUNDS, int(SECONDS_EACH / fmean(run_s))))


def duration(seconds: float) -> str:
    """Format a time no more exactly than a forecast deserves."""
    if seconds < 20:
        return f"{max(1, round(seconds))} s"
    if seconds < 100:
        return f"{5 * round(seconds / 5)} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


class RunDurations:
    """Forecasts a run's length from the last run of its configuration, or else of its mode."""

    def __init__(self) -> None:
        self._took_s: dict[Mode | tuple[str, str], float] = {}
        self._around_s: dict[Mode, list[float]] = defaultdict(list)

    def learn(self, plan: RunPlan, seconds: float) -> None:
        """Note how long one run took."""
        self._took_s[plan.variant.mode] = self._took_s[plan.configuration.key] = seconds

    def learn_whole(self, plan: RunPlan, seconds: float, outcome: Outcome) -> None:
        """Note how long one run took from the making of its view to the check of its output."""
        self.learn(plan, seconds)
        timed_s = (outcome.wall_s or 0) + (outcome.startup_s or 0)
        self._around_s[plan.variant.mode].append(max(0.0, seconds - timed_s))

    @property
    def around_s(self) -> float:
        """The seconds by which a typical run of the slowest mode outlasts its timed part."""
        return max(map(median, self._around_s.values()), default=_AROUND_A_RUN_S)

    def run_s(self, plan: RunPlan) -> float:
        """Forecast a timed run. A mode that has not run yet is given the native time."""
        known = (plan.configuration.key, plan.variant.mode, Mode.NATIVE)
        return next((self._took_s[key] for key in known if key in self._took_s), _AROUND_A_RUN_S)

    def idle_s(self, plan: RunPlan) -> float:
        """Forecast a run that times only start-up."""
        if plan.variant.mode != Mode.SGX:
            return 2 * _AROUND_A_RUN_S
        return min(self.run_s(plan), _LONG_START_S)
