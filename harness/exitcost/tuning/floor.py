"""Says which costs are left after a tuning, and why no safe setting removes them."""

from collections.abc import Sequence

from exitcost.analysis.breakdown import counted_requests, shown_parts
from exitcost.analysis.summary import Summary
from exitcost.model.costs import NOT_ENCLAVE_WORK, Part
from exitcost.results.tunings import Floor, RemainingCost
from exitcost.support.sizes import MIB, format_size

_LEAST_SHARE = 0.05
"""A cost is named if it is at least this share of what SGX adds."""
_FIXED_REASONS = {
    Part.LIBRARY_OS: "Gramine handles every system call itself, and clears all that is mapped",
    Part.PAGING: "the first use of each page of memory leaves the enclave",
    Part.MANIFEST: "every process parses the entry of each trusted file",
    Part.PROGRAM: "its own code may take another path, or find colder caches after each exit",
    Part.STORE_BYPASS: "the CPU turns this optimisation off in every enclave",
    Part.MEMORY_ENCRYPTION: "the CPU decrypts whatever it does not find in its caches",
}


def _transitions(row: Summary) -> str:
    counts, last_resort = row.counts, "only Exitless, which weakens protection, avoids them"
    if not counts.eexit:
        return f"most system calls leave the enclave; {last_resort}"
    if row.throughput:
        exits = f"a request makes {counts.eexit / counted_requests(row):,.1f} exits"
    else:
        exits = f"a run makes {counts.eexit:,} exits"
    if counts.ocalls:
        commonest = sorted(counts.ocalls, key=counts.ocalls.__getitem__, reverse=True)[:2]
        exits += f", the commonest for {' and '.join(commonest)}"
    return f"{exits}; {last_resort}"


def _files(row: Summary) -> str:
    if row.facts.encrypted_bytes >= MIB:
        return (
            f"Gramine encrypts or decrypts {row.facts.encrypted_bytes // MIB:,} MB of files in "
            "pieces of 4 KB; for those that are written, only unprotected storage avoids that"
        )
    return "each process hashes the programs, libraries and trusted inputs that it opens"


def _reason(part: Part, row: Summary) -> str:
    size = format_size(row.settings.enclave_size)
    match part:
        case Part.TRANSITIONS:
            return _transitions(row)
        case Part.FILES:
            return _files(row)
        case Part.STARTUP:
            return f"the enclave, of {size}, is built before the program starts"
        case Part.FORK:
            return (
                f"each child process ({row.facts.forks:,} in all) needs its own enclave, a key "
                "exchange and a copy of its parent's memory; only fewer processes avoid that"
            )
        case Part.PIPES:
            return (
                f"Gramine encrypts the {row.facts.pipe_bytes // MIB:,} MB that pass through pipes, "
                "and has no setting to stop that"
            )
    return _FIXED_REASONS[part]


def floor_of(row: Summary, rows: Sequence[Summary]) -> Floor | None:
    """Return the floor that the tuned `row` stands on, or None if it has no breakdown."""
    parts = shown_parts(row, rows)
    if not (parts and row.slowdown):
        return None
    added = {p: s for p, s in parts.items() if p not in NOT_ENCLAVE_WORK and s > 0}
    costs = [
        RemainingCost(part=part, share=seconds / sum(added.values()), reason=_reason(part, row))
        for part, seconds in sorted(added.items(), key=lambda pair: -pair[1])
        if seconds >= _LEAST_SHARE * sum(added.values())
    ]
    if ahead := row.predicted:
        return Floor(slowdown=ahead.slowdown, range=ahead.range, basis=ahead.label, costs=costs)
    return Floor(slowdown=row.slowdown, range=row.slowdown_ci, basis=row.basis, costs=costs)
