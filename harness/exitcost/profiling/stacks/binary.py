"""Reading the functions of a program or library, from its symbols or its debug file."""

import shutil
import struct
import tempfile
import zlib
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.segments import NoteSegment

from exitcost.support.process import capture
from exitcost.support.roots import on_host

DEBUG_FILES = Path("/usr/lib/debug")
_SYMBOL = struct.Struct("<IBBHQQ")
_FUNCTIONS = (2, 10)  # STT_FUNC and STT_GNU_IFUNC


class FileSegment(NamedTuple):
    """This part of a file is loaded at `address`."""

    offset: int
    size: int
    address: int
    is_code: bool


def loaded_segments(elf: ELFFile) -> list[FileSegment]:
    return [
        FileSegment(each["p_offset"], each["p_filesz"], each["p_vaddr"], bool(each["p_flags"] & 1))
        for each in elf.iter_segments("PT_LOAD")
    ]


def _functions(elf: ELFFile) -> Iterator[tuple[int, int, str]]:
    """Yield each start, size and name. We unpack the table, as pyelftools takes seconds."""
    for kind in ("SHT_SYMTAB", "SHT_DYNSYM"):
        for table in elf.iter_sections(kind):
            names = elf.get_section(table["sh_link"]).data()
            for name, info, _, section, start, size in _SYMBOL.iter_unpack(table.data()):
                if info & 15 in _FUNCTIONS and section:
                    yield start, size, names[name : names.index(0, name)].decode(errors="replace")


def _debug_file(elf: ELFFile, path: Path) -> Path | None:
    """Find the separate debug file where gdb does: by build id, or else by debug link."""
    segments = (each for each in elf.iter_segments() if isinstance(each, NoteSegment))
    notes = (note for segment in segments for note in segment.iter_notes())
    for build in (str(note["n_desc"]) for note in notes if note["n_type"] == "NT_GNU_BUILD_ID"):
        if (found := DEBUG_FILES / ".build-id" / build[:2] / f"{build[2:]}.debug").is_file():
            return found
    if not (link := elf.get_section_by_name(".gnu_debuglink")):
        return None
    name, folder = link.data().split(b"\0")[0].decode(errors="replace"), path.resolve().parent
    checksum = int.from_bytes(link.data()[-4:], "little")
    places = (folder, folder / ".debug", DEBUG_FILES / folder.relative_to("/"))
    files = (place / name for place in places if (place / name).is_file())
    return next((file for file in files if zlib.crc32(file.read_bytes()) == checksum), None)


class Binary:
    """A binary names the functions in a file. A file that cannot be read has none."""

    def __init__(self, path: str) -> None:
        self._segments: list[FileSegment] = []
        found: list[tuple[int, int, str]] = []
        try:
            with open(path, "rb") as stream:
                elf = ELFFile(stream)
                self._segments = loaded_segments(elf)
                found += _functions(elf)
                if debug := _debug_file(elf, Path(path)):
                    with debug.open("rb") as more:
                        found += _functions(ELFFile(more))
        except (OSError, ELFError, ValueError, struct.error):
            pass
        # Of several names for one function, the last wins: `read` rather than `__libc_read`.
        found.sort(key=lambda symbol: (symbol[0], -len(symbol[2])))
        self._functions = {start: (size, name) for start, size, name in found}
        self._starts = list(self._functions)
        self.names = {name for _, _, name in found}

    @cached_property
    @on_host()
    def _demangled(self) -> dict[str, str]:
        mangled = [name for name in self.names if name.startswith(("_Z", "_R"))]
        if not shutil.which("c++filt"):
            return {}
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as names:
            print(*mangled, file=names, flush=True)
            done = capture(["c++filt", "--no-params", f"@{names.name}"])
        return dict(zip(mangled, done.stdout.decode(errors="replace").splitlines(), strict=False))

    def address(self, file_offset: int) -> int:
        """Return the address that an offset was linked at, which addr2line goes by."""
        for segment in self._segments:
            if 0 <= file_offset - segment.offset < segment.size:
                return file_offset - segment.offset + segment.address
        return file_offset

    def function(self, address: int) -> str | None:
        """Return the name of the function at an address, or None in stripped code."""
        if not (index := bisect_right(self._starts, address)):
            return None
        size, name = self._functions[start := self._starts[index - 1]]
        if address >= start + max(size, 1):
            return None
        return self._demangled.get(name, name) if name.startswith(("_Z", "_R")) else name
