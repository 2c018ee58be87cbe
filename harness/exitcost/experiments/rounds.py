"""The timed runs of some configurations, interleaved."""

import math
import random
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from exitcost.core.failure import Failure, FailureKind
from exitcost.core.terms import RunKind, Status
from exitcost.experiments.durations import RunDurations, duration
from exitcost.experiments.estimating import provisional_rows
from exitcost.experiments.planning import RunPlan
from exitcost.experiments.sensitivity import Sensitivity
from exitcost.experiments.writer import RunWriter
from exitcost.options import Options, ProvisionalRows
from exitcost.profiling.emulated import can_be_recorded
from exitcost.results.runs import Outcome, RunRecord
from exitcost.running.launcher import Variant
from exitcost.running.runner import Runner
from exitcost.support.time_limit import OutOfTime, time_left_s, time_limit

TRIES_IF_WRONG = 5
_HURRY = 1.5


def _given_up(why: str) -> Failure:
    return Failure(FailureKind.SKIPPED, f"this trial was cut off{why}")


class Rounds:
    """Runs the plans in turn. The first plan is native. The first `idle` rounds time start-up.

    A run of a variant in `trials` is cut off after that variant's seconds. It is then stored as
    skipped, and so is one that hangs, since neither says anything against the program.
    """

    def __init__(
        self,
        runner: Runner,
        plans: Sequence[RunPlan],
        writer: RunWriter,
        options: Options,
        durations: RunDurations,
        *,
        count: int,
        idle: int,
        failed: Mapping[Variant, Outcome],
        sensitivity: Sensitivity | None,
        trials: Mapping[Variant, float],
    ) -> None:
        self._runner, self._plans, self._writer = runner, plans, writer
        self._options, self._durations = options, durations
        self._count, self._idle = count, idle
        self._trials = trials
        self._failed, self._sensitivity = dict(failed), sensitivity
        self._working, self._wrong = [each for each in plans if each.timed], Counter[Variant]()

    def _afterwards_s(self, working: Sequence[RunPlan]) -> float:
        """Return the seconds that the profiles and the run on the user's own files will take."""
        executor, missing = self._runner.program.executor, self._writer.missing
        still_due = [
            p
            for p in working
            if can_be_recorded(p.configuration) and missing(p, RunKind.RECORDED, range(1))
        ]
        if executor.owes_real_run:
            still_due.append(self._plans[0])
        return sum(map(self._durations.run_s, still_due))

    def _left_s(self, done: int) -> float:
        """Return the seconds until the command ends, or 0 if every run is already stored."""
        durations, missing = self._durations, self._writer.missing
        rest, idle = range(done, self._count), range(done, min(self._count, self._idle))
        working = [each for each in self._working if each.variant not in self._failed]
        left_s = sum(
            durations.run_s(each) * missing(each, RunKind.RUN, rest)
            + durations.idle_s(each) * missing(each, RunKind.STARTUP, idle)
            for each in working
        )
        if not left_s:
            return 0
        if self._sensitivity:
            left_s += self._sensitivity.left_s(rest, durations.run_s(self._plans[0]), left_s)
        return left_s + self._afterwards_s(working)

    def tell_provisional_rows(self, runs: Iterable[RunRecord], done: int = 0) -> None:
        """Tell whoever waits what these runs show, unless there is nothing to wait for."""
        if self._options.provisional and (left_s := self._left_s(done)):
            rows = provisional_rows(self._plans, runs, self._runner.program.footprint)
            self._options.provisional(
                ProvisionalRows(rows=rows, done=done, rounds=self._count, left_s=left_s)
            )

    def _run(self, variant: Variant) -> Outcome:
        if self._sensitivity:
            return self._sensitivity.paced_run(variant)
        return self._runner.run(variant)

    def _run_or_cut_off(self, variant: Variant) -> Outcome:
        if variant not in self._trials:
            return self._run(variant)
        try:
            with time_limit(self._trials[variant]):
                outcome = self._run(variant)
        except OutOfTime:
            if time_left_s() <= 0:  # the limit was that of all the rounds
                raise
            why = f" after {duration(self._trials[variant])}, far later than the baseline ends"
            return Outcome(failure=_given_up(why))
        if outcome.failure and outcome.failure.status == Status.TIMEOUT:
            return outcome.model_copy(update={"failure": _given_up(f": {outcome.failure.cause}")})
        return outcome

    def _turn(self, each: RunPlan, number: int) -> None:
        writer, wrong = self._writer, self._wrong
        if not writer.has(each, RunKind.RUN, number):
            began = time.monotonic()
            outcome = self._failed.pop(each.variant, None) or self._run_or_cut_off(each.variant)
            if not outcome.failure:
                self._durations.learn_whole(each, time.monotonic() - began, outcome)
            writer.add(each, RunKind.RUN, number, outcome)
            if outcome.output_matches is False:
                wrong[each.variant] += 1
            # One that is only sometimes wrong goes on, so that its row can say how often.
            hopeless = wrong[each.variant] == number + 1 and number + 1 >= TRIES_IF_WRONG
            if outcome.failure and (outcome.output_matches is not False or hopeless):
                self._working.remove(each)
                return
        wants_idle = number < self._idle and not wrong[each.variant]
        if wants_idle and not writer.has(each, RunKind.STARTUP, number):
            writer.add(each, RunKind.STARTUP, number, self._runner.run_idle(each.variant))

    def run(self) -> list[RunPlan]:
        """Run all the rounds, and return the plans that never failed."""
        working, native = self._working, self._plans[0]
        for number in range(self._count):
            due = [each for each in working if not self._writer.has(each, RunKind.RUN, number)]
            if due and number.bit_count() == 1:  # ever more seldom, as it reads the whole store
                self.tell_provisional_rows(self._writer.runs(), number)
            when = f"{native.configuration.app}: round {number + 1}/{self._count}"
            if due and math.isinf(time_left_s()):  # whoever set a limit tells the time left
                when += f", about {duration(self._left_s(number))} left"
            # Each round has its own order, so that no configuration always follows the same one.
            for each in random.Random(number).sample(working, len(working)):
                if each in due:
                    self._options.progress(f"{when}, {each.configuration.label}")
                self._turn(each, number)
            if self._sensitivity and native in working:
                self._options.progress(f"{when}, probing for the prediction")
                # Its repeats give way to the rounds when a time limit is near.
                hurried = time_left_s() < _HURRY * self._left_s(number + 1)
                self._sensitivity.after_round(number, resumed=not due or hurried)
        return [each for each in working if not self._wrong[each.variant]]
