"""What is stored of a recorded run: enough for a breakdown and for advice that names things."""

from enum import StrEnum, auto

from exitcost.core.attribution import Work
from exitcost.core.frozen import FrozenModel


class CostlyPattern(StrEnum):
    """What a program does that costs much in an enclave. Each is a piece of advice."""

    REOPENED_FILE = auto()
    SMALL_WRITES = auto()
    SMALL_READS = auto()
    SENDFILE = auto()
    HASHED_FILE = auto()
    FREQUENT_CALL = auto()


class PatternFound(FrozenModel):
    """`subject` is a file, a socket or a system call that `function` uses most."""

    habit: CostlyPattern
    subject: str
    function: str
    calls: int
    eexit: int
    saving_s: float


class ProfileSummary(FrozenModel):
    """`seconds` are of the wall time, less that in which nothing ran."""

    seconds: dict[Work, float]
    cpu_s: float | None
    """To compare with a timed run's, as a busy host stretches neither."""
    eexit: int
    culprits: list[PatternFound] = []
