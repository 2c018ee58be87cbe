"""The closed sets of words that results use."""

from enum import IntEnum, StrEnum, auto


class Mode(StrEnum):
    """How a program is run."""

    NATIVE = auto()
    DIRECT = auto()
    SGX = auto()


class Evidence(StrEnum):
    """What a figure rests on."""

    MEASURED = auto()
    EMULATED = auto()
    ESTIMATED = auto()


class Status(StrEnum):
    """How a run ended."""

    OK = auto()
    FAILED = auto()
    TIMEOUT = auto()
    SKIPPED = auto()


class RunKind(StrEnum):
    """What a stored run was for."""

    RUN = auto()
    STARTUP = auto()
    COUNTS = auto()
    RECORDED = auto()
    ESTIMATE = auto()
    SPEED = auto()
    STORE_BYPASS = auto()
    MEMORY = auto()
    RECHECK = auto()
    """A native run that showed that the runs of an earlier command still hold."""


class ExitCode(IntEnum):
    """How a command that gives a verdict ends. Bad input has the code 2."""

    HOLDS = 0
    FAILS = 1
    CANNOT_TELL = 3
