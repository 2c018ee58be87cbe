"""What a program needs of a machine: the EPC for all its enclaves, and its cores."""

from dataclasses import dataclass

from exitcost.analysis.summary import Summary
from exitcost.core.counts import Counts
from exitcost.core.terms import Evidence
from exitcost.services.server import split_cores
from exitcost.support.sizes import MIB, PAGE


@dataclass(frozen=True)
class ProgramNeeds:
    """What the runs of one row showed."""

    epc_bytes: int
    """The bytes of EPC in which no enclave is ever paged."""
    enclaves: int
    """The most enclaves at once. Gramine gives each process its own."""
    cores_given: int
    """The cores that the program could use while it was measured."""
    cores_used: float
    """The cores that it kept busy."""


def _whole_run(row: Summary) -> list[Counts]:
    """Return the counts of a row, with those of a server's start."""
    return [row.counts, row.counts.startup or Counts()]


def _epc(row: Summary, enclaves: int) -> int:
    settings = row.settings
    if not settings.edmm:  # Gramine adds every page at the start, whether it is used or not.
        return enclaves * settings.enclave_size
    most = enclaves * min(settings.enclave_size, row.facts.safe_size or settings.enclave_size)
    if row.evidence != Evidence.EMULATED:
        return most
    added = PAGE * sum((each.pages_added or 0) + each.edmm_added for each in _whole_run(row))
    return min(most, added + -added % MIB)


def needs_of(row: Summary) -> ProgramNeeds:
    """Return what an SGX row needs. Without a trace, all its processes count as alive at once."""
    enclaves = row.facts.processes or max(1, sum(each.processes or 0 for each in _whole_run(row)))
    cores = frozenset(range(row.host.cores))
    if row.facts.server:
        cores, _ = split_cores(cores, exitless=False)
    used = row.predicted.cores if row.predicted else 1
    return ProgramNeeds(_epc(row, enclaves), enclaves, len(cores), used)
