"""Timing each program of a script or pipeline in a native run."""

import json
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

from exitcost.core.attribution import Lifetime
from exitcost.execution.command import Launch
from exitcost.profiling import stage_watch
from exitcost.running.program import Program
from exitcost.support.files import discard


def watch_command(log: Path) -> list[str]:
    """Return the words to put before a command so that its programs are timed."""
    return [sys.executable, "-I", "-S", stage_watch.__file__, str(log)]


def read_lifetimes(lines: Iterable[str]) -> dict[str, Lifetime]:
    """Sum the log of `watch_command` by command line."""
    found: dict[str, Lifetime] = {}
    for arguments, wall_s, cpu_s in map(json.loads, lines):
        before = found.get(command := shlex.join(arguments), Lifetime(0, 0, cpu_s=0))
        found[command] = before.plus(Lifetime(1, wall_s, cpu_s=cpu_s))
    return found


def native_stages(program: Program) -> dict[str, Lifetime]:
    """Run the program once more, and return the lifetime of each command line in it.

    The result is empty for a server, and where ptrace is forbidden. A script's command line starts
    with its interpreter, as that is what the kernel runs.
    """
    executor, staged = program.executor, program.staged
    if program.is_server:
        return {}
    folder = executor.new_folder()
    (log := folder / "stages").touch()
    launch = Launch(
        [*watch_command(log), *staged.argv], staged.environment, staged.workload.timeout
    )
    worked = executor.run(launch, folder).execution.exit_code == program.reference.exit_code
    with log.open() as lines:
        stages = read_lifetimes(lines) if worked else {}
    discard(folder)
    return stages
