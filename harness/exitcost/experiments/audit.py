"""Timing what it costs to mend the unsafe settings of a user's manifest."""

import signal
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

from exitcost.analysis.statistics import Ratio
from exitcost.analysis.summary import Summary
from exitcost.core.settings import Settings
from exitcost.core.terms import Mode
from exitcost.experiments.bench import Bench
from exitcost.running.launcher import Variant

_LOOK_EVERY_S = 0.5
_IDLE_LOOKS = 5
_IDLE_CPU_S = 0.2
"""A server that waits uses less CPU time than this from the first of those looks to the last."""


@dataclass(frozen=True)
class Price:
    """The results without a change and with it, taken in the same rounds."""

    before: Summary
    after: Summary

    @property
    def ratio(self) -> Ratio | None:
        """Return how many times as long a run or request takes with it, or None if one failed."""
        if not (self.before.ok and self.after.ok):
            return None
        after, before = (
            list(filter(None, [row.cost_s])) if row.estimate else row.costs_s
            for row in (self.after, self.before)
        )
        return Ratio.of(after, before)


def time_fixes(
    bench: Bench, fixes: Mapping[str, Settings], given: Settings, runs: int
) -> tuple[dict[str, Price], Price]:
    """Return the price of each fix under its name, and the price of all of them together."""
    together = Settings({key: value for fix in fixes.values() for key, value in fix.items()})
    points = list(dict.fromkeys([*fixes.values(), together]))
    variants = [Variant(Mode.SGX, given | point) for point in (Settings(), *points)]
    before, *rows = bench.measure(variants, runs, stage="safety", startup=False)
    prices = {point: Price(before, row) for point, row in zip(points, rows, strict=True)}
    return {name: prices[fix] for name, fix in fixes.items()}, prices[together]


class IsServer(BaseException):
    """The program waits for clients. Like Ctrl-C, this interrupts whatever waits for its end."""


def _listeners() -> tuple[set[int], float]:
    """Return those of our descendants that listen on a socket, and the CPU time of them all."""
    listening, cpu_s = set(), 0.0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            cpu_s += sum(process.cpu_times()[:4])
            if any(each.laddr and not each.raddr for each in process.net_connections("all")):
                listening.add(process.pid)
    return listening, cpu_s


@contextmanager
def stopping_a_server() -> Iterator[None]:
    """Raise IsServer in the block once a program that it started has listened idly for a while."""
    looks: deque[tuple[set[int], float]] = deque(maxlen=_IDLE_LOOKS)

    def look(*_signal: object) -> None:
        looks.append(_listeners())
        listened_throughout = set.intersection(*(listening for listening, _ in looks))
        idle = abs(looks[-1][1] - looks[0][1]) < _IDLE_CPU_S
        if len(looks) == _IDLE_LOOKS and listened_throughout and idle:
            raise IsServer
        signal.setitimer(signal.ITIMER_REAL, _LOOK_EVERY_S)

    previous = signal.signal(signal.SIGALRM, look)
    signal.setitimer(signal.ITIMER_REAL, _LOOK_EVERY_S)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
