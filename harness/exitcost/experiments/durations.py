"""How many rounds there is time for, and how long they will take."""

from collections.abc import Sequence
from statistics import fmean

from exitcost.core.terms import Mode
from exitcost.experiments.planning import RunPlan
from exitcost.results.runs import Outcome

FEWEST_ROUNDS = 3
SECONDS_EACH = 20
"""For all the runs of an average configuration, which makes a minute for the three modes."""
_AROUND_A_RUN_S, _LONG_START_S = 0.06, 1.0


def seconds_of(outcome: Outcome) -> float:
    """About what a run took, with its view and a server's start."""
    return (outcome.wall_s or 0) + (outcome.startup_s or 0) + _AROUND_A_RUN_S


def rounds_for(run_s: Sequence[float], most: int) -> int:
    """From the length of one run of each configuration."""
    return min(most, max(FEWEST_ROUNDS, int(SECONDS_EACH / fmean(run_s))))


def duration(seconds: float) -> str:
    """No more exact than a forecast is."""
    if seconds < 100:
        return f"{max(1, round(seconds) if seconds < 20 else 5 * round(seconds / 5))} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


class RunDurations:
    """Takes a configuration to need what it last did, or else what the last one of its mode did."""

    def __init__(self) -> None:
        self._took_s: dict[Mode | tuple[str, str], float] = {}

    def learn(self, plan: RunPlan, seconds: float) -> None:
        """From one run."""
        self._took_s[plan.variant.mode] = self._took_s[plan.configuration.key] = seconds

    def run_s(self, plan: RunPlan) -> float:
        """One of a mode that has not run takes at least the native time."""
        known = (plan.configuration.key, plan.variant.mode, Mode.NATIVE)
        return next((self._took_s[key] for key in known if key in self._took_s), _AROUND_A_RUN_S)

    def idle_s(self, plan: RunPlan) -> float:
        """Of a run that times start-up alone."""
        if plan.variant.mode != Mode.SGX:
            return 2 * _AROUND_A_RUN_S
        return min(self.run_s(plan), _LONG_START_S)
