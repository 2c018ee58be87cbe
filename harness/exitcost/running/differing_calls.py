"""Proving that one call's result causes a failure, by giving that result to a native run."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from exitcost.core.failure import Failure
from exitcost.diagnosis.denials import GramineTrace
from exitcost.diagnosis.differences import DifferingCall, NativeCalls, complain_alike, native_names
from exitcost.diagnosis.signs import messages
from exitcost.execution.command import Launch
from exitcost.running.program import Program
from exitcost.support.files import discard
from exitcost.tracing.strace import Call, parse_calls, strace_command, strace_problem

_MOST_SUSPECTS = 200
_MOST_TRIALS = 8
"""A program gives up soon after the cause, so only its last differences get a native run each."""


@dataclass(frozen=True)
class _NativeTrial:
    """A native run under strace. `injected` has the calls whose result strace changed."""

    failed: bool
    exit_code: int | None
    printed: bytes
    calls: NativeCalls
    injected: list[Call]


def _run(program: Program, names: Collection[str], options: Sequence[str] = ()) -> _NativeTrial:
    executor, reference, staged = program.executor, program.reference, program.executor.staged
    folder = executor.new_folder()
    (log := folder / "calls").touch()
    *strace, end = strace_command(log)
    strace[strace.index("-qq")] = "--quiet=all"  # or it remarks on the paths that it is given
    traced = ",".join(f"?{name}" for name in sorted({*names, "bind"}))
    strace += ["-v", "-Xverbose", "--seccomp-bpf", f"-etrace={traced}", *options, end]
    patience_s = reference.patience_s
    timeout = min(staged.workload.timeout, 10 * patience_s)
    argv = [*strace, *staged.argv]
    launch = Launch(argv, reference.env, timeout, native=False, traced=True, patience_s=patience_s)
    run = executor.run(launch, folder)
    with log.open(encoding="latin-1") as lines:
        calls = NativeCalls(parse_calls(lines), staged.directory)
        lines.seek(0)
        changed = (line for line in lines if "(INJECTED" in line or "<unfinished" in line)
        injected = [call for call in parse_calls(changed) if call.result is not None]
    failed = bool(run.execution.problem) or not reference.agrees(run)
    trial = _NativeTrial(failed, run.execution.exit_code, messages(run.execution), calls, injected)
    discard(folder)
    return trial


def _cause(program: Program, difference: DifferingCall) -> str:
    redactor = program.redactor

    def public_name(path: str) -> str:
        if difference.suspect.on_socket:  # the program chose this name
            return redactor.output_name(os.path.basename(path))
        return redactor.path(path)

    return difference.cause(public_name)


def differing_call(program: Program, failure: Failure, trace: GramineTrace) -> str | None:
    """Name the first call whose result under Gramine makes a native run fail in the same way."""
    suspects = trace.suspects[-_MOST_SUSPECTS:]
    if not suspects or strace_problem():
        return None
    plain = _run(program, {name for suspect in suspects for name in native_names(suspect)})
    if plain.failed:  # it fails under any tracer, or now and then
        return None
    usual = messages(program.reference.first.execution)
    differences = list(filter(None, map(plain.calls.difference, suspects)))
    for difference in differences[-_MOST_TRIALS:]:
        suspect = difference.suspect
        trial = _run(program, [difference.native.name], difference.injection())
        # strace counts calls in each thread, so it may have changed another thread's call too.
        if (
            trial.failed
            and trial.exit_code == failure.exit_code
            and trial.calls.all_match(suspect, trial.injected)
            and complain_alike(suspect, trace.printed, trial.printed, usual)
        ):
            return _cause(program, difference)
    return None
