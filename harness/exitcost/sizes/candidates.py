"""Judges the targets on one size, and withholds a verdict that its prediction cannot bear."""

import math
from dataclasses import dataclass, replace

from exitcost.analysis.summary import Summary
from exitcost.model.costs import Part
from exitcost.sizes.catalogue import Availability, MachineSize
from exitcost.sizes.needs import ProgramNeeds
from exitcost.verdicts.targets import PREDICTED, Judged, Target, Verdict

_HYPERTHREADS = 1.3
"""A core with two hyperthreads is taken to do at most this many times the work of one thread."""
_PARALLEL = 1.1
"""A program that keeps more cores than this busy has shown that it works in parallel."""

LOW_EPC = (
    "A size with low EPC cannot hold all the enclaves. Its figure is only a bound, since it "
    "leaves out paging, which can cost many times more. With a smaller --enclave-size, or with "
    "`--set sgx.edmm_enable=true`, the program may need less."
)
NO_CORE_LEFT = (
    "Exitless needs a core for each RPC thread and one more for the program. On a size with "
    "fewer, the figure is only a bound."
)
MORE_CORES = (
    "Where the figure misses but the verdict is not known, the size would meet the target only if "
    "the program gains from more cores or hyperthreads. To find out, measure on a larger machine."
)
CLIENT_LIMITED = (
    "Here the client, not the server, was the limit, so the figures are only a bound and the "
    "server may do better. To find out, give it a heavier load."
)
NATIVE_CLIENT_LIMITED = (
    "Natively the client, not the server, was the limit, so the slowdown is only a lower bound."
)
_NOT_PREDICTED = "These runs give no prediction, as their client has a set rate or a time limit."
_NO_LATENCY = (
    "An estimate has no latency. That takes emulated runs, for which `exitcost install-gramine` "
    "fetches Gramine."
)


@dataclass(frozen=True)
class SizeFigure:
    """One target on one size. If the real figure can be far off in a known way, it says why."""

    judged: Judged
    may_be_worse: str | None = None
    may_be_better: str | None = None


@dataclass(frozen=True)
class Candidate:
    """One size with its verdict. `row` is what it rests on, and has the prediction for it."""

    size: MachineSize
    availability: Availability
    row: Summary
    needs: ProgramNeeds
    figures: list[SizeFigure]

    @property
    def has_low_epc(self) -> bool:
        return self.row.ok and self.size.capacity.epc < self.needs.epc_bytes

    @property
    def verdict(self) -> Verdict:
        """The worst verdict of all the targets."""
        order = [Verdict.MISSED, Verdict.UNKNOWN, Verdict.TOO_CLOSE, Verdict.MET]
        return min((figure.judged.verdict for figure in self.figures), key=order.index)

    @property
    def reasons(self) -> list[str]:
        """Why the verdict is not known, and why any figure is only a bound."""
        found = []
        for figure in self.figures:
            found += [figure.may_be_worse, figure.may_be_better]
            if self.verdict == figure.judged.verdict == Verdict.UNKNOWN:
                found.append(figure.judged.reason)
        return list(dict.fromkeys(filter(None, found)))


def _most_gain(size: MachineSize, row: Summary, needs: ProgramNeeds) -> float:
    """Return the most that the cores and hyperthreads which were not measured could gain.

    A program that left a second core idle gains nothing. One that never had a second core could
    at best keep all its threads busy.
    """
    workers: float = 1
    if needs.cores_given == 1:
        workers = row.facts.threads * needs.enclaves
    elif needs.cores_used > _PARALLEL:
        workers = math.inf
    capacity = size.cores * (_HYPERTHREADS if size.capacity.vcpus > size.cores else 1)
    gain = max(1, min(workers, capacity) / min(needs.cores_given, size.cores))
    if not row.predicted:
        return gain
    # One core builds the first enclave, however many there are.
    serial = row.predicted.parts[Part.STARTUP] / row.predicted.slowdown
    return 1 / (serial + (1 - serial) / gain)


def _could_be_met(target: Target, judged: Judged, gain: float) -> bool:
    """Tell whether a missed target would be met if the program were `gain` times as fast."""
    if target.figure == "slowdown" or not judged.interval:
        return False
    low, high = judged.interval
    return target.holds(high * gain if target.figure == "throughput" else low / gain)


def _unknown(judged: Judged, reason: str) -> Judged:
    return replace(judged, verdict=Verdict.UNKNOWN, reason=reason)


def _too_small(size: MachineSize, row: Summary, needs: ProgramNeeds) -> str | None:
    """Say what a size lacks that the prediction takes for granted."""
    if size.capacity.epc < needs.epc_bytes:
        return LOW_EPC
    return NO_CORE_LEFT if size.cores <= row.settings.rpc_threads else None


def _held_back_by_client(row: Summary, native: Summary) -> bool:
    """Tell whether the client was the limit. For an estimate, it would be at the native speed."""
    if row.estimate and row.predicted and native.cost_s:
        return native.client_limited and row.predicted.time_s <= native.cost_s
    return row.client_limited


def judge_on_size(
    target: Target, size: MachineSize, row: Summary, native: Summary, needs: ProgramNeeds
) -> SizeFigure:
    """Judge a target on a size. `row` has the prediction for that size."""
    judged, predicted = target.judge(row), target.figure in PREDICTED
    if not row.ok:
        return SizeFigure(judged)
    if predicted and not row.predicted:  # The figure of this host says nothing about a size.
        return SizeFigure(_unknown(replace(judged, value=None, interval=None), _NOT_PREDICTED))
    if judged.value is None:
        has_no_latency = row.estimate and native.p99_s and target.figure in ("p50", "p99")
        return SizeFigure(_unknown(judged, _NO_LATENCY) if has_no_latency else judged)

    worse = _too_small(size, row, needs)
    if not worse and target.figure == "slowdown" and native.client_limited:
        worse = NATIVE_CLIENT_LIMITED
    better = CLIENT_LIMITED if predicted and _held_back_by_client(row, native) else None
    if judged.verdict != Verdict.MISSED:
        judged = _unknown(judged, worse) if worse else judged
    elif better:
        judged = _unknown(judged, better)
    elif predicted and _could_be_met(target, judged, _most_gain(size, row, needs)):
        judged = _unknown(judged, MORE_CORES)
    return SizeFigure(judged, worse, better)
