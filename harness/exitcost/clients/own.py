"""The `name value` lines of a user's own client, and of a workload's metrics file."""

import math
import re
from collections.abc import Mapping

from exitcost.clients.printed import Line, Printed, UnreadableReport, lines_of
from exitcost.clients.report import MS, ClientReport, seconds
from exitcost.support.sizes import MIB

_KEYS = ("requests", "errors", "throughput", "rps", "p50_ms", "p99_ms", "p50_s", "p99_s")
_COUNTS = ("requests", "errors")
_PER_SECOND = {"s": 1, "ms": MS, "us": 1e6, "\N{MICRO SIGN}s": 1e6}
_RATE_UNIT = re.compile(r"|rps|(req|reqs|requests|ops)?/(s|sec)")
_NUMBER = r"[-+]?(?:[0-9]{1,40}(?:\.[0-9]*)?|\.[0-9]+)(?:e-[0-9]+|e\+?0?[0-9]{1,2})?"
# After one of our keys comes a separator, a number, one word or nothing. More words are prose.
_OURS = re.compile(
    rf"""[-*{{"' ]*(?P<key>{"|".join(_KEYS)}|p50|p99)["']?"""
    r"(?: ?[:=,;].*| [-+.<>~]?\d.*| \S+|)"
)
_METRIC = re.compile(rf"(.{{1,200}}?)(?: ?[:=])? ({_NUMBER})|(\S{{1,200}}) ?[:=]({_NUMBER})", re.I)
_HOW = "write the name and one number, with a point for decimals and no separator of thousands"


def _own_figure(line: Line) -> tuple[str, float] | None:
    """Return our key and its value. A line that only resembles one of ours is an error."""
    if not (ours := _OURS.fullmatch(text := line.text.lower())):
        return None
    key = ours["key"]
    if not (match := re.fullmatch(rf"{key}(?: ?[:=] ?| )({_NUMBER}) ?([^\d ]*)", text)):
        raise line.unreadable(key, _HOW)
    value, unit = float(match[1]), match[2]
    if value < 0:
        raise line.unreadable(key, "it is negative")
    if key in _COUNTS:
        # Much of the world would write a thousand as 1.000.
        if unit or not value.is_integer() or re.fullmatch(r"[1-9]\d{0,2}\.000", match[1]):
            raise line.unreadable(key, "write a whole number, with digits only")
    elif key in ("throughput", "rps"):
        if not _RATE_UNIT.fullmatch(unit):
            raise line.unreadable(key, "write requests a second, with no unit")
    elif key in ("p50", "p99"):
        if unit not in _PER_SECOND:
            raise line.unreadable(key, f"call it {key}_ms, or give it the unit s, ms or us")
        return f"{key}_s", value / _PER_SECOND[unit]
    elif unit not in ("", key.partition("_")[2]):
        raise line.unreadable(key, "its unit is not the one in its name")
    return key, value


def own_figures(printed: Printed) -> dict[str, float]:
    """Return the last value of each of our keys. No other line of the output is kept."""
    return dict(filter(None, map(_own_figure, printed.lines)))


def parse_metrics(content: bytes) -> dict[str, float]:
    """Read a metrics file, where any name may appear. Comments and lines of words are skipped."""
    if len(content) >= MIB:
        raise UnreadableReport("The metrics file has 1 MiB or more. Write only its last figures.")
    metrics = {}
    for line in lines_of("the metrics file", content):
        if line.text.startswith("#"):
            continue
        match = _METRIC.fullmatch(line.text)
        name, value = filter(None, match.groups()) if match else ("", "")
        if name and not re.match(rf"({'|'.join(_KEYS)})($|[ :=]+($|\d))", name.lower()):
            metrics[name] = float(value)
        elif figure := _own_figure(line):
            key, number = figure
            metrics[name or key] = number
        elif re.search(r"[\s:=,;\0][-+.]?\d", line.text):
            raise line.unreadable("a metric", _HOW)
    return metrics


def own_report(metrics: Mapping[str, float]) -> ClientReport | None:
    """Make a report of the figures that have our keys, in any letter case, if there are any."""
    told = {name.lower(): value for name, value in metrics.items()}
    if told.keys().isdisjoint(_KEYS):
        return None
    return ClientReport(
        requests=round(told["requests"]) if "requests" in told else None,
        throughput=told.get("throughput", told.get("rps")),
        p50_s=seconds(told.get("p50_s")) or seconds(told.get("p50_ms"), MS),
        p99_s=seconds(told.get("p99_s")) or seconds(told.get("p99_ms"), MS),
        errors=math.ceil(told["errors"]) if "errors" in told else None,
    )
