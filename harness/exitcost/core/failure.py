"""Why a run gave no figure."""

from dataclasses import dataclass, field
from enum import StrEnum, auto

from exitcost.core.terms import Status
from exitcost.errors import ExitcostError

TOO_SMALL = "enclave too small; raise sgx.enclave_size (--enclave-size)"
EXITLESS_IS_UNSTEADY = (
    "With Exitless, a fault of Gramine's made some runs crash or hang, and no figure counts those. "
    "That will happen in use too, so do not keep Exitless for this program."
)


class FailureKind(StrEnum):
    """Repairs and advice act on the kind of a failure, and never read its words."""

    SKIPPED = auto()
    TIMEOUT = auto()
    HANG = auto()
    SPIN = auto()
    """A run with Exitless hangs while some of its threads spin."""
    REFUSED = auto()
    STATS_REFUSED = auto()
    MEMORY = auto()
    THREADS = auto()
    DESCRIPTORS = auto()
    STACK = auto()
    FORK = auto()
    FILE_TIMES = auto()
    JOBLIB = auto()
    EDMM = auto()
    EMULATOR = auto()
    MACHINE = auto()
    """The host or its container is in the way, and no manifest can help."""
    LIBC = auto()
    EXINFO = auto()
    HASH = auto()
    DENIED = auto()
    ATTESTATION = auto()
    UNSUPPORTED = auto()
    CRASH = auto()
    KILLED = auto()
    EXIT = auto()
    OUTPUT = auto()
    ANSWERS = auto()
    """The server is running, but its client or its check rejects its answers."""


@dataclass(frozen=True)
class Failure:
    """A failure has a `kind` for the code to act on, and a `cause` for people to read."""

    kind: FailureKind
    cause: str
    exit_code: int | None = field(default=None, compare=False)
    """The exit code of a run that has just failed, or None if it did not end. It is not stored."""
    seen: str = field(default="", compare=False)
    """What that run showed, before we interpreted it."""

    @property
    def status(self) -> Status:
        if self.kind in (FailureKind.TIMEOUT, FailureKind.HANG, FailureKind.SPIN):
            return Status.TIMEOUT
        return Status.SKIPPED if self.kind == FailureKind.SKIPPED else Status.FAILED


class Refused(ExitcostError):
    """A manifest that cannot work. In a sweep it becomes a row, and the sweep goes on."""

    def __init__(self, cause: str, kind: FailureKind = FailureKind.REFUSED) -> None:
        super().__init__(cause)
        self.failure = Failure(kind, cause)
