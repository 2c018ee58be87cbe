"""Reading the tree of stacks that harness/c/tools/stacks/table.c keeps."""

import os
import shlex
import struct
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from exitcost.core.attribution import Frame
from exitcost.profiling.stacks.names import GENERATED, VDSO, Symbols
from exitcost.profiling.stacks.python import HEADER_BYTES, line_at, python_frame
from exitcost.support.elf import first_bytes, is_elf

_Kind = IntEnum("_Kind", "TEXT FRAME PYTHON_FRAME PYTHON_CODE PROCESS SYSCALL CHARGE FILE")
_ENTRY = struct.Struct("<4I3Q")
_TEXT_START = 16
TRUNCATED = "The run had more distinct stacks than are kept, so some lack their inner frames."


def command_line(arguments: bytes) -> str:
    """The text of a process's entry, as a shell would take it."""
    return shlex.join(os.fsdecode(arguments).removesuffix("\0").split("\0")) if arguments else ""


class Stack(NamedTuple):
    """The path from the root to an entry. `file` is a text and the way to read it."""

    process: bytes = b""
    syscall: int | None = None
    frames: tuple[Frame, ...] = ()
    charge: int = 0
    file: tuple[bytes, int] | None = None


class Booking(NamedTuple):
    """What was added to one entry."""

    stack: Stack
    calls: int
    exits: int
    time: int


class Modules:
    """Names the frames of any of `paths`, which it tells apart by their first bytes."""

    def __init__(self, paths: Iterable[str], symbols: Symbols) -> None:
        self._paths, self._symbols = iter(paths), symbols
        self._found: dict[bytes, str] = {}
        self.frame = cache(self._frame)

    def _frame(self, header: bytes, offset: int) -> Frame:
        if b"\0__vdso_" in header:  # its names follow its header closely, and no file holds it
            return VDSO
        while header and header not in self._found and (path := next(self._paths, None)):
            if is_elf(path):
                self._found.setdefault(first_bytes(path, HEADER_BYTES), path)
        found = self._found.get(header)
        return self._symbols.frame(found, offset) if found else GENERATED


class StackTable:
    """`data` begins with a `struct table`, and has its first entry at `start`."""

    def __init__(self, data: bytes, start: int) -> None:
        used, self.full = struct.unpack_from("<2Q", data)
        self._texts = {0: b""}
        self._entries: dict[int, tuple[int, ...]] = {}
        while start + _ENTRY.size <= min(used, len(data)):
            entry = _ENTRY.unpack_from(data, start)
            size = entry[2] if entry[1] == _Kind.TEXT else 0
            if entry[1] == _Kind.TEXT:
                self._texts[start] = data[start + _TEXT_START : start + _TEXT_START + size]
            else:
                self._entries[start] = entry
            start += _ENTRY.size + -(-size // 8) * 8

    def process(self, entry: int) -> bytes:
        """The text of an ENTRY_PROCESS."""
        return self._texts[self._entries[entry][2]] if entry else b""

    def files(self) -> set[tuple[bytes, int]]:
        """All that were named, with or without a booking."""
        return {(self._texts[e[2]], e[3]) for e in self._entries.values() if e[1] == _Kind.FILE}

    def _python(self, code: int, offset: int) -> Frame:
        function, _, lines, first_line, *_ = self._entries[code]
        file, name = (self._texts[text] for text in self._entries[function][2:4])
        before_start = offset >= 2**31
        return python_frame(
            file, name, line_at(self._texts[lines], first_line, offset * (not before_start))
        )

    def stacks(self, modules: Modules) -> dict[int, Stack]:
        """By entry. A parent always comes before its children."""
        stacks, python = {0: Stack()}, cache(self._python)
        for at, (parent, kind, first, second, *_) in self._entries.items():
            stack = stacks[parent]
            match kind:
                case _Kind.FRAME:
                    frame = modules.frame(self._texts[first], second)
                    repeats = frame == GENERATED and stack.frames[-1:] == (frame,)
                    stack = stack._replace(frames=stack.frames + (frame,) * (not repeats))
                case _Kind.PYTHON_FRAME:
                    stack = stack._replace(frames=(*stack.frames, python(first, second)))
                case _Kind.PROCESS:
                    stack = stack._replace(process=self._texts[first])
                case _Kind.SYSCALL:
                    stack = stack._replace(syscall=first)
                case _Kind.CHARGE:
                    stack = stack._replace(charge=first)
                case _Kind.FILE:
                    stack = stack._replace(file=(self._texts[first], second))
            stacks[at] = stack
        return stacks

    def bookings(self, modules: Modules) -> Iterator[Booking]:
        """Those with any exits or time."""
        stacks = self.stacks(modules)
        for at, (*_, calls, exits, time) in self._entries.items():
            if exits or time:
                yield Booking(stacks[at], calls, exits, time)
