"""All that `exitcost profile` found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from exitcost.core.attribution import Attribution, Lifetime
from exitcost.core.profile_summary import ProfileSummary


@dataclass(frozen=True)
class Profiled:
    """`basis` is the evidence in full, and `native` has each program's native time."""

    workload: str
    basis: str
    directory: str
    attribution: Attribution
    digest: ProfileSummary
    native: Mapping[str, Lifetime]
    perf: Sequence[Attribution] = ()
    """Of the runs without SGX."""
