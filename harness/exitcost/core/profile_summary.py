"""The result of profiling a run, and the summary of it that is stored for later advice."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto

from exitcost.core.attribution import Attribution, Lifetime, Work
from exitcost.core.frozen import FrozenModel, Json


class CostlyPattern(StrEnum):
    """What a program does that costs much in an enclave. Each is a piece of advice."""

    REOPENED_FILE = auto()
    SMALL_WRITES = auto()
    SMALL_READS = auto()
    SENDFILE = auto()
    HASHED_FILE = auto()
    FREQUENT_CALL = auto()


class PatternFound(FrozenModel):
    """`subject` is the file, socket or system call, and `function` the one that uses it most."""

    habit: CostlyPattern
    subject: str
    function: str
    calls: int
    eexit: int
    saving_s: float
    saving_by_work: dict[Work, float] = {}


class ProfileSummary(FrozenModel):
    """`seconds` divide up the wall time, except for the time in which nothing ran."""

    seconds: dict[Work, float]
    cpu_s: float | None
    """This can be compared with a timed run's CPU time, as a busy host stretches neither."""
    eexit: int
    culprits: list[PatternFound] = []


@dataclass(frozen=True)
class Profiled:
    """All that `exitcost profile` found. `basis` states its evidence in full."""

    workload: str
    basis: str
    directory: str
    attribution: Attribution
    digest: ProfileSummary
    native: Mapping[str, Lifetime]
    """The native times of each command line."""
    configuration: Json
    """What was run, as a stored run has it. The advice reads its settings, facts and machine."""
    perf: Sequence[Attribution] = ()
    """What perf found in the runs without SGX."""
