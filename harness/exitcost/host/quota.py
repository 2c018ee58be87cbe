"""Measuring how long a cgroup's CPU quota, such as a container's, has held us back."""

import re
from contextlib import suppress
from pathlib import Path

_MEMBERSHIP, _MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_THROTTLED = re.compile(r"^throttled_(time|usec) (\d+)$", re.MULTILINE)
_SECONDS = {"time": 1e-9, "usec": 1e-6}  # cgroup v1 and v2


def _groups() -> list[Path]:
    """Return our cgroup and those above it. A container may mount its own as the root."""
    groups = []
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text(errors="surrogateescape").splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                top, own = _MOUNT / ("cpu" if controllers else ""), Path(name.lstrip("/"))
                groups += [top / each for each in (own, *own.parents)]
    return groups


def throttled_seconds() -> float:
    """Return the time held back so far, summed over cores, or 0 without a quota."""
    total = 0.0
    for group in _groups():
        with suppress(OSError):
            if found := _THROTTLED.search((group / "cpu.stat").read_text()):
                total += int(found[2]) * _SECONDS[found[1]]
    return total
