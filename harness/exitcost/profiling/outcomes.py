"""What every kind of profile makes of a run's outcome."""

from dataclasses import replace

from exitcost.core.attribution import Attribution
from exitcost.errors import ExitcostError
from exitcost.model.prediction import BUSY_SHARE
from exitcost.options import Options
from exitcost.results.runs import Outcome
from exitcost.workloads.staging import StagedWorkload

_BUSY = "The machine was busy, so waits and stages took longer than they should."


def require_run(outcome: Outcome, kind: str, staged: StagedWorkload, options: Options) -> Outcome:
    """One that went well. `kind` goes before the word "run"."""
    if failure := outcome.failure:
        name = f"{staged.workload.name} profile"
        cause = options.with_log(failure.cause, name, outcome.log)
        raise ExitcostError(f"There is nothing to profile, as the {kind} run failed: {cause}.")
    return outcome


def notes_on(outcome: Outcome) -> list[str]:
    """What a reader of its figures should know."""
    return [*outcome.warnings, *[_BUSY] * (outcome.busy >= BUSY_SHARE)]


def attribution_of(outcome: Outcome) -> Attribution:
    """Of a recorded or sampled run, with those notes."""
    assert outcome.attribution
    return replace(outcome.attribution, notes=[*outcome.attribution.notes, *notes_on(outcome)])
