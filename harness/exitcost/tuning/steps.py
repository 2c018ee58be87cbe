"""Judging one move by the rows before and after it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from exitcost.analysis.breakdown import modelled_s
from exitcost.analysis.statistics import FEWEST_RUNS, SMALLEST_GAIN, Ratio
from exitcost.analysis.summary import Summary
from exitcost.core.settings import Settings
from exitcost.results.tunings import Recommendation
from exitcost.tuning.move import Move

FEWEST_PROVING = 3
"""Rounds. Until there are enough for the sign test, only a wide gain counts, by Student's t."""
_WIDE_GAIN = 1.1
_SMALL_GAIN = 1.2
_PLAIN_GAIN = 1.5
"""Beyond what a neighbour on the same core does to one run."""


@dataclass(frozen=True)
class Contrast:
    """Two sets of times from the same rounds. An estimate has one time on each side."""

    ratio: Ratio | None
    estimated: bool

    @classmethod
    def of(cls, before: Summary, after: Summary, *, startup: bool = False) -> "Contrast":
        """Of the runs or their start-up, less any rounds that only one row took part in."""

        def times(row: Summary) -> list[float]:
            if row.estimate:
                return list(filter(None, [row.startup_s if startup else row.cost_s]))
            return row.startups_s if startup else row.costs_s

        return cls(Ratio.of(times(before), times(after)), bool(after.estimate))

    @property
    def gain(self) -> float | None:
        """How many times faster it became."""
        return self.ratio.value if self.ratio else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """95%, for `gain`."""
        return self.ratio.interval if self.ratio else None

    @property
    def proven(self) -> bool:
        """Whether it is faster beyond noise; for an estimate, by a wide margin."""
        if self.estimated:
            return (self.gain or 0) > _WIDE_GAIN
        if not (ratio := self.ratio):
            return False
        if FEWEST_PROVING <= len(ratio.ratios) < FEWEST_RUNS - 1 and ratio.interval:
            return ratio.value > _WIDE_GAIN and ratio.interval[0] > 1 + SMALLEST_GAIN
        return ratio.proven


@dataclass(frozen=True)
class Step:
    """A move, with the rows before and after it."""

    move: Move
    before: Summary
    after: Summary

    @cached_property
    def gain_in(self) -> Literal["run", "startup"]:
        """`run`, or `startup` for a server that starts sooner and whose load takes as long."""
        if not (self.after.facts.server and self.move.at_start):
            return "run"
        load, undone = Contrast.of(self.before, self.after), Contrast.of(self.after, self.before)
        return "run" if load.proven or undone.proven else "startup"

    @cached_property
    def _contrast(self) -> Contrast:
        return Contrast.of(self.before, self.after, startup=self.gain_in == "startup")

    @property
    def gain(self) -> float | None:
        """How many times faster it became."""
        return self._contrast.gain

    @cached_property
    def proven(self) -> bool:
        """Whether the gain is beyond noise."""
        return self.after.ok and self._contrast.proven

    @property
    def looks_faster(self) -> bool:
        """By the clock, proven or not."""
        return (self.gain or 0) > 1 + SMALLEST_GAIN

    @property
    def open(self) -> bool:
        """Whether it works, and is not plainly slower."""
        return self.after.ok and (self.gain or 0) > 1 / _PLAIN_GAIN

    @property
    def plain(self) -> bool:
        """Whether the clock leaves no doubt that it is faster."""
        return (self.gain or 0) > _PLAIN_GAIN

    @property
    def clear(self) -> bool:
        """Whether the clock and the counts agree, or the gain is plain."""
        return self.looks_faster == self.counts_cheaper or self.plain

    @property
    def promising(self) -> bool:
        """For a search's few runs: faster in the typical round, at its best, or much by counts."""
        before, after = self.before.costs_s, self.after.costs_s
        at_best = before and after and min(before) / min(after) > 1 + SMALLEST_GAIN
        by_counts = self.after.runs == 1 and self.open and self._counted_saving > _WIDE_GAIN - 1
        faster = self.looks_faster or bool(at_best and self.counts_cheaper) or by_counts
        return self.after.ok and faster

    @property
    def _counted_saving(self) -> float:
        """As a share of the time before."""
        if not (self.before.cost_s and self.after.cost_s):
            return 0
        if self.gain_in == "startup":
            return 1 - (self.after.enclave_size or 1) / (self.before.enclave_size or 1)
        return (modelled_s(self.before) - modelled_s(self.after)) / self.before.cost_s

    @property
    def counts_cheaper(self) -> bool:
        """By the price of its exits, pages and bytes, which no neighbour disturbs."""
        return self._counted_saving > SMALLEST_GAIN

    @property
    def small(self) -> bool:
        """Whether the counts show a gain that a few rounds could not tell from noise."""
        near = 1 / _WIDE_GAIN < (self.gain or 0) < _SMALL_GAIN
        return self.after.ok and self.gain_in == "run" and near and self.counts_cheaper

    def recommendation(self, applied: bool) -> Recommendation:
        """The step as a recommendation."""
        before, after = self.before, self.after
        cpu = (
            after.cpu_s - before.cpu_s
            if after.cpu_s is not None and before.cpu_s is not None and self.gain_in == "run"
            else None
        )
        return Recommendation(
            settings=Settings(self.move.settings),
            applied=applied,
            reason=self.move.reason,
            evidence=after.evidence,
            status=after.status,
            cause=after.cause,
            gain=self.gain,
            gain_ci=self._contrast.interval,
            gain_in=self.gain_in,
            eexit=(before.counts.eexit, after.counts.eexit),
            cpu_price_s=cpu,
            security_price=self.move.weakens,
            caveat=self.move.caveat,
        )
