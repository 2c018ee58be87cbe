"""Divides the time of an SGX run among its causes."""

from collections.abc import Sequence

from exitcost.analysis.summaries import siblings
from exitcost.analysis.summary import Summary
from exitcost.core.counts import Counts, Facts
from exitcost.core.terms import Mode
from exitcost.model.costs import (
    NOT_ENCLAVE_WORK,
    Part,
    Parts,
    enclaves_built,
    gramine_seconds,
    overlapped_seconds,
    sgx_seconds,
)
from exitcost.model.machine_profile import MachineProfile
from exitcost.model.startup import enclave_pages

PARTS = {
    Part.NATIVE: "native work",
    Part.LIBRARY_OS: "library OS",
    Part.STARTUP: "enclave start-up",
    Part.TRANSITIONS: "transitions",
    Part.FILES: "file hashing or encryption",
    Part.FORK: "fork",
    Part.PAGING: "first touch and paging",
    Part.MANIFEST: "reading the manifest",
    Part.PIPES: "encrypting pipes",
    Part.PROGRAM: "more time in its own code",
    Part.WAITING: "more time asleep",
    Part.DISPLACED: "core taken by other programs",
    Part.UNEXPLAINED: "unexplained",
}
PREDICTED_PARTS = PARTS | {
    Part.STORE_BYPASS: "store bypass disabled",
    Part.MEMORY_ENCRYPTION: "memory encryption",
}
"""A prediction has two more parts, which the emulator does not charge for."""


def direct_twin(row: Summary, rows: Sequence[Summary]) -> Summary | None:
    """Return the gramine-direct row that has the same manifest apart from SGX settings."""
    wanted = row.settings.for_direct()
    return next(
        (other for other in siblings(row, rows, Mode.DIRECT) if other.settings == wanted), None
    )


def _complete_counts(row: Summary, profile: MachineProfile) -> Counts:
    """Fill in what Gramine's own statistics lack: the pages, and the cause of each AEX."""
    counts, facts = row.counts, row.facts
    if counts.aex_by_cause:
        return counts
    total = counts.aex or 0
    signals = min(total, counts.sync_signals or 0)
    timer = min(total - signals, round(profile.timer_hz * (row.work_s or row.median_s or 0)))
    pages = enclave_pages(row.settings, profile, enclaves_built(facts), 0)
    causes = {"syscall": signals, "timer": timer, "first_touch": total - signals - timer}
    return counts.model_copy(update={"aex_by_cause": causes, "pages_added": pages.pages_added})


def counted_requests(row: Summary) -> int:
    """Return what to divide a row's counts by, to get those of one request or one whole run."""
    return row.counted_requests if row.throughput and row.counted_requests else 1


def _hardware_costs(row: Summary) -> Parts:
    assert row.profile
    parts = sgx_seconds(_complete_counts(row, row.profile), row.facts, row.profile.cost_us)
    return {part: seconds / counted_requests(row) for part, seconds in parts.items()}


def _software_costs(row: Summary) -> Parts:
    parts = gramine_seconds(row.counts, row.facts.for_requests(row.counted_requests))
    return {part: seconds / counted_requests(row) for part, seconds in parts.items()}


def modelled_s(row: Summary) -> float:
    """Return the seconds that SGX and Gramine add to `cost_s`, from counts alone and no clock."""
    return sum([*_hardware_costs(row).values(), *_software_costs(row).values()])


def _hashing_s(facts: Facts) -> float:
    return gramine_seconds(Counts(), facts.model_copy(update={"encrypted_bytes": 0}))[Part.FILES]


def breakdown(row: Summary, rows: Sequence[Summary]) -> Parts | None:
    """Return the seconds of each part of a run, or of one request if the throughput is known.

    Without a recorded run the parts are modelled, and `unexplained` is negative where they
    overlap, as they do on several cores.
    """
    natives, direct = siblings(row, rows, Mode.NATIVE), direct_twin(row, rows)
    if not (row.slowdown and row.cost_s and row.profile and natives and natives[0].cost_s):
        return None
    if row.throughput and not row.counted_requests:
        return None
    if row.sampled:
        return {part: row.sampled[part] for part in PARTS}
    native_s, facts = natives[0].cost_s, row.facts.for_requests(row.counted_requests)
    software = _software_costs(row)
    software[Part.FILES] -= overlapped_seconds(facts, natives[0].busy_cores) / counted_requests(row)
    # gramine-direct measures the sum of two modelled parts. An estimate's time is made of those,
    # but one that was stored before the hashing was refitted keeps the breakdown that it had.
    if direct and direct.cost_s and not (row.estimate and facts.hashing_refitted):
        gap = max(0.0, direct.cost_s - native_s)
        unseen = 0 if row.tools.direct_hashes_files else _hashing_s(facts) / counted_requests(row)
        seen = min(software[Part.FILES] - unseen, gap)
        software[Part.FILES], software[Part.LIBRARY_OS] = seen + unseen, gap - seen
    priced = _hardware_costs(row)
    parts = {part: priced[part] + software[part] for part in PARTS}
    parts[Part.NATIVE] = native_s
    parts[Part.UNEXPLAINED] = row.cost_s - sum(parts.values())
    return parts


def shown_parts(row: Summary, rows: Sequence[Summary]) -> Parts | None:
    """Return the breakdown that leads, in seconds: the predicted one if the row has that."""
    if ahead := row.predicted:
        return {part: multiple * ahead.native_s for part, multiple in ahead.parts.items()}
    return breakdown(row, rows)


def largest_cost(parts: Parts) -> Part:
    """Return the part that adds most to the native time."""
    return max((p for p in parts if p not in NOT_ENCLAVE_WORK), key=parts.__getitem__)
