"""How often a running process turns to a page that is not in its TLB.

Memory encryption costs about the same for each such visit. A scan makes one for every 4 KB, and
scattered accesses make one each. Hardware counters count them; without those, the page table's
accessed bits do. Times are compared with those of random reads, measured in the same way.
"""

import ctypes
import mmap
import os
import re
import signal
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import islice
from pathlib import Path
from statistics import median

import psutil

from exitcost.core.usage import CACHED, Visits
from exitcost.host.speed import probe, probes
from exitcost.host.stepping import step
from exitcost.support.sizes import GIB, KIB, PAGE, power_of_two

Event = tuple[int, int]
"""An event is a type and a configuration of perf_event_open."""
TLB_MISSES: list[Event] = [(3, 3 | write << 8 | 1 << 16) for write in (0, 1)]
_PERF_EVENT_OPEN, _USER_ONLY, _CLOSE_ON_EXEC = 298, 0x60, 8
_WINDOWS = 3
_NOT_RUNNING = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP, psutil.STATUS_ZOMBIE)
_STOP_WITHIN_S = 1
"""A process stops only once it gets a core. One that still ran would make a scan look scattered."""
_STEPS, _PAGES_OF_A_SCAN = 250, 12
_TOLERANCE = 1.3
"""Two measurements of the same random reads can differ by this much."""


def _cpu_ns(pid: int) -> int:
    return time.clock_gettime_ns(~pid << 3 | 2)  # as clock_getcpuclockid


def forget_accesses(pid: int) -> None:
    """Clear the accessed bits."""
    Path(f"/proc/{pid}/clear_refs").write_text("1")


def accessed_bytes(pid: int) -> int:
    """Return the size of the pages that were used since `forget_accesses`."""
    found = re.search(r"Referenced: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())
    return int(found[1]) * KIB if found else 0


def count_events(process: psutil.Process, events: list[Event], seconds: float) -> int:
    """Count the events in all its threads for this long, or return 0 if none can be."""
    with ExitStack() as stack:
        counters = []
        for thread in process.threads() if os.uname().machine == "x86_64" else ():
            for kind, config in events:
                request = struct.pack("IIQ24xQ16x", kind, 64, config, _USER_ONLY)
                rest = map(ctypes.c_long, (thread.id, -1, -1, _CLOSE_ON_EXEC))
                if (counter := ctypes.CDLL(None).syscall(_PERF_EVENT_OPEN, request, *rest)) >= 0:
                    stack.callback(os.close, counter)
                    counters.append(counter)
        time.sleep(seconds if counters else 0)
        return sum(int.from_bytes(os.read(counter, 8), "little") for counter in counters)


def _stop(process: psutil.Process) -> None:
    os.kill(process.pid, signal.SIGSTOP)
    deadline = time.monotonic() + _STOP_WITHIN_S
    while process.status() not in _NOT_RUNNING and time.monotonic() < deadline:
        time.sleep(50e-6)


@contextmanager
def _stopped(process: psutil.Process) -> Iterator[None]:
    try:
        _stop(process)
        yield
    finally:
        with suppress(psutil.Error):
            process.resume()


def _window(process: psutil.Process, working_set: int) -> float | None:
    """Run it too briefly to revisit many pages, and return its nanoseconds for each page."""
    forget_accesses(process.pid)
    before = _cpu_ns(process.pid)
    os.kill(process.pid, signal.SIGCONT)
    time.sleep(min(2e-3, working_set / PAGE * 40e-9))
    _stop(process)
    taken, accessed = _cpu_ns(process.pid) - before, accessed_bytes(process.pid)
    return taken / (accessed / PAGE) if taken > 100_000 and 0 < accessed < working_set / 2 else None


@cache
def _random_reads_ns(size: int, by_bits: bool) -> float:
    """Time a random read. With `by_bits` it also sets an accessed bit, which is slow."""
    if not probes():
        return 0
    times = []
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_POPULATE) as memory:
        address, reads = ctypes.addressof(ctypes.c_char.from_buffer(memory)), size // PAGE // 8
        for _ in range(5):
            if by_bits:
                forget_accesses(os.getpid())
            times.append(probe("scatter", min(reads, 5000), address, size // 8))
    return median(times)


def _accessed_data_pages(process: psutil.Process) -> int:
    """Count used pages, less code and small files, which other programs also mark."""
    data = (
        each.referenced
        for each in process.memory_maps(grouped=False)
        if "w" in each.perms or ("x" not in each.perms and each.rss > CACHED)
    )
    return sum(data) // PAGE


def _scattered(process: psutil.Process) -> bool:
    """A scan stays on a few pages for hundreds of instructions. If in doubt, it is no scan."""
    forget_accesses(process.pid)
    steps = step(process, _STEPS)
    pages = len({address // PAGE for address in steps}) + _accessed_data_pages(process)
    return len(steps) < _STEPS or pages > _PAGES_OF_A_SCAN


def visits(process: psutil.Process, working_set: int) -> Visits | None:
    """Measure how the process uses its memory now, or return None if it hardly runs."""
    before = _cpu_ns(process.pid)
    misses = count_events(process, TLB_MISSES, 0.01)
    times = [(_cpu_ns(process.pid) - before) / misses] if misses else []
    with _stopped(process):
        windows = (_window(process, working_set) for _ in range(3 * _WINDOWS))
        if not (times := times or list(islice(filter(None, windows), _WINDOWS))):
            return None
        size = min(GIB, power_of_two(working_set * 0.7))
        gap = median(times) - _TOLERANCE * _random_reads_ns(size, not misses)
        return Visits(gap_ns=round(max(0, gap)), scattered=_scattered(process))
