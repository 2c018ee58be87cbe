"""Finding who causes the estimated exits and time, from a native trace with stacks."""

import os
import shlex
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from exitcost.core.attribution import Attribution, CallSite, Lifetime, Work
from exitcost.core.failure import Refused
from exitcost.core.terms import Evidence, Mode
from exitcost.errors import ExitcostError
from exitcost.execution.command import Launch
from exitcost.host.compiler import find_compiler
from exitcost.options import Options
from exitcost.profiling.causes import read_causes
from exitcost.profiling.estimated_sites import Pricing, divide
from exitcost.profiling.outcomes import notes_on, require_run
from exitcost.profiling.stacks.names import Symbols
from exitcost.profiling.stacks.python import interpreters
from exitcost.profiling.stacks.strace_hook import StackTrace, hooked_strace
from exitcost.profiling.stacks.table import TRUNCATED, Modules
from exitcost.results.runs import Outcome
from exitcost.running.executor import Run
from exitcost.running.launcher import Variant
from exitcost.running.native import require_success
from exitcost.running.program import Program
from exitcost.running.runner import Runner
from exitcost.support.elf import linked_libraries
from exitcost.support.files import discard
from exitcost.tracing.strace import inherited_pipes, require_whole, strace_command, strace_problem
from exitcost.workloads.staging import StagedWorkload

_ADDED_ONLY = (
    "A trace does not show where the program computes, so the time of a file or function is only "
    "what the enclave adds. --perf samples the rest."
)
_NO_STACKS = "Functions are missing: stacks need a C compiler, and a strace that is not static."


def _trace(program: Program, folder: Path, code: list[str]) -> Run:
    staged, log = program.staged, folder / "trace"
    env = staged.environment
    strace = hooked_strace(folder, env, code) if find_compiler() else strace_command(log)
    launch = Launch(
        [*strace, *staged.argv],
        env,
        staged.workload.timeout,
        probe=lambda: Counter(bytes=log.stat().st_size),
        traced=True,
    )
    run = program.executor.run(launch, folder)
    require_success(staged, run.execution, program.reference.first)
    require_whole(log)
    return run


def _streams(program: Program, run: Run, log: Path) -> dict[str, str]:
    staged, streams = program.staged, run.execution.stream_names()
    if staged.piped:
        return streams | dict.fromkeys(inherited_pipes(log), "standard input")
    if staged.stdin:
        real = os.path.realpath(staged.stdin)
        return streams | {real: real}
    return streams


def _native_seconds(native: Outcome, requests: int | None) -> float:
    """Return the native time, for a server that of as many requests as were traced."""
    rate = native.served and native.served.throughput
    return requests / rate if requests and rate else native.wall_s or 0


def _own_work(
    native_s: float, staged: StagedWorkload, stages: Mapping[str, Lifetime]
) -> list[CallSite]:
    """Divide the native time among the programs, by their shares of the CPU time."""
    command, interpreted = shlex.join(staged.argv), shlex.join(staged.entry()[1])
    shares = {name: stage.cpu_s for name, stage in stages.items() if stage.cpu_s} or {command: 1.0}
    return [
        CallSite(
            command if name == interpreted else name,
            (),
            Work.PROGRAM,
            time_s=native_s * cpu_s / sum(shares.values()),
        )
        for name, cpu_s in shares.items()
    ]


def estimated_attribution(
    runner: Runner, variant: Variant, stages: Mapping[str, Lifetime], options: Options
) -> Attribution:
    """Divide the estimate among its causes. `stages` come from a native run."""
    if problem := strace_problem():
        raise ExitcostError(f"An estimate needs a trace, but {problem}.")
    program, launcher = runner.program, runner.launcher
    staged, folder = program.staged, program.executor.new_folder()
    code = sorted(program.footprint.programs | program.footprint.read)
    run, command = _trace(program, folder, code), shlex.join(staged.argv)
    libc = next((path for path in linked_libraries("/bin/sh") if "/libc.so" in path), None)
    trace = StackTrace(folder, Modules(code, Symbols(libc)))
    footprint, causes = read_causes(
        trace,
        command,
        staged.directory,
        _streams(program, run, folder / "trace"),
        [reading["bytes"] for reading in run.execution.window or ()],
        run.locate,
    )
    discard(folder)

    requests = run.execution.served.requests if run.execution.served else None
    native = require_run(runner.run(Variant(Mode.NATIVE)), "native", staged, options)
    native_s, settings = _native_seconds(native, requests), launcher.settings(variant)
    protection = launcher.source.protection(settings, program.footprint)
    pricing = Pricing(staged, protection, settings, launcher.toolchain.device_for(variant).profile)
    try:
        whole = pricing.cost(footprint, native_s)
        sites = divide(whole, footprint, causes, pricing, command)
    except Refused as refusal:
        raise ExitcostError(f"Cannot estimate this manifest: {refusal.failure.cause}.") from None
    notes = [_ADDED_ONLY, *interpreters(code)[1], *notes_on(native)]
    if len(trace.stacks) == 1:
        notes.append(_NO_STACKS)
    if trace.is_cut_short:
        notes.append(TRUNCATED)
    return Attribution(
        Evidence.ESTIMATED,
        sites + _own_work(native_s, staged, stages),
        native_s + sum(whole.seconds.values()),
        whole.exits,
        requests,
        notes=notes,
    )
