"""Telling what kind of program a file is."""

import re
from collections.abc import Sequence
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from exitcost.support.process import capture
from exitcost.support.roots import image_namespaces


def first_bytes(path: str | Path, count: int = 256) -> bytes:
    """Return the start of a file, or no bytes if it cannot be read."""
    try:
        with open(path, "rb") as stream:
            return stream.read(count)
    except OSError:
        return b""


def is_elf(path: str | Path) -> bool:
    return first_bytes(path, 4) == b"\x7fELF"


def dynamic_linker(path: str | Path) -> str | None:
    """Return the program's ELF interpreter, or None for a static program or any other file."""
    try:
        with open(path, "rb") as stream:
            for segment in ELFFile(stream).iter_segments("PT_INTERP"):
                return str(segment.data().rstrip(b"\0").decode())
    except (OSError, ELFError):
        pass
    return None


def shebang(path: str | Path) -> list[str]:
    """Return a script's interpreter and its optional argument, split as the kernel does it."""
    line = first_bytes(path).split(b"\n")[0].decode(errors="surrogateescape")
    return line[2:].strip().split(None, 1) if line.startswith("#!") else []


def linked_libraries(path: str, namespaces: Sequence[int] | None = None) -> list[str]:
    """Return the libraries that the dynamic linker loads before the program starts.

    The linker runs among the measured program's files, unless other `namespaces` are given.
    """
    if not (linker := dynamic_linker(path)):
        return []
    joined = image_namespaces() if namespaces is None else namespaces
    listing = capture([linker, "--list", path], namespaces=joined).stdout.decode(errors="replace")
    return re.findall(r"=> (/.*) \(0x", listing)
