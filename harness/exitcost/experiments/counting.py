"""Counting exits in extra runs, when the timed runs give no counts or Gramine's own are wanted."""

from dataclasses import replace

from exitcost.core.terms import Evidence
from exitcost.host.gramine import Gramine
from exitcost.options import Options
from exitcost.results.runs import Outcome
from exitcost.running.device import Device, cannot_emulate
from exitcost.running.launcher import Toolchain, Variant
from exitcost.running.repairer import Repairer

_SHORTFALL = 0.75
_RELEASE_BUILD = (
    "This release build of Gramine prints no statistics, so counts are emulated. "
    "--debug-gramine names a debug build to measure them."
)
_WHOLE_LIFE = (
    "Before 1.8, Gramine counts only a server's whole life, so the counts of its load are emulated."
)
_EXITLESS = (
    "With Exitless, the signal that asks Gramine for its counts can end it, so those of a server "
    "are emulated."
)
_MISSED = (
    "Gramine's totals leave out threads that are still there when another ends the process. They "
    "fall far short here, so the counts are emulated."
)
_RAW_CALLS = (
    "A debug Gramine took these counts, and it makes an extra exit for each raw system call."
)


def _count(
    repairer: Repairer, toolchain: Toolchain, variant: Variant, options: Options, own: bool
) -> Outcome | None:
    runner = replace(repairer.runner_on(toolchain), slowest_s=repairer.runner.slowest_s)
    outcome = runner.run(variant, gramine_stats=own)
    if outcome.failure:
        cause = options.with_log(outcome.failure.cause, "counting", outcome.log)
        options.note(f"The run that counts exits failed: {cause}.")
    elif not outcome.counts:
        options.note("Gramine printed no statistics, as when loader.log_file takes them.")
    else:
        return Outcome(
            counts=outcome.counts, counts_evidence=outcome.counts_evidence, served=outcome.served
        )
    return None


def why_no_statistics(gramine: Gramine, server: bool, exitless: bool = False) -> str | None:
    """Return the reason why this Gramine cannot count such a workload, or None if it can."""
    if not gramine.prints_stats:
        return _RELEASE_BUILD
    if server and not gramine.dumps_stats:
        return _WHOLE_LIFE
    return _EXITLESS if server and exitless else None


def with_kinds(own: Outcome, emulated: Outcome, may_miss_threads: bool) -> Outcome:
    """Add to Gramine's totals the kinds and pages of an emulated run, scaled to the same load."""
    assert own.counts and emulated.counts
    ours, theirs = (each.served and each.served.requests for each in (own, emulated))
    kinds = emulated.counts.scaled(ours / theirs if ours and theirs else 1)
    raw_calls = kinds.aex_by_cause.get("syscall", 0)
    compared = ((own.counts.eexit, kinds.eexit), (own.counts.sync_signals, raw_calls))
    if may_miss_threads and any((n or 0) < _SHORTFALL * (due or 0) for n, due in compared):
        return emulated.model_copy(update={"warnings": [_MISSED]})
    totals = {name: getattr(own.counts, name) for name in own.counts.model_fields_set}
    counts = kinds.model_copy(update=totals | {"kinds_evidence": Evidence.EMULATED})
    extra = (own.counts.eexit or 0) - (kinds.eexit or 0)
    warnings = [_RAW_CALLS] if extra > raw_calls / 2 > (kinds.eexit or 0) / 40 else []
    return own.model_copy(update={"counts": counts, "warnings": warnings})


def count_apart(repairer: Repairer, variant: Variant, options: Options) -> Outcome | None:
    """Return an outcome that holds only counts, or None if there is no need or no way to count."""
    toolchain, own, emulated = repairer.toolchain, None, None
    counter = toolchain.counter or (toolchain.gramine if toolchain.device.as_hardware else None)
    if not (counter and options.counts):
        return None
    server = repairer.program.is_server
    exitless = bool(repairer.runner.launcher.settings(variant).rpc_threads)
    if problem := why_no_statistics(counter, server, exitless):
        options.note(problem)
    else:
        own = _count(repairer, replace(toolchain, gramine=counter), variant, options, own=True)
    if problem := cannot_emulate():
        options.note(f"Exits are not told apart by kind, so some advice is missing: {problem}.")
    elif own or toolchain.device.as_hardware:
        device = Device(Evidence.EMULATED, toolchain.device.profile, exinfo=toolchain.device.exinfo)
        emulated = _count(repairer, replace(toolchain, device=device), variant, options, own=False)
    if own and emulated:  # SIGUSR1 sums all of a server's threads
        return with_kinds(own, emulated, repairer.program.footprint.threads > 1 and not server)
    return own or emulated
