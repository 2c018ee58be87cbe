"""Switching the emulator's recorder on, and reading what harness/c/emulator/record.c wrote."""

import contextlib
import os
import re
import socket
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import NamedTuple

from exitcost.core.attribution import PIPE, CallSite, Lifetime, Work
from exitcost.host.compiler import macros
from exitcost.profiling.stacks.names import Symbols, work_of
from exitcost.profiling.stacks.python import interpreters
from exitcost.profiling.stacks.table import TRUNCATED, Booking, Modules, StackTable, totalled

_Charge = IntEnum("_Charge", "INSIDE HOST TRANSITION PAGING BUILDING MANIFEST", start=0)
_File = IntEnum("_File", "PATH PIPE PORT PEER", start=0)
_CONTROL = struct.Struct("<Q128x")
_HEADER, _LIFE, _LIVES = struct.Struct("<16x4QqQ"), struct.Struct("<4Q"), 32
_OWN_PIPE = "Gramine's own pipes"
_USES_A_PIPE = re.compile(r"(read|write)v?|pipe2?|close|socketpair|send.*|recv.*|accept4?|connect")


@cache
def _syscall_names() -> dict[str, str]:
    numbers = macros("sys/syscall.h").items()
    return {number: name[5:] for name, number in numbers if name.startswith("__NR_")}


class _RecordedProgram(NamedTuple):
    command: str
    began: int
    started: int
    ended: int


class _RecordedProcess:
    """This is one enclave's record. Its first life precedes any execve, and is unnamed."""

    def __init__(self, data: bytes) -> None:
        self.table = StackTable(data, _HEADER.size + _LIVES * _LIFE.size)
        khz, self.pid, self.parent_pid, self.is_child, overhead, lives = _HEADER.unpack_from(data)
        self.tick_s = 1e-3 / khz if khz else 0
        self.overhead_s = overhead * self.tick_s
        found = _LIFE.iter_unpack(data[_HEADER.size :][: lives * _LIFE.size])
        self.lives = [
            _RecordedProgram(self.table.command(entry), *ticks) for entry, *ticks in found
        ]

    def work(self, booking: Booking) -> Work:
        match booking.stack.charge:
            case _Charge.TRANSITION:
                return Work.TRANSITIONS
            case _Charge.PAGING:
                return Work.PAGING
            case _Charge.MANIFEST:
                return Work.MANIFEST
            case _Charge.BUILDING:
                return Work.FORK if self.is_child else Work.STARTUP
            case _Charge.HOST if work_of(booking.stack.frames) != Work.FORK:
                return Work.HOST_CALLS
        return work_of(booking.stack.frames)


def _file_name(file: tuple[bytes, int], syscall: str | None, rename: Callable[[str], str]) -> str:
    text, kind = file
    if kind == _File.PATH:
        return rename(os.fsdecode(text))
    if kind == _File.PIPE:
        return PIPE if _USES_A_PIPE.fullmatch(syscall or "") else _OWN_PIPE
    if kind == _File.PORT:
        return f"sockets on port {int.from_bytes(text, 'big')}"
    address = f"[{socket.inet_ntop(socket.AF_INET6, text[8:24])}]"
    host = socket.inet_ntoa(text[4:8]) if text[0] == socket.AF_INET else address
    return f"sockets to {host}:{int.from_bytes(text[2:4], 'big')}"


@dataclass(frozen=True)
class Recorded:
    """`overhead_s` is the recorder's own time, where the price of exits could not hide it."""

    sites: list[CallSite]
    lifetimes: dict[str, Lifetime]
    overhead_s: float
    notes: list[str]


class Recording:
    """This records the run whose counts go to `folder`, and which may load `files` as code."""

    def __init__(self, folder: Path, files: Sequence[str], *, on: bool) -> None:
        self._folder, self._files = folder, files
        pythons, self._notes = interpreters(files)
        (folder / "recording").write_bytes(_CONTROL.pack(on) + pythons)

    def _switch(self, on: bool) -> None:
        with (self._folder / "recording").open("r+b") as control:
            control.write(bytes([on]))

    @contextlib.contextmanager
    def window(self, _members: object = None) -> Iterator[None]:
        """Record until the block ends."""
        self._switch(True)
        yield
        self._switch(False)

    def read(self, command: str, symbols: Symbols, rename: Callable[[str], str]) -> Recorded:
        """Read the records. `command` names the first process, and `rename` each file."""
        contents = (path.read_bytes() for path in self._folder.glob("record-*"))
        processes = [_RecordedProcess(data) for data in contents if data[:8].strip(b"\0")]
        processes = sorted((p for p in processes if p.tick_s), key=lambda p: p.lives[0].began)
        named = {file for process in processes for file in process.table.files()}
        opened = sorted(rename(os.fsdecode(text)) for text, kind in named if kind == _File.PATH)
        modules, name = Modules([*self._files, *opened], symbols), cache(_file_name)
        sites: list[CallSite] = []
        lifetimes: dict[str, Lifetime] = defaultdict(lambda: Lifetime(0, 0))
        for process, lives in _named_lives(processes, command):
            for life in lives:
                wall_s = (life.ended - life.began) * process.tick_s
                start_s = ((life.started or life.ended) - life.began) * process.tick_s
                lifetimes[life.command] = lifetimes[life.command].plus(Lifetime(1, wall_s, start_s))
            for booking in process.table.bookings(modules):
                stack = booking.stack
                number = None if stack.syscall is None else str(stack.syscall)
                syscall = number and _syscall_names().get(number, number)
                file = name(stack.file, syscall, rename) if stack.file else None
                owner, work = stack.command or lives[0].command, process.work(booking)
                figures = booking.calls, booking.exits, booking.time * process.tick_s
                sites.append(CallSite(owner, stack.frames, work, syscall, file, *figures))
        is_cut_short = any(process.table.full for process in processes)
        notes = [*self._notes, TRUNCATED] if is_cut_short else self._notes
        overhead_s = sum(process.overhead_s for process in processes)
        return Recorded(totalled(sites), dict(lifetimes), overhead_s, notes)


def _named_lives(
    processes: Iterable[_RecordedProcess], command: str
) -> Iterator[tuple[_RecordedProcess, list[_RecordedProgram]]]:
    """Name each process's programs. A fork counts for what it runs, or else its parent."""
    known: dict[int, list[_RecordedProgram]] = {}
    for process in processes:
        first, *later = process.lives
        parents = known.get(process.parent_pid, []) if process.is_child else []
        inherited = [command, *(life.command for life in parents if life.began <= first.began)][-1]
        lives = known[process.pid] = [first._replace(command=inherited), *later]
        if process.is_child and later:
            lives = [later[0]._replace(began=first.began), *later[1:]]
        yield process, lives
