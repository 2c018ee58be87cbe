"""The observer turns a stream of system calls into a footprint."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from exitcost.support.elf import dynamic_linker, is_elf, shebang
from exitcost.tracing.footprint import Activity, Footprint
from exitcost.tracing.memory import AddressSpace, is_lazy, segments
from exitcost.tracing.page_changes import CHANGING_CALLS, PageChanges
from exitcost.tracing.paths import PATH_CALLS, PathTracker, is_virtual, source_of
from exitcost.tracing.strace import FORKS, Call, descriptor_target, parse_calls, path_arguments
from exitcost.tracing.traffic import Tally, Traffic

_MEMORY = {"brk", "mmap", "mremap", "munmap"}
_NEW_DESCRIPTOR = {
    "open", "openat", "creat", "socket", "accept", "accept4", "dup", "dup2", "dup3", "eventfd2",
    "epoll_create1",
}  # fmt: skip
_LIBRARIES_START = 0x7000_0000_0000  # Linux maps a program below this, and its libraries above


@dataclass
class _TracedProcess:
    cwd: str
    traffic: Traffic
    memory: AddressSpace = field(default_factory=AddressSpace)
    program: str = ""
    static: bool = False
    threads: int = 1
    peak: int = 0
    has_forked: bool = False
    later_threads: set[int] = field(default_factory=set)
    """These threads are alive, besides the one with which the process began."""


class Observer:
    """Takes each call in `feed`, until `finish`. Its memory grows with files, not with calls."""

    def __init__(self, cwd: str, streams: Iterable[str] = ()) -> None:
        self.footprint = Footprint()
        self.tally = Tally(self.footprint, streams)
        self._count = self.tally.count
        self._paths = PathTracker(self.footprint)
        self._processes: dict[int, _TracedProcess] = {}
        self._alive = 1
        self._forking: dict[int, Call] = {}
        self._first = _TracedProcess(cwd, Traffic(self.tally))
        self._segments = cache(segments)
        self._pages = PageChanges()

    def adopt(self, tid: int, fork: Call) -> _TracedProcess:
        """Count the new thread or process `tid`, which the call `fork` made."""
        self._forking.pop(fork.tid, None)
        parent = self._processes[fork.tid]
        if "CLONE_THREAD" in fork.arguments:
            child = parent
            parent.threads += 1
            parent.later_threads.add(tid)
            self.footprint.threads = max(self.footprint.threads, parent.threads)
            self._count("thread")
        else:
            traffic, memory = parent.traffic.for_child(), parent.memory.copy()
            child = _TracedProcess(parent.cwd, traffic, memory, parent.program, parent.static)
            sizes, data = memory.sizes, memory.library_data
            self._count("fork")
            self._alive += 1
            self.footprint.processes = max(self.footprint.processes, self._alive)
            if not parent.has_forked:
                self._count("parent")
            parent.has_forked = True
            self._count("fork_bytes", memory.copied)
            self._count("fork_reserved_bytes", memory.reserved)
            self._count("fork_file_bytes", max(0, sizes["file"] - data))
            self._count("mapped_bytes", sizes.total() - memory.reserved)
            self._note_peak(child)
        self._processes[tid] = child
        return child

    def folder_of(self, tid: int) -> str:
        """Return a thread's current folder."""
        return self._process(tid).cwd

    def _process(self, tid: int) -> _TracedProcess:
        if tid in self._processes:
            return self._processes[tid]
        if self._forking:
            return self.adopt(tid, next(iter(self._forking.values())))
        return self._processes.setdefault(tid, self._first)

    def _on_fork(self, call: Call) -> None:
        if call.result is None:
            self._forking[call.tid] = call
            return
        self._forking.pop(call.tid, None)
        if call.result > 0 and call.result not in self._processes:
            self.adopt(call.result, call)

    def _note_peak(self, process: _TracedProcess) -> None:
        footprint, memory = self.footprint, process.memory
        total = memory.sizes.total()
        self._count("peak_bytes", max(0, total - process.peak))
        process.peak = max(process.peak, total)
        if total > footprint.memory:
            footprint.memory, footprint.reserved = total, memory.reserved
        footprint.held = max(footprint.held, total - memory.reserved + memory.filled.total())
        footprint.set_aside = max(footprint.set_aside, memory.sizes["reserved"])

    def _on_exec(self, process: _TracedProcess, path: str) -> None:
        traffic, real = process.traffic, self.tally.real
        process.memory, process.threads = AddressSpace(), 1
        traffic.on_exec()
        self._count("exec")
        for _ in range(5):
            # A manifest names the first program by its real path.
            traffic.look_up(path if process.program else real(path))
            self.footprint.programs.add(path)
            if not (interpreter := shebang(path)):
                break
            path = os.path.normpath(os.path.join(process.cwd, interpreter[0]))
        linker = dynamic_linker(path)
        process.program, process.static = path, is_elf(path) and not linker
        if linker:
            self.footprint.read.add(linker)
            traffic.look_up(linker)
        for image in filter(None, (path, linker)):
            self._count("open")
            for segment in self._segments(image):
                process.memory.sizes["private" if segment.writable else "file"] += segment.length
                traffic.map(real(image), segment.offset, segment.stored)
                self.footprint.fixed_end = max(self.footprint.fixed_end, segment.fixed_end)
        self._count("mapped_bytes", process.memory.sizes.total())
        self._note_peak(process)

    def _on_path(self, process: _TracedProcess, call: Call, succeeded: bool) -> None:
        paths = [
            os.path.normpath(os.path.join(folder or process.cwd, name))
            for folder, name in path_arguments(call.arguments)[:2]
            if name and "\0" not in name + (folder or "")
        ]
        if not paths or is_virtual(paths[0]):
            if paths and paths[0].startswith("/sys/devices/system/cpu"):
                self._count("cpu_count")
            elif paths and paths[0].startswith("/dev/shm/") and succeeded:
                self._count("semaphore" if "/sem." in paths[0] else "shared_file")
            return
        if succeeded and call.name.startswith("execve"):
            self._on_exec(process, paths[0])
            return
        process.traffic.on_path(call, paths, succeeded)
        if call.name.startswith("open"):
            self._note_opener(process.program, paths[0], succeeded)
        if succeeded and call.name == "chdir":
            process.cwd = paths[0]
        elif succeeded:
            self._paths.follow(call.name, paths, call.arguments)

    def _note_opener(self, program: str, path: str, succeeded: bool) -> None:
        """Keep the signs that tell code from data. Python looks for a .pyc before each import."""
        if source := source_of(path):
            self.footprint.python_code.add(source)
        elif succeeded:
            names = map(os.path.basename, (program, self.tally.real(program)))
            self.footprint.opened_by.setdefault(path, set()).update(names)

    def _on_memory(self, process: _TracedProcess, call: Call, result: int) -> None:
        footprint, memory = self.footprint, process.memory
        reserved, arenas = memory.sizes["reserved"], memory.sizes["arena"]
        grown = memory.apply(call, result)
        self._count("mapped_bytes", grown)
        if "MAP_SHARED|MAP_ANONYMOUS" in call.arguments:
            self._count("shared_mapping")
        if is_lazy(call, grown):
            self._count("lazy_bytes", grown)
        if memory.sizes["arena"] > arenas:
            footprint.arenas = max(footprint.arenas, len(memory.arena_owners))
        elif memory.sizes["reserved"] > reserved:
            footprint.largest_reserved = max(footprint.largest_reserved, grown)
        else:
            footprint.largest = max(footprint.largest, grown)
        self._note_peak(process)

    def _note_raw(self, process: _TracedProcess, call: Call) -> None:
        """Gramine's libc calls the library OS directly; a SYSCALL anywhere else has to trap."""
        own_code = process.static or 0 < call.address < _LIBRARIES_START
        source = process.program if own_code else process.memory.library_at(call.address)
        if source and not call.name.startswith(("execve", "SIG")):
            self._count("raw_syscall")
            self.footprint.raw_syscalls_from.add(os.path.basename(source))

    def feed(self, call: Call) -> None:
        """Take in one call."""
        process, name, result = self._process(call.tid), call.name, call.result
        if name in FORKS:
            self._on_fork(call)
            if result is None:
                return
        for activity in self.tally.activities:
            activity.calls[name] += 1
        self._note_raw(process, call)
        succeeded = result is not None and result >= 0
        process.traffic.in_thread = call.tid in process.later_threads
        process.traffic.on_descriptor(call, max(result or 0, 0))
        if name in _NEW_DESCRIPTOR and result is not None:
            self.footprint.descriptors = max(self.footprint.descriptors, result + 1)
        if name in CHANGING_CALLS and result is not None and succeeded:
            for event, size in self._pages.of(call, result).items():
                self._count(event, size)
        if name in PATH_CALLS or name in ("execve", "execveat", "chdir"):
            self._on_path(process, call, succeeded)
        elif name in _MEMORY and result is not None and succeeded:
            self._on_memory(process, call, result)
        elif name == "mprotect" and succeeded:
            process.memory.protect(call)
            self._note_peak(process)
        elif name == "fchdir" and succeeded:
            process.cwd = descriptor_target(call.arguments)
        elif name == "ioctl" and call.arguments.endswith("FIOCLEX"):
            # Python does this to the script that it runs, and to no file that the script opens.
            self.footprint.python_code.add(descriptor_target(call.arguments))
        elif name == "exit":
            process.threads -= 1
            process.later_threads.discard(call.tid)
        elif name == "exit_group":
            self._alive -= 1
            process.traffic = Traffic(self.tally)  # or each process's paths would stay in memory
        elif name == "futex" and ("WAIT" in call.arguments or result):
            self._count("futex_wait" if "WAIT" in call.arguments else "futex_wake")

    def finish(self, locate: Callable[[str], str] = str) -> Footprint:
        """Return the footprint. `locate` gives the place of a file as the run left it."""
        self._paths.finish(set(map(str, self._processes)), locate)
        footprint = self.footprint
        for activity in filter(None, (footprint.whole, footprint.start, footprint.load)):
            activity.events = Counter(+activity.events)
            activity.files = {
                p: use for p, use in activity.files.items() if not os.path.isdir(locate(p))
            }
        return footprint


def read_trace(
    trace: Path,
    cwd: Path,
    streams: Iterable[str] = (),
    window: Sequence[int] = (),
    locate: Callable[[str], str] = str,
    ready_at: int = 0,
) -> Footprint:
    """Return a trace file's footprint.

    For a server, `window` is the byte range of its load phase, and the trace had `ready_at` bytes
    when it became ready.
    """
    observer = Observer(str(cwd), streams)
    whole, start, load = observer.footprint.whole, Activity(), Activity()
    if window:
        observer.footprint.start, observer.footprint.load = start, load

    def lines() -> Iterator[str]:
        position = 0
        with trace.open(encoding="latin-1", newline="\n") as stream:
            for line in stream:
                observer.tally.activities = [whole]
                if position < ready_at:
                    observer.tally.activities.append(start)
                elif window and window[0] <= position < window[1]:
                    observer.tally.activities.append(load)
                position += len(line)
                yield line

    for call in parse_calls(lines()):
        observer.feed(call)
    return observer.finish(locate)
