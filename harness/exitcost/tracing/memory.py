"""Following one traced process's address space, since an enclave must hold all of it."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from exitcost.support.sizes import MIB, PAGE
from exitcost.tracing.strace import Call, descriptor_target

THREAD_STACK = MIB
"""What a derived manifest gives each thread, in place of the host's 8 MB."""
_NUMBER = re.compile(r"0x[0-9a-f]{1,16}|\b\d{1,20}\b|NULL", re.ASCII)


def _numbers(arguments: str) -> list[int]:
    words = _NUMBER.findall(arguments)[:3]
    values = [0 if w == "NULL" else int(w, 16 if "x" in w else 10) for w in words]
    return [*values, 0, 0, 0][:3]


Kind = Literal["private", "reserved", "file"]
"""Gramine copies only private memory in a fork, and maps read-only files again."""


@dataclass
class AddressSpace:
    """Sizes only: where each mapping lies matters just enough to undo it."""

    sizes: Counter[Kind] = field(default_factory=Counter)
    brk: int = 0
    regions: dict[int, tuple[int, int, Kind]] = field(default_factory=dict)
    """Start to (length, the length that we count, kind)."""
    libraries: list[tuple[int, int, str]] = field(default_factory=list)

    def copy(self) -> "AddressSpace":
        """The address space of a forked child."""
        return AddressSpace(self.sizes.copy(), self.brk, dict(self.regions), list(self.libraries))

    def library_at(self, address: int) -> str | None:
        """The library other than libc whose code is at `address`."""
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
        for low, high in ((base, start), (start + length, base + old)):
            if high > low:
                self._add(low, high - low, min(counted, high - low), kind)

    def apply(self, call: Call, result: int) -> int:
        """Follow a successful brk, mmap, mremap or munmap. Returns the bytes newly mapped."""
        start, length, new_length = (-(-n // PAGE) * PAGE for n in _numbers(call.arguments))
        if call.name == "brk":
            grown = result - (self.brk or result)
            self.brk = result
            self.sizes["private"] += grown
            return max(grown, 0)
        if call.name != "mmap":
            self._remove(start, length)
            return (
                self._add(result, new_length, new_length, "private") if call.name == "mremap" else 0
            )
        flags, name = call.arguments.partition("<")[0], descriptor_target(call.arguments)
        if "PROT_EXEC" in flags and name and "/libc.so" not in name:
            self.libraries.append((result, result + length, name))
        if "MAP_FIXED" in flags:
            return 0
        if "MAP_STACK" in flags:
            return self._add(result, length, min(length, THREAD_STACK), "private")
        if "PROT_NONE" in flags or "MAP_NORESERVE" in flags:
            return self._add(result, length, length, "reserved")
        return self._add(result, length, length, "file" if name else "private")
