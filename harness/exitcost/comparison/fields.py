"""Splitting a line into tokens, to tell whether it differs only where its native versions do."""

import re
from collections.abc import Container, Sequence
from functools import lru_cache
from itertools import takewhile

from exitcost.comparison.reader import common_length

_MONTH = rb"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
_DAY = rb"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6},? )?"
_CLOCK = rb"\d\d?:\d\d(?::\d\d)?(?:\.\d++)?(?: [AP]M)?"
_DATE = rb"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?[-/ ]%b[-/ ]\d{4}|%b  ?\d\d?,?(?: \d{4},?)?"
_DATE %= (_MONTH, _MONTH)
_STAMP = b"|".join(
    [
        rb"%b%b  ?\d\d? %b(?: [-+A-Z0-9]{3,5})? \d{4}" % (_DAY, _MONTH, _CLOCK),
        rb"%b(?:(?:%b)[ T:_-])?%bZ?" % (_DAY, _DATE, _CLOCK),
        rb"20\d\d-?\d\d-?\d\d[T_-]\d\d-?\d\d-?\d\dZ?",
    ]
)
_NUMBER = rb"(?:(?<![\w-])-)?\d++(?:\.\d++)?(?:e[-+]?\d++)?"
_TIME_UNIT = (
    rb"(?:[num]|\xc2\xb5|\xce\xbc)?s|(?:(?:nano|micro|milli|[num])?sec(?:ond)?|min(?:ute)?)s?"
)
_DURATION = rb"(?:\d++ ?[hm] ?){0,2}%b ?(?:%b)" % (_NUMBER, _TIME_UNIT)
# Commas group digits only in a rate; elsewhere they may part the columns of a table.
_AMOUNT = rb"(?:\d{1,3}(?:,\d{3}){1,6}(?:\.\d++)?(?= ?\w{0,12}/s|\Z)|%b)(?: ?[kKMGT]?i?B|[kKMGT])?"
_AMOUNT %= _NUMBER
_VALUE = rb"(?:(?P<stamp>%b)|(?P<duration>%b)|(?P<number>%b))(?![\w\x80-\xff])"
_VALUE %= (_STAMP, _DURATION, _AMOUNT)
_WORD = rb"[\w\x80-\xff]++"
_KIND = re.compile(rb"[ \t]*+(?:%b|(?P<word>%b))" % (_VALUE, _WORD))
_TOKEN = re.compile(
    rb"[ \t]*+(?:(?=[-\dADFJMNOSTW])%b|%b|(?s:.)|\Z)" % (re.sub(rb"P<\w+>", b":", _VALUE), _WORD)
)
_GENERATED = re.compile(rb"\d|[a-z][A-Z]|^[ \t]*+tmp\w")
_HEX = re.compile(rb"(?:0x)?[0-9a-fA-F]{2,}+")
_DIGITS = re.compile(rb"\d+")
_TIMING = re.compile(
    rb"\b(?:took|elapsed|real|user|sys|(?:done|finished|completed) in)\b", re.IGNORECASE
)
_ONE_FIGURE = re.compile(rb"[ \t]*+(?:0m)?[0.]*+\d?[^\d.]*+")
_VALUES = {"stamp", "duration", "number"}

Shape = tuple[bytes, ...]
"""A line's tokens, with an empty one for each number, time or generated word."""


def tokens(line: bytes) -> list[bytes]:
    """Split a line into time stamps, numbers, words and marks, each with the padding before it."""
    return list(filter(None, _TOKEN.findall(line)))


@lru_cache(maxsize=64)
def kind(token: bytes) -> str | None:
    """Return "stamp", "duration", "number" or "word", or None for a punctuation mark."""
    match = _KIND.fullmatch(token)
    return match.lastgroup if match else None


def shape(parts: Sequence[bytes]) -> Shape:
    """Return what all the lines that one statement prints have in common."""
    return tuple([b"" if _GENERATED.search(part) else part.lstrip(b" \t") for part in parts])


def is_timing(line: bytes) -> bool:
    """Tell whether the line says how long something took."""
    return bool(_TIMING.search(line))


def without_digits(line: bytes) -> bytes:
    """Replace every run of digits in the line by one zero."""
    return _DIGITS.sub(b"0", line)


def _stem(words: set[bytes]) -> bytes:
    """Return what all these words start with, up to an underscore."""
    return min(words)[: common_length(min(words), max(words))].rpartition(b"_")[0]


def _resembles(natives: set[bytes], got: bytes) -> bool:
    """Tell whether `got` is one more value of the sort that the native runs gave."""
    kinds, widths = set(map(kind, natives)), set(map(len, natives))
    if kind(got) in kinds & _VALUES:
        return True
    if all(map(_HEX.fullmatch, natives)):  # which may be all digits by chance
        return bool(_HEX.fullmatch(got)) and (len(got) in widths or "word" in kinds)
    if "word" not in kinds or not kind(got):
        return None in kinds and not kind(got) and bool(got.strip())
    if len(outlines := set(map(without_digits, natives))) == 1:
        numbers = zip(*map(_DIGITS.findall, (got, *natives)), strict=False)
        return without_digits(got) in outlines and all(
            mine in theirs or len(set(theirs)) > 1 for mine, *theirs in numbers
        )
    start, end = _stem(natives), _stem({word[::-1] for word in natives})[::-1]
    fixed_width = len(widths) == 1 and min(widths) >= 6
    return got.startswith(start) and got.endswith(end) and (len(got) in widths or not fixed_width)


def _regular(column: Sequence[bytes]) -> bool:
    return len({token.strip(b" \t") for token in column}) == 1 or set(map(kind, column)) <= _VALUES


def margins(rows: Sequence[list[bytes]]) -> tuple[int, int]:
    """Count the tokens that line up at the start of these lines, and those at the end."""
    head = len(list(takewhile(_regular, zip(*rows, strict=False))))
    ends = zip(*(row[head:][::-1] for row in rows), strict=False)
    return head, len(list(takewhile(_regular, ends)))


def _columns_fit(
    rows: Sequence[list[bytes]], mine: list[bytes], free: Container[int], numbers: bool
) -> bool:
    timing, excused = is_timing(b"".join(rows[0])), -2
    for index, (token, *column) in enumerate(zip(mine, *rows, strict=True)):
        if token in column:
            continue
        got, natives = token.lstrip(b" \t"), {native.lstrip(b" \t") for native in column}
        if got in natives and (excused == index - 1 or len(set(column)) > 1):
            continue  # only the padding moved
        sort = kind(column[0])
        # A clock that shows one figure is too coarse for the native runs to have differed.
        labelled = index > 0 and is_timing(mine[index - 1]) and b"." in column[0]
        coarse = timing and (sort == "duration" or labelled) and _ONE_FIGURE.fullmatch(column[0])
        if len(natives) > 1 or ((numbers or coarse or index in free) and sort in _VALUES):
            if not _resembles(natives, got):
                return False
        elif not (numbers and without_digits(token) == without_digits(column[0])):
            return False
        excused = index
    return True


def fits(
    natives: Sequence[bytes], got: bytes, free: Container[int] = (), numbers: bool = False
) -> bool:
    """Tell whether `got` keeps all that is steady, apart from `free` tokens or all `numbers`."""
    if got in natives or (numbers and without_digits(got) == without_digits(natives[0])):
        return True
    rows, mine = [tokens(line) for line in dict.fromkeys(natives)], tokens(got)
    aligned = len(set(map(len, rows))) == 1
    if aligned and len(mine) == len(rows[0]):
        return _columns_fit(rows, mine, free, numbers)
    # Free text, or a random name with marks in it: compare what comes before and after.
    head, tail = margins(rows)
    *middles, middle = (b"".join(row[head : len(row) - tail]) for row in (*rows, mine))
    if not any(middles) or len(mine) < head + tail or (aligned and len(middle) != len(middles[0])):
        return False
    words = {len(text.split()) for text in middles}
    *rows, mine = (row[:head] + row[len(row) - tail :] for row in (*rows, mine))
    if len(words) == 1 and len(middle.split()) not in words:
        return False
    return _columns_fit(rows, mine, (), numbers)


def is_steady(natives: Sequence[bytes], free: Container[int]) -> bool:
    """Tell whether any word or number is the same in all these versions of a line."""
    rows = [tokens(line) for line in natives]
    columns = [column for i, column in enumerate(zip(*rows, strict=False)) if i not in free]
    if len(set(map(len, rows))) > 1:
        head, tail = margins(rows)
        columns = columns[:head] + list(zip(*(row[len(row) - tail :] for row in rows), strict=True))
    return any(len(set(column)) == 1 and kind(column[0]) for column in columns)


def differs_in_times(expected: bytes, got: bytes) -> bool:
    """Tell whether two lines differ only in durations, or only in time stamps."""
    one, two = tokens(expected), tokens(got)
    return len(one) == len(two) and {
        kind(token) for pair in zip(one, two, strict=True) if pair[0] != pair[1] for token in pair
    } in ({"duration"}, {"stamp"})
