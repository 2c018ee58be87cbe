"""Madagascar's RSF files: a text header, and a payload after it or in a file of its own."""

import hashlib
import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from exitcost.support.sizes import MIB

_MAX_HEADER = 4 * MIB
_END_OF_HEADER = b"\x0c\x0c\x04"
_PAIR = re.compile(r'(?<!\S)([A-Za-z_]\w{0,40})=(?:"([^"\n]*)"|(\S*))', re.ASCII)
_AXIS = re.compile(r"[ndo][1-9]|esize|data_format")


class BadRsf(ValueError):
    """A data set that contradicts itself."""


@dataclass(frozen=True)
class Header:
    """The last value of each key, and where a payload in the same file starts."""

    values: dict[str, str]
    payload_offset: int | None

    def payload_size(self) -> int | None:
        """Return the number of bytes that the axes promise, or None for text data."""
        if self.values.get("data_format", "").startswith("ascii"):
            return None
        if "n1" not in self.values:
            raise BadRsf("its header has no n1")
        sizes = [self.values.get(f"n{axis}", "1") for axis in range(1, 10)]
        sizes.append(self.values.get("esize", "4"))
        if not all(re.fullmatch(r"[0-9]{1,18}", size) for size in sizes):
            raise BadRsf("an axis length in its header is not a number")
        return math.prod(map(int, sizes))


def parse_header(data: bytes) -> Header:
    """Read the keys. Each program appends to the header, so later values win."""
    text, marker, _ = data.partition(_END_OF_HEADER)
    pairs = _PAIR.findall(text.decode(errors="surrogateescape"))
    values = {key: quoted or bare for key, quoted, bare in pairs}
    return Header(values, len(text) + len(marker) if marker else None)


def summarise_rsf(path: Path, locate: Callable[[str], str]) -> tuple[dict[str, str], list[str]]:
    """Return the axes and a hash of the payload, and the payload's path if it has its own file.

    The history is left out, since it holds the date and the host's name. `locate` gives the
    readable path for a name in the header.
    """
    with open(path, "rb") as stream:
        header = parse_header(stream.read(_MAX_HEADER))
    expected = header.payload_size()
    payload = str(path) if header.payload_offset else locate(header.values.get("in", ""))
    if not os.path.isfile(payload):
        raise BadRsf("its payload is missing")
    size = os.path.getsize(payload) - (header.payload_offset or 0)
    if expected not in (None, size):  # Madagascar ignores write errors, and exits with 0
        raise BadRsf(f"its payload has {size} bytes where the header promises {expected}")
    with open(payload, "rb") as stream:
        stream.seek(header.payload_offset or 0)
        content = hashlib.file_digest(stream, "sha256").hexdigest()
    axes = sorted(item for item in header.values.items() if _AXIS.fullmatch(item[0]))
    aspects = dict(axes) | {"payload hash": content}
    return aspects, [] if header.payload_offset else [payload]
