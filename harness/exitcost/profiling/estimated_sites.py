"""Dividing an estimate among its causes. Each gets what it adds to a run that does nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from exitcost.core.attribution import PIPE, CallSite, Work
from exitcost.core.settings import Settings
from exitcost.estimation.estimate import estimate
from exitcost.estimation.facts import gather_facts
from exitcost.manifests.source import Protection
from exitcost.model.costs import Part, gramine_seconds, sgx_seconds
from exitcost.model.machine_profile import MachineProfile
from exitcost.profiling.causes import Cause
from exitcost.tracing.footprint import Activity, FileUse, Footprint
from exitcost.workloads.staging import StagedWorkload

_WORK = {
    Part.LIBRARY_OS: Work.LIBRARY_OS,
    Part.STARTUP: Work.STARTUP,
    Part.TRANSITIONS: Work.TRANSITIONS,
    Part.FILES: Work.HASHING,
    Part.FORK: Work.FORK,
    Part.PAGING: Work.PAGING,
}


class Cost(NamedTuple):
    """Gramine and SGX add these exits and seconds."""

    exits: int
    seconds: Mapping[Part, float]

    def beyond(self, other: "Cost") -> "Cost":
        """Return by how much this exceeds `other`, which is never below zero."""
        seconds = {part: max(0.0, s - other.seconds[part]) for part, s in self.seconds.items()}
        return Cost(max(0, self.exits - other.exits), seconds)


@dataclass(frozen=True)
class Pricing:
    """This applies the model of `estimate` for one manifest and one machine."""

    staged: StagedWorkload
    protection: Protection
    settings: Settings
    profile: MachineProfile

    def cost(self, footprint: Footprint, native_s: float = 0) -> Cost:
        """Return what a footprint costs, or raise `Refused` if the manifest cannot run it."""
        facts = gather_facts(self.staged, footprint, self.protection, self.settings)
        guess = estimate(footprint, self.protection, self.settings, self.profile, native_s, facts)
        assert guess.counts
        hardware = sgx_seconds(guess.counts, facts, self.profile.cost_us)
        software = gramine_seconds(guess.counts, facts)
        return Cost(guess.counts.eexit or 0, {p: hardware[p] + software[p] for p in _WORK})

    def work(self, part: Part, site: CallSite) -> Work:
        """Return the kind of work of a part, as the model has fewer parts than a profile."""
        if part == Part.FILES and site.file in self.protection.encrypted:
            return Work.ENCRYPTION
        return Work.PIPES if part == Part.LIBRARY_OS and site.file == PIPE else _WORK[part]


def _added(footprint: Footprint, causes: Sequence[Cause], pricing: Pricing) -> Iterator[Cost]:
    # The model charges once for libc, and for the source of each Python module that is read.
    libc = {path: FileUse() for path in footprint.timed.files if "/libc.so" in path}
    compiled = {path for path in footprint.read if path.endswith(".pyc")}

    def cost(activity: Activity, read: set[str]) -> Cost:
        alone = activity.model_copy(update={"files": libc | activity.files})
        return pricing.cost(Footprint(whole=alone, load=footprint.load and alone, read=read))

    nothing = cost(Activity(), set())
    for site, activity in causes:
        read = compiled & {site.file} if activity.events["open"] else set()
        compiled -= read
        yield cost(activity, read).beyond(nothing)


def _cut_to(total: int, counts: Sequence[int]) -> list[int]:
    """Scale the counts down to whole numbers that add up to `total`, if they exceed it."""
    if (whole := sum(counts)) <= total:
        return list(counts)
    cut = [count * total // whole for count in counts]
    losers = sorted(range(len(counts)), key=lambda n: -(counts[n] * total % whole))
    for n in losers[: total - sum(cut)]:
        cut[n] += 1
    return cut


def divide(
    whole: Cost, footprint: Footprint, causes: Sequence[Cause], pricing: Pricing, command: str
) -> list[CallSite]:
    """Return sites that add up to `whole`. What no call causes is the start-up of `command`."""
    costs = list(_added(footprint, causes, pricing))
    exits = _cut_to(whole.exits, [cost.exits for cost in costs])
    times = defaultdict[CallSite, float](float)
    calls, counted = Counter[CallSite](), Counter[CallSite]()
    own = CallSite(command, (), Work.LIBRARY_OS if footprint.load else Work.STARTUP)
    for part, seconds in whole.seconds.items():
        caused = sum(cost.seconds[part] for cost in costs)
        share = min(1, seconds / caused) if caused else 0
        for (site, _), cost in zip(causes, costs, strict=True):
            times[site._replace(work=pricing.work(part, site), calls=0)] += (
                cost.seconds[part] * share
            )
        rest = own if part in (Part.LIBRARY_OS, Part.FORK) else own._replace(work=_WORK[part])
        times[rest] += max(0, seconds - caused)
    for (site, _), count in zip(causes, exits, strict=True):
        leaving = site._replace(work=Work.TRANSITIONS, calls=0)
        counted[leaving] += count
        if count:
            calls[leaving] += site.calls
    counted[own._replace(work=Work.TRANSITIONS)] += whole.exits - sum(exits)
    return [
        site._replace(calls=calls[site], eexit=counted[site], time_s=seconds)
        for site, seconds in times.items()
        if seconds or counted[site]
    ]
