"""A limit on the time of a block of code, which ends any child process that it then waits for.

The limit is noticed wherever we wait for a `ProcessTree`, so our own code is never stopped halfway.
"""

import math
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

_ENDS_AT = ContextVar("ends_at", default=math.inf)


class OutOfTime(Exception):
    """The time limit has passed. That is no fault of the program that was running."""


@contextmanager
def _ending_at(moment: float) -> Iterator[None]:
    earlier = _ENDS_AT.set(moment)
    try:
        yield
    finally:
        _ENDS_AT.reset(earlier)


def time_limit(seconds: float) -> AbstractContextManager[None]:
    """Limit a block to this many seconds, or to what is left of a limit around it."""
    return _ending_at(min(_ENDS_AT.get(), time.monotonic() + seconds))


def no_time_limit() -> AbstractContextManager[None]:
    """Lift the limit for a block that would do harm if it were cut short."""
    return _ending_at(math.inf)


def time_left_s() -> float:
    """Return the seconds until the limit, which are infinite if there is none."""
    return _ENDS_AT.get() - time.monotonic()
