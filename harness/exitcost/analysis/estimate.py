"""Predicting exits and time from a native trace. docs/estimate.md gives the model and its error."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from exitcost.analysis.facts import Protection, file_uses, trusted_chunks
from exitcost.analysis.syscalls import dispensable, troublesome
from exitcost.emulation.counts import Counts
from exitcost.emulation.profile import Profile
from exitcost.host.machine import usable_cores
from exitcost.manifests import settings as keys
from exitcost.manifests.checks import SLOT_BYTES, Refused, enclave_size
from exitcost.manifests.derived import memory_needed, safe_size
from exitcost.manifests.files import python_sources
from exitcost.manifests.settings import Settings
from exitcost.running.diagnose import TOO_SMALL
from exitcost.support.sizes import MIB, PAGE, parse_size
from exitcost.tracing.footprint import Footprint

# Fitted on the Madagascar programs, Redis and the probes. Times scale with `host_slowness`.
START_OCALLS, FORK_OCALLS, EXEC_OCALLS, THREAD_OCALLS, PIPE_OCALLS = 255, 580, 10, 45, 40
START_S, FORK_S = 0.11, 0.08
HASH_NS_PER_BYTE = 9.0
TRUSTED_READ_US = 150.0
ENCRYPT_NS_PER_BYTE = 35.0
PIPE_NS_PER_BYTE = 45.0
ZERO_NS_PER_BYTE = 0.1
PYTHON_NS_PER_BYTE = 300.0
SYSCALL_US = 0.8
RAW_SYSCALL_US = 8.0
EXITLESS_US = 1.5
LIBRARY_OS_TOUCHES = 2 * MIB
SPREAD = 1.5
"""The range is the added time divided and multiplied by this."""

_ONE_OCALL = {
    "poll": ("poll", "ppoll", "select", "pselect6", "epoll_wait", "epoll_pwait"),
    "futex": ("nanosleep", "clock_nanosleep", "wait4", "waitid"),
    "sched_yield": ("sched_yield",),
    "other": (
        *("fsync", "fdatasync", "ftruncate", "fchmod", "rename", "renameat", "renameat2", "unlink"),
        *("unlinkat", "mkdir", "mkdirat", "rmdir", "socket", "bind", "listen", "connect", "accept"),
        *("accept4", "setsockopt", "shutdown", "getdents64", "tgkill", "sched_setaffinity"),
    ),
}
_NEVER_EXITLESS = ("futex", "sched_yield")


@dataclass(frozen=True)
class Estimate:
    """The figures of an estimated row."""

    wall_s: float
    startup_s: float
    counts: Counts
    warnings: list[str]
    details: dict[str, Any]


def file_seconds(facts: Mapping[str, Any]) -> float:
    """The time that Gramine spends hashing and encrypting files."""
    ns = facts["hashed_bytes"] * HASH_NS_PER_BYTE + facts["encrypted_bytes"] * ENCRYPT_NS_PER_BYTE
    ns += facts["trusted_reads"] * TRUSTED_READ_US * 1000
    return float(ns / 1e9 * facts["host_slowness"])


def _fork_bytes(footprint: Footprint, settings: Settings) -> int:
    events = footprint.timed.events
    return events["fork_bytes"] + events["fork"] * parse_size(settings.get(keys.STACK, "256K"))


def _ocalls(footprint: Footprint, protection: Protection, settings: Settings) -> Counter[str]:
    events, calls = footprint.timed.events, footprint.timed.calls
    ocalls: dict[str, float] = {
        kind: sum(calls[n] for n in names) for kind, names in _ONE_OCALL.items()
    }
    ocalls["futex"] += events["futex_wait"] + events["futex_wake"]
    ocalls["start"] = 0 if footprint.load else START_OCALLS
    ocalls["start"] += EXEC_OCALLS * events["exec"] + THREAD_OCALLS * events["thread"]
    ocalls["open"] = 3 * events["lookup"] + events["lookup_failed"] + 2 * events["open"]
    ocalls["recv"], ocalls["send"] = events["socket_read"], events["socket_write"]
    ocalls["read"], ocalls["write"] = events["stream_read"], events["stream_write"]
    ocalls["pipe"] = 3 * events["pipe_record"] + PIPE_OCALLS * (calls["pipe"] + calls["pipe2"])
    ocalls["fork"] = FORK_OCALLS * events["fork"] + 3 * _fork_bytes(footprint, settings) / PAGE
    for path, use in file_uses(footprint, settings).items():
        if path in protection.trusted:
            ocalls["read"] += trusted_chunks(path, use)[0]
        elif path in protection.encrypted:
            ocalls["read"] += (use.read_bytes + use.mapped_bytes) / PAGE
            ocalls["write"] += use.written_bytes / PAGE
        else:
            ocalls["read"] += use.reads + use.maps
            ocalls["write"] += use.writes
    return +Counter({kind: round(count) for kind, count in ocalls.items()})


def _touched_pages(footprint: Footprint, settings: Settings) -> int:
    """Gramine zeroes each mapping, so all that is mapped is touched."""
    stack = parse_size(settings.get(keys.STACK, "256K"))
    events = footprint.timed.events
    if footprint.load:
        return min(events["mapped_bytes"], footprint.memory) // PAGE
    mapped = min(footprint.memory, memory_needed(footprint))
    mapped -= footprint.reserved if settings.get(keys.EDMM) else 0
    own = (LIBRARY_OS_TOUCHES + stack) * (1 + events["fork"])
    return max(0, mapped + own + events["fork_bytes"]) // PAGE


def _check_fit(footprint: Footprint, settings: Settings, profile: Profile) -> None:
    if settings.get(keys.EDMM) and not profile.edmm:
        raise Refused(f"the profile {profile.name} has no EDMM; turn {keys.EDMM} off")
    if enclave_size(settings) < memory_needed(footprint) - 8 * MIB:
        raise Refused(TOO_SMALL)
    if not settings.get(keys.EDMM) and settings[keys.MAX_THREADS] < footprint.threads + 2:
        raise Refused(f"too few threads; raise {keys.MAX_THREADS} to {footprint.threads + 3}")


def _warnings(footprint: Footprint, profile: Profile) -> list[str]:
    lacking = troublesome(footprint.whole.calls)
    found = {
        f"The program calls {', '.join(lacking)}, which Gramine lacks.": lacking,
        "The program maps more than the EPC holds. Paging is not in the estimate, and can cost "
        "many times more.": profile.epc_size
        and footprint.memory - footprint.reserved > profile.epc_size,
        "On this profile each clock read is an exit, unseen by a trace.": not profile.fast_clock,
    }
    return [text for text, applies in found.items() if applies]


def estimate(
    footprint: Footprint,
    protection: Protection,
    settings: Settings,
    profile: Profile,
    native_s: float,
    facts: Mapping[str, Any],
) -> Estimate:
    """Native time, plus Gramine's own work, plus the profile's price for each SGX operation."""
    _check_fit(footprint, settings, profile)
    cost, events, server = profile.cost_us, footprint.timed.events, footprint.load is not None
    size, edmm, slow = enclave_size(settings), settings.get(keys.EDMM), facts["host_slowness"]
    ocalls = _ocalls(footprint, protection, settings)
    total = ocalls.total()
    if settings.get(keys.RPC_THREADS):
        ocalls = Counter({kind: ocalls[kind] for kind in _NEVER_EXITLESS})
    exits, raw, touched = ocalls.total(), events["raw_syscall"], _touched_pages(footprint, settings)

    measured = (settings[keys.MAX_THREADS] * SLOT_BYTES + MIB) // PAGE
    added = measured if edmm else size // PAGE
    paging = bool(profile.epc_size and size > profile.epc_size and not edmm)
    touch_us = cost.edmm_add if edmm else cost.first_touch + cost.page_swap * paging
    enclave_s = (added * (cost.add_page + cost.remove_page) + measured * cost.measure_page) / 1e6
    enclave_s += START_S * slow
    if settings.get(keys.PREHEAT):
        enclave_s, touched = enclave_s + added * touch_us / 1e6, 0
    sources = () if server else python_sources(footprint)
    software_ns = (
        (events["pipe_bytes"] + _fork_bytes(footprint, settings)) * PIPE_NS_PER_BYTE
        + events["mapped_bytes"] * ZERO_NS_PER_BYTE
        + sum(os.path.getsize(path) for path in sources if os.path.isfile(path))
        * PYTHON_NS_PER_BYTE
        + 1000
        * (facts["syscalls"] * SYSCALL_US + raw * RAW_SYSCALL_US + (total - exits) * EXITLESS_US)
    )
    hardware_us = (exits + raw) * cost.transition + raw * cost.aex + touched * touch_us
    added_s = software_ns / 1e9 * slow + file_seconds(facts) + hardware_us / 1e6
    added_s += enclave_s * (not server) + (enclave_s + FORK_S * slow) * events["fork"]

    warnings = _warnings(footprint, profile)
    crowded = settings.get(keys.RPC_THREADS) and usable_cores() < 2 * footprint.threads + 2
    if crowded:
        warnings.append("Exitless is estimated for a machine with cores to spare, unlike this one.")
    causes = {
        "timer": round(profile.timer_hz * (native_s + added_s - (0 if server else enclave_s))),
        "edmm" if edmm else "first_touch": touched,
        "syscall": raw,
    }
    counts = {
        "eenter": exits + raw + events["thread"] + (0 if server else 5 * (1 + events["fork"])),
        "eexit": exits,
        "aex": sum(causes.values()),
        "aex_by_cause": causes,
        "ocalls": dict(ocalls.most_common()),
        "pages_added": added * (events["fork"] + (not server)),
        "pages_swapped": touched * paging,
        "edmm_added": touched if edmm else 0,
        "processes": events["fork"] + (not server),
    }
    details = {
        "range_s": (native_s + added_s / SPREAD, native_s + added_s * SPREAD),
        "min_enclave_size": safe_size(footprint),
        "min_threads": footprint.threads + 3,
        "unsupported_syscalls": troublesome(footprint.whole.calls),
        "dispensable_syscalls": dispensable(footprint.whole.calls),
    }
    libc_s = 2 * 3 * MIB * HASH_NS_PER_BYTE / 1e9 * slow
    return Estimate(native_s + added_s, enclave_s + libc_s, counts, warnings, details)
