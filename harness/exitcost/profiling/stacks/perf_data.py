"""Reading perf.data files, as `perf record` and Gramine's `sgx.profile` write them.

Linux describes the format in perf_event.h and perf.data-file-format.txt. `perf script` cannot serve
instead: it does not know the code that Gramine copies into anonymous memory.
"""

import mmap
import os
import struct
from collections.abc import Iterator
from enum import IntEnum, IntFlag
from pathlib import Path
from typing import NamedTuple

from exitcost.errors import ExitcostError

RBP, RSP, RIP = 6, 7, 8
"""perf numbers the x86 registers so."""


class Mapped(NamedTuple):
    """A process mapped code from `offset` of a file. `path` is None for anonymous memory."""

    pid: int
    start: int
    length: int
    offset: int
    path: str | None


class Forked(NamedTuple):
    """A new process started, with its parent's mappings."""

    pid: int
    parent: int


class Executed(NamedTuple):
    """The process has started another program."""

    pid: int


class Lost(NamedTuple):
    """The kernel had no room for this many records."""

    records: int


class Sample(NamedTuple):
    """`registers` are the user's, and `stack` begins at their RSP."""

    pid: int
    time_ns: int
    period: int
    in_kernel: bool
    registers: dict[int, int]
    stack: bytes


Event = Mapped | Forked | Executed | Lost | Sample


class _RecordKind(IntEnum):
    MMAP, LOST, COMM, FORK, SAMPLE, MMAP2 = 1, 2, 3, 7, 9, 10


class _Field(IntFlag):
    """A sample holds its fields in this order."""

    IDENTIFIER = 1 << 16
    IP = 1
    TID = 2
    TIME = 4
    ADDR = 8
    ID = 1 << 6
    STREAM_ID = 1 << 9
    CPU = 1 << 7
    PERIOD = 1 << 8
    CALLCHAIN = 1 << 5
    REGS_USER = 1 << 12
    STACK_USER = 1 << 13


_WORDS = list(_Field)[: list(_Field).index(_Field.CALLCHAIN)]
_UNREAD = 1 << 4 | 1 << 10 | 1 << 11  # counters, raw data and branches would come before the stack
_TRAILER = _Field.ID | _Field.STREAM_ID | _Field.CPU | _Field.IDENTIFIER
_KERNEL, _MODE, _NOT_CODE, _BY_EXEC = 1, 7, 1 << 13, 1 << 13
_KINDS = frozenset(_RecordKind)
_ANONYMOUS = ("//anon", "/dev/zero (deleted)")


class _PerfFile:
    def __init__(self, data: mmap.mmap) -> None:
        magic, attributes, self._start, self._size = struct.unpack_from("8s16xQ8xQQ", data)
        (self._fields,) = struct.unpack_from("Q", data, attributes + 24)
        (mask,) = struct.unpack_from("Q", data, attributes + 80)
        if magic != b"PERFILE2" or self._fields & _UNREAD:
            raise ValueError
        self._data, self._words = data, [word for word in _WORDS if word & self._fields]
        if not self._fields & _Field.REGS_USER:
            mask = 0
        self._registers = [bit for bit in range(64) if mask >> bit & 1]

    def _records(self) -> Iterator[int]:
        at = self._start
        while at < self._start + self._size:
            kind, size = struct.unpack_from("I2xH", self._data, at)
            if size < 8:
                raise ValueError
            if kind in _KINDS:
                yield at
            at += size

    def _time(self, at: int) -> int:
        kind, size = struct.unpack_from("I2xH", self._data, at)
        if kind == _RecordKind.SAMPLE:
            at += 8 + 8 * self._words.index(_Field.TIME)
        else:
            at += size - 8 - 8 * (self._fields & _TRAILER).bit_count()
        return int(struct.unpack_from("Q", self._data, at)[0])

    def _sample(self, body: bytes, misc: int) -> Sample:
        at = 0

        def take(count: int) -> tuple[int, ...]:
            nonlocal at
            at += 8 * count
            return struct.unpack_from(f"{count}Q", body, at - 8 * count)

        words = dict(zip(self._words, take(len(self._words)), strict=True))
        registers, stack = {}, b""
        if self._fields & _Field.CALLCHAIN.value:
            take(min(take(1)[0], len(body)))
        if self._fields & _Field.REGS_USER.value and take(1)[0]:
            registers = dict(zip(self._registers, take(len(self._registers)), strict=True))
        if self._fields & _Field.STACK_USER.value and (room := take(1)[0]):
            stack = body[at : at + min(room, struct.unpack_from("Q", body, at + room)[0])]
        pid, period = words.get(_Field.TID, 0) & 0xFFFFFFFF, words.get(_Field.PERIOD, 0)
        in_kernel = misc & _MODE == _KERNEL
        if not (in_kernel or self._registers):
            registers = {RIP: words.get(_Field.IP, 0)}
        return Sample(pid, words.get(_Field.TIME, 0), period, in_kernel, registers, stack)

    def _event(self, at: int) -> Event | None:
        kind, misc, size = struct.unpack_from("IHH", self._data, at)
        body = self._data[at + 8 : at + size]
        pid, parent = struct.unpack_from("II", body)
        if kind == _RecordKind.SAMPLE:
            return self._sample(body, misc)
        if (
            kind in (_RecordKind.MMAP, _RecordKind.MMAP2)
            and not misc & _NOT_CODE
            and misc & _MODE != _KERNEL
        ):
            name = os.fsdecode(body[32 if kind == _RecordKind.MMAP else 64 :].partition(b"\0")[0])
            start, length, offset = struct.unpack_from("8x3Q", body)
            return Mapped(pid, start, length, offset, None if name in _ANONYMOUS else name)
        if kind == _RecordKind.COMM and misc & _BY_EXEC:
            return Executed(pid)
        if kind == _RecordKind.FORK and pid != parent:
            return Forked(pid, parent)
        return Lost(struct.unpack_from("8xQ", body)[0]) if kind == _RecordKind.LOST else None

    def events(self) -> Iterator[Event]:
        """perf writes each CPU's records apart, so they are put in order."""
        timed = self._fields & _Field.TIME
        places = sorted(self._records(), key=self._time) if timed else self._records()
        return (event for at in places if (event := self._event(at)) is not None)


def read_events(path: Path) -> Iterator[Event]:
    """Yield the events of a file in the order in which they happened."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            yield from _PerfFile(data).events()
    except (ValueError, OverflowError, struct.error):
        raise ExitcostError(
            f"{path.name} is not whole perf data: its process was killed, or the disk is full. "
            "Free some space, and let the program end by itself."
        ) from None
