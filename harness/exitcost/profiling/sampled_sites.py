"""What the runs that give perf data share: whose code they may meet, and sites from samples."""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from exitcost.core.attribution import CallSite, Frame, Origin, Work
from exitcost.profiling.stacks.perf_samples import Process
from exitcost.profiling.stacks.work import work_of
from exitcost.running.program import Program

_HANDLER = "libos_syscall_"
_NO_CALLS = ("entry", "return")


class SampleLocation(NamedTuple):
    """Where samples fell. `work` is given where their frames do not tell it."""

    process: Process
    frames: tuple[Frame, ...]
    work: Work | None = None


def programs_of(program: Program) -> dict[str, str]:
    """All that it runs, by real path."""
    paths = [program.staged.entry()[0], *sorted(program.footprint.programs)]
    return {os.path.realpath(path): path for path in paths}


def process_names(program: Program, commands: Iterable[str]) -> dict[str | None, str]:
    """Perf data names a process only by its file. One that has a single command line gets that."""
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


def sites_of(
    places: Mapping[SampleLocation, tuple[int, float]], names: Mapping[str | None, str]
) -> Iterator[CallSite]:
    """From the exits and the time of each place."""
    totals = defaultdict[CallSite, tuple[int, float]](lambda: (0, 0.0))
    for (process, frames, work), (exits, time_s) in places.items():
        handlers = (f.name for f in frames if f.origin == Origin.GRAMINE and _HANDLER in f.name)
        calls = (name.partition(_HANDLER)[2] for name in handlers)
        site = CallSite(
            names.get(process.program, "(an unknown program)"),
            frames,
            work or work_of(frames),
            next((call for call in calls if call not in _NO_CALLS), None),
        )
        totals[site] = totals[site][0] + exits, totals[site][1] + time_s
    return (site._replace(eexit=exits, time_s=time_s) for site, (exits, time_s) in totals.items())
