"""Estimates exits and time from a trace. docs/methods/estimate.md gives the model and its error."""

from collections import Counter

from exitcost.core import settings as keys
from exitcost.core.counts import Facts
from exitcost.core.failure import TOO_SMALL, FailureKind, Refused
from exitcost.core.settings import Settings
from exitcost.core.terms import Evidence
from exitcost.estimation.facts import arenas_spared
from exitcost.estimation.ocalls import count_ocalls
from exitcost.host.gramine import NEWEST
from exitcost.host.machine import usable_cores
from exitcost.manifests.checks import check_enclave
from exitcost.manifests.sizing import LARGEST_ENCLAVE, memory_needed, safe_size, stack_hazard
from exitcost.manifests.source import Protection
from exitcost.model.costs import added_seconds, enclaves_built, overlapped_seconds
from exitcost.model.machine_profile import MachineProfile
from exitcost.model.startup import enclave_pages, startup_seconds
from exitcost.results.runs import EstimateDetails, Outcome
from exitcost.support.sizes import MIB, PAGE
from exitcost.tracing.footprint import Footprint
from exitcost.tracing.memory import ARENA
from exitcost.tracing.syscalls import dispensable, troublesome

_LIBRARY_OS_TOUCHES = 2 * MIB
_LIBRARY_OS_CHANGES = 6 * MIB
SPREAD = 1.5
"""The range is the added time divided and multiplied by this."""

_NEVER_EXITLESS = ("futex", "sched_yield")


def _checkpoint_bytes(footprint: Footprint, settings: Settings) -> int:
    """Return what Gramine maps to fork: 64 MB, halved until it fits with room to spare."""
    size = 64 * MIB
    while size > MIB and 1.75 * size > settings.enclave_size - footprint.memory:
        size //= 2
    return size


def _touched_pages(footprint: Footprint, settings: Settings, facts: Facts) -> int:
    """Count first touches. Gramine zeroes each mapping, and reuses pages unless EDMM is on."""
    events, checkpoint = footprint.timed.events, _checkpoint_bytes(footprint, settings)
    own = (_LIBRARY_OS_TOUCHES + settings.stack_size) * enclaves_built(facts)
    if settings.edmm:
        mapped = max(0, facts.mapped_bytes - events["lazy_bytes"]) + events["remapped_bytes"]
        return (own + mapped + events["fork"] * checkpoint) // PAGE
    touched = own + facts.peak_bytes + events["parent"] * checkpoint
    return min(touched, settings.enclave_size * (1 + events["fork"])) // PAGE


def _changed_pages(footprint: Footprint, settings: Settings, enclaves: int) -> int:
    """Count the pages that EDMM restricts or removes."""
    events, checkpoint = footprint.timed.events, _checkpoint_bytes(footprint, settings)
    own = _LIBRARY_OS_CHANGES * enclaves
    # Each arena is mapped at twice its size with no access, and half of that is unmapped.
    changed = max(0, events["changed_bytes"] - 3 * ARENA * arenas_spared(footprint, settings))
    return (own + changed + events["fork"] * checkpoint) // PAGE


def _check_fit(footprint: Footprint, settings: Settings, profile: MachineProfile) -> None:
    check_enclave(settings, NEWEST, stats=True)
    if settings.edmm and not profile.edmm:
        raise Refused(
            f"the profile {profile.name} has no EDMM; turn {keys.EDMM} off", FailureKind.EDMM
        )
    if settings.enclave_size < memory_needed(footprint) - 8 * MIB:
        raise Refused(TOO_SMALL, FailureKind.MEMORY)
    if not settings.edmm and settings.max_threads < footprint.threads + 2:
        raise Refused(
            f"too few threads; raise {keys.MAX_THREADS} to {footprint.threads + 3}",
            FailureKind.THREADS,
        )


def _warnings(footprint: Footprint, settings: Settings, profile: MachineProfile) -> list[str]:
    lacking = troublesome(footprint.whole.calls)
    crowded = settings.rpc_threads and usable_cores() < 2 * footprint.threads + 2
    found = {
        f"The program calls {', '.join(lacking)}, which Gramine lacks.": lacking,
        "The program makes semaphores for several processes, which Gramine lacks.": (
            footprint.whole.events["semaphore"]
        ),
        "The program reserves more addresses than any enclave has, and runs only if it can do "
        "with fewer.": footprint.largest_reserved >= LARGEST_ENCLAVE,
        "The program maps more than the EPC holds. Paging is not in the estimate, and can cost "
        "many times more.": profile.epc_size
        and footprint.memory - footprint.reserved > profile.epc_size,
        "With EDMM, pages of memory that is only set aside are added as they are used, unseen by "
        "a trace.": settings.edmm and footprint.whole.events["lazy_bytes"],
        "On this profile each clock read is an exit, unseen by a trace.": not profile.fast_clock,
        "Exitless is estimated for a machine with cores to spare, unlike this one.": crowded,
    }
    hazard = stack_hazard(footprint, settings.enclave_size)
    return [text for text, applies in found.items() if applies] + hazard


def estimate(
    footprint: Footprint,
    protection: Protection,
    settings: Settings,
    profile: MachineProfile,
    native_s: float,
    facts: Facts,
    cores: float = 1,
) -> Outcome:
    """Return the counts that the trace implies, and the native time plus their price.

    The native run kept `cores` busy. Raise `Refused` if the program would not fit these settings.
    """
    if settings.entries(keys.FAST_LOAD):
        raise Refused(f"the model has no figures for {keys.FAST_LOAD}; install Gramine to time it")
    _check_fit(footprint, settings, profile)
    ocalls = every = count_ocalls(footprint, protection, settings, facts)
    if settings.rpc_threads:
        ocalls = Counter({kind: ocalls[kind] for kind in _NEVER_EXITLESS})
    exits, enclaves = ocalls.total(), enclaves_built(facts)
    touched = _touched_pages(footprint, settings, facts)
    pages = enclave_pages(settings, profile, enclaves, touched)
    causes = pages.aex_by_cause | {"syscall": facts.raw_syscalls}
    calls = {
        "eenter": exits + facts.raw_syscalls + facts.threads_started + 5 * enclaves,
        "eexit": exits,
        "ocalls": dict(ocalls.most_common()),
        "exitless_calls": every.total() - exits,
        "aex_by_cause": causes,
        "processes": enclaves,
        "edmm_changed": _changed_pages(footprint, settings, enclaves) if settings.edmm else 0,
    }
    added_s = added_seconds(pages.model_copy(update=calls), facts, profile.cost_us)
    startup_s = startup_seconds(settings, profile, facts.host_slowness)
    running_s = native_s + added_s
    if not facts.server:
        running_s = max(0.0, running_s - startup_s)
    causes["timer"] = round(profile.timer_hz * running_s)
    counts = pages.model_copy(update=calls | {"aex": sum(causes.values())})
    added_s = added_seconds(counts, facts, profile.cost_us) - overlapped_seconds(facts, cores)
    return Outcome(
        wall_s=native_s + added_s,
        startup_s=startup_s,
        counts=counts,
        counts_evidence=Evidence.ESTIMATED,
        warnings=_warnings(footprint, settings, profile),
        estimate=EstimateDetails(
            range_s=(native_s + added_s / SPREAD, native_s + added_s * SPREAD),
            min_enclave_size=safe_size(footprint),
            min_threads=footprint.threads + 3,
            unsupported_syscalls=troublesome(footprint.whole.calls),
            dispensable_syscalls=dispensable(footprint.whole.calls),
        ),
    )
