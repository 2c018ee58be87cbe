"""Telling the stack walker in C about CPython, and finding the lines of Python's frames."""

import os
import re
import struct
from collections.abc import Iterable
from typing import NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.hash import GNUHashSection

from exitcost.core.attribution import Frame, Origin
from exitcost.support.elf import first_bytes

HEADER_BYTES, MOST = 1024, 4
_OLD_LINE_TABLE = 1 << 31
_NAME = re.compile(r"(?:lib)?python3\.(\d+)(?:\.so[\d.]*)?")
_STANDARD = re.compile(r"<frozen |.*/lib(64)?/python3[\d.]*/(?!(site|dist)-packages/)")


class _PythonOffsets(NamedTuple):
    """Each is the `offsetof` a field in a release build, or -1, as in `struct python`."""

    interpreters: int
    threads: int
    thread_id: int
    frame: int
    indirect: int
    previous: int
    code: int
    instruction: int
    owner: int
    bytecode: int
    file: int
    name: int
    first_line: int
    lines: int
    ascii: int
    compact: int


_LAYOUTS = {
    10: _PythonOffsets(32, 8, 176, 24, -1, 24, 32, 96, -1, -1, 104, 112, 40, 120, 48, 72),
    11: _PythonOffsets(40, 16, 152, 56, 8, 48, 32, 56, 69, 184, 112, 120, 72, 136, 48, 72),
    12: _PythonOffsets(40, 72, 136, 56, 0, 8, 0, 56, 70, 192, 112, 120, 68, 136, 40, 56),
    13: _PythonOffsets(632, 7344, 152, 72, -1, 8, 0, 56, 70, 200, 112, 120, 68, 136, 40, 56),
    14: _PythonOffsets(808, 7344, 152, 72, -1, 8, 0, 56, 74, 208, 112, 120, 68, 136, 40, 56),
}
_PYTHON = struct.Struct(f"<{HEADER_BYTES}s2Q{len(_PythonOffsets._fields)}q")


def _describe(path: str, layout: _PythonOffsets) -> bytes | None:
    """Return a `struct python`, or None for a `python3` that leaves the work to libpython."""
    try:
        with open(path, "rb") as stream:
            sections = ELFFile(stream).iter_sections()
            table = next(each for each in sections if isinstance(each, GNUHashSection))
            symbols = [table.get_symbol(n) for n in ("_PyRuntime", "_PyEval_EvalFrameDefault")]
    except (OSError, ELFError, StopIteration):
        return None
    addresses = [symbol["st_value"] for symbol in symbols if symbol and symbol["st_value"]]
    if len(addresses) < len(symbols):
        return None
    return _PYTHON.pack(first_bytes(path, HEADER_BYTES), *addresses, *layout)


def interpreters(paths: Iterable[str]) -> tuple[bytes, list[str]]:
    """Return the `struct python[PYTHONS]` for `paths`, and a note on each unknown version."""
    named = {os.path.realpath(path) for path in paths if "python" in os.path.basename(path)}
    versions = {p: int(m[1]) for p in sorted(named) if (m := _NAME.fullmatch(os.path.basename(p)))}
    known = [_describe(path, _LAYOUTS[v]) for path, v in versions.items() if v in _LAYOUTS]
    notes = [
        f"Python 3.{version} shows its C functions only: we read the frames of "
        f"3.{min(_LAYOUTS)} to 3.{max(_LAYOUTS)}."
        for version in sorted(set(versions.values()) - _LAYOUTS.keys())
    ]
    size = MOST * _PYTHON.size
    return b"".join(filter(None, known))[:size].ljust(size, b"\0"), notes


def line_at(table: bytes, first_line: int, offset: int) -> int:
    """Return the source line of an offset in the bytecode."""
    if first_line < _OLD_LINE_TABLE:  # 3.11 and later share the format of our own
        code = line_at.__code__.replace(co_linetable=table, co_firstlineno=first_line)
        lines = (line for _, end, line in code.co_lines() if end > offset and line)
        return next(lines, first_line)
    line = first_line - _OLD_LINE_TABLE
    for length, step in struct.iter_unpack("Bb", table[: len(table) & ~1]):
        if step != -128:  # which marks code that has no line
            line += step
        if (offset := offset - length) < 0:
            break
    return line


def _string(text: bytes) -> str:
    codec = {2: "utf-16-le", 4: "utf-32-le"}.get(text[0], "latin-1") if text else "ascii"
    return text[1:].decode(codec, errors="replace")


def python_frame(file: bytes, name: bytes, line: int) -> Frame:
    """Return a frame, from its strings as python.c keeps them."""
    path = _string(file)
    origin = Origin.RUNTIME if _STANDARD.match(path) else Origin.PROGRAM
    return Frame(_string(name), path, origin, line)
