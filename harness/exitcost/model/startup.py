"""What it takes to build an enclave and start a program that does nothing."""

from exitcost.core.counts import Counts, Facts
from exitcost.core.settings import Settings
from exitcost.model.costs import added_seconds
from exitcost.model.machine_profile import MachineProfile
from exitcost.support.sizes import KIB, MIB, PAGE

SLOT_BYTES = 360 * KIB
"""The stacks and control pages of one thread slot."""
_LIBC_HASHED = 6 * MIB


def enclave_pages(
    settings: Settings, profile: MachineProfile, enclaves: int, touched: int
) -> Counts:
    """Count the page operations of building `enclaves`, whose programs touch `touched` pages."""
    measured = enclaves * ((settings.max_threads * SLOT_BYTES + MIB) // PAGE)
    added = measured if settings.edmm else enclaves * (settings.enclave_size // PAGE)
    touched = added if settings.preheat else touched
    pages = Counts(
        aex_by_cause={"edmm" if settings.edmm else "first_touch": touched},
        pages_added=added,
        pages_measured=measured,
        pages_evicted=0,
        pages_swapped=0,
        edmm_added=touched if settings.edmm else 0,
    )
    if settings.edmm or not 0 < profile.epc_size < settings.enclave_size:
        return pages
    evicted = max(0, added - enclaves * profile.epc_size // PAGE)
    return pages.model_copy(update={"pages_evicted": evicted, "pages_swapped": touched})


def startup_seconds(settings: Settings, profile: MachineProfile, host_slowness: float = 1) -> float:
    """Return the time to start one enclave."""
    idle = Facts(hashed_bytes=_LIBC_HASHED, host_slowness=host_slowness)
    return added_seconds(enclave_pages(settings, profile, 1, 0), idle, profile.cost_us)
