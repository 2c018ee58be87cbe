"""Takes the host's changes of speed out of CPU times, so that a prediction repeats."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean, median

from exitcost.core.usage import HostSpeed, Speeds, Usage

_RIDGE = 0.005
"""A run's own noise, of about 5%, over our doubt about the exponent, of 0.7, both squared."""
_LARGEST_EXPONENT = 2.5
_MANY = 8


def _undisturbed(host: Sequence[HostSpeed]) -> bool:
    return any(each.undisturbed for each in host)


def _fastest(times: Iterable[float]) -> float:
    """Of many times, pass over the very fastest, which may be a slip of a virtual CPU's clock."""
    ordered = sorted(times)
    return ordered[1] if len(ordered) >= _MANY else ordered[0]


def host_speeds(host: Sequence[HostSpeed]) -> Speeds | None:
    """Return the probe times that steadied runs go with, or None if the host was not probed."""
    if not (probed := [each.native_ns for each in host if each.native_ns]):
        return None
    pick: Callable[[Iterable[float]], float] = _fastest if _undisturbed(host) else fmean
    sends = [each.send for each in probed if each.send]
    return Speeds(
        compute=pick(each.compute for each in probed),
        syscall=pick(each.syscall for each in probed),
        send=pick(sends) if sends else None,
    )


def _exponent(sampled: Sequence[tuple[float, float]]) -> float:
    """Return the power of the probe's time with which the program's time grows.

    It is 1 if the clock rate changes, but a busy sibling thread slows an interpreter more than the
    probe. This is a ridge regression, which stays near 1 unless the runs met different speeds.
    """
    logs = [(math.log(time), math.log(pace)) for time, pace in sampled]
    mean_time, mean_pace = (fmean(column) for column in zip(*logs, strict=True))
    together = sum((time - mean_time) * (pace - mean_pace) for time, pace in logs)
    spread = sum((pace - mean_pace) ** 2 for _, pace in logs)
    return min(max(0, (together + _RIDGE) / (spread + _RIDGE)), _LARGEST_EXPONENT)


def _factors(
    runs: Sequence[tuple[float, float | None]], compute_ns: float, further: Sequence[float] = ()
) -> list[float]:
    """Given each run's time and pace, return the factor that gives its time at `compute_ns`.

    A run that was too short to be sampled met just one speed. If most runs were, we take the
    fastest of them and the `further` times to have been undisturbed, as the fastest probe was.
    """
    sampled = [(time, pace) for time, pace in runs if time and pace]
    if 2 * len(sampled) < len(runs):
        fastest = _fastest([*further, *(time for time, _ in runs)])
        return [fastest / time if time else 1 for time, _ in runs]
    exponent, usual_pace = _exponent(sampled), median(pace for _, pace in sampled)
    return [(compute_ns / (pace or usual_pace)) ** exponent for _, pace in runs]


def steadied(
    runs: Mapping[int, Usage], host: Sequence[HostSpeed], further: Sequence[Usage] = ()
) -> Mapping[int, Usage]:
    """Return the runs with the CPU times that they would have had on the undisturbed host."""
    speeds, usages = host_speeds(host), list(runs.values())
    if not (speeds and usages and _undisturbed(host)):
        return runs
    programs = [(run.program.total / run.requests, run.pace_ns) for run in usages]
    clients = [(run.client.total / run.requests, run.client_pace_ns) for run in usages]
    program = _factors(programs, speeds.compute, [run.program.total for run in further])
    client = _factors(clients, speeds.compute)
    return {
        number: run.model_copy(update={"program": run.program * own, "client": run.client * its})
        for (number, run), own, its in zip(runs.items(), program, client, strict=True)
    }
