"""Works out what a native run on this host would take on the target machine."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from exitcost.core.counts import Facts
from exitcost.core.usage import Cpu, HostSpeed, Speeds, Usage
from exitcost.model.setup import Setup
from exitcost.model.steady import host_speeds

_WAKE_S, _SLOW_WAKE_S = 5e-6, 100e-6
"""Waking a thread on the target, which is assumed, and the most that it may take here."""
_QUOTA_PERIOD_S = 0.1


@dataclass(frozen=True)
class Scale:
    """The target's times over this host's. `spread` is the factor by which the probes varied."""

    user: float = 1
    kernel: float = 1
    entry_s: tuple[float, float] = (0, 0)
    """The time to enter and leave the kernel, here and there. Mitigations change it most."""
    spread: float = 1

    @classmethod
    def of(cls, host: Sequence[HostSpeed], target: Speeds) -> "Scale | None":
        """Return None if the host was not probed."""
        if not (here := host_speeds(host)):
            return None
        compute = [each.native_ns.compute for each in host if each.native_ns]
        user = target.compute / here.compute
        work_there, work_here = ((each.send or 0) - each.syscall for each in (target, here))
        return cls(
            user=user,
            kernel=work_there / work_here if work_there > 0 and work_here > 0 else user,
            entry_s=(here.syscall / 1e9, target.syscall / 1e9),
            spread=(max(compute) / min(compute)) ** (0.5 / len(compute) ** 0.5),
        )

    def cpu(self, here: Cpu, syscalls: float = 0) -> Cpu:
        """Convert CPU time to the target's. Entering the kernel is partly booked as user time."""
        entering = min(syscalls * self.entry_s[0], here.total)
        user = here.user - max(0, entering - here.kernel)
        kernel = max(0, here.kernel - entering) * self.kernel + syscalls * self.entry_s[1]
        return Cpu(user=user * self.user, kernel=kernel)


@dataclass(frozen=True)
class NativeRun:
    """A native run on the target machine. For a server it is one request."""

    cpu: Cpu
    cores: float
    """The number of cores that the program keeps busy."""
    idle_s: float
    """Sleeping, or waiting for a disk or another service, which takes as long on any machine."""
    client_s: float = 0
    wake_s: float = 0
    in_flight: float = 1
    client_cores: float = 1
    setup: Setup = field(default_factory=Setup)
    cores_in_enclave: float = 1
    """Threads that take turns natively may overlap once each of their calls takes longer."""

    @property
    def usable_cores(self) -> float:
        """The cores that one copy of the program keeps busy on the target."""
        return min(self.cores, self.setup.cores or math.inf)

    @property
    def cores_for_added(self) -> float:
        """The cores that share the work which the enclave adds."""
        return min(max(self.cores, self.cores_in_enclave), self.setup.cores or math.inf)

    def seconds(self, added_cpu_s: float = 0, added_serial_s: float = 0) -> float:
        """Return the wall time. For a server, whatever is the tightest limit sets it."""
        setup, work_s = self.setup, self.cpu.total + added_cpu_s
        added_s = added_cpu_s / self.cores_for_added + added_serial_s
        program_s, link_s = self.cpu.total / self.usable_cores + added_s, setup.link_us / 1e6
        round_trip_s = program_s + self.client_s + self.wake_s + link_s
        limits = [program_s / setup.workers, link_s, round_trip_s / self.in_flight]
        if setup.client == "local":
            limits.append(self.client_s / setup.client_threads)
            work_s += self.client_s * self.client_cores
        if setup.cores:
            limits.append((work_s + added_serial_s) / setup.cores)
        return max(limits) + self.idle_s


def _unthrottled(run: Usage) -> Usage:
    """Return the run as it would have gone without a CPU quota, which stops all cores at once."""
    if not run.throttled_s:
        return run
    busy = run.program.total + run.client.total
    cores = max(1, (busy + run.throttled_s) / run.wall_s)
    wall_s = run.wall_s - run.throttled_s / cores
    in_flight = run.in_flight
    if in_flight and in_flight * run.wall_s / run.requests < _QUOTA_PERIOD_S / 2:
        in_flight *= run.wall_s / wall_s  # from the median latency, which rare stops leave alone
    return run.model_copy(update={"wall_s": wall_s, "in_flight": in_flight, "throttled_s": 0})


def _typical(runs: Sequence[Usage]) -> Usage:
    def cpu(values: list[Cpu]) -> Cpu:
        # The kernel samples the split between the two, so it is pooled over the runs.
        total = median(value.total / run.requests for value, run in zip(values, runs, strict=True))
        share = sum(value.user for value in values) / (sum(value.total for value in values) or 1)
        return Cpu(user=total * share, kernel=total * (1 - share))

    flying = [run.in_flight for run in runs if run.in_flight]
    return Usage(
        wall_s=median(run.wall_s / run.requests for run in runs),
        program=cpu([run.program for run in runs]),
        client=cpu([run.client for run in runs]),
        in_flight=median(flying) if flying else None,
    )


def native_run(
    runs: Sequence[Usage],
    steadied: Sequence[Usage],
    facts: Facts,
    syscalls: float,
    scale: Scale,
    setup: Setup,
    stretch: float,
) -> NativeRun:
    """Convert runs by their `steadied` CPU times. Wall time only tells overlap and idle time."""
    here, steady = _typical(list(map(_unthrottled, runs))), _typical(steadied)
    sleeps = median(run.sleeps / run.requests for run in runs)
    wall = here.wall_s / stretch or 1e-9
    busy = here.program.total + here.client.total
    in_flight = max(1, round(here.in_flight or (1 if busy < 1.05 * wall else 1000)))
    # A short probe sees only part of the other work, so a busy host gets the benefit of the doubt.
    idle = here.wall_s - busy * stretch**2 - 2 * sleeps * _SLOW_WAKE_S * stretch
    client_cores = max(1, here.client.total / wall)
    return NativeRun(
        cpu=scale.cpu(steady.program, syscalls),
        cores=min(max(1, here.program.total / wall), max(1, facts.threads) + facts.forks),
        idle_s=max(0, idle),
        client_s=scale.cpu(steady.client).total / client_cores,
        wake_s=2 * sleeps * _WAKE_S,
        in_flight=in_flight,
        client_cores=client_cores,
        setup=setup if facts.server else Setup(cores=setup.cores),
    )
