"""Measuring configurations of one workload in interleaved rounds."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from exitcost.analysis.summaries import SEARCH_STAGE, summarise
from exitcost.analysis.summary import Summary
from exitcost.core.failure import Failure, FailureKind
from exitcost.core.settings import RPC_THREADS
from exitcost.core.terms import Evidence, Mode, RunKind
from exitcost.experiments.building import build_for_rounds, build_for_warm_up
from exitcost.experiments.counting import count_apart
from exitcost.experiments.durations import FEWEST_ROUNDS, RunDurations, rounds_for, seconds_of
from exitcost.experiments.estimating import estimated, unstored
from exitcost.experiments.planning import RunPlan, plan
from exitcost.experiments.resuming import Resumption
from exitcost.experiments.rounds import Rounds
from exitcost.experiments.sensitivity import Sensitivity
from exitcost.experiments.writer import RunWriter
from exitcost.host.machine import usable_cores
from exitcost.options import Options
from exitcost.profiling.emulated import can_be_recorded, record_apart
from exitcost.results.runs import Outcome
from exitcost.running.launcher import Launcher, Variant
from exitcost.running.repairer import Repairer
from exitcost.support.time_limit import OutOfTime, time_limit

NATIVE = Variant(Mode.NATIVE)
STARTUP_RUNS = 3
_SHORT_S = 1


class Bench:
    """Warms up and then runs the rounds. It does not repeat stored runs that still hold."""

    def __init__(self, repairer: Repairer, options: Options) -> None:
        self.repairer, self.program, self._options = repairer, repairer.program, options
        self._warm, self._durations = {Mode.NATIVE}, RunDurations()
        self._recorded: dict[str, Outcome | None] = {}
        self._resumption = Resumption(options, self._durations)
        self._row_keys: dict[tuple[Variant, str], tuple[str, str]] = {}

    @property
    def launcher(self) -> Launcher:
        """The launcher of the manifest, with the repairs made so far."""
        return self.repairer.runner.launcher

    @property
    def around_s(self) -> float:
        """The seconds by which a run outlasts its timed part, as far as runs have shown."""
        return self._durations.around_s

    def expected_lengths_s(self, variant: Variant) -> tuple[float, float]:
        """Return the length of the native run, and the model's guess at that of an SGX variant.

        The guess is 0 if the variant will only be estimated, and so never runs.
        """
        first = self.program.reference.first.execution
        outcome = Outcome(wall_s=first.elapsed_s, startup_s=first.startup_s)
        native_s = seconds_of(outcome)
        native, sgx = (plan(self.program, self.launcher, v, "", None) for v in (NATIVE, variant))
        if sgx.configuration.evidence == Evidence.ESTIMATED:
            return native_s, 0
        (row,) = summarise([unstored(native, outcome)])
        guess = estimated(sgx, self.program.footprint, row)
        start_s = guess.startup_s if self.program.is_server else None
        return native_s, max(native_s, (guess.wall_s or 0) + (start_s or 0))

    def _progress(self, text: str) -> None:
        self._options.progress(f"{self.program.staged.workload.name}: {text}")

    def _warm_up(self, plans: Sequence[RunPlan]) -> dict[Variant, Outcome]:
        """Confirm or repair the manifest in one run for each mode. These runs are not stored."""
        outcomes = {}
        for each in plans:
            if (mode := each.variant.mode) not in self._warm:
                self._progress(f"confirming the manifest ({mode})")
                # Without Exitless, which may hang: this run gives the later ones their deadline.
                plain = {RPC_THREADS: 0} if each.configuration.settings.rpc_threads else {}
                outcome = self.repairer.confirm(
                    replace(each.variant, settings=each.variant.settings | plain)
                )
                if not outcome.failure:
                    self._warm.add(mode)
                    self._durations.learn(each, seconds_of(outcome))
                if not plain:
                    outcomes[each.variant] = outcome
        return outcomes

    def _native_warm_up(self) -> Outcome:
        """Reuse the reference run, unless it is too short for our own clock to time it."""
        first = self.program.reference.first.execution
        if first.elapsed_s < _SHORT_S and self._options.provisional and not first.window:
            return self.repairer.runner.run(NATIVE)
        return Outcome(wall_s=first.elapsed_s, startup_s=first.startup_s, served=first.served)

    def _warn_of_spinning(self, plans: Sequence[RunPlan]) -> None:
        facts = plans[0].configuration.facts
        busy = facts.threads + 1 if facts.server else facts.threads  # the client takes a core
        free = max(0, usable_cores() - busy)
        if any(each.configuration.settings.rpc_threads > free for each in plans):
            self._options.note(
                f"Exitless threads spin, and there are more of them than free cores ({free}), so "
                "it can look worse here than on a larger machine. --pin chooses the cores."
            )

    def _choose_rounds(
        self, timed: Sequence[RunPlan], working: Sequence[RunPlan], most: int, writer: RunWriter
    ) -> int:
        """Choose the count. A resumed command keeps its earlier one, and a failure needs few."""
        had, has = ({each.variant.mode for each in plans} for plans in (timed, working))
        only_native_is_left = has == {Mode.NATIVE} and had != has
        if Mode.SGX in had - has or only_native_is_left:
            return min(most, FEWEST_ROUNDS)
        affordable = rounds_for(list(map(self._durations.run_s, working)), most)
        writer.rounds = writer.chosen_rounds(timed) or affordable
        return writer.rounds

    def _add_recorded(self, each: RunPlan, writer: RunWriter) -> None:
        """Store a profile of the configuration. All stages share one recorded run."""
        known = each.configuration
        if not (self._options.counts and can_be_recorded(known)):
            return
        if writer.has(each, RunKind.RECORDED, 0):
            return
        if known.config not in self._recorded:
            self._progress(f"recording where the time goes, {known.label}")
            self._recorded[known.config] = record_apart(self.repairer.runner, each.variant)
        if outcome := self._recorded.get(known.config):
            writer.add(each, RunKind.RECORDED, 0, outcome)

    def _add_untimed(self, plans: Sequence[RunPlan], writer: RunWriter) -> None:
        for each in plans:
            if each.skipped:
                skipped = Outcome(failure=Failure(FailureKind.SKIPPED, each.skipped))
                writer.add(each, RunKind.RUN, 0, skipped)
            elif not each.timed:
                guess = estimated(each, self.program.footprint, writer.rows(plans[:1])[0])
                writer.add(each, RunKind.ESTIMATE, 0, guess)

    def measure(
        self,
        variants: Sequence[Variant],
        runs: int,
        *,
        stage: str = "main",
        startup: bool = True,
        fewer_if_long: bool = False,
        recorded: bool = True,
        startup_runs: int = STARTUP_RUNS,
        trials: Mapping[Variant, float] | None = None,
    ) -> list[Summary]:
        """Return a row for each variant. The native command is always timed, as the baseline.

        `trials` gives the seconds after which a run of each of those variants is cut off.
        """
        cpus, trials = self._options.cpus, trials or {}
        baseline = plan(self.program, self.launcher, NATIVE, stage, cpus)
        stage = self._resumption.stage_for(baseline, self.repairer.runner)
        searching = baseline.configuration.first_stage == SEARCH_STAGE

        def planned() -> tuple[list[RunPlan], list[RunPlan]]:
            every = [plan(self.program, self.launcher, v, stage, cpus) for v in (NATIVE, *variants)]
            for each in every:
                known = each.configuration
                self._row_keys[each.variant, known.first_stage] = known.key
            return every, list({each.configuration.key: each for each in every}.values())

        writer, began = RunWriter(self._options), time.monotonic()
        self._progress("signing enclaves")
        build_for_warm_up(self.launcher, [v for v in variants if v.mode not in self._warm])
        timed = [each for each in planned()[1] if each.timed]
        last = (writer.chosen_rounds(timed) if fewer_if_long else None) or runs
        due = (p for p in timed if not writer.has(p, RunKind.RUN, last - 1))
        warm = self._warm_up([p for p in due if p.variant not in trials])
        failed = {variant: outcome for variant, outcome in warm.items() if outcome.failure}
        wanted, plans = planned()  # a repair changes the manifests
        timed = [each for each in plans if each.timed]
        working = [each for each in timed if each.variant not in failed]
        warm[plans[0].variant] = native = self._native_warm_up()
        self._durations.learn(plans[0], seconds_of(native))
        startup = startup and not self.program.is_server
        runner, sensitivity = self.repairer.runner, None
        if not searching and any(p.is_predicted for p in plans if p.variant not in failed):
            sensitivity = Sensitivity(runner, plans[0], writer, began)
        rounds = Rounds(
            runner,
            plans,
            writer,
            self._options,
            self._durations,
            count=self._choose_rounds(timed, working, runs, writer) if fewer_if_long else runs,
            idle=startup_runs if startup else 0,
            failed=failed,
            sensitivity=sensitivity,
            trials=trials,
        )
        warm_ups = [unstored(each, warm[each.variant]) for each in plans if each.variant in warm]
        rounds.tell_provisional_rows(warm_ups)
        self._warn_of_spinning(timed)
        self._progress("signing enclaves")
        build_for_rounds(self.launcher, [each.variant for each in working], startup)
        for each in rounds.run():
            wants = each.variant.mode == Mode.SGX and not writer.has(each, RunKind.COUNTS, 0)
            if wants and (counted := count_apart(self.repairer, each.variant, self._options)):
                writer.add(each, RunKind.COUNTS, 0, counted)
            if recorded:
                self._add_recorded(each, writer)
        self._add_untimed(plans, writer)
        return writer.rows(wanted[1:])

    def measure_within(
        self,
        seconds: float,
        variants: Sequence[Variant],
        runs: int,
        *,
        stage: str,
        recorded: bool,
        trials: Mapping[Variant, float],
    ) -> Sequence[Summary | None]:
        """Measure for at most `seconds`, and return None for a variant that then has no run."""
        try:
            with time_limit(seconds):
                return self.measure(
                    variants, runs, stage=stage, startup=False, recorded=recorded, trials=trials
                )
        except OutOfTime:
            stored = summarise(RunWriter(self._options).runs())
            rows = {row.key: row for row in stored if row.cost_s or row.failure}
            keys = (self._row_keys.get((variant, stage)) for variant in variants)
            return [rows.get(key) if key else None for key in keys]
