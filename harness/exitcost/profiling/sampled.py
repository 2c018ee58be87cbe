"""Profiles from perf data: Gramine's own of an enclave, and Linux's of a run without SGX."""

import math
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from exitcost.core.attribution import Attribution
from exitcost.core.settings import Settings
from exitcost.core.terms import Mode
from exitcost.errors import ExitcostError
from exitcost.host.compiler import find_compiler
from exitcost.host.gramine import MISSING, debug_gramine, find_gramine
from exitcost.options import Options
from exitcost.profiling.outcomes import attribution_of, require_run
from exitcost.profiling.perf import PerfRun, perf_problem
from exitcost.profiling.sgx_profile import Sampling, SgxProfileRun
from exitcost.running.device import cannot_emulate, choose_device
from exitcost.running.launcher import Variant
from exitcost.running.repairer import Repairer
from exitcost.support.sizes import GIB, format_size

_BYTES_A_STACK, _MOST_DATA = 8400, 4 * GIB
_LIMITS = (
    "sgx.profile needs a debug build, which is slower. It does not tell files, Python functions, "
    "or the function that makes a system call; --sgx emulator does."
)
_NO_STACKS = "Exits are told apart only by process and OCALL, as their stacks would take {}."


def require_perf() -> None:
    """Refuse `--perf` where it cannot work, before any run is spent."""
    if problem := perf_problem():
        raise ExitcostError(f"Cannot use --perf: {problem}.")
    if not find_compiler():
        raise ExitcostError(
            "Cannot use --perf: its stacks need a C compiler. Install gcc and libc6-dev."
        )


def _perf_attribution(
    repairer: Repairer, variant: Variant, commands: Iterable[str], options: Options
) -> Attribution:
    gramine = None if variant.mode == Mode.NATIVE else repairer.toolchain.gramine
    staged = repairer.program.staged
    if gramine:
        require_run(repairer.confirm(variant), "gramine-direct", staged, options)
    sampler = partial(PerfRun, repairer.program, gramine, list(commands))
    outcome = repairer.runner.run(variant, sampler=sampler)
    return attribution_of(require_run(outcome, f"{variant.mode} perf", staged, options))


def perf_attributions(
    repairer: Repairer, settings: Settings, commands: Iterable[str], options: Options
) -> Iterator[Attribution]:
    """Yield a native profile, and one under gramine-direct if that is installed."""
    gramine, lines = repairer.toolchain.gramine, list(commands)
    yield _perf_attribution(repairer, Variant(Mode.NATIVE), lines, options)
    if gramine and gramine.supports(Mode.DIRECT):
        yield _perf_attribution(repairer, Variant(Mode.DIRECT, settings), lines, options)
    else:
        options.note(f"perf records only the native run: {MISSING}.")


def without_blind_hardware(options: Options, server: bool) -> Options:
    """Switch to the emulator if a real enclave lacks the debug build to sample it."""
    gramine = find_gramine()
    device = choose_device(options.sgx, gramine, options.profile)
    build = debug_gramine(options.debug_gramine) if options.debug_gramine else gramine
    if not (device.as_hardware and build):
        return options
    if build.is_debug_build and (build.dumps_stats or not server):
        return options
    needed = "a debug build of Gramine 1.8 or later" if server else "a debug build of Gramine"
    if options.sgx != "auto" or cannot_emulate():
        raise ExitcostError(
            f"A profile on SGX hardware needs {needed}. Name its prefix with --debug-gramine, "
            "or use --sgx emulator or --sgx estimate."
        )
    options.note(f"This profile is emulated. To measure it, give --debug-gramine {needed}.")
    return replace(options, sgx="emulator", profile=device.profile)


def sgx_profile_attribution(
    repairer: Repairer, variant: Variant, commands: Iterable[str], options: Options
) -> Attribution:
    """Join a run for time and a run for exits, as Gramine samples only one."""
    require_run(repairer.confirm(variant), "enclave", staged := repairer.program.staged, options)
    gramine = repairer.toolchain.counter or repairer.toolchain.gramine
    assert gramine
    runner, lines = repairer.runner_on(replace(repairer.toolchain, gramine=gramine)), list(commands)
    evidence = repairer.toolchain.device.evidence

    def sampled(sampling: Sampling) -> Attribution:
        sampler = partial(SgxProfileRun, repairer.program, gramine, evidence, sampling, lines)
        asked = replace(variant, settings=variant.settings | sampling.settings)
        outcome = runner.run(asked, gramine_stats=True, sampler=sampler)
        return attribution_of(require_run(outcome, "sgx.profile", staged, options))

    timed = sampled(Sampling.AEX)
    needed = (timed.eexit or 0) * _BYTES_A_STACK
    fits = needed < min(_MOST_DATA, shutil.disk_usage(repairer.program.work_folder).free / 2)
    counted = sampled(Sampling.OCALL_INNER if fits else Sampling.OCALL_OUTER)
    # A client with a time limit makes other numbers of requests in the two.
    scale = counted.requests / timed.requests if counted.requests and timed.requests else 1
    notes = [*timed.notes, *counted.notes, _LIMITS]
    if not fits:
        notes.append(_NO_STACKS.format(format_size(math.ceil(needed / GIB) * GIB)))
    return replace(
        counted,
        sites=[*counted.sites, *(s._replace(time_s=s.time_s * scale) for s in timed.sites)],
        wall_s=timed.wall_s * scale,
        notes=list(dict.fromkeys(notes)),
    )
