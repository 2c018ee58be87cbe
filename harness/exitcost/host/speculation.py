"""Turning on Speculative Store Bypass Disable (SSBD), which all enclave code runs with."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

_GET, _SET, _STORE_BYPASS = 52, 53, 0
_PRCTL, _ENABLE, _DISABLE, _FORCE_DISABLE = 1, 2, 4, 8


def prctl(option: int, *arguments: int) -> int:
    """Make the system call, with zero for the arguments that are left out."""
    return int(ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (*arguments, 0, 0, 0, 0))))


def store_bypass_problem() -> str | None:
    """Return why programs cannot run both with and without SSBD, if they cannot."""
    state = prctl(_GET, _STORE_BYPASS)
    if state > 0 and state & (_DISABLE | _FORCE_DISABLE):
        return "this host forces SSBD on every program"
    if state != _PRCTL | _ENABLE or prctl(_SET, _STORE_BYPASS, _ENABLE):
        return "this host does not let a program turn SSBD on"
    return None


@contextmanager
def store_bypass_disabled() -> Iterator[None]:
    """Turn SSBD on for this thread and its children. Ask for a problem first."""
    prctl(_SET, _STORE_BYPASS, _DISABLE)
    try:
        yield
    finally:
        prctl(_SET, _STORE_BYPASS, _ENABLE)
