"""The untimed native runs, which tell what a workload needs and what its right output is."""

import os
import shutil
from collections import Counter
from dataclasses import replace

from exitcost.core.failure_log import ProgramError
from exitcost.diagnosis.signs import exit_failure, telling_lines
from exitcost.errors import ExitcostError
from exitcost.execution.command import Execution, Launch, failure_log
from exitcost.running.executor import Executor, Run
from exitcost.running.redactor import Redactor
from exitcost.running.reference import Reference
from exitcost.running.variables import further_variables, named_variables
from exitcost.tracing.footprint import Footprint
from exitcost.tracing.observer import read_trace
from exitcost.tracing.strace import inherited_pipes, require_whole, strace_command, strace_problem
from exitcost.tracing.untraced import untraced_footprint
from exitcost.workloads.piped import PIPED, copy_piped_input, has_arrived
from exitcost.workloads.staging import StagedWorkload


def _native_error(cause: str, remedy: str, run: Execution, staged: StagedWorkload) -> ProgramError:
    return ProgramError(cause, remedy, failure_log(run, telling_lines(run), staged.helper_mask))


def _public_process(name: str, staged: StagedWorkload) -> str:
    """A program can name a process after any secret, so we show only names that we know."""
    if shutil.which(name) or name in " ".join(staged.argv):
        return staged.helper_mask(name)
    return "another process"


def require_success(staged: StagedWorkload, run: Execution, first: Run | None = None) -> None:
    """Raise unless a native run ended as the workload says, or as the `first` one did."""
    workload = staged.workload
    code, wanted = run.exit_code, first.execution.exit_code if first else workload.exit_code
    as_wanted = code is not None and (code == wanted or (wanted == "any" and code < 126))
    if as_wanted and not run.problem:
        return
    if code is None:
        what = f"no end after {workload.timeout:g} s"
        if run.still_running:
            names = dict.fromkeys(_public_process(name, staged) for name in run.still_running)
            what += f", with {', '.join(list(names)[:3])} still running"
        fix = "If it needs longer, raise --timeout; a server needs --client."
    else:
        what = exit_failure(code).cause
        fix = "Make it work without exitcost first." if code else "Correct that and run again."
    if code and staged.image and staged.image.uid == 0 and os.geteuid() != 0:
        fix = "If it works in Docker, it may change its user, which takes root: try --user 1000."
    if first:
        fix = "It worked once: if it changes more than files, give a --prepare that undoes that."
    if run.problem:
        what = run.problem if code == 0 else f"{run.problem}; {what}"
    raise _native_error(f"{workload.name} failed natively ({what})", fix, run, staged)


def _traced_run(executor: Executor) -> tuple[Footprint, Run]:
    staged, folder = executor.staged, executor.new_folder()
    launch = Launch(staged.argv, staged.helper_environment, staged.workload.timeout)
    if strace_problem():
        run = executor.run(launch, folder)
        return untraced_footprint(staged, set(run.written), run.locate), run
    log = folder / "trace"
    argv = [*strace_command(log), *launch.argv]
    launch = replace(
        launch, argv=argv, traced=True, probe=lambda: Counter(bytes=log.stat().st_size)
    )
    run = executor.run(launch, folder)
    execution = run.execution
    if execution.exit_code is None or execution.problem:
        return Footprint(), run
    require_whole(log)
    streams = filter(None, [execution.stdout, execution.stderr, staged.stdin])
    real = [os.path.realpath(path) for path in map(str, streams)]
    if staged.piped:
        real += inherited_pipes(log)
    window = [reading["bytes"] for reading in execution.window or ()]
    ready_at = execution.when_ready["bytes"]
    footprint = read_trace(log, staged.directory, real, window, run.locate, ready_at)
    log.unlink()
    if window:
        footprint.requests = execution.served.requests if execution.served else None
        footprint.load_s = execution.elapsed_s
    return footprint, run


def _reads_input(footprint: Footprint) -> bool:
    return bool(footprint.whole.events["stream_read"] or footprint.whole.calls["splice"])


def trace(executor: Executor) -> tuple[Footprint, Run]:
    """Watch a run that has the user's whole environment. Take piped input only if it reads any."""
    staged, workload, traced = executor.staged, executor.staged.workload, None
    staged.entry()
    if workload.stdin == PIPED:
        (copy := executor.new_folder() / "stdin").touch()
        executor.feed(copy)
        if not (executor.start.problem or strace_problem()):  # then a trial run can tell
            traced = _traced_run(executor)
        wants_input = _reads_input(traced[0]) if traced else has_arrived()
        if wants_input:
            if not has_arrived():
                executor.note("Waiting for standard input, which the program reads.")
            copy_piped_input(copy, workload.timeout)
            traced = None
        else:
            executor.feed(None)
    elif staged.stdin and not os.path.isfile(staged.stdin):
        raise ExitcostError(f"The standard input {staged.stdin} is not a file. Check the path.")
    footprint, run = traced or _traced_run(executor)
    require_success(staged, run.execution)
    return footprint, run


def learn_variables(executor: Executor, footprint: Footprint) -> Redactor:
    """Pass on the variables that the program names, and return the redactor that hides them."""
    executor.pass_through(named_variables(executor.staged, footprint))
    return Redactor(executor.staged, footprint)


def learn_reference(executor: Executor, redactor: Redactor, first: Run | None) -> Reference:
    """Make the reference run, and find which variables the small shared environment lacks."""
    staged = executor.staged
    workload = staged.workload
    env = staged.environment if workload.is_built_in else staged.helper_environment
    reference = Reference(executor, executor.run_natively(env), env, redactor.output_name)
    require_success(staged, reference.first.execution, first)
    if env != staged.environment:
        small = executor.run_natively(staged.environment)
        executor.pass_through(further_variables(executor, reference, small))
        redactor.hide(executor.staged)
        reference.env = executor.staged.environment
    named_files = (staged.path(name) for name in workload.outputs or [])
    missing = [path for path in named_files if not os.path.isfile(reference.first.locate(path))]
    if problem := reference.expectation.broken or (missing and f"it wrote no {missing[0]}"):
        cause = f"{workload.name} ran natively, but {problem}"
        raise _native_error(cause, "Check it.", reference.first.execution, staged)
    return reference
