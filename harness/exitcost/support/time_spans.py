"""Reads a length of time as people type it, and writes one."""

import math
import re

from exitcost.errors import ExitcostError

_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
}
_NUMBER = r"(?:[0-9]{1,9}(?:\.[0-9]{1,9})?|\.[0-9]{1,9})"
_PART = re.compile(rf"({_NUMBER})\s*([a-z]+)\s*")
_LONGEST_S = 1000 * 3600


def _seconds(text: str) -> float | None:
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not re.fullmatch(rf"(?:{_PART.pattern}){{1,3}}", text):
        return None
    parts = [(float(number), _UNITS.get(unit, 0)) for number, unit in _PART.findall(text)]
    units = [unit for _, unit in parts]
    if 0 in units or len(set(units)) < len(units):
        return None
    return sum(number * unit for number, unit in parts)


def parse_time_span(given: str | float, name: str) -> float:
    """Return the seconds in `90`, `90s`, `10 min` or `1h30m`. An error calls the value `name`."""
    seconds = _seconds(given.strip().lower()) if isinstance(given, str) else given
    if seconds is None:
        raise ExitcostError(
            f"{name} {given!r:.40} is not a length of time. Write it like 90s, 10m, 1h30m or 1.5h."
        )
    if not 0 < seconds <= _LONGEST_S:
        raise ExitcostError(f"{name} must be more than 0 and at most 1000h. Give one such as 10m.")
    return seconds


def minutes_and_seconds(seconds: float) -> str:
    """Write a time such as `4 min 5 s`, rounded up to whole seconds."""
    minutes, rest = divmod(max(0, math.ceil(seconds)), 60)
    if not minutes:
        return f"{rest} s"
    return f"{minutes} min {rest} s" if rest else f"{minutes} min"
