"""What a client says of its load, and what a client's module provides."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from exitcost.clients.printed import Printed

MS = 1000


@dataclass(frozen=True)
class ClientReport:
    """The figures of one load. A figure is None if the client does not tell it."""

    requests: int | None = None
    """The requests that were completed in the load. For a database, these are transactions."""
    throughput: float | None = None
    """The requests in each second."""
    p50_s: float | None = None
    p99_s: float | None = None
    errors: int | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)
    """These are stored and shared, so a name never comes from the client's output."""
    paced: bool = False
    """Whether the client sent at a set rate, and not as fast as the server answered."""


@dataclass(frozen=True)
class Client:
    """A program whose output we can read."""

    names: tuple[str, ...]
    read: Callable[[Sequence[str], Printed], ClientReport | None]
    """It is given the program's own words, or none if a script hides them, and its output."""
    latency_hint: str | None = None
    """The option that makes it print percentiles, if it needs and has one."""
    rate_options: tuple[str, ...] = ()
    """The options that make it send at a set rate."""


def seconds(latency: float | None, per_second: float = 1) -> float | None:
    """A latency of zero is no measurement: it is below the resolution, or nothing answered."""
    return latency / per_second if latency else None
