"""Telling that a run with Exitless hangs, though some of its threads spin.

Gramine's RPC threads make all of such a run's calls. If they have had nothing to do for much longer
than the whole run takes without Exitless, it will never end.
"""

import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from exitcost.support.process import Members

_STEP_S = 1.0
_IDLE_WAKEUPS_PER_S = 15
"""An idle RPC thread naps for 0.1 s at a time. After a call, its naps start again from 1 ms."""
_IDLE_SHARE = 0.025
_SLEEPS = re.compile(r"^voluntary_ctxt_switches:\s+(\d+)", re.MULTILINE)


@dataclass(frozen=True)
class RpcLimit:
    """Each process has this many RPC `threads`. The run hangs if all are idle for `idle_s`."""

    threads: int
    idle_s: float


@dataclass(frozen=True)
class _ThreadUse:
    cpu_s: float
    sleeps: int

    @classmethod
    def of(cls, task: Path) -> "_ThreadUse":
        user, kernel = (task / "stat").read_bytes().rpartition(b") ")[2].split()[11:13]
        sleeps = _SLEEPS.search((task / "status").read_text(errors="replace"))
        cpu_s = (int(user) + int(kernel)) / os.sysconf("SC_CLK_TCK")
        return cls(cpu_s, int(sleeps[1]) if sleeps else 0)

    def worked_since(self, before: "_ThreadUse", seconds: float) -> bool:
        spun = self.cpu_s - before.cpu_s > _IDLE_SHARE * seconds
        return spun or self.sleeps - before.sleeps > _IDLE_WAKEUPS_PER_S * seconds


class RpcWatch:
    """Looks at the RPC threads of a run once a second."""

    def __init__(self, members: Members, limit: RpcLimit) -> None:
        self._members, self._limit = members, limit
        self._looked_at = self._worked_at = time.monotonic()
        self._uses: dict[Path, _ThreadUse] = {}

    def _read(self) -> dict[Path, _ThreadUse]:
        uses: dict[Path, _ThreadUse] = {}
        for member in self._members():
            with suppress(OSError):
                # Linux lists threads from the oldest on, and Gramine starts its RPC threads first.
                tasks = list(Path(f"/proc/{member.pid}/task").iterdir())
                uses |= {task: _ThreadUse.of(task) for task in tasks[1 : 1 + self._limit.threads]}
        return uses

    def is_over(self) -> bool:
        """Tell whether they have been idle for longer than the limit. Call it often."""
        now = time.monotonic()
        if (seconds := now - self._looked_at) >= _STEP_S:
            before, self._uses, self._looked_at = self._uses, self._read(), now
            unchanged = bool(before) and before.keys() == self._uses.keys()
            if not unchanged or any(
                use.worked_since(before[task], seconds) for task, use in self._uses.items()
            ):
                self._worked_at = now
        return self._looked_at - self._worked_at >= self._limit.idle_s
