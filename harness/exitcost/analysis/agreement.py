"""Sets predictions beside what the predicted machine really did."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from exitcost.analysis.summaries import summarise
from exitcost.analysis.summary import Summary
from exitcost.core.failure import Failure
from exitcost.model.machine_profile import MachineProfile
from exitcost.model.prediction import Prediction
from exitcost.results.runs import RunRecord


@dataclass(frozen=True)
class Pair:
    """One program on the hardware (`reference`) and on the emulator, or why it has no figures."""

    title: str
    reference: Summary | None = None
    emulated: Summary | None = None
    calibrated: Prediction | None = None
    """The emulated row's prediction with the machine's own calibrated profile."""
    failure: Failure | None = None

    @property
    def predicted(self) -> Prediction | None:
        """What someone without the machine would have been told."""
        return self.emulated.predicted if self.emulated else None

    def error(self, prediction: Prediction | None) -> float | None:
        """Return the prediction's error as a share of the reference's slowdown."""
        slowdown = self.reference and self.reference.slowdown
        return prediction.slowdown / slowdown - 1 if prediction and slowdown else None

    def inside(self, prediction: Prediction | None) -> bool | None:
        """Return whether the reference's slowdown lies in the prediction's range."""
        if not (prediction and self.reference and self.reference.slowdown):
            return None
        return prediction.range[0] <= self.reference.slowdown <= prediction.range[1]


def predicted_for(
    profile: MachineProfile, row: Summary, runs: Iterable[RunRecord]
) -> Prediction | None:
    """Predict a row again with another machine's prices, from its stored runs."""
    own = (run for run in runs if run.configuration.baseline_key == row.baseline_key)
    repriced = (
        replace(run, configuration=run.configuration.model_copy(update={"profile": profile}))
        for run in own
    )
    return next(each.predicted for each in summarise(repriced) if each.key == row.key)
