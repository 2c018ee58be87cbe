"""The recorded run that a row's breakdown and advice rest on."""

from exitcost.core.terms import Evidence, Mode
from exitcost.profiling.emulated import emulator_sampler
from exitcost.profiling.patterns import summarise_profile
from exitcost.results.runs import Configuration, Outcome
from exitcost.running.launcher import Variant
from exitcost.running.runner import Runner


def can_be_recorded(known: Configuration) -> bool:
    """Only the emulator sees into an enclave."""
    emulated = known.mode == Mode.SGX and known.evidence == Evidence.EMULATED
    return emulated and not known.as_on_hardware


def record_apart(runner: Runner, variant: Variant) -> Outcome | None:
    """The digest alone; None if the run fails, which leaves the breakdown to the model."""
    found = runner.run(variant, sampler=emulator_sampler(runner)).attribution
    files, public = runner.program.footprint.whole.files, runner.program.redactor.path
    return Outcome(digest=summarise_profile(found, files, public)) if found else None
