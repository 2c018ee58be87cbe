"""What a server's client reported, over the runs of one configuration."""

from collections.abc import Sequence
from statistics import median

from exitcost.core.counts import Served
from exitcost.core.frozen import FrozenModel


class Service(FrozenModel):
    """Each run's figures, in the order of the rounds. A list is empty if they are not told."""

    requests: list[float] = []
    throughputs: list[float] = []
    p50s_s: list[float] = []
    p99s_s: list[float] = []
    errors: int | None = None
    """The most in one run."""
    eexits: list[float] = []
    """For one request."""
    paced: bool = False


class PerRequest(FrozenModel):
    """`added_s` is the time of a request, at this throughput, less the native one."""

    eexit: float | None
    added_s: float | None


def middle(values: Sequence[float]) -> float | None:
    """The median, if there are any."""
    return median(values) if values else None


def service_of(runs: Sequence[tuple[Served, int | None]]) -> Service:
    """From each run's report and its exits. A figure counts only if every run has it."""

    def every(values: Sequence[float | None]) -> list[float]:
        known = [value for value in values if value is not None]
        return known if len(known) == len(values) else []

    reports = [served for served, _ in runs]
    return Service(
        requests=every([served.requests for served in reports]),
        throughputs=every([served.throughput for served in reports]),
        p50s_s=every([served.p50_s for served in reports]),
        p99s_s=every([served.p99_s for served in reports]),
        errors=max((s.errors for s in reports if s.errors is not None), default=None),
        eexits=[n / served.requests for served, n in runs if n is not None and served.requests],
        paced=any(served.paced for served in reports),
    )
