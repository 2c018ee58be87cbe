"""Measuring how fast this machine is, with the probes in harness/c/tools/probes."""

import ctypes
import time
from functools import cache
from statistics import median

from exitcost.core.usage import HostSpeed, Speeds
from exitcost.errors import ExitcostError
from exitcost.host.compiler import shared_library
from exitcost.host.quota import throttled_seconds
from exitcost.host.speculation import store_bypass_disabled, store_bypass_problem
from exitcost.support.files import C_SOURCES

_SLICES = 7
_SHORTEST_S = 0.05
"""A probe this long has to share its core if other programs want it."""


@cache
def probes() -> ctypes.CDLL | None:
    """Return the library of probes, which is built on first use, or None if it cannot be."""
    try:
        return ctypes.CDLL(str(shared_library(C_SOURCES / "tools/probes", "probes.so")))
    except (ExitcostError, OSError):
        return None


def probe(name: str, *arguments: int) -> float:
    """Run a probe, and return the nanoseconds that one of its steps took."""
    function = getattr(probes(), f"probe_{name}")
    function.restype = ctypes.c_double
    return float(function(*map(ctypes.c_long, arguments)))


def _store_bypass() -> float:
    plain = probe("histogram", 500_000)
    with store_bypass_disabled():
        return probe("histogram", 500_000) / plain


def _unthrottled_clock() -> float:
    return time.monotonic() - throttled_seconds()


def measure_speed() -> HostSpeed:
    """Run the probes, which takes about 0.07 s."""
    problem = store_bypass_problem()
    built, wall, cpu = probes(), _unthrottled_clock(), time.thread_time()

    def stretch() -> float:
        while (used_s := time.thread_time() - cpu) < _SHORTEST_S:
            pass
        return max(1, (_unthrottled_clock() - wall) / used_s)

    if not built:
        return HostSpeed(store_bypass_problem=problem, stretch=stretch())
    steps = {"compute": 1_000_000, "syscall": 2000, "send": 1000}
    slices = [{name: probe(name, n) for name, n in steps.items()} for _ in range(_SLICES)]
    # Other tenants only slow a slice down, but a slip of the CPU's clock can make one look fast.
    second_fastest = {name: sorted(each[name] for each in slices)[1] for name in steps}
    return HostSpeed(
        native_ns=Speeds.model_validate(
            {name: round(step_ns, 3) or None for name, step_ns in second_fastest.items()}
        ),
        store_bypass=None if problem else round(median(_store_bypass() for _ in slices), 2),
        store_bypass_problem=problem,
        stretch=stretch(),
        undisturbed=True,
    )
