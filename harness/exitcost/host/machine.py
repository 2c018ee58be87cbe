"""Describing this machine, and telling whether it has or can emulate SGX."""

import os
import platform
import shutil
from pathlib import Path

import psutil

from exitcost.core.frozen import FrozenModel
from exitcost.host.obstacles import emulator_obstacle, hardware_obstacle
from exitcost.host.survey import cpu_info, read_machine, read_text
from exitcost.support.files import digest
from exitcost.support.roots import on_host


def usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0))


def memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


class Host(FrozenModel):
    """Results record this about the machine. `id` tells machines apart without naming them."""

    id: str
    cpu: str
    cores: int
    memory_gib: int
    kernel: str
    epc_bytes: int | None


@on_host()
def describe_host() -> Host:
    return Host(
        id=digest(platform.node(), read_text("/etc/machine-id"))[:8],
        cpu=cpu_info("model name") or platform.machine(),
        cores=usable_cores(),
        memory_gib=round(memory_bytes() / 2**30),
        kernel=platform.release().partition("-")[0],
        epc_bytes=read_machine().epc_bytes,
    )


def hardware_problem() -> str | None:
    """Return why SGX hardware cannot be used here, or None if it can."""
    obstacle = hardware_obstacle(read_machine())
    return str(obstacle) if obstacle else None


def emulator_problem() -> str | None:
    """Return why the emulator cannot run here, or None if it can."""
    return emulator_obstacle(read_machine())


def madagascar_bin() -> Path | None:
    """Find the folder of Madagascar's programs, by RSFROOT or PATH."""
    root = os.environ.get("RSFROOT")
    found = (root and shutil.which("sfspike", path=f"{root}/bin")) or shutil.which("sfspike")
    return Path(found).absolute().parent if found else None


class BusyMeter:
    """This measures how much of our CPUs other programs take, from the moment it is made."""

    def __init__(self) -> None:
        self._start = self._reading()

    @staticmethod
    def _reading() -> tuple[float, float, float]:
        every, ours = psutil.cpu_times(percpu=True), os.times()
        cpus = [every[number] for number in os.sched_getaffinity(0) if number < len(every)]
        busy = sum(cpu.user + cpu.nice + cpu.system + cpu.steal for cpu in cpus)
        return ours.elapsed, busy, sum(ours[:4])

    def share(self, at_least_s: float = 0) -> float:
        """Return their share, from 0 to 1. We count as having used `at_least_s` or more."""
        elapsed, busy, ours = (b - a for a, b in zip(self._start, self._reading(), strict=True))
        ours = max(ours, at_least_s)
        return round(min(1.0, max(0.0, busy - ours) / max(elapsed, 0.05) / usable_cores()), 2)
