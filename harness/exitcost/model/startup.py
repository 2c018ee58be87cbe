"""What it takes to build an enclave and start a program that does nothing."""

from exitcost.core.counts import Counts, Facts
from exitcost.core.settings import Settings
from exitcost.model.machine_profile import MachineProfile
from exitcost.model.software import added_seconds
from exitcost.support.sizes import KIB, MIB, PAGE

SLOT_BYTES = 360 * KIB
"""The stacks and control pages of one thread slot."""
_LIBC_HASHED = 6 * MIB


def enclave_pages(
    settings: Settings, profile: MachineProfile, enclaves: int, touched: int
) -> Counts:
    """The page operations of building `enclaves`, whose programs touch `touched` pages in all."""
    measured = enclaves * ((settings.max_threads * SLOT_BYTES + MIB) // PAGE)
    added = measured if settings.edmm else enclaves * (settings.enclave_size // PAGE)
    touched = added if settings.preheat else touched
    swaps = 0 < profile.epc_size < settings.enclave_size and not settings.edmm
    return Counts(
        aex_by_cause={"edmm" if settings.edmm else "first_touch": touched},
        pages_added=added,
        pages_measured=measured,
        pages_evicted=max(0, added - enclaves * profile.epc_size // PAGE) * swaps,
        pages_swapped=touched * swaps,
        edmm_added=touched * settings.edmm,
    )


def startup_seconds(settings: Settings, profile: MachineProfile, host_slowness: float = 1) -> float:
    """For one enclave."""
    idle = Facts(hashed_bytes=_LIBC_HASHED, host_slowness=host_slowness)
    return added_seconds(enclave_pages(settings, profile, 1, 0), idle, profile.cost_us)
