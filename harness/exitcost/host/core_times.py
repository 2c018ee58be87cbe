"""Reads how the kernel says that each core spent its time, to tell why a server did not run."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from exitcost.core.usage import Waits

_STAT = Path("/proc/stat")
_CORE = re.compile(r"^cpu(\d+)((?: \d+){8})", re.MULTILINE)


class CoreTime(NamedTuple):
    """The seconds of one core. It is `busy` if it runs anything, or if a hypervisor takes it."""

    idle: float
    busy: float


def parse_core_times(text: str) -> dict[int, CoreTime]:
    """Return the times of each core in the text of /proc/stat."""
    tick_s, cores = 1 / os.sysconf("SC_CLK_TCK"), {}
    for number, columns in _CORE.findall(text):
        user, nice, system, idle, disk, interrupts, soft, stolen = map(int, columns.split())
        busy = user + nice + system + interrupts + soft + stolen
        cores[int(number)] = CoreTime((idle + disk) * tick_s, busy * tick_s)
    return cores


def core_times() -> dict[int, CoreTime]:
    """Return the times of each core since the machine started, or nothing if they are hidden."""
    try:
        return parse_core_times(_STAT.read_text())
    except OSError:
        return {}


def core_times_since(before: Mapping[int, CoreTime]) -> dict[int, CoreTime]:
    """Return how each core has spent its time since the reading `before`."""
    return {
        number: CoreTime(now.idle - before[number].idle, now.busy - before[number].busy)
        for number, now in core_times().items()
        if number in before
    }


def server_waits(
    times: Mapping[int, CoreTime], cores: Collection[int], cpu_s: float, wall_s: float
) -> Waits | None:
    """Return for how long a server's `cores` were all idle, and all taken by something else.

    The server used `cpu_s` of them in `wall_s`. The figures are exact for one core. With several,
    they count only the time in which the cores cannot have taken turns.
    """
    if not all(core in times for core in cores):
        return None
    in_turns_s = (len(cores) - 1) * wall_s
    idle_s = sum(times[core].idle for core in cores)
    taken_s = sum(times[core].busy for core in cores) - cpu_s
    return Waits(
        asleep_s=round(max(0, idle_s - in_turns_s), 6),
        displaced_s=round(max(0, taken_s - in_turns_s), 6),
    )
