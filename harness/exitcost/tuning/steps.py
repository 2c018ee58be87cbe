"""Judging each move by the runs before and after it, and summing up what a tuning found."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from enum import IntEnum, auto
from functools import cached_property
from itertools import takewhile
from typing import Literal

from exitcost.advice.rules import advise
from exitcost.analysis.breakdown import breakdown, modelled_s
from exitcost.analysis.statistics import FEWEST_RUNS, SMALLEST_GAIN, Ratio
from exitcost.analysis.summary import Summary
from exitcost.core.failure import EXITLESS_IS_UNSTEADY
from exitcost.core.settings import RPC_THREADS, Settings
from exitcost.core.terms import Status
from exitcost.results.tunings import Recommendation, TuningRecord
from exitcost.tuning.floor import floor_of
from exitcost.tuning.move import Move, together

FEWEST_PROVING = 3
"""With fewer rounds than the sign test needs, Student's t proves a wide gain from this many on."""
WIDE_GAIN = 1.1
_PLAIN_GAIN = 1.5
"""Another program on the same core changes the time of a run by less than this factor."""


class Trend(IntEnum):
    """What the clock says of a step so far, from worst to best. None of these is a proof."""

    FAILS = auto()
    PLAINLY_SLOWER = auto()
    NO_FASTER = auto()
    FASTER = auto()
    PLAINLY_FASTER = auto()


@dataclass(frozen=True)
class Contrast:
    """A contrast compares times from the same rounds. An estimate has one time on each side."""

    ratio: Ratio | None
    estimated: bool

    @classmethod
    def of(cls, before: Summary, after: Summary, *, startup: bool = False) -> "Contrast":
        """Compare the runs, or their start-up, in the rounds that both rows took part in."""

        def times(row: Summary) -> list[float]:
            if row.estimate:
                return list(filter(None, [row.startup_s if startup else row.cost_s]))
            return row.startups_s if startup else row.costs_s

        return cls(Ratio.of(times(before), times(after)), bool(after.estimate))

    @property
    def gain(self) -> float | None:
        """Return how many times faster it became."""
        return self.ratio.value if self.ratio else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """Return the 95% confidence interval of `gain`."""
        return self.ratio.interval if self.ratio else None

    @property
    def proven(self) -> bool:
        """Tell whether it is faster beyond noise. An estimate must be so by a wide margin."""
        if self.estimated:
            return (self.gain or 0) > WIDE_GAIN
        if not (ratio := self.ratio):
            return False
        if FEWEST_PROVING <= len(ratio.ratios) < FEWEST_RUNS - 1 and ratio.interval:
            return ratio.value > WIDE_GAIN and ratio.interval[0] > 1 + SMALLEST_GAIN
        return ratio.proven


@dataclass(frozen=True)
class Step:
    """A step is a move, with the rows that were measured before and after it."""

    move: Move
    before: Summary
    after: Summary

    @cached_property
    def gain_in(self) -> Literal["run", "startup"]:
        """Return `startup` for a server whose load takes as long as before, and else `run`."""
        if not (self.after.facts.server and self.move.at_start):
            return "run"
        load, undone = Contrast.of(self.before, self.after), Contrast.of(self.after, self.before)
        return "run" if load.proven or undone.proven else "startup"

    @cached_property
    def _contrast(self) -> Contrast:
        return Contrast.of(self.before, self.after, startup=self.gain_in == "startup")

    @property
    def gain(self) -> float:
        """Return how many times faster it became, or 0 if there are no times to compare."""
        return self._contrast.gain or 0

    @cached_property
    def proven(self) -> bool:
        return self.after.ok and self._contrast.proven and not self._is_unsteady

    @property
    def _is_unsteady(self) -> bool:
        """Tell whether the move turned Exitless on, and Gramine then failed in some runs."""
        return (
            bool(self.move.settings.get(RPC_THREADS))
            and EXITLESS_IS_UNSTEADY in self.after.warnings
        )

    @property
    def trend(self) -> Trend:
        if not self.after.ok:
            return Trend.FAILS
        if self.gain > _PLAIN_GAIN:
            return Trend.PLAINLY_FASTER
        if self.gain > 1 + SMALLEST_GAIN:
            return Trend.FASTER
        return Trend.NO_FASTER if self.gain > 1 / _PLAIN_GAIN else Trend.PLAINLY_SLOWER

    @cached_property
    def counted_saving(self) -> float:
        """Return the share of time saved by the counts of exits, pages and bytes.

        Unlike the clock, these counts do not change when the machine is busy.
        """
        if not (self.before.cost_s and self.after.cost_s):
            return 0
        if self.gain_in == "startup":
            return 1 - (self.after.enclave_size or 1) / (self.before.enclave_size or 1)
        return (modelled_s(self.before) - modelled_s(self.after)) / self.before.cost_s

    @property
    def counts_favour(self) -> bool:
        return self.counted_saving > SMALLEST_GAIN

    def recommendation(self, applied: bool) -> Recommendation:
        before, after = self.before, self.after
        cpu = None
        if after.cpu_s is not None and before.cpu_s is not None and self.gain_in == "run":
            cpu = after.cpu_s - before.cpu_s
        return Recommendation(
            settings=Settings(self.move.settings),
            applied=applied,
            reason=self.move.reason,
            evidence=after.evidence,
            status=after.status,
            cause=after.cause,
            gain=self._contrast.gain,
            gain_ci=self._contrast.interval,
            gain_in=self.gain_in,
            eexit=(before.counts.eexit, after.counts.eexit),
            cpu_price_s=cpu,
            security_price=self.move.weakens,
            caveat=EXITLESS_IS_UNSTEADY if self._is_unsteady else self.move.caveat,
        )


@dataclass(frozen=True)
class Tuning:
    """The steps in `made` lead from `baseline` to `tuned`. Those in `offered` were only timed."""

    baseline: Summary
    tuned: Summary
    made: list[Step]
    offered: list[Step]
    rows: list[Summary]
    untried: list[Move] = field(default_factory=list)
    """There was no time to try these moves, or to confirm them."""
    exitless: Move | None = None
    """The record names this move, which turns Exitless on or off, even if no step has it."""
    production: bool = False

    @property
    def gain(self) -> float:
        return Contrast.of(self.baseline, self.tuned).gain or 1

    def as_one_step(self) -> "Tuning | None":
        """Join moves that need each other, if the whole is proven and weakens nothing."""
        whole = Step(together([step.move for step in self.made]), self.baseline, self.tuned)
        return replace(self, made=[whole]) if whole.proven and not whole.move.weakens else None

    @property
    def gain_of_steps(self) -> float:
        """Return the product of the steps' gains, which unlike `gain` counts a server's start."""
        return math.prod(step.gain for step in self.made)

    def proven_part(self) -> "Tuning":
        """Return the tuning as far as its first step that is not proven."""
        made = list(takewhile(lambda step: step.proven, self.made))
        rest = self.made[len(made) :]
        return replace(
            self,
            tuned=made[-1].after if made else self.baseline,
            made=made,
            offered=[*self.offered, *(step for step in rest if not step.proven)],
        )

    def with_rows(self, newer: Iterable[Summary]) -> "Tuning":
        """Replace each row by its newer form, since later native runs change its prediction."""
        by_key = {row.key: row for row in newer}
        baseline, tuned, *rows = (
            by_key.get(row.key, row) for row in (self.baseline, self.tuned, *self.rows)
        )
        return replace(self, baseline=baseline, tuned=tuned, rows=rows)

    def _exitless(self) -> Recommendation:
        """Return what Exitless gained, or why it was not timed."""
        for step in self.made + self.offered:
            if RPC_THREADS in step.move.settings:
                return step.recommendation(step in self.made)
        assert self.exitless
        return Recommendation(
            settings=Settings(self.exitless.settings),
            applied=False,
            reason=self.exitless.reason,
            evidence=self.baseline.evidence,
            status=Status.SKIPPED,
            cause="--production refuses it" if self.production else "there was no time for it",
            gain=None,
            gain_ci=None,
            eexit=(self.baseline.counts.eexit, None),
            cpu_price_s=None,
            security_price=self.exitless.weakens,
            caveat=self.exitless.caveat,
        )

    def record(self) -> TuningRecord:
        """Return the tuning as it is stored, with the largest proven gain first."""
        steps = self.made + self.offered
        ranked = sorted((s for s in steps if s.proven), key=lambda s: (s.gain_in != "run", -s.gain))
        before, after = self.baseline, self.tuned
        overall = Contrast.of(before, after)
        assert overall.gain
        start = Contrast.of(before, after, startup=True) if after.facts.server else None
        return TuningRecord(
            app=after.app,
            evidence=after.evidence,
            basis=after.basis,
            settings=after.settings,
            speedup=overall.gain,
            speedup_ci=overall.interval if self.made else (1.0, 1.0),
            startup_speedup=start.gain if start else None,
            startup_speedup_ci=start.interval if start else None,
            untried=[Settings(move.settings) for move in self.untried],
            slowdown=(before.slowdown, after.slowdown),
            recommendations=[step.recommendation(step in self.made) for step in ranked],
            baseline=before.config,
            stage=before.first_stage,
            exitless=self._exitless(),
            breakdown=breakdown(before, self.rows),
            floor=floor_of(after, self.rows),
            advice=[asdict(item) for item in advise(after, self.rows)],
        )
