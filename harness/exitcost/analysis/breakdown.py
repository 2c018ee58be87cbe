"""Where the time of an SGX run goes."""

from collections.abc import Sequence

from exitcost.analysis.estimate import FORK_S, PIPE_NS_PER_BYTE, START_S, SYSCALL_US, file_seconds
from exitcost.analysis.rows import Row, siblings
from exitcost.emulation.profile import Costs
from exitcost.manifests.settings import EDMM, affects_direct
from exitcost.support.sizes import PAGE

PARTS = {
    "native": "native work",
    "library_os": "library OS",
    "startup": "enclave start-up",
    "transitions": "transitions",
    "files": "file hashing or encryption",
    "fork": "fork",
    "paging": "first touch and paging",
    "unexplained": "unexplained",
}


def direct_twin(row: Row, rows: Sequence[Row]) -> Row | None:
    """The gramine-direct row that has the same manifest, SGX settings aside."""
    wanted = {key: value for key, value in row.settings.items() if affects_direct(key)}
    return next(
        (other for other in siblings(row, rows, "direct") if other.settings == wanted), None
    )


def _software(row: Row, native_s: float, direct: Row | None) -> tuple[float, float, float]:
    """Files, fork and the rest of the library OS. gramine-direct measures their sum."""
    facts = row.facts
    files = file_seconds(facts)
    copying = facts["fork_bytes"] * PIPE_NS_PER_BYTE / 1e9 + facts["forks"] * (START_S + FORK_S)
    copying *= facts["host_slowness"]
    if not direct or direct.median_s is None:
        rest = START_S * (not facts["server"]) + facts["syscalls"] * SYSCALL_US / 1e6
        return files, copying, rest * facts["host_slowness"]
    gap = max(0.0, direct.median_s - native_s)
    return min(files, gap), copying, max(0.0, gap - files)


def _aex_causes(row: Row, timer_hz: int) -> dict[str, int]:
    """Gramine's own statistics give one total, of which the timer and signals are known parts."""
    if "aex_by_cause" in row.counts:
        return dict(row.counts["aex_by_cause"])
    total = row.aex or 0
    signals = min(total, row.counts.get("sync_signals") or 0)
    timer = min(total - signals, round(timer_hz * (row.work_s or row.median_s or 0)))
    return {"syscall": signals, "timer": timer, "first_touch": total - signals - timer}


def counted_costs(row: Row) -> dict[str, float]:
    """The PARTS of an SGX row that are counts times the profile's costs, in seconds."""
    assert row.profile
    cost, counts = Costs(**row.profile["cost_us"]), row.counts
    first = not row.facts["server"]
    enclaves = first + row.facts["forks"]
    each = 0 if row.settings.get(EDMM) else (row.enclave_size or 0) // PAGE
    building = counts.get("pages_added", each * enclaves) * (cost.add_page + cost.remove_page)
    building += counts.get("pages_measured", 0) * cost.measure_page
    startup = building * first / max(1, enclaves)

    causes = _aex_causes(row, row.profile["timer_hz"])
    faults = causes.pop("first_touch", 0) + causes.pop("paging", 0)
    causes.pop("edmm", None)
    paging = faults * cost.first_touch + counts.get("pages_swapped", 0) * cost.page_swap
    paging += counts.get("edmm_added", 0) * cost.edmm_add
    paging += counts.get("edmm_changed", 0) * cost.edmm_change
    microseconds = {
        "startup": startup,
        "transitions": (row.eenter or 0) * cost.transition + sum(causes.values()) * cost.aex,
        "fork": building - startup,
        "paging": paging,
    }
    return {name: value / 1e6 for name, value in microseconds.items()}


def breakdown(row: Row, rows: Sequence[Row]) -> dict[str, float] | None:
    """Seconds for each of PARTS, which add up to the median.

    `unexplained` is negative where costs overlap, as they do on several cores.
    """
    natives = siblings(row, rows, "native")
    if not (row.mode == "sgx" and row.median_s and row.profile and natives and natives[0].median_s):
        return None
    native_s = natives[0].median_s
    files, copying, library_os = _software(row, native_s, direct_twin(row, rows))
    parts = counted_costs(row) | {"native": native_s, "library_os": library_os, "files": files}
    parts["fork"] += copying
    parts["unexplained"] = row.median_s - sum(parts.values())
    return {name: parts[name] for name in PARTS}


def largest_cost(parts: dict[str, float]) -> str:
    """The part that adds most to the native time."""
    return max(
        (name for name in parts if name not in ("native", "unexplained")), key=parts.__getitem__
    )
