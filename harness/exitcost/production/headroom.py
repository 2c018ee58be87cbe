"""A shipped enclave gets more memory, threads and descriptors than its trace needed."""

from exitcost.core import settings as keys
from exitcost.core.settings import Settings, Value
from exitcost.manifests.sizing import GRAMINE_SLOTS, safe_size, thread_slots
from exitcost.model.startup import SLOT_BYTES
from exitcost.support.files import is_within
from exitcost.support.sizes import GIB, format_size, power_of_two
from exitcost.tracing.footprint import Footprint, Headroom
from exitcost.tracing.memory import THREAD_STACK

GROWTH = 10
"""The enclave has room for this many times the traced memory."""
_FEWEST_THREADS, _MOST_THREADS = 128, 2048
_FEWEST_DESCRIPTORS = 4096
_MOST_WITHOUT_EDMM = 2 * GIB
"""Without EDMM, spare memory is real memory that each process fills as it starts."""


def with_headroom(footprint: Footprint, *, edmm: bool) -> Footprint:
    """Return the footprint with its headroom, which every size that is derived from it includes."""
    temporary = sum(  # They may be in tmpfs, which is enclave memory.
        use.written_bytes
        for path, use in footprint.whole.files.items()
        if any(is_within(path, folder) for folder in footprint.temporary_folders)
    )
    memory = (GROWTH - 1) * footprint.used + GROWTH * temporary
    largest = GROWTH * footprint.largest
    if not edmm:
        memory, largest = min(memory, _MOST_WITHOUT_EDMM), min(largest, _MOST_WITHOUT_EDMM)
    threads = min(max(_FEWEST_THREADS, power_of_two(4 * footprint.threads)), _MOST_THREADS)
    room = Headroom(memory=memory + threads * THREAD_STACK, largest=largest, threads=threads)
    return footprint.model_copy(update={"headroom": room})


def roomy_settings(footprint: Footprint, version: tuple[int, int], *, edmm: bool) -> Settings:
    """Return the settings for headroom, apart from the enclave's size and its thread slots."""
    settings: dict[str, Value] = {}
    if edmm:
        settings[keys.EDMM] = True
    if version >= (1, 8):
        wanted = power_of_two(4 * footprint.descriptors)
        settings[keys.FILE_LIMIT] = max(_FEWEST_DESCRIPTORS, wanted)
    return Settings(settings)


def with_affordable_slots(settings: Settings, footprint: Footprint) -> Settings:
    """Keep spare thread slots from crowding the program out of a size that the user chose."""
    if settings.max_threads != thread_slots(footprint):
        return settings
    if settings.enclave_size >= safe_size(footprint, one_arena=True):
        return settings
    needed = thread_slots(footprint.model_copy(update={"headroom": Headroom()}))
    affordable = max(needed, settings.enclave_size // 8 // SLOT_BYTES)
    return settings | {keys.MAX_THREADS: min(settings.max_threads, affordable)}


def stated_headroom(settings: Settings, footprint: Footprint) -> str:
    """Say in a few sentences how far a run may exceed the traced one under these settings."""
    size, room = format_size(settings.enclave_size), footprint.headroom
    threads = min(room.threads, settings.max_threads - GRAMINE_SLOTS)
    times = min(GROWTH, 1 + (room.memory - room.threads * THREAD_STACK) // max(1, footprint.used))
    if settings.enclave_size < safe_size(footprint, one_arena=True):
        text = f"The enclave has the size that you chose, {size}, which may leave no headroom."
    elif times < 2:
        spare = format_size(_MOST_WITHOUT_EDMM)
        text = f"The enclave of {size} has room for {spare} more memory and {threads} threads."
    else:
        text = (
            f"The enclave of {size} has room for {times} times the traced memory and for "
            f"{threads} threads."
        )
    text += " For more, give make an ENCLAVE_SIZE."
    if settings.edmm:
        text += f" It uses EDMM, which needs SGX2; --set {keys.EDMM}=false does without."
    return text
