"""Reading the tree of stacks that harness/c/tools/stacks/table.c keeps."""

import os
import shlex
import struct
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import NamedTuple

from exitcost.core.attribution import CallSite, Frame
from exitcost.host.compiler import shared_library
from exitcost.profiling.stacks.names import GENERATED, VDSO, Symbols
from exitcost.profiling.stacks.python import HEADER_BYTES, line_at, python_frame
from exitcost.support.elf import first_bytes, is_elf
from exitcost.support.files import C_SOURCES

_EntryKind = IntEnum(
    "_EntryKind", "TEXT FRAME PYTHON_FRAME PYTHON_CODE PROCESS SYSCALL CHARGE FILE"
)
_ENTRY = struct.Struct("<4I3Q")
_TEXT_START = 16
TRUNCATED = "The run had more distinct stacks than are kept, so some lack their inner frames."


def stack_walker(tool: str, name: str) -> Path:
    """Build a folder of harness/c/tools, with the code that walks stacks, as the library `name`."""
    tools = C_SOURCES / "tools"
    return shared_library(tools / tool, name, ["-fvisibility=hidden"], [tools / "stacks"])


def totalled(sites: Iterable[CallSite]) -> list[CallSite]:
    """Add up the figures of the sites that differ in nothing else."""
    totals: dict[CallSite, tuple[int, int, float]] = {}
    for site in sites:
        owner = site._replace(calls=0, eexit=0, time_s=0)
        calls, exits, time_s = totals.get(owner, (0, 0, 0.0))
        totals[owner] = calls + site.calls, exits + site.eexit, time_s + site.time_s
    return [site._replace(calls=c, eexit=e, time_s=t) for site, (c, e, t) in totals.items()]


class Stack(NamedTuple):
    """A stack is the path from the root to an entry.

    `file` has a text and the kind of that text.
    """

    command: str = ""
    syscall: int | None = None
    frames: tuple[Frame, ...] = ()
    charge: int = 0
    file: tuple[bytes, int] | None = None


class Booking(NamedTuple):
    """The recorder added these figures to one entry."""

    stack: Stack
    calls: int
    exits: int
    time: int


class Modules:
    """This names the frames in any of `paths`, which it tells apart by their first bytes."""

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
            size = entry[2] if entry[1] == _EntryKind.TEXT else 0
            if entry[1] == _EntryKind.TEXT:
                self._texts[start] = data[start + _TEXT_START : start + _TEXT_START + size]
            else:
                self._entries[start] = entry
            start += _ENTRY.size + -(-size // 8) * 8

    def command(self, entry: int) -> str:
        """Return the command line of an ENTRY_PROCESS, as a shell would take it."""
        text = os.fsdecode(self._texts[self._entries[entry][2]]) if entry else ""
        return shlex.join(text.removesuffix("\0").split("\0")) if text else ""

    def files(self) -> set[tuple[bytes, int]]:
        """Return every file that was named, with or without a booking."""
        return {
            (self._texts[e[2]], e[3]) for e in self._entries.values() if e[1] == _EntryKind.FILE
        }

    def _python(self, code: int, offset: int) -> Frame:
        function, _, lines, first_line, *_ = self._entries[code]
        file, name = (self._texts[text] for text in self._entries[function][2:4])
        if offset >= 2**31:  # a negative offset: the frame has not started yet
            offset = 0
        return python_frame(file, name, line_at(self._texts[lines], first_line, offset))

    def stacks(self, modules: Modules) -> dict[int, Stack]:
        """Return the stack of each entry. A parent always comes before its children."""
        stacks, python = {0: Stack()}, cache(self._python)
        for at, (parent, kind, first, second, *_) in self._entries.items():
            stack = stacks[parent]
            match kind:
                case _EntryKind.FRAME:
                    frame = modules.frame(self._texts[first], second)
                    if frame != GENERATED or stack.frames[-1:] != (GENERATED,):
                        stack = stack._replace(frames=(*stack.frames, frame))
                case _EntryKind.PYTHON_FRAME:
                    stack = stack._replace(frames=(*stack.frames, python(first, second)))
                case _EntryKind.PROCESS:
                    stack = stack._replace(command=self.command(at))
                case _EntryKind.SYSCALL:
                    stack = stack._replace(syscall=first)
                case _EntryKind.CHARGE:
                    stack = stack._replace(charge=first)
                case _EntryKind.FILE:
                    stack = stack._replace(file=(self._texts[first], second))
            stacks[at] = stack
        return stacks

    def bookings(self, modules: Modules) -> Iterator[Booking]:
        """Yield the entries that have any exits or time."""
        stacks = self.stacks(modules)
        for at, (*_, calls, exits, time) in self._entries.items():
            if exits or time:
                yield Booking(stacks[at], calls, exits, time)
