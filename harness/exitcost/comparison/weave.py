"""Comparing output in which two streams are mixed, as Gramine mixes stdout and stderr."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from exitcost.comparison.patterns import SLACK, Pattern, State, advance
from exitcost.comparison.reader import ENDINGS, Reader, common_length, equal_stretch

ENOSYS = b": Function not implemented"
_READINGS, _CREDIT = 12, 2000


class StreamPosition(NamedTuple):
    """How far one stream has come, and the start of a line that the other cut into."""

    state: State
    held: bytes = b""


Reading = tuple[StreamPosition, StreamPosition]
"""One way to divide the output so far between the two streams."""


@dataclass(frozen=True)
class Mismatch:
    """Where the last reading failed. `line` is empty at the end of the output."""

    offset: int
    line: bytes
    reading: Reading


def _take(pattern: Pattern, place: StreamPosition, rest: bytes) -> StreamPosition | None:
    state = pattern.take(place.state, place.held + rest)
    return None if state is None else StreamPosition(state)


def _hold(pattern: Pattern, place: StreamPosition, start: bytes) -> StreamPosition | None:
    if not start or not pattern.start:
        return place
    held = pattern.hold(place.state, place.held + start)
    return StreamPosition(*held) if held else None


def _cuts(
    line: bytes, own: tuple[bytes, bool], other: tuple[bytes, bool], search: bool
) -> set[int]:
    """Return the offsets at which the other stream's bytes may end and this stream's begin."""
    guess = len(line) - len(own[0])
    reach = common_length(line, other[0]) if other[1] else len(line)
    cuts = {guess}
    if search and not own[1]:
        cuts.update(range(guess - SLACK, guess + SLACK), [reach])
    elif other[1] and not own[1]:  # a number at the start may have taken the other's digits
        cuts.update(range(min(reach, len(line) - len(line.lstrip(b"0123456789.- "))) + 1))
    return {cut for cut in cuts if 0 < cut <= min(reach, len(line) - 1)}


def _shuffles(line: bytes, one: bytes, two: bytes) -> set[int]:
    """For each way to mix `line` from the starts of both, return how much of `one` it uses."""
    used = {0}
    for index, byte in enumerate(line):
        from_one = {n + 1 for n in used if n < len(one) and one[n] == byte}
        used = from_one | {n for n in used if index - n < len(two) and two[index - n] == byte}
        if not used or len(used) > SLACK:
            return set()
    return used


def _whole(patterns: tuple[Pattern, Pattern], reading: Reading, line: bytes) -> list[Reading]:
    """Return the readings in which the whole line comes from one stream."""
    out, err = _take(patterns[0], reading[0], line), _take(patterns[1], reading[1], line)
    readings = [(out, reading[1])] if out else []
    if err:
        readings.append((reading[0], err))
    return readings


def _divided(
    patterns: tuple[Pattern, Pattern], reading: Reading, line: bytes, whole: bool, search: bool
) -> Iterator[Reading]:
    """Yield the readings in which the line is from both streams. `search` tries unlikely cuts."""
    next_lines = patterns[0].expected(reading[0].state), patterns[1].expected(reading[1].state)
    if whole and any(exact and text[:1] != line[:1] for text, exact in next_lines):
        return  # a stream that is known to go on otherwise has no share in it
    rests = [(text[len(p.held) :], e) for (text, e), p in zip(next_lines, reading, strict=True)]
    for own, other in ((0, 1), (1, 0)):
        for cut in _cuts(line, rests[own], rests[other], search or (rests[other][1] and not whole)):
            held = _hold(patterns[other], reading[other], line[:cut])
            if held and (place := _take(patterns[own], reading[own], line[cut:])):
                yield (held, place) if own else (place, held)
    if not whole and rests[0][0] and rests[1][0]:
        for size in _shuffles(line, rests[0][0], rests[1][0]):
            parts = rests[0][0][:size], rests[1][0][: len(line) - size]
            one, two = (
                (_take if part.endswith(ENDINGS) else _hold)(pattern, place, part)
                for pattern, place, part in zip(patterns, reading, parts, strict=True)
            )
            if one and two:
                yield one, two


def _steps(
    patterns: tuple[Pattern, Pattern], readings: list[Reading], line: bytes
) -> list[Reading]:
    """Return the readings that follow from one more line."""
    wholes = [_whole(patterns, reading, line) for reading in readings]
    telling = bool(patterns[1].start)  # a random stream takes any line
    after, search = [], not (telling and any(wholes))
    for reading, whole in zip(readings, wholes, strict=True):
        after += [*whole, *_divided(patterns, reading, line, telling and bool(whole), search)]
    return after


def _past_warning(out: Pattern, reading: Reading, line: bytes) -> Iterator[Reading]:
    """Skip a warning about a call that Gramine lacks, but not the output that it cut into."""
    place = reading[0]
    reach = common_length(line, out.expected(place.state)[0][len(place.held) :])
    for cut in {0, *range(max(0, reach - 4), min(reach, line.index(ENOSYS)) + 1)}:
        if held := _hold(out, place, line[:cut]):
            yield held, reading[1]


def _likeliest(readings: Iterable[Reading], count: int) -> list[Reading]:
    """Keep a bounded number of readings: those that hold back least and favour either stream."""
    found = list(dict.fromkeys(readings))
    if len(found) <= 2 * count:
        return found
    ranked = [sorted(found, key=lambda r: (len(r[0].held + r[1].held), r[n])) for n in (1, 0)]
    return list(dict.fromkeys(ranked[0][:count] + ranked[1][:count]))


def _skippable(got: Reader, offset: int, out: Pattern, err: Pattern, reading: Reading) -> int:
    """Count the bytes that plainly come next in the first stream."""
    if reading[0].held or not out.readers or out.readers[0].size - reading[0].state[0] < SLACK:
        return 0
    data = equal_stretch([got, *out.readers], [offset, *reading[0].state])
    message = err.expected(reading[1].state)[0] if data else b""
    on_both = (b"\n" + data).find(b"\n" + message) if message.endswith(ENDINGS) else -1
    return len(data) if on_both < 0 else on_both


def _ends(pattern: Pattern, place: StreamPosition) -> bool:
    last = _take(pattern, place, b"") if place.held else place
    return last is not None and pattern.finished(last.state)


def follow(got: Reader, out: Pattern, err: Pattern, warnings: bool = False) -> Mismatch | None:
    """Read `got` as both streams, keeping a few readings open where it could be either."""
    offset, credit, readings = 0, _CREDIT, [(StreamPosition(out.start), StreamPosition(err.start))]
    while offset < got.size:
        if size := min(_skippable(got, offset, out, err, reading) for reading in readings):
            readings = [(StreamPosition(advance(one.state, size)), two) for one, two in readings]
            offset += size
            continue
        line = got.line(offset)
        after = _steps((out, err), readings, line)
        if warnings and ENOSYS in line:
            after += [step for reading in readings for step in _past_warning(out, reading, line)]
        if not after:
            return Mismatch(offset, line, readings[0])
        # Streams that stay alike never settle, and then only the extremes are worth following.
        credit = min(_CREDIT, credit + 2 - len(readings))
        readings = _likeliest(after, _READINGS if credit > 0 else 1)
        offset += len(line)
    if any(_ends(out, one) and _ends(err, two) for one, two in readings):
        return None
    return Mismatch(offset, b"", readings[0])
