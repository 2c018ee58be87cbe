"""With EDMM each page is added, restricted and removed on its own. This module counts them."""

from collections import Counter

from exitcost.support.sizes import PAGE
from exitcost.tracing.memory import THREAD_STACK, is_lazy, numbers_of
from exitcost.tracing.strace import Call

CHANGING_CALLS = {"mmap", "mremap", "munmap", "mprotect"}
_MOST_REMEMBERED = 64


class PageChanges:
    """Remembers the latest mappings whose pages an enclave does not get: lazy ones and stacks."""

    def __init__(self) -> None:
        self._unbacked: dict[int, int] = {}

    def _backed_bytes(self, start: int, length: int) -> int:
        within = (low <= start < low + size for low, size in self._unbacked.items())
        return 0 if any(within) else length

    def _mapped(self, call: Call, start: int, length: int) -> Counter[str]:
        flags = call.arguments.partition("<")[0]
        fixed, lazy, stack = "MAP_FIXED" in flags, is_lazy(call, length), "MAP_STACK" in flags
        if (lazy or stack) and not fixed:
            self._unbacked[start] = length
            if len(self._unbacked) > _MOST_REMEMBERED:
                del self._unbacked[min(self._unbacked, key=self._unbacked.__getitem__)]
        if stack:  # mapped with no access, and then opened
            return Counter(changed_bytes=2 * min(length, THREAD_STACK))
        added = 0 if lazy else length
        changes = Counter[str]()
        if "PROT_WRITE" not in flags:  # pages are added as writable, and then restricted
            changes["changed_bytes"] += added
        if fixed:
            changes["changed_bytes"] += self._backed_bytes(start, length)
            changes["remapped_bytes"] += added
        return changes

    def of(self, call: Call, result: int) -> Counter[str]:
        """Count the bytes that a successful call changes or removes, and maps over others."""
        start, length, _ = (-(-n // PAGE) * PAGE for n in numbers_of(call.arguments))
        if call.name == "mmap":
            return self._mapped(call, result, length)
        changed = self._backed_bytes(start, length)
        if call.name != "mprotect" and self._unbacked.get(start) == length:
            del self._unbacked[start]
        return Counter(changed_bytes=changed)
