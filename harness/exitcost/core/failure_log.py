"""What a failed run printed. It is private, unlike everything else that we store."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from exitcost.core.frozen import FrozenModel
from exitcost.errors import ExitcostError
from exitcost.support.masking import Mask
from exitcost.support.sizes import KIB
from exitcost.support.text import printable

_EACH_END = 512 * KIB
_WIDTH = 200

Quote = tuple[str, bytes]
"""A label of ours, and a line of the program's."""


def read_ends(path: Path) -> bytes:
    """Read a stream, leaving out the middle of a long one."""
    with path.open("rb") as stream:
        start, left_out = stream.read(_EACH_END), max(0, path.stat().st_size - 2 * _EACH_END)
        stream.seek(left_out, os.SEEK_CUR)
        gap = f"\n[{left_out:,} bytes left out]\n".encode() if left_out else b""
        return start + gap + stream.read()


def _excerpt(quotes: Sequence[Quote], mask: Mask) -> str:
    """Show long lines around the place where the last two differ.

    They are masked before they are cut, since the mask would not recognise half a value.
    """
    lines = [mask(line.decode(errors="backslashreplace")).rstrip("\n") for _, line in quotes]
    columns = enumerate(zip(*lines[-2:], strict=False))
    agreeing = next((at for at, letters in columns if len(set(letters)) > 1), 0)
    shown = []
    for (label, _), line in zip(quotes, lines, strict=True):
        start = max(0, agreeing - _WIDTH // 2) if len(line) > _WIDTH else 0
        before = "..." if start else ""
        after = "..." if len(line) > start + _WIDTH else ""
        shown.append(f"{label}: {before}{printable(line[start : start + _WIDTH])}{after}")
    return "\n".join(shown)


class FailureLog(FrozenModel):
    """`text` goes to a file that only the user can read, and `excerpt` also to a terminal."""

    excerpt: str
    text: str

    @classmethod
    def of(cls, quotes: Sequence[Quote], streams: Iterable[tuple[str, bytes]], mask: Mask) -> Self:
        """Make a log from the quoted lines and the named streams, and mask variables in both."""
        excerpt = _excerpt([quote for quote in quotes if quote[1]], mask)
        sections = [
            f"==> {name} <==\n{mask(content.decode(errors='replace'))}"
            for name, content in streams
            if content
        ]
        return cls(excerpt=excerpt, text="\n\n".join(filter(None, [excerpt, *sections])))


class ProgramError(ExitcostError):
    """The workload or one of its helper commands fails even without Gramine."""

    def __init__(self, cause: str, remedy: str, log: FailureLog) -> None:
        super().__init__(f"{cause}. {remedy}")
        self.cause, self.remedy, self.log = cause, remedy, log
