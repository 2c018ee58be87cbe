"""The timed runs of some configurations, interleaved."""

import random
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from exitcost.core.terms import RunKind
from exitcost.experiments.durations import RunDurations, duration
from exitcost.experiments.planning import RunPlan
from exitcost.experiments.provisional import provisional_rows
from exitcost.experiments.sensitivity import Sensitivity
from exitcost.experiments.writer import RunWriter
from exitcost.options import Options, ProvisionalRows
from exitcost.profiling.breakdown_run import can_be_recorded
from exitcost.results.runs import Outcome, RunRecord
from exitcost.running.launcher import Variant
from exitcost.running.runner import Runner

TRIES_IF_WRONG = 5


class Rounds:
    """The first plan is the native one. The first `idle` rounds also time start-up."""

    def __init__(
        self,
        runner: Runner,
        plans: Sequence[RunPlan],
        writer: RunWriter,
        options: Options,
        pace: RunDurations,
        *,
        count: int,
        idle: int,
        failed: Mapping[Variant, Outcome],
        sensitivity: Sensitivity | None,
    ) -> None:
        self._runner, self._plans, self._writer = runner, plans, writer
        self._options, self._pace, self._count, self._idle = options, pace, count, idle
        self._failed, self._sensitivity = dict(failed), sensitivity
        self._working, self._wrong = [each for each in plans if each.timed], Counter[Variant]()

    def _afterwards_s(self, working: Sequence[RunPlan]) -> float:
        """The recorded runs, and the one on the user's own files."""
        executor, missing = self._runner.program.executor, self._writer.missing
        recorded = [
            p
            for p in working
            if can_be_recorded(p.configuration) and missing(p, RunKind.RECORDED, range(1))
        ]
        for_real = self._plans[: executor.owes_real_run and executor.changes_users_files]
        return sum(map(self._pace.run_s, [*recorded, *for_real]))

    def _left_s(self, done: int) -> float:
        """Until the command ends; 0 if no round has anything left."""
        pace, missing = self._pace, self._writer.missing
        rest, idle = range(done, self._count), range(done, min(self._count, self._idle))
        working = [each for each in self._working if each.variant not in self._failed]
        left_s = sum(
            pace.run_s(each) * missing(each, RunKind.RUN, rest)
            + pace.idle_s(each) * missing(each, RunKind.STARTUP, idle)
            for each in working
        )
        if left_s and self._sensitivity:
            left_s += self._sensitivity.left_s(rest, pace.run_s(self._plans[0]), left_s)
        return left_s and left_s + self._afterwards_s(working)

    def look_ahead(self, runs: Iterable[RunRecord], done: int = 0) -> None:
        """Tell whoever waits what these runs show, unless there is nothing to wait for."""
        if self._options.provisional and (left_s := self._left_s(done)):
            rows = provisional_rows(self._plans, runs, self._runner.program.footprint)
            self._options.provisional(
                ProvisionalRows(rows=rows, done=done, rounds=self._count, left_s=left_s)
            )

    def _turn(self, each: RunPlan, number: int) -> None:
        writer, wrong = self._writer, self._wrong
        if not writer.has(each, RunKind.RUN, number):
            began = time.monotonic()
            outcome = self._failed.pop(each.variant, None) or self._runner.run(each.variant)
            if not outcome.failure:
                self._pace.learn(each, time.monotonic() - began)
            writer.add(each, RunKind.RUN, number, outcome)
            wrong[each.variant] += outcome.output_matches is False
            # One that is only sometimes wrong goes on, so that its row can say how often.
            hopeless = number + 1 == wrong[each.variant] >= TRIES_IF_WRONG
            if outcome.failure and (outcome.output_matches is not False or hopeless):
                self._working.remove(each)
                return
        wants_idle = number < self._idle and not wrong[each.variant]
        if wants_idle and not writer.has(each, RunKind.STARTUP, number):
            writer.add(each, RunKind.STARTUP, number, self._runner.run_idle(each.variant))

    def run(self) -> list[RunPlan]:
        """Returns the plans that never failed."""
        working, native = self._working, self._plans[0]
        for number in range(self._count):
            due = [each for each in working if not self._writer.has(each, RunKind.RUN, number)]
            if due and number.bit_count() == 1:  # ever more seldom, as it reads the whole store
                self.look_ahead(self._writer.runs(), number)
            when = f"{native.configuration.app}: round {number + 1}/{self._count}"
            when += f", about {duration(self._left_s(number))} left" if due else ""
            # Each round has its own order, so that no configuration always follows the same one.
            for each in random.Random(number).sample(working, len(working)):
                if due:
                    self._options.progress(f"{when}, {each.configuration.label}")
                self._turn(each, number)
            if self._sensitivity and native in working:
                self._options.progress(f"{when}, probing for the prediction")
                self._sensitivity.after_round(number, resumed=not due)
        return [each for each in working if not self._wrong[each.variant]]
