"""Sums the statistics that Gramine prints with `sgx.enable_stats`."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from exitcost.core.counts import Counts
from exitcost.host.obstacles import HOST_SIGNS

_FIELDS = {
    "eenters": "eenter",
    "eexits": "eexit",
    "aexs": "aex",
    "sync signals": "sync_signals",
    "async signals": "async_signals",
}
# Nothing is anchored: logs come with time stamps, quote marks and source locations in front.
_TOKEN = re.compile(
    r"(?P<total>total\s+)?sgx\s+stats\s+for\s+(?:process|thread)\W{1,4}(?P<id>\d{1,10})"
    r"|of\s+(?P<field>eenters|eexits|aexs|a?sync\s+signals)\W{0,3}:[^\w\n]{0,40}"
    r"(?P<value>\d{1,3}(?:[,.'\u00a0\u202f]\d{3}){1,5}(?!\d)|\d{1,20})"
    r"|enclave\s+loading\s+time\s*=\s*(?P<load>\d{1,20})"
)
_KEYWORDS = ("stats", "eenters", "eexits", "aexs", "signals", "loading")

SIGNS = {
    "stats_refused": "is specified in non-debug mode",
    "production_enclave": "tcs.flags.dbgoptin failed",
    "no_device": "cannot open /dev/sgx",
    "no_driver": "cannot open sgx driver",
    "loader_failed": "load_enclave() failed",
    "started": "gramine is starting",
    "direct": "emulating a raw system/supervisor call",
    "raw_syscall": "emulating a raw syscall instruction",
    "slow_clock": "could not set up invariant tsc",
    "trapped_clock": "rdtscp instructions are emulated",
    "no_threads": "no available tcs pages",
    "no_memory": "out-of-memory in library os",
    "debug_log": "] debug: ",
    "trace_log": "] trace: ",
    "emulated": "sgx is emulated",
}
_NO_DEVICE = (
    "Gramine found no SGX device. `exitcost doctor` says why; `exitcost emulate` needs none."
)
_REASONS = {
    **{sign: f"Gramine could not start: {cause}." for sign, cause in HOST_SIGNS.items()},
    "stats_refused": "Release builds of Gramine 1.8 and later refuse sgx.enable_stats, whatever "
    "sgx.debug says. Use a debugoptimized build, or count with `exitcost emulate --counts`.",
    "production_enclave": "Statistics need a debug enclave. Set sgx.debug = true and sign again.",
    "no_device": _NO_DEVICE,
    "no_driver": _NO_DEVICE,
    "loader_failed": "The enclave failed to load. Fix the error that the log shows first.",
    "loaded": "Statistics were on, but the log ends before the process did. Gramine prints them "
    "only at a clean exit: not after SIGKILL or Ctrl-C, and after SIGTERM only with "
    "sys.enable_sigterm_injection.",
    "direct": "This log is from gramine-direct, which has no counters. Use gramine-sgx.",
    "started": "Statistics were off, or went to loader.log_file. Set sgx.enable_stats = true and "
    "sgx.debug = true.",
}


@dataclass
class LogStats:
    """What one or more logs say."""

    totals: Counter[str] = field(default_factory=Counter)
    processes: int = 0
    load_us: int | None = None
    partial: bool = False
    signs: set[str] = field(default_factory=set)

    def __add__(self, other: "LogStats") -> "LogStats":
        totals = self.totals.copy()
        totals.update(other.totals)
        loads = [us for us in (self.load_us, other.load_us) if us is not None]
        return LogStats(
            totals,
            self.processes + other.processes,
            sum(loads) if loads else None,
            self.partial or other.partial,
            self.signs | other.signs,
        )

    @property
    def reason(self) -> str | None:
        """Why the log has no counters, or None if it has some."""
        if self.totals:
            return None
        known = (text for sign, text in _REASONS.items() if sign in self.signs)
        return next(known, "This holds no Gramine statistics. Save gramine-sgx's standard error.")

    def counts(self) -> Counts:
        """Return the totals. A counter that the log lacks is None."""
        load_s = None if self.load_us is None else self.load_us / 1e6
        totals = {name: self.totals.get(name) for name in _FIELDS.values()}
        return Counts.model_validate(
            totals | {"processes": self.processes or None, "load_time_s": load_s}
        )


def _lines_with_keywords(text: str) -> Iterator[str]:
    """Yield the lines that can match. A search for words is 100 times faster than the pattern."""
    spans = set()
    for word in _KEYWORDS:
        position = text.find(word)
        while position >= 0:
            end = text.find("\n", position)
            end = len(text) if end < 0 else end
            spans.add((text.rfind("\n", 0, position) + 1, end))
            position = text.find(word, end)
    return (text[start:end] for start, end in sorted(spans))


def parse_log(blocks: Iterable[str]) -> LogStats:
    """Sum the blocks of every process. Blocks of threads count only until their total comes."""
    stats = LogStats()
    threads: Counter[str] = Counter()
    target, seen, pids = stats.totals, set[str](), set[str]()
    for block in blocks:
        text = block.lower()
        stats.signs |= {name for name, sign in SIGNS.items() if sign in text}
        if not stats.totals:
            stats.signs |= {sign for sign in HOST_SIGNS if re.search(sign, text)}
        for match in (m for line in _lines_with_keywords(text) for m in _TOKEN.finditer(line)):
            if match["load"]:
                stats.load_us = (stats.load_us or 0) + int(match["load"])
                stats.signs.add("loaded")
            elif match["id"]:
                stats.partial |= bool(seen) and "aex" not in seen
                target, seen = stats.totals if match["total"] else threads, set()
                if match["total"]:
                    threads.clear()
                    pids.add(match["id"])
            else:
                name = _FIELDS[" ".join(match["field"].split())]
                # A repeated field belongs to another process, whose block came in between.
                target = stats.totals if name in seen else target
                seen.add(name)
                target[name] += int(re.sub(r"\D", "", match["value"]))
    stats.totals.update(threads)
    stats.partial |= bool(threads) or (bool(seen) and "aex" not in seen)
    stats.processes = len(pids)
    return stats
