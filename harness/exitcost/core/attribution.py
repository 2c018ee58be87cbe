"""The causes of a run's exits and time. Every source of evidence gives them in this shape."""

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
    """One frame of a stack. In stripped code `name` is an offset. Only Python has a `line`."""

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
    """A stack that causes exits or time. `frames` has the outermost first and Gramine's last."""

    process: str
    """This is the command line of the process."""
    frames: tuple[Frame, ...]
    work: Work
    syscall: str | None = None
    file: str | None = None
    """An absolute path, or words for a socket or pipe."""
    calls: int = 0
    """This counts the system calls that left the enclave. Each belongs to its last exit."""
    eexit: int = 0
    time_s: float = 0
    """The stack's share of the wall time. Stacks that ran at the same moment divide it."""


class Lifetime(NamedTuple):
    """The summed times of all the processes that have the same command line."""

    processes: int
    wall_s: float
    start_s: float = 0
    """The time that passed before the program's first instruction."""
    cpu_s: float | None = None

    def plus(self, other: "Lifetime") -> "Lifetime":
        """Return the sum of the two."""
        cpu_s = None if self.cpu_s is None else self.cpu_s + (other.cpu_s or 0)
        wall_s, start_s = self.wall_s + other.wall_s, self.start_s + other.start_s
        return Lifetime(self.processes + other.processes, wall_s, start_s, cpu_s)


@dataclass(frozen=True)
class Attribution:
    """The call sites of one run, or of a server's load.

    `eexit` is the run's own total, which is counted independently of the sites.
    """

    evidence: Evidence
    sites: Sequence[CallSite]
    wall_s: float
    eexit: int | None
    requests: int | None = None
    lifetimes: Mapping[str, Lifetime] = field(default_factory=dict)
    """The keys are command lines."""
    notes: Sequence[str] = ()
    cpu_s: float | None = None
    mode: Mode = Mode.SGX
    """`--perf` also records runs without SGX."""
