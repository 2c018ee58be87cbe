"""This module derives the enclave's size and Gramine's limits from a footprint."""

import math
import os

from exitcost.core import settings as keys
from exitcost.core.settings import Settings
from exitcost.host.machine import memory_bytes
from exitcost.model.startup import SLOT_BYTES
from exitcost.support.sizes import GIB, MIB, format_size, power_of_two
from exitcost.tracing.footprint import Footprint
from exitcost.tracing.memory import ARENA, THREAD_STACK

MARGIN = 1.1
LIBRARY_OS_BYTES = 16 * MIB
LARGEST_ENCLAVE = 1024 * GIB
DEFAULT_FILE_LIMIT = 900
GRAMINE_SLOTS = 4
_BRK_GAP = 32 * MIB
_MOST_RESERVED = 3 * GIB // 2  # a runtime that sets aside more sizes itself by the enclave


def thread_slots(footprint: Footprint) -> int:
    """Return enough slots for Gramine's three helpers, and for threads that overlap more."""
    traced = min(footprint.whole.events["thread"] + 1, 2 * footprint.threads)
    return max(traced, footprint.headroom.threads) + GRAMINE_SLOTS


def file_limit(footprint: Footprint) -> int | None:
    """Return twice the descriptors that were open at once, or None if the default is enough."""
    wanted = 2 * footprint.descriptors
    return power_of_two(wanted) if wanted > DEFAULT_FILE_LIMIT else None


def _arenas(footprint: Footprint) -> int:
    """Count the malloc arenas worth having: no more threads than CPUs are in malloc at once."""
    return min(footprint.arenas, os.cpu_count() or 1)


def arena_limit(footprint: Footprint) -> dict[str, str]:
    """Return the variable that limits malloc to its main arena and those that have room."""
    return {"MALLOC_ARENA_MAX": str(_arenas(footprint) + 1)} if footprint.arenas else {}


def memory_needed(footprint: Footprint, most_reserved: int = _MOST_RESERVED) -> int:
    """Return the bytes that an enclave without EDMM must hold: all that is mapped, used or not.

    malloc's arenas are left out: without room for them a program still runs, if at a crawl.
    """
    own = THREAD_STACK + thread_slots(footprint) * SLOT_BYTES + LIBRARY_OS_BYTES
    return footprint.used + min(footprint.set_aside, most_reserved) + own


def _size_clear_of_stack(footprint: Footprint) -> int:
    """Return the least size in which a program with a fixed address never lies over its stack.

    Gramine first puts the stack anywhere above the lowest sixth of the heap, and then maps the
    program whatever is there.
    """
    if not footprint.fixed_end:
        return 0
    above_heap = thread_slots(footprint) * SLOT_BYTES + 2 * MIB
    return power_of_two(6 * (footprint.fixed_end + THREAD_STACK) + above_heap)


def stack_hazard(footprint: Footprint, size: int) -> list[str]:
    """Return a warning if an enclave of this size starts only by luck."""
    clear = _size_clear_of_stack(footprint)
    if size >= clear:
        return []
    return [
        f"Below {format_size(clear)}, Gramine at times puts the stack where this program must be "
        "loaded, and it crashes as it starts. A program that is linked with -pie has no such risk."
    ]


def _is_default_heap(footprint: Footprint) -> bool:
    """Recognise a JVM's default heap, a quarter of the memory, which shrinks with the enclave."""
    return math.isclose(4 * footprint.largest_reserved, memory_bytes(), rel_tol=0.01)


def safe_size(
    footprint: Footprint,
    saved: int = 0,
    *,
    one_arena: bool = False,
    most_reserved: int = _MOST_RESERVED,
) -> int:
    """Return a size with headroom, in which the largest mapping fits whatever the layout.

    Gramine splits the free space in three: it puts libraries at a random address, and the brk
    heap a random gap above the program. A thread that finds no gap of twice an arena tries again
    at every malloc, and each try zeroes 64 MB. The size needs `arena_limit`, or with `one_arena`
    MALLOC_ARENA_MAX=1.
    """
    arenas = 0 if one_arena else _arenas(footprint)
    reserved = min(footprint.largest_reserved, most_reserved) - max(0, saved)
    largest = max(footprint.largest, footprint.headroom.largest, reserved)
    if arenas:
        largest = max(largest, 2 * ARENA)
    wasted = largest + min(largest, _BRK_GAP)
    needed = (memory_needed(footprint, most_reserved) + footprint.headroom.memory - saved) * MARGIN
    size = max(power_of_two(needed + 2 * ARENA * arenas + wasted), _size_clear_of_stack(footprint))
    if most_reserved < footprint.largest_reserved < size and not _is_default_heap(footprint):
        # It would fit in some layouts, so one good run could hide that it fails in others.
        whole = max(footprint.set_aside, footprint.largest_reserved)
        return safe_size(footprint, saved, one_arena=one_arena, most_reserved=whole)
    return size


def fitted_sizes(footprint: Footprint) -> Settings:
    """Return the settings for the enclave's size and its thread slots."""
    size = format_size(safe_size(footprint))
    return Settings({keys.ENCLAVE_SIZE: size, keys.MAX_THREADS: thread_slots(footprint)})
