"""Patterns that accept the output of a run line by line, moving from one state to the next."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

from exitcost.comparison.fields import fits, is_steady, is_timing, margins, shape, tokens
from exitcost.comparison.reader import Reader
from exitcost.comparison.variation import Variation
from exitcost.support.sizes import MIB

SLACK = 256
"""A line may be this much longer than its native version where the other stream cuts into it."""
_DIGIT = re.compile(rb"\d")
_CHANGED = re.compile(rb"[^\0]")

State = tuple[int, ...]


class Pattern:
    """Accepts anything, which suits output that is wholly random. The subclasses ask for more."""

    start: State = ()
    readers: Sequence[Reader] = ()
    """The native outputs, for a pattern whose state is an offset in each of them."""

    def expected(self, state: State) -> tuple[bytes, bool]:
        """Return the next native line, empty at the end, and whether it must match exactly."""
        return b"", False

    def take(self, state: State, line: bytes) -> State | None:
        """Return the state after this line, or None if the line may not come next."""
        return state

    def hold(self, state: State, start: bytes) -> tuple[State, bytes] | None:
        """Accept the start of a line. Return the state, and the bytes that wait for the rest."""
        line, exact = self.expected(state)
        if exact:
            return (advance(state, len(start)), b"") if line.startswith(start) else None
        if len(start) > len(line) + SLACK:
            return None
        return state, start

    def finished(self, state: State) -> bool:
        """Tell whether the output may end here."""
        return not self.expected(state)[0]

    def steady(self) -> bool:
        """Tell whether the pattern compares anything at all."""
        return False


def advance(state: State, size: int) -> State:
    """Move on by `size` bytes in every native output."""
    return tuple([offset + size for offset in state])


class Lines(Pattern):
    """Accepts lines in order, comparing each with the same line of every native run."""

    def __init__(self, paths: Sequence[Path], variation: Variation) -> None:
        self.readers, self.start = list(map(Reader, paths)), (0,) * len(paths)
        self._variation = variation
        self._next = lru_cache(maxsize=32)(self._read)

    def _read(self, state: State) -> tuple[list[bytes], State, bool]:
        lines, after = [], []
        for reader, offset in zip(self.readers, state, strict=True):
            while self._variation.is_progress(line := reader.line(offset)):
                offset += len(line)
            lines.append(line)
            after.append(offset + len(line))
        # Digits may be excused even where the native runs agree.
        loose = self._variation.numbers or self._variation.free or is_timing(lines[0])
        exact = len(set(lines)) == 1 and not (loose and _DIGIT.search(lines[0]))
        return lines, tuple(after), exact and not self._variation.progress

    def expected(self, state: State) -> tuple[bytes, bool]:
        lines, _, exact = self._next(state)
        return lines[0], exact

    def take(self, state: State, line: bytes) -> State | None:
        lines, after, exact = self._next(state)
        if line in lines:
            return after
        if self._variation.is_progress(line):
            return state
        if exact or not lines[0]:
            return None
        free = self._variation.free_in(line)
        return after if fits(lines, line, free, self._variation.numbers) else None

    def _any(self, test: Callable[[list[bytes]], bool]) -> bool:
        lines, state, _ = self._read(self.start)
        while lines[0] and not test(lines):
            lines, state, _ = self._read(state)
        return bool(lines[0])

    def steady(self) -> bool:
        return self._any(lambda lines: is_steady(lines, self._variation.free_in(lines[0])))

    def random(self) -> bool:
        """Tell whether this is free text with nothing steady in it, unlike a bare number."""

        def irregular(lines: list[bytes]) -> bool:
            rows = list(map(tokens, lines))
            return margins(rows)[0] < len(rows[0]) and len(set(map(shape, rows))) > 1

        return not self.steady() and self._any(irregular)


class Bag(Pattern):
    """Accepts lines in any order. A state is the count and the sum of keys of those to come."""

    def __init__(self, path: Path, variation: Variation) -> None:
        self._reader, self._variation = Reader(path), variation
        self._known = bytearray(min(4 * MIB, 64 * self._reader.size) + 1)
        count = total = self._longest = 0
        for line in self._reader.lines():
            self._longest = max(self._longest, len(line))
            if not variation.is_progress(line):
                key = self.key(line)
                self._known[key % len(self._known)] |= 1 << (key >> 60 & 7)
                count, total = count + 1, total + key
        self.start = (count, total)

    def key(self, line: bytes) -> int:
        """Return a hash that is equal for lines which differ only in what is excused."""
        return self._variation.key(line)

    def take(self, state: State, line: bytes) -> State | None:
        if self._variation.is_progress(line):
            return state
        key = self.key(line)
        known = self._known[key % len(self._known)] >> (key >> 60 & 7) & 1
        return (state[0] - 1, state[1] - key) if known and state[0] else None

    def hold(self, state: State, start: bytes) -> tuple[State, bytes] | None:
        return (state, start) if len(start) <= self._longest + SLACK else None

    def finished(self, state: State) -> bool:
        return not any(state)

    def missing(self, state: State) -> bytes:
        """Return the line that is still to come, if there is just one."""
        return next((line for line in self._reader.lines() if self.key(line) == state[1]), b"")

    def steady(self) -> bool:
        return bool(self.start[0])


def _changes(one: bytes, two: bytes) -> bytes:
    """Return bytes that are zero wherever the two agree."""
    size = min(len(one), len(two))
    return (int.from_bytes(one[:size]) ^ int.from_bytes(two[:size])).to_bytes(size)


class Bytes(Pattern):
    """Accepts binary data. A varying byte excuses its aligned four bytes, or its whole number."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.readers, self.start = list(map(Reader, paths)), (0,) * len(paths)

    def _excused(self, offset: int) -> bool:
        first, low = self.readers[0], offset - offset % 4
        high = low + 4
        if first.read(offset, 1).isdigit():
            before = first.read(max(0, offset - 20), min(offset, 20))
            after = first.read(offset, 20)
            low = offset - len(before) + len(before.rstrip(b"0123456789"))
            high = offset + len(after) - len(after.lstrip(b"0123456789"))
        return len({reader.read(low, high - low) for reader in self.readers}) > 1

    def first_difference(self, offset: int, data: bytes) -> int | None:
        """Return the index of the first byte of `data` that differs and is not excused."""
        native = self.readers[0].read(offset, len(data))
        for match in _CHANGED.finditer(_changes(native, data)):
            if not self._excused(offset + match.start()):
                return match.start()
        return len(native) if len(native) < len(data) else None

    def expected(self, state: State) -> tuple[bytes, bool]:
        return self.readers[0].read(state[0], SLACK), False

    def take(self, state: State, line: bytes) -> State | None:
        return advance(state, len(line)) if self.first_difference(state[0], line) is None else None

    def hold(self, state: State, start: bytes) -> tuple[State, bytes] | None:
        return (after, b"") if (after := self.take(state, start)) else None

    def steady(self) -> bool:
        return True

    def random(self) -> bool:
        """Tell whether the size or over a quarter of the bytes vary, as in compressed data."""
        first, *others = self.readers
        return any(
            other.size != first.size
            or sum(data.count(0) for data in map(_changes, first.blocks(), other.blocks()))
            < first.size * 3 / 4
            for other in others
        )
