"""Comparing one stream or file with its native versions, and wording the first difference."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from exitcost.comparison.fields import differs_in_times, without_digits
from exitcost.comparison.patterns import Bag, Bytes, Lines, Pattern
from exitcost.comparison.reader import Reader, common_length, same_bytes
from exitcost.comparison.variation import Variation
from exitcost.comparison.weave import ENOSYS, Mismatch, follow
from exitcost.core.failure_log import Quote
from exitcost.support.files import sha256_of
from exitcost.support.sizes import MIB

_BINARY = re.compile(rb"[\0-\x06\x0e-\x1a]")
_MAX_REORDERED = 2 * MIB
_ORDER = (
    "; only the order of the lines differs (Gramine lists folders in another order, "
    "and threads or processes may interleave differently)"
)
_TIMES = "; if that is a measured time, print it on standard error or with more digits"


@dataclass(frozen=True)
class Difference:
    """`text` follows the name of the part, and is public. `quotes` are the lines, and private."""

    text: str
    only_order: bool = False
    quotes: Sequence[Quote] = ()


def _measures(path: Path) -> str:
    return f"{path.stat().st_size:,} bytes with SHA-256 {sha256_of(path)[:8]}"


def _blamed(mismatch: Mismatch, patterns: tuple[Pattern, Pattern]) -> tuple[int, bytes, bytes]:
    """Return the stream that the failed line is most like, what it expected, and what it got."""
    options = []
    for index, (pattern, place) in enumerate(zip(patterns, mismatch.reading, strict=True)):
        got = place.held + mismatch.line
        wanted = pattern.expected(place.state)[0]
        if isinstance(pattern, Bag):
            wanted = pattern.missing(place.state)
        likeness = common_length(without_digits(wanted), without_digits(got))
        options.append((likeness, not pattern.finished(place.state), -index, wanted, got))
    *_, index, wanted, got = max(options)
    return -index, wanted, got


def _describe(mismatch: Mismatch, patterns: tuple[Pattern, Pattern], reader: Reader) -> Difference:
    index, wanted, got = _blamed(mismatch, patterns)
    pattern, state = patterns[index], mismatch.reading[index].state
    if isinstance(pattern, Bytes):
        at = pattern.first_difference(state[0], got) or 0
        return Difference(f"byte {state[0] + at + 1} differs")
    how = "differs"
    if not got:
        how = "is missing"
    elif not wanted:
        how = "is one too many" if pattern.finished(state) else "is none of the native lines"
    elif wanted == got + b"\n":
        how = "lacks its newline"
    elif got == wanted + b"\n":
        how = "has a newline too many"
    hint = _TIMES if differs_in_times(wanted, got) else ""
    text = f"line {reader.line_number(mismatch.offset)} {how}{hint}"
    return Difference(text, quotes=[("expected", wanted), ("     got", got)])


class Content:
    """The native versions of one stream or file. With `numbers`, no number has to match."""

    def __init__(self, first: Path, *, numbers: bool = False) -> None:
        self._paths, self._variation = [first], Variation(numbers)
        self._binary = self.random = False
        self.steady = first.stat().st_size > 0
        """Whether anything is left to compare."""

    @property
    def varies(self) -> bool:
        """Whether any two native versions differ."""
        return len(self._paths) > 1

    def learn(self, path: Path) -> None:
        """Learn what varies from one more native version."""
        if self.random or any(same_bytes(known, path) for known in self._paths):
            return
        self._paths.append(path)
        first, latest = Reader(self._paths[0]), Reader(path)
        self._binary |= any(_BINARY.search(reader.read(0)) for reader in (first, latest))
        if not self._binary:
            self._variation.learn(first, latest)
        pattern = self._pattern()
        self.random = self._variation.chaotic or (
            isinstance(pattern, Lines | Bytes) and pattern.random()
        )
        self.steady = not self.random and pattern.steady()

    def _pattern(self, any_order: bool = False) -> Pattern:
        if self.random:
            return Pattern()
        if self._binary:
            return Bytes(self._paths)
        if any_order or self._variation.unordered:
            return Bag(self._paths[0], self._variation)
        return Lines(self._paths, self._variation)

    def check(self, path: Path, merged: "Content | None" = None) -> Difference | None:
        """Return the first difference. `merged` is a second stream that is mixed into `path`."""
        if not (found := self._first_difference(path, merged)):
            return None
        where, semicolon, hint = found.text.partition(";")
        measures = f"{_measures(path)}, natively {_measures(self._paths[0])}"
        return replace(found, text=f"{where} ({measures}){semicolon}{hint}")

    def _first_difference(self, path: Path, merged: "Content | None") -> Difference | None:
        second = merged or Content(Path(os.devnull))
        if self.random or (not second.steady and same_bytes(self._paths[0], path)):
            return None
        got, natives = Reader(path), [Reader(part._paths[0]) for part in (self, second)]
        warnings = bool(merged) and not any(ENOSYS in b for n in natives for b in n.blocks())
        patterns = self._pattern(), second._pattern()
        if not (mismatch := follow(got, *patterns, warnings)):
            return None
        if not self.varies and not merged and _BINARY.search(natives[0].read(0)):
            patterns = Bytes(self._paths), patterns[1]
            return _describe(follow(got, *patterns) or mismatch, patterns, got)
        found = _describe(mismatch, patterns, got)
        if max(got.size, sum(native.size for native in natives)) <= _MAX_REORDERED:
            bags = self._pattern(any_order=True), second._pattern(any_order=True)
            index, *lines = _blamed(mismatch, patterns)
            # Out of order, a steady number cannot be told from a varying one in a like line.
            moved = isinstance(bag := bags[index], Bag) and len(set(map(bag.key, lines))) > 1
            if moved and not follow(got, *bags, warnings):
                return Difference(found.text.removesuffix(_TIMES) + _ORDER, True, found.quotes)
        return found
