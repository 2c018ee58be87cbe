"""The recorded run that a row's breakdown and advice rest on."""

from dataclasses import replace

from exitcost.analysis.culprits import digest_of
from exitcost.core.terms import Evidence, Mode
from exitcost.experiments.planning import Plan
from exitcost.results.runs import Outcome
from exitcost.running.runner import Runner


def can_be_recorded(plan: Plan) -> bool:
    """Only the emulator sees into an enclave."""
    known = plan.configuration
    emulated = known.mode == Mode.SGX and known.evidence == Evidence.EMULATED
    return emulated and not known.as_on_hardware


def record_apart(runner: Runner, plan: Plan) -> Outcome | None:
    """The digest alone; None if the run fails, which leaves the breakdown to the model."""
    found = runner.run(replace(plan.variant, recorded=True)).attribution
    files, public = runner.program.footprint.whole.files, runner.program.privacy.path
    return Outcome(digest=digest_of(found, files, public)) if found else None
