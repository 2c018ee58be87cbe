"""What SGX hardware charges. The estimate, the breakdown and the tuner all read this one table."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Annotated, Generic, TypeVar

from pydantic import ConfigDict, Field

from exitcost.core.counts import Counts, Facts
from exitcost.core.frozen import FrozenModel


class Part(StrEnum):
    """Where the time of a run goes."""

    NATIVE = auto()
    LIBRARY_OS = auto()
    STARTUP = auto()
    TRANSITIONS = auto()
    FILES = auto()
    FORK = auto()
    PAGING = auto()
    MANIFEST = auto()
    PIPES = auto()
    PROGRAM = auto()
    STORE_BYPASS = auto()
    MEMORY_ENCRYPTION = auto()
    UNEXPLAINED = auto()


Parts = dict[Part, float]
Source = TypeVar("Source")
Price = Annotated[float, Field(ge=0, le=100_000, strict=True)]


@dataclass(frozen=True)
class Per(Generic[Source]):
    """A price is paid for each of `amount`, and goes to `part`."""

    part: Part
    amount: Callable[[Source], float]


def _aex(*causes: str) -> Callable[[Counts], float]:
    return lambda counts: sum(counts.aex_by_cause.get(cause, 0) for cause in causes)


def _ocalls(*kinds: str) -> Callable[[Counts], float]:
    return lambda counts: sum(counts.ocalls.get(kind, 0) for kind in kinds)


class Prices(FrozenModel):
    """What SGX charges, in microseconds: a profile's `cost_us`. docs/emulator.md explains each."""

    model_config = ConfigDict(extra="forbid")

    transition: Annotated[Price, Per(Part.TRANSITIONS, lambda c: c.eenter or 0)] = 0
    socket_call: Annotated[Price, Per(Part.TRANSITIONS, _ocalls("send", "recv"))] = 0
    aex: Annotated[Price, Per(Part.TRANSITIONS, _aex("timer", "syscall", "signal", "fault"))] = 0
    exception: Annotated[Price, Per(Part.TRANSITIONS, _aex("syscall", "signal", "fault"))] = 0
    add_page: Annotated[Price, Per(Part.STARTUP, lambda c: c.pages_added or 0)] = 0
    measure_page: Annotated[Price, Per(Part.STARTUP, lambda c: c.pages_measured)] = 0
    evict_page: Annotated[Price, Per(Part.STARTUP, lambda c: c.pages_evicted)] = 0
    remove_page: Annotated[Price, Per(Part.STARTUP, lambda c: c.pages_added or 0)] = 0
    first_touch: Annotated[Price, Per(Part.PAGING, _aex("first_touch", "paging"))] = 0
    page_swap: Annotated[Price, Per(Part.PAGING, lambda c: c.pages_swapped)] = 0
    edmm_add: Annotated[Price, Per(Part.PAGING, lambda c: c.edmm_added)] = 0
    edmm_change: Annotated[Price, Per(Part.PAGING, lambda c: c.edmm_changed)] = 0


def sgx_seconds(counts: Counts, facts: Facts, prices: Prices) -> Parts:
    """What the hardware charges for these counts. Enclaves after the first are built for forks."""
    parts = dict.fromkeys(Part, 0.0)
    for name, field in Prices.model_fields.items():
        per: Per[Counts] = field.metadata[-1]
        parts[per.part] += getattr(prices, name) * per.amount(counts) / 1e6
    first = not facts.server
    parts[Part.FORK] = parts[Part.STARTUP] * (1 - first / max(1, first + facts.forks))
    parts[Part.STARTUP] -= parts[Part.FORK]
    return parts
