"""Reading the calls from Gramine's trace whose results may differ from the native ones."""

import errno
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path

_LINE = re.compile(r"\[(P\d+):(T\d+):.*?\] trace: ---- (return from )?(\w+)\((.*)")
_RESULT = re.compile(r"(.*)\) = (-?\d{1,20}|0x[0-9a-f]{1,16})$")
_PATH = re.compile(r'(?:(\w+), )?"(.*?)"(?:,|$)')
_BOUND = re.compile(r"family=UNIX,path=(.+)\}")
_FORKS = {"clone", "fork", "vfork"}
_OPENS = {"open", "openat", "creat"}
_WRITES = {"write", "writev", "pwrite64", "sendfile", "ftruncate"}
_STATS = {"stat", "lstat", "fstat", "newfstatat"}
_PASSING_ERRORS = {errno.EAGAIN, errno.EINTR, errno.EINPROGRESS, errno.ETIMEDOUT, errno.ECHILD}
"""These errors depend on timing, so they differ between any two runs."""
SELECTORS = {
    "socket": (0, 1),
    "socketpair": (0, 1),
    "setsockopt": (1, 2),
    "getsockopt": (1, 2),
    "fcntl": (1,),
    "ioctl": (1,),
    "madvise": (2,),
    "arch_prctl": (0,),
    "clock_gettime": (0,),
}
"""These calls do many jobs, and the arguments at these positions choose one."""


class Oddity(Enum):
    """Says what is suspicious about a call's result."""

    ERROR = auto()
    STALE_SIZE = auto()
    """The process asked for the size of a file that it knew before another process wrote to it."""
    CONTENT = auto()
    """The process read a file in /proc or /sys, of which Gramine has its own version."""


@dataclass(frozen=True)
class Request:
    """What a call asks for, without the addresses and descriptors that differ between runs."""

    name: str
    path: str = ""
    selectors: tuple[str, ...] = ()


@dataclass(frozen=True)
class Suspect:
    """The last time that a request had a suspicious result under Gramine."""

    request: Request
    oddity: Oddity
    result: int
    earlier: int
    """The program had made the same request this many times before."""
    always: bool
    """Whether all of those had a suspicious result too."""
    on_socket: bool = False
    """Whether the program had bound a Unix socket to the request's path."""


@dataclass
class _Process:
    """Gramine's processes each have their own idea of a file's size, which a child inherits."""

    descriptors: dict[str, str] = field(default_factory=dict)
    known: set[str] = field(default_factory=set)
    stale: set[str] = field(default_factory=set)

    def child(self) -> "_Process":
        return _Process(dict(self.descriptors), set(self.known), set(self.stale))


def _calls(lines: Iterable[str]) -> Iterator[tuple[str, str, str, int | None]]:
    """Yield each call's process, name, arguments and result, which is None as a slow one starts."""
    started: dict[str, str] = {}
    for line in lines:
        if not (match := _LINE.search(line.rstrip())):
            continue
        process, thread, returns, name, rest = match.groups()
        if ending := _RESULT.match(rest):
            arguments = started.pop(thread, "") if returns else ending[1]
            yield process, name, arguments, int(ending[2], 16 if "x" in ending[2] else 10)
        else:
            started[thread] = rest.removesuffix(") ...")
            yield process, name, started[thread], None


def _request(name: str, arguments: str, process: _Process, directory: Path) -> Request:
    words = arguments.split(", ")
    if name in SELECTORS:
        return Request(name, "", tuple(words[n] for n in SELECTORS[name] if n < len(words)))
    if (match := _PATH.match(arguments)) and match[2]:
        return Request(name, os.path.normpath(directory / match[2]))
    return Request(name, process.descriptors.get(words[0], ""))


class _Reader:
    """Follows the descriptors and files of each process through the trace."""

    def __init__(self, directory: Path) -> None:
        self.suspects: dict[Request, Suspect] = {}
        self._directory = directory
        self._processes: dict[str, _Process] = {}
        self._last_to_fork = _Process()
        self._sockets: set[str] = set()
        self._made, self._odd = Counter[Request](), Counter[Request]()

    def _follow(self, process: _Process, request: Request, arguments: str, result: int) -> None:
        name, path = request.name, request.path
        first = arguments.partition(",")[0]
        if name in _OPENS:
            process.descriptors[str(result)] = path
            if "O_TRUNC" in arguments:
                process.stale.discard(path)
        elif name in ("dup", "dup2", "dup3") or (name == "fcntl" and "F_DUPFD" in arguments):
            process.descriptors[str(result)] = process.descriptors.get(first, "")
        elif name == "close":
            process.descriptors.pop(first, None)
        elif name == "bind" and (bound := _BOUND.search(arguments)):
            self._sockets.add(os.path.normpath(self._directory / bound[1]))
        elif name in _WRITES and path:
            for other in self._processes.values():
                if other is not process and path in other.known:
                    other.stale.add(path)
        if path and (name in _OPENS or name in _STATS):
            process.known.add(path)

    def _oddity(self, process: _Process, request: Request, result: int) -> Oddity | None:
        if result < 0:
            lasting = -result in errno.errorcode and -result not in _PASSING_ERRORS
            return Oddity.ERROR if lasting else None
        if request.name in _STATS and request.path in process.stale:
            return Oddity.STALE_SIZE
        if request.name == "read" and result and request.path.startswith(("/proc/", "/sys/")):
            return Oddity.CONTENT
        return None

    def add(self, number: str, name: str, arguments: str, result: int | None) -> None:
        if number not in self._processes:
            self._processes[number] = self._last_to_fork.child()
        process = self._processes[number]
        if result is None:
            if name in _FORKS and "CLONE_THREAD" not in arguments:
                self._last_to_fork = process.child()
            return
        request = _request(name, arguments, process, self._directory)
        if oddity := self._oddity(process, request, result):
            earlier = self._made[request]
            always = self._odd[request] == earlier
            on_socket = request.path in self._sockets
            suspect = Suspect(request, oddity, result, earlier, always, on_socket)
            if oddity == Oddity.CONTENT:  # the file is read from its start
                suspect = replace(suspect, earlier=0)
            self.suspects.pop(request, None)
            self.suspects[request] = suspect
            self._odd[request] += 1
        self._made[request] += 1
        if result >= 0:
            self._follow(process, request, arguments, result)


def read_suspects(lines: Iterable[str], directory: Path) -> list[Suspect]:
    """Return the suspects in the order of the trace. Most of them are harmless."""
    reader = _Reader(directory)
    for call in _calls(lines):
        reader.add(*call)
    return list(reader.suspects.values())
