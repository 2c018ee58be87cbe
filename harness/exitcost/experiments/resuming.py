"""Deciding whether the runs that an earlier command stored can be added to."""

import time
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from exitcost.core.terms import Mode, RunKind
from exitcost.experiments.durations import RunDurations
from exitcost.experiments.planning import RunPlan
from exitcost.experiments.writer import RunWriter
from exitcost.options import Options
from exitcost.results.runs import Outcome, RunRecord, stage_name
from exitcost.running.runner import Runner

_FEWEST_RECHECKS, _MOST_RECHECKS = 2, 5
_TOLERANCE, _JITTER_S = 1.1, 0.001


def _rate(outcome: Outcome) -> float | None:
    return outcome.served.throughput if outcome.served else None


def _cost_s(outcome: Outcome) -> float:
    """Return the time of one request if it is known, or else that of the whole run."""
    rate = _rate(outcome)
    return 1 / rate if rate else outcome.wall_s or 0


def agree(stored: Sequence[Outcome], fresh: Sequence[Outcome]) -> bool:
    """Tell whether the fresh median is within 10% of the middle half of the stored runs."""
    costs, quarter = sorted(map(_cost_s, stored)), len(stored) // 4
    jitter_s = 0 if _rate(fresh[0]) else _JITTER_S
    low, high = costs[quarter] / _TOLERANCE, costs[-1 - quarter] * _TOLERANCE
    return low - jitter_s <= median(map(_cost_s, fresh)) <= high + jitter_s


class Resumption:
    """A program can get faster or slower for a reason that no file shows, and so can a machine.

    So a command adds to stored runs only if fresh native runs agree with the stored native ones.
    Otherwise it begins another attempt at the stage, and the stored runs stay as they are.
    """

    def __init__(self, options: Options, durations: RunDurations) -> None:
        self._options, self._durations = options, durations
        self._stages: dict[str, str] = {}
        self._fresh: list[Outcome] = []

    def stage_for(self, native: RunPlan, runner: Runner) -> str:
        """Return the stage for this command's runs: that of the stored runs, or a new attempt."""
        first_stage = native.configuration.first_stage
        if first_stage not in self._stages:
            self._stages[first_stage] = self._choose(native, runner)
        return self._stages[first_stage]

    def _choose(self, native: RunPlan, runner: Runner) -> str:
        now, writer = native.configuration, RunWriter(self._options)
        earlier = [
            run
            for run in writer.runs()
            if (run.configuration.series, run.configuration.first_stage)
            == (now.series, now.first_stage)
        ]
        if not earlier:
            return now.first_stage
        attempt = max(run.configuration.attempt for run in earlier)
        stored = [
            run
            for run in earlier
            if (run.configuration.attempt, run.configuration.mode) == (attempt, Mode.NATIVE)
            and run.kind == RunKind.RUN
            and not run.outcome.failure
        ]
        if stored and self._still_hold(stored, native, runner):
            stage = stage_name(now.first_stage, attempt)
            resumed = replace(native, configuration=now.model_copy(update={"stage": stage}))
            for number, outcome in enumerate(self._fresh):
                writer.add(resumed, RunKind.RECHECK, number, outcome)
            return stage
        if stored:
            self._options.note(
                f"Fresh native runs of {now.app} do not agree with the stored ones, so it is "
                "measured afresh."
            )
        return stage_name(now.first_stage, attempt + 1)

    def _still_hold(self, stored: Sequence[RunRecord], native: RunPlan, runner: Runner) -> bool:
        """Check the stored runs against fresh ones, which all stages of the command share."""
        now, outcomes = native.configuration, [run.outcome for run in stored]
        if (stored[0].configuration.native_exit_code or 0) != now.native_exit_code:
            return False
        while len(self._fresh) < _FEWEST_RECHECKS or not agree(outcomes, self._fresh):
            if len(self._fresh) == _MOST_RECHECKS:
                return False
            self._options.progress(f"{now.app}: checking that the stored runs still hold")
            began = time.monotonic()
            if (outcome := runner.run(native.variant)).failure:
                return False
            self._durations.learn_whole(native, time.monotonic() - began, outcome)
            self._fresh.append(outcome)
        return True
