"""Naming the processes and call sites of perf data, whether perf or Gramine wrote it."""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from exitcost.core.attribution import CallSite, Frame, Origin, Work
from exitcost.profiling.stacks.names import work_of
from exitcost.profiling.stacks.perf_samples import Process
from exitcost.running.program import Program

_HANDLER = "libos_syscall_"
_NO_CALLS = ("entry", "return")


class SampleLocation(NamedTuple):
    """Samples fell here. `work` is given only where the frames do not tell it."""

    process: Process
    frames: tuple[Frame, ...]
    work: Work | None = None

    def site(self, names: Mapping[str | None, str], eexit: int = 0, time_s: float = 0) -> CallSite:
        """Return this place as a call site. `names` come from `process_names`."""
        own = (frame.name for frame in self.frames if frame.origin == Origin.GRAMINE)
        calls = (name.partition(_HANDLER)[2] for name in own if _HANDLER in name)
        syscall = next((call for call in calls if call not in _NO_CALLS), None)
        process = names.get(self.process.program, "(an unknown program)")
        work = self.work or work_of(self.frames)
        return CallSite(process, self.frames, work, syscall, eexit=eexit, time_s=time_s)


def programs_of(program: Program) -> dict[str, str]:
    """Return the paths of all programs that it runs, by their real paths."""
    paths = [program.staged.entry()[0], *sorted(program.footprint.programs)]
    return {os.path.realpath(path): path for path in paths}


def process_names(program: Program, commands: Iterable[str]) -> dict[str | None, str]:
    """Name each program by its command line if it has only one, and else by its file."""
    staged, lines = program.staged, defaultdict[str | None, set[str]](set)
    entry, argv = staged.entry()
    for command in commands:
        words = shlex.split(command)
        if path := words and staged.which(words[0]):
            lines[os.path.realpath(path)].add(shlex.join(staged.argv) if words == argv else command)
    names: dict[str | None, str] = {
        real: os.path.basename(path) for real, path in programs_of(program).items()
    }
    alone = {entry: shlex.join(staged.argv)} if len(names) == 1 or entry not in lines else {}
    return names | alone | {path: min(found) for path, found in lines.items() if len(found) == 1}
