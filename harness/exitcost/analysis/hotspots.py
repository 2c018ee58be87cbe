"""Sums a run's exits and time by process, file, function or system call."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from exitcost.core.attribution import CallSite, Frame, Origin, Work

WORKS = {
    Work.PROGRAM: "the program's own code",
    Work.HOST_CALLS: "system calls on the host",
    Work.LIBRARY_OS: "library OS",
    Work.HASHING: "hashing trusted files",
    Work.ENCRYPTION: "encrypting files",
    Work.PIPES: "encrypting pipes",
    Work.MANIFEST: "reading the manifest",
    Work.STARTUP: "enclave start-up",
    Work.FORK: "fork",
    Work.TRANSITIONS: "transitions",
    Work.PAGING: "first touch and paging",
}
_GRAMINE_TASKS = {
    "ipc_worker_main": "messages between processes",
    "ipc_worker_wrapper": "messages between processes",
    "libos_async_worker": "timers and clean-up",
    "libos_syscall_execve": "loading a program",
    "_PalExceptionHandler": "traps and signals",
    "pal_linux_main": "starting",
    "libos_init": "starting",
    "init_child_process": "fork",
    "receive_checkpoint_and_restore": "fork",
    "pal_start_thread": "threads",
    "thread_handshake_func": "setting up pipes",
}


class Hotspot(NamedTuple):
    """The sum for one name. `calls` counts the system calls that made exits."""

    name: str
    eexit: int
    time_s: float
    calls: int


def calling_frame(site: CallSite) -> Frame | None:
    """Return the nearest frame outside libc and the standard library, preferring Python frames."""
    own = [frame for frame in site.frames if frame.origin == Origin.PROGRAM]
    python = [frame for frame in site.frames if frame.line is not None]
    candidates = [frame for frame in own if frame.line is not None] or own or python
    return candidates[-1] if candidates else None


def function_of(site: CallSite) -> str:
    """Name the program's function, or else say in brackets what ran in its place."""
    if frame := calling_frame(site):
        return str(frame)
    if runtime := [frame for frame in site.frames if frame.origin == Origin.RUNTIME]:
        module = os.path.basename(runtime[0].module)
        return "(the dynamic linker)" if module.startswith("ld-") else f"(within {module})"
    if site.work in (Work.STARTUP, Work.FORK, Work.MANIFEST):
        return f"(Gramine itself: {WORKS[site.work]})"
    tasks = [_GRAMINE_TASKS[frame.name] for frame in site.frames if frame.name in _GRAMINE_TASKS]
    if tasks:
        return f"(Gramine itself: {tasks[-1]})"
    if site.syscall == "execve":
        return f"(Gramine itself: {_GRAMINE_TASKS['libos_syscall_execve']})"
    if site.syscall:  # perf data does not hold the stack that called Gramine
        return f"(a caller of {site.syscall})"
    if site.work in (Work.PROGRAM, Work.HOST_CALLS) and not (site.frames or site.eexit):
        return f"({WORKS[site.work]})"
    return "(Gramine itself)" if site.frames or site.eexit else "(no stack)"


def function_names(sites: Iterable[CallSite]) -> Callable[[CallSite], str]:
    """Return a `function_of` that adds the program or library to any name that several share."""
    modules = defaultdict(set)
    for frame in filter(None, map(calling_frame, sites)):
        modules[str(frame)].add(frame.module)

    def name(site: CallSite) -> str:
        frame = calling_frame(site)
        if frame and len(modules[str(frame)]) > 1:
            whose = frame.module if frame.line is not None else os.path.basename(frame.module)
            return f"{frame} in {whose}"
        return function_of(site)

    return name


def file_of(site: CallSite) -> str:
    """Name the site's file. A site without one goes by its system call, so the list adds up."""
    if site.file:
        return site.file
    return f"(no file: {site.syscall})" if site.syscall else "(no system call)"


def hotspots(sites: Iterable[CallSite], name_of: Callable[[CallSite], str]) -> list[Hotspot]:
    """Sum the sites by name, and sort them by exits and then by time, largest first."""
    groups = defaultdict(list)
    for site in sites:
        groups[name_of(site)].append(site)
    summed = (total(name, group) for name, group in groups.items())
    return sorted(summed, key=lambda each: (-each.eexit, -each.time_s, each.name))


def total(name: str, sites: list[CallSite]) -> Hotspot:
    return Hotspot(
        name,
        sum(site.eexit for site in sites),
        sum(site.time_s for site in sites),
        sum(site.calls for site in sites),
    )
