"""Putting each run into the store as it ends."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from exitcost.analysis.summaries import pick_rows
from exitcost.analysis.summary import Summary
from exitcost.core.terms import RunKind
from exitcost.experiments.planning import RunPlan
from exitcost.options import Options
from exitcost.results.runs import Outcome, RunRecord
from exitcost.results.store import Store
from exitcost.running.results_folder import make_parents


class RunWriter:
    """Stores runs, and knows those that the store had before. `rounds` is any chosen count."""

    def __init__(self, options: Options) -> None:
        self._store, self._options = Store(options.out), options
        self._finished: dict[tuple[str, str], set[tuple[RunKind, int]]] = defaultdict(set)
        self._chosen: dict[tuple[str, str], int] = {}
        self.rounds: int | None = None
        for run in self.runs():
            if not run.outcome.failure:
                self._finished[run.configuration.key].add((run.kind, run.round))
                if run.outcome.chosen_rounds:
                    self._chosen[run.configuration.key] = run.outcome.chosen_rounds

    def runs(self) -> Iterator[RunRecord]:
        """Yield all the runs that the store has now."""
        return self._store.records()

    def has(self, plan: RunPlan, kind: RunKind, number: int) -> bool:
        """Tell whether this run was stored earlier, and so need not be repeated."""
        return (kind, number) in self._finished[plan.configuration.key]

    def missing(self, plan: RunPlan, kind: RunKind, rounds: range) -> int:
        """Count the rounds in which this plan has yet to run."""
        done = self._finished[plan.configuration.key]
        return len(rounds) - sum(1 for its, number in done if its == kind and number in rounds)

    def chosen_rounds(self, plans: Sequence[RunPlan]) -> int | None:
        """Return the count of rounds that an earlier command chose for all these plans, if any."""
        return min(self._chosen.get(plan.configuration.key, 0) for plan in plans) or None

    def add(self, plan: RunPlan, kind: RunKind, number: int, outcome: Outcome) -> None:
        """Store a run. What a failed one printed goes to a private file, which its cause names."""
        make_parents(self._options.out)
        if failure := outcome.failure:
            name = f"{plan.configuration.app} {plan.configuration.label}"
            cause = self._options.with_log(failure.cause, name, outcome.log)
            outcome = outcome.model_copy(update={"failure": replace(failure, cause=cause)})
        if self.rounds:
            outcome = outcome.model_copy(update={"chosen_rounds": self.rounds})
        if sha256 := plan.configuration.manifest_sha256:
            self._store.keep_manifest(sha256, plan.manifest)
        now = datetime.now(UTC).isoformat(timespec="seconds")
        run = RunRecord(plan.configuration, kind, number, now, outcome)
        self._store.append(run)
        self._options.stored(run)

    def rows(self, plans: Sequence[RunPlan]) -> list[Summary]:
        """Summarise the stored runs as one row for each plan."""
        return pick_rows(self.runs(), [plan.configuration.key for plan in plans])
