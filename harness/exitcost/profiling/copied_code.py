"""Gramine copies code into anonymous memory, where perf cannot name it. We tell it by its bytes."""

import re
from collections.abc import Iterable
from pathlib import Path

import psutil

from exitcost.profiling.stacks.perf_data import Mapped
from exitcost.profiling.stacks.perf_samples import Image
from exitcost.support.elf import is_elf
from exitcost.support.sizes import PAGE

_ANONYMOUS_CODE = re.compile(rb"^(\w+)-(\w+) r-x. \S+ \S+ \d+ *(?:/dev/zero .deleted.)?$", re.M)


class CopiedCode:
    """Looks in running processes for the code of `files`."""

    def __init__(self, files: Iterable[str]) -> None:
        self._first_pages: dict[bytes, tuple[str, int]] = {}
        self._found: dict[tuple[int, int], dict[int, tuple[str, int] | None]] = {}
        for path in filter(is_elf, files):
            image = Image(path)
            for start in (s.offset // PAGE * PAGE for s in image.segments if s.is_code):
                page = image.data[start : start + PAGE].ljust(PAGE, b"\0")
                self._first_pages.setdefault(page, (path, start))

    def look(self, process: psutil.Process) -> None:
        """Its memory is read only where it has new code."""
        pid = process.pid
        for first, last in _ANONYMOUS_CODE.findall(Path(f"/proc/{pid}/maps").read_bytes()):
            start, end = int(first, 16), int(last, 16)
            by_length = self._found.setdefault((pid, start), {})
            if end - start not in by_length:
                with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
                    memory.seek(start)
                    by_length[end - start] = self._first_pages.get(memory.read(PAGE))

    def identify(self, mapping: Mapped) -> Mapped:
        """A linker maps a whole library before it cuts that to size, so the length may differ."""
        seen = self._found.get((mapping.pid, mapping.start), {})
        found = seen.get(mapping.length) or next((f for f in seen.values() if f), None)
        return mapping._replace(path=found[0], offset=found[1]) if found else mapping
