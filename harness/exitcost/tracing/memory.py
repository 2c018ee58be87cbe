"""This module follows a traced process's address space, since an enclave must hold all of it."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.constants import P_FLAGS
from elftools.elf.elffile import ELFFile

from exitcost.support.sizes import KIB, MIB, PAGE
from exitcost.tracing.strace import Call, descriptor_target

_LIBC = re.compile(r"/libc\.so|/lib(c|pthread|rt)-2\.\d+\.so$")
"""Before 2.34, glibc was several files that were named by version."""
THREAD_STACK = MIB
"""A derived manifest gives each thread this stack, in place of the host's 8 MB."""
_MOST_BRK = 256 * KIB
"""This is Gramine's default. Beyond it, malloc maps its heap a megabyte at a time."""
ARENA = 64 * MIB
"""glibc's malloc reserves this much for a thread. To align it, malloc first maps twice as much."""
_ARENA_FLAGS = "PROT_NONE, MAP_PRIVATE|MAP_ANONYMOUS|MAP_NORESERVE"
_NUMBER = re.compile(r"0x[0-9a-f]{1,16}|\b\d{1,20}\b|NULL", re.ASCII)


def numbers_of(arguments: str) -> list[int]:
    """Return the first three numbers among the arguments of a call."""
    words = _NUMBER.findall(arguments)[:3]
    values = [0 if w == "NULL" else int(w, 16 if "x" in w else 10) for w in words]
    return [*values, 0, 0, 0][:3]


def is_lazy(call: Call, length: int) -> bool:
    """Return whether EDMM adds a mapping's pages only on use, which it never does for an arena."""
    return "MAP_NORESERVE" in call.arguments and length not in (ARENA, 2 * ARENA)


class MappedSegment(NamedTuple):
    """Describes a part of a program that exec maps. `stored` bytes of it come from the file."""

    offset: int
    stored: int
    length: int
    writable: bool
    fixed_end: int
    """This is its last address, or 0 if it can be loaded anywhere."""


def segments(path: str) -> list[MappedSegment]:
    """Return the parts of a program that exec maps, or nothing if the file is no program."""
    try:
        with open(path, "rb") as stream:
            program = ELFFile(stream)
            return [
                MappedSegment(
                    s["p_offset"],
                    s["p_filesz"],
                    s["p_memsz"],
                    s["p_flags"] & P_FLAGS.PF_W > 0,
                    s["p_vaddr"] + s["p_memsz"] if program["e_type"] == "ET_EXEC" else 0,
                )
                for s in program.iter_segments("PT_LOAD")
            ]
    except (OSError, ELFError):
        return []


Kind = Literal["private", "reserved", "arena", "file"]
"""In a fork, Gramine maps read-only files again and copies the rest."""


@dataclass
class AddressSpace:
    """Adds up the sizes of mappings. It keeps their addresses only to follow their removal."""

    sizes: Counter[Kind] = field(default_factory=Counter)
    brk: int = 0
    heap: int = 0
    regions: dict[int, tuple[int, int, Kind]] = field(default_factory=dict)
    """Maps each start address to the length, the length that we count, and the kind."""
    libraries: list[tuple[int, int, str]] = field(default_factory=list)
    library_data: int = 0
    """This many bytes of the mapped files are writable."""
    arena_owners: frozenset[int] = frozenset()
    """These threads have mapped an arena."""
    filled: Counter[int] = field(default_factory=Counter)
    """Maps the address of each arena to the bytes of it that are in use."""

    def copy(self) -> "AddressSpace":
        """Return the address space of a forked child."""
        return replace(
            self,
            sizes=self.sizes.copy(),
            regions=dict(self.regions),
            libraries=[*self.libraries],
            filled=self.filled.copy(),
        )

    @property
    def reserved(self) -> int:
        """This many bytes are only reserved, by malloc or by the program."""
        return self.sizes["reserved"] + self.sizes["arena"]

    def _is_arena(self, start: int) -> bool:
        return start in self.regions and self.regions[start][2] == "arena"

    def protect(self, call: Call) -> None:
        """Follow a successful mprotect, with which malloc grows within an arena."""
        start, length, _ = numbers_of(call.arguments)
        if "PROT_WRITE" in call.arguments and self._is_arena(base := start - start % ARENA):
            self.filled[base] = max(self.filled[base], start + length - base)

    @property
    def copied(self) -> int:
        """Gramine sends this many bytes to a child, besides reserved memory and the stack."""
        spare = -max(0, self.heap - _MOST_BRK) % MIB
        return self.sizes["private"] + self.library_data + spare

    def library_at(self, address: int) -> str | None:
        """Return the library other than libc whose code is at `address`."""
        return next((name for low, high, name in self.libraries if low <= address < high), None)

    def _add(self, start: int, length: int, counted: int, kind: Kind) -> int:
        self.regions[start] = (length, counted, kind)
        self.sizes[kind] += counted
        return counted

    def _remove(self, start: int, length: int) -> None:
        base = start
        if base not in self.regions:  # trimming the end of a region, as allocators do to align it
            inside = (
                low for low, (n, _, _) in reversed(self.regions.items()) if low < start < low + n
            )
            base = next(inside, start)
        old, counted, kind = self.regions.pop(base, (0, 0, "private"))
        self.sizes[kind] -= counted
        self.filled.pop(start, None)
        for low, high in ((base, start), (start + length, base + old)):
            if high > low:
                self._add(low, high - low, min(counted, high - low), kind)

    def apply(self, call: Call, result: int) -> int:
        """Follow a successful brk, mmap, mremap or munmap, and return the bytes newly mapped."""
        start, length, new_length = (-(-n // PAGE) * PAGE for n in numbers_of(call.arguments))
        if call.name == "brk":
            grown = result - (self.brk or result)
            self.brk, self.heap = result, self.heap + grown
            self.sizes["private"] += grown
            return max(grown, 0)
        if call.name != "mmap":
            self._remove(start, length)
            if call.name == "munmap":
                return 0
            return self._add(result, new_length, new_length, "private")
        flags, name = call.arguments.partition("<")[0], descriptor_target(call.arguments)
        if "PROT_EXEC" in flags and name and not _LIBC.search(name):
            self.libraries.append((result, result + length, name))
        if "MAP_FIXED" in flags:
            if "MAP_DENYWRITE" in flags and "PROT_WRITE" in flags:
                self.library_data += length
            return 0
        if "MAP_STACK" in flags:
            return self._add(result, length, min(length, THREAD_STACK), "private")
        beside_one = length == ARENA and self._is_arena(start - ARENA)
        if _ARENA_FLAGS in flags and (beside_one or (start, length) == (0, 2 * ARENA)):
            self.arena_owners |= {call.tid}
            return self._add(result, length, length, "arena")
        if "PROT_NONE" in flags or "MAP_NORESERVE" in flags:
            return self._add(result, length, length, "reserved")
        return self._add(result, length, length, "file" if name else "private")
