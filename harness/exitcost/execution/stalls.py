"""Telling a run that hangs from one that is slow, long before its deadline."""

import time
from contextlib import suppress
from pathlib import Path

import psutil

from exitcost.execution.exitless import RpcWatch
from exitcost.support.process import Members, ProcessTree

_STEP_S = 1.0
_IDLE_SHARE = 0.025
"""The share of a core that the timers of Gramine and a runtime use while the program waits."""


def _is_awake(pid: int) -> bool:
    """Tell whether any thread runs, waits for a core or a disk, or was stopped from outside."""
    for stat in Path(f"/proc/{pid}/task").glob("*/stat"):
        if stat.read_bytes().rpartition(b") ")[2][:1] not in b"SZ":
            return True
    return False


class Stall:
    """Looks at the processes once a second, and sets `slept_s` or `spun` when it gives up."""

    def __init__(
        self, members: Members, patience_s: float | None, rpc: RpcWatch | None = None
    ) -> None:
        self._members, self._patience_s = members, patience_s
        self._looked_at, self._idle_s = time.monotonic(), 0.0
        self._cpu_s: dict[int, float] = {}
        self._rpc = rpc
        self.slept_s: float | None = None
        self.spun = False

    def _has_moved(self) -> bool:
        before, self._cpu_s, awake = self._cpu_s, {}, False
        for member in self._members():
            with suppress(OSError, psutil.Error):
                self._cpu_s[member.pid] = sum(member.cpu_times()[:4])
                awake |= _is_awake(member.pid)
        used_s = sum(self._cpu_s.values()) - sum(before.values())
        return awake or before.keys() != self._cpu_s.keys() or used_s > _IDLE_SHARE * _STEP_S

    def is_over(self) -> bool:
        """Tell whether they have slept, or spun in vain, for too long. Call it often."""
        if self._patience_s and time.monotonic() >= self._looked_at + _STEP_S:
            self._idle_s = 0 if self._has_moved() else self._idle_s + _STEP_S
            self._looked_at = time.monotonic()
            self.slept_s = self._idle_s if self._idle_s >= self._patience_s else None
        self.spun = bool(self._rpc and self._rpc.is_over())
        return self.slept_s is not None or self.spun

    def wait_for_all(self, tree: ProcessTree, timeout: float) -> float | None:
        """Wait as `tree.wait_for_all` does, but also return None once the processes hang."""
        deadline = time.monotonic() + timeout
        while (left := deadline - time.monotonic()) > 0 and not self.is_over():
            if (outlived_s := tree.wait_for_all(min(left, _STEP_S))) is not None:
                return outlived_s
        return None
