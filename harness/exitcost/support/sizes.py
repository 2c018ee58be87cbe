"""Byte sizes as people and Gramine write them. Every suffix is binary, as in Gramine."""

import math
import re
from fractions import Fraction

from exitcost.errors import ExitcostError

PAGE = 4096
KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
_UNITS = {"": 1, "k": KIB, "m": MIB, "g": GIB, "t": 1 << 40}
_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,9})?)\s*(?:([kmgt])i?)?b?", re.IGNORECASE | re.ASCII)


def parse_size(text: object) -> int:
    """Return the bytes in `256M`, `1g`, `1 GB`, `0.5GiB` or a plain number."""
    match = _SIZE.fullmatch(" ".join(str(text).split()))
    size = Fraction(match[1]) * _UNITS[(match[2] or "").lower()] if match else None
    if size is None or size.denominator != 1:
        raise ExitcostError(f"'{text}' is not a size. Write it like 256M or 1G.")
    return int(size)


def format_size(size: int) -> str:
    """Write the exact size with the largest suffix that Gramine accepts."""
    for suffix, unit in (("G", GIB), ("M", MIB), ("K", KIB)):
        if size and size % unit == 0:
            return f"{size // unit}{suffix}"
    return str(size)


def power_of_two(at_least: float) -> int:
    """Return the smallest power of two that is not below `at_least`."""
    return 1 << max(0, math.ceil(at_least) - 1).bit_length()
