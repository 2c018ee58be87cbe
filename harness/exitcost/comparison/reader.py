"""Reading output of any size, at any offset, through a small window."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from pathlib import Path

from exitcost.support.sizes import KIB

BLOCK = 64 * KIB
ENDINGS = (b"\n", b"\r")
# A huge line is cut by counting words, so that a wider number does not move the cut.
_LINE = re.compile(rb"(?:[^\r\n ,]*+[ ,]++){0,1024}[^\r\n ,]*+[\r\n]?")


class Reader:
    """Reads one file, and keeps it open only while it fetches a window of it."""

    def __init__(self, path: Path) -> None:
        self.path, self.size = path, path.stat().st_size
        self._start, self._window = 0, b""

    def _index(self, offset: int) -> int:
        end = self._start + len(self._window)
        if offset < self._start or end < min(offset + BLOCK, self.size):
            self._start = max(0, offset - BLOCK)
            with self.path.open("rb") as stream:
                stream.seek(self._start)
                self._window = stream.read(4 * BLOCK)
        return offset - self._start

    def read(self, offset: int, size: int = BLOCK) -> bytes:
        """Return up to a block of bytes from this offset."""
        index = self._index(offset)
        return self._window[index : index + size]

    def line(self, offset: int) -> bytes:
        """Return the line that starts here, or a piece of a huge one. It is empty at the end."""
        index = self._index(offset)
        match = _LINE.match(self._window, index, index + BLOCK)
        return match[0] if match else b""

    def lines(self) -> Iterator[bytes]:
        offset = 0
        while line := self.line(offset):
            yield line
            offset += len(line)

    def blocks(self) -> Iterator[bytes]:
        return map(self.read, range(0, self.size, BLOCK))

    def line_number(self, offset: int) -> int:
        """Return the number of the line that holds this byte, counting from 1."""
        starts = range(0, offset, BLOCK)
        return 1 + sum(self.read(start).count(b"\n", 0, offset - start) for start in starts)


def same_bytes(first: Path, second: Path) -> bool:
    one, two = Reader(first), Reader(second)
    return one.size == two.size and all(map(bytes.__eq__, one.blocks(), two.blocks()))


def common_length(one: bytes, two: bytes) -> int:
    """Count the bytes that are equal at the start of both."""
    return bisect_left(range(len(one)), True, key=lambda n: one[: n + 1] != two[: n + 1])


def equal_stretch(readers: Sequence[Reader], offsets: Sequence[int]) -> bytes:
    """Return what all files hold next. It stops well short of a difference, at a line's end."""
    margin, places = 256, list(zip(readers, offsets, strict=True))
    if len({reader.read(offset, 2 * margin) for reader, offset in places}) > 1:
        return b""
    first, *others = (reader.read(offset) for reader, offset in places)
    size = min((common_length(first, data) for data in others if data != first), default=len(first))
    size = max(0, size - margin)
    if end_of_line := first.rfind(b"\n", 0, size) + 1:
        return first[:end_of_line]
    return first[:size] if size > 4 * KIB else b""
