"""Reading the emulator's counters, which harness/c/emulator/counters.c writes."""

import struct
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from exitcost.core.counts import Counts
from exitcost.support.sizes import PAGE

AEX_CAUSES = ("timer", "first_touch", "syscall", "paging", "edmm", "signal", "fault")
WARNINGS = {
    "warn_cpu_features": "The manifest disables a CPU feature, which the emulator cannot hide: "
    "the program still sees and uses it.",
    "warn_mapping_limit": "The host ran out of memory mappings, so first touch and paging were "
    "not counted to the end. Raise the sysctl vm.max_map_count.",
    "warn_edmm_paging": "The enclave outgrew the EPC, and paging is not emulated with EDMM: "
    "hardware would be slower.",
    "warn_attestation": "Attestation is emulated: quotes are signed under a test root that no real "
    "verifier accepts, and the time of a real quote is not modelled.",
    "trapping": "The emulator does not recognise this loader and trapped every transition, which "
    "can cost more than the profile says.",
}

_OCALL_KINDS = 64
_OCALLS = """exit mmap munmap cpuid open close read write pread pwrite fstat fionread fsetnonblock
    fchmod fsync ftruncate mkdir getdents resume_thread sched_setaffinity sched_getaffinity
    clone_thread create_process futex socket bind listen listen accept connect connect recv send
    setsockopt shutdown gettime sched_yield poll rename delete debug debug debug eventfd"""
_NAMES = _OCALLS.split()


def _ocall_name(number: int, used_edmm: bool) -> str:
    """Gramine 1.4 to 1.9 agree up to eventfd; ioctl and the EDMM calls follow, and have moved."""
    if number < len(_NAMES):
        return _NAMES[number]
    return "edmm" if used_edmm and number > len(_NAMES) else "ioctl"


def read_counters(folder: Path) -> Counter[str]:
    """Return the raw counters at this moment, summed over processes."""
    total: Counter[str] = Counter()
    for path in folder.glob("counts-*"):
        data = path.read_bytes()
        names = data[:PAGE].rstrip(b"\0").decode().split()
        if not names or len(data) < 2 * PAGE:
            continue
        values = struct.unpack_from(f"<{_OCALL_KINDS + len(names)}Q", data, PAGE)
        record = dict(zip(names, values[_OCALL_KINDS:], strict=True))
        for number, value in enumerate(values[:_OCALL_KINDS]):
            total[f"ocall_{_ocall_name(number, bool(record['edmm_added']))}"] += value
        total["threads"] = max(total["threads"], record.pop("threads"))
        record["own_ns"] = record.pop("own_ticks") * 10**6 // (record.pop("tsc_khz") or 1)
        total.update(record, processes=1)
    return total


def summarise_counters(raw: Mapping[str, int], since: Mapping[str, int] | None = None) -> Counts:
    """Turn raw counters into a result's counts, from the start or `since` an earlier reading."""
    window = Counter(raw) - Counter(since or {})
    ocalls = {name[6:]: n for name, n in window.most_common() if name.startswith("ocall_")}
    causes = {cause: window[f"aex_{cause}"] for cause in AEX_CAUSES}
    return Counts(
        eenter=window["eenter"],
        eexit=sum(ocalls.values()),
        aex=sum(causes.values()),
        aex_by_cause=causes,
        ocalls=ocalls,
        pages_added=window["pages_added"],
        pages_measured=window["pages_measured"],
        pages_evicted=window["pages_evicted"],
        pages_swapped=window["pages_swapped"],
        edmm_added=window["edmm_added"],
        edmm_changed=window["edmm_changed"],
        processes=window["processes"],
        threads=raw.get("threads", 0),
    )


def counter_warnings(raw: Mapping[str, int]) -> list[str]:
    """Return a sentence for each way in which this run was unlike one on hardware."""
    return [text for name, text in WARNINGS.items() if raw.get(name)]
