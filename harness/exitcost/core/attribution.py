"""Who causes a run's exits and time, in one shape whatever the evidence."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import NamedTuple

from exitcost.core.terms import Evidence, Mode

PIPE = "pipes"
"""The `file` of all the program's pipes and UNIX sockets, which Gramine encrypts."""


class Work(StrEnum):
    """What a moment of a run is spent on."""

    PROGRAM = auto()
    HOST_CALLS = auto()
    LIBRARY_OS = auto()
    HASHING = auto()
    ENCRYPTION = auto()
    PIPES = auto()
    MANIFEST = auto()
    STARTUP = auto()
    FORK = auto()
    TRANSITIONS = auto()
    PAGING = auto()


class Origin(StrEnum):
    """Whose code a frame is."""

    PROGRAM = auto()
    RUNTIME = auto()
    """libc, the dynamic linker, and a language's interpreter or standard library."""
    GRAMINE = auto()


class Frame(NamedTuple):
    """`name` is a function, or in stripped code an offset. Only Python frames have a `line`."""

    name: str
    module: str
    origin: Origin
    line: int | None = None

    def __str__(self) -> str:
        file = self.module.rpartition("/")[2]
        if self.line is not None:
            return f"{self.name} ({file}:{self.line})"
        return f"{file}+{self.name}" if self.name.startswith("0x") else self.name


class CallSite(NamedTuple):
    """One owner of exits or time. `frames` go from the outermost in, Gramine's last."""

    process: str
    """The command line."""
    frames: tuple[Frame, ...]
    work: Work
    syscall: str | None = None
    file: str | None = None
    """An absolute path, or words for a socket or pipe."""
    calls: int = 0
    """System calls that made an exit, each counted at its last."""
    eexit: int = 0
    time_s: float = 0
    """Its share of the wall time: CPU time, divided among what ran at the same moment."""


class Lifetime(NamedTuple):
    """Of all the processes with one command line, summed."""

    processes: int
    wall_s: float
    start_s: float = 0
    """Until the program's first instruction."""
    cpu_s: float | None = None


@dataclass(frozen=True)
class Attribution:
    """Of one run, or of a server's load. `eexit` is the run's own count, taken apart from sites."""

    evidence: Evidence
    sites: Sequence[CallSite]
    wall_s: float
    eexit: int | None
    requests: int | None = None
    lifetimes: Mapping[str, Lifetime] = field(default_factory=dict)
    """By command line."""
    notes: Sequence[str] = ()
    cpu_s: float | None = None
    mode: Mode = Mode.SGX
    """`--perf` also records runs without SGX."""
