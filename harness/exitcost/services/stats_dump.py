"""Gramine's own statistics of a run. For a server, SIGUSR1 separates those of the load."""

import re
import signal
import time
from collections import Counter
from contextlib import suppress
from ctypes import CDLL
from pathlib import Path

import psutil

from exitcost.core.counts import Counts
from exitcost.execution.command import Execution
from exitcost.results.gramine_log import LogStats, parse_log
from exitcost.support.process import Members
from exitcost.support.text import text_blocks

_UNANSWERED = "unanswered"
_TGKILL, _PATIENCE_S = 234, 1.0


def _logged(log: Path) -> LogStats:
    with log.open("rb") as stream:
        return parse_log(text_blocks(stream))


def _takes_signal(pid: int, thread: int) -> bool:
    """Tell whether the thread handles SIGUSR1. Without a handler, it would end the process."""
    status = Path(f"/proc/{pid}/task/{thread}/status").read_bytes()
    masks = dict(re.findall(rb"^Sig(Blk|Cgt):\s+(\w+)", status, re.MULTILINE))
    return bool((int(masks[b"Cgt"], 16) & ~int(masks[b"Blk"], 16)) >> (signal.SIGUSR1 - 1) & 1)


def _answered(process: psutil.Process, thread: int, log: Path, start: int) -> bool:
    block = re.compile(rb"stats for process %d .*?async signals: +\d+\n" % process.pid, re.DOTALL)
    deadline = time.monotonic() + _PATIENCE_S
    CDLL(None).syscall(_TGKILL, process.pid, thread, signal.SIGUSR1)
    with log.open("rb") as stream:
        while time.monotonic() < deadline:
            time.sleep(0.005)
            stream.seek(start)
            if block.search(stream.read()):
                return True
    return False


def _dump(process: psutil.Process, log: Path) -> bool:
    """Have a process print its statistics, which a thread does at its next enclave exit.

    Gramine's own helper thread is asked before the main thread. It exits at once, and so no call of
    the program's is interrupted.
    """
    start, threads = log.stat().st_size, sorted(thread.id for thread in process.threads())
    threads.sort(key=lambda thread: thread == process.pid)
    listening = [thread for thread in threads if _takes_signal(process.pid, thread)]
    return any(_answered(process, thread, log, start) for thread in listening[:5])


def dumped_totals(members: Members, log: Path) -> Counter[str]:
    """Return the totals since the start. Each dump resets Gramine's counters, so we add them up."""
    silent = 0
    for process in members():
        with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
            # With one thread it is still being built, and may be about to call exec.
            if process.num_threads() > 1 and process.exe().endswith("/sgx/loader"):
                answered = _dump(process, log)
                if not answered and process.is_running():
                    silent += 1
    return Counter({**_logged(log).totals, _UNANSWERED: silent})


def gramine_counts(execution: Execution) -> Counts | None:
    """Return the counts of the whole run or of a server's load, or None if the log has none."""
    stats = _logged(execution.stderr)
    if not execution.window:
        return stats.counts() if stats.totals else None
    before, after = execution.window
    if before[_UNANSWERED] or after[_UNANSWERED] or not stats.totals:
        return None
    load = LogStats(Counter({name: after[name] - before[name] for name in stats.totals}))
    startup = LogStats(before, load_us=stats.load_us)
    return load.counts().model_copy(update={"startup": startup.counts()})
