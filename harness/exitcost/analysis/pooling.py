"""Pooling the runs of one configuration."""

from collections import defaultdict
from dataclasses import replace
from statistics import median

from exitcost.analysis.prediction import EXTRA_KINDS, Observations
from exitcost.analysis.services import Service, middle, service_of
from exitcost.analysis.summary import Summary
from exitcost.core.counts import Counts, Served
from exitcost.core.terms import RunKind, Status
from exitcost.model.prediction import BUSY_SHARE
from exitcost.results.runs import Configuration, Outcome, RunRecord

_COUNTS_KEPT = 101
_BUSY = (
    f"The machine was busy: other programs took {BUSY_SHARE:.0%} or more of its CPUs, "
    "so times may be off."
)
_MENDED = "{}: {} run(s) failed at first, and worked when the command was repeated."
_CLIENT_LIMITED = (
    "{}: the client, not the server, was the limit, so the server can do more than this shows."
)


class Pool:
    """Keeps numbers only, so that memory grows by a few floats for each run."""

    def __init__(self, configuration: Configuration) -> None:
        self.configuration = configuration
        self.times: list[float] = []
        self.cpu: list[float] = []
        self.startups: list[float] = []
        self.metrics: dict[str, list[float]] = defaultdict(list)
        self.counted: list[Outcome] = []
        self.failed: dict[int, Outcome] = {}
        self.wrong: list[Outcome] = []
        self.mended = 0
        self.busy: list[float] = []
        self.compared = True
        self.observations = Observations()
        self.served: list[tuple[Served, int | None]] = []
        self.client_limited = 0
        self.apart: dict[RunKind, Outcome] = {}
        self.warnings: dict[str, None] = {}
        self.varies: set[str] = set()
        self.last_run = ""

    def add(self, run: RunRecord) -> None:
        kind, outcome = run.kind, run.outcome
        self.last_run = run.time
        self.observations.add(run)
        if kind in EXTRA_KINDS:
            return
        if outcome.failure:
            self.failed[run.round] = outcome
            if outcome.output_matches is False:  # which no later run makes good
                self.wrong.append(outcome)
            return
        if kind in (RunKind.RUN, RunKind.ESTIMATE):
            earlier = self.failed.pop(run.round, None)  # it was run again, and now it works
            self.mended += bool(earlier and earlier.status != Status.SKIPPED)
        if kind == RunKind.STARTUP:
            self.startups += filter(None, [outcome.wall_s])
        elif kind == RunKind.RUN:
            self.times.append(outcome.wall_s or 0)
            self.busy.append(outcome.busy)
            self.client_limited += outcome.client_limited
            self.served += [_served(outcome)] if self.configuration.facts.server else []
            self.compared &= bool(outcome.output_matches)
            self.cpu += [] if outcome.cpu_s is None else [outcome.cpu_s]
            self.startups += filter(None, [outcome.startup_s])
            for name, value in outcome.metrics.items():
                self.metrics[name].append(value)
            if outcome.counts and len(self.counted) < _COUNTS_KEPT:
                self.counted.append(outcome)
        else:
            self.apart[kind] = outcome
        self.warnings.update(dict.fromkeys(outcome.warnings))
        self.varies.update(outcome.output_varies)

    def summary(self) -> Summary:
        runs, wrong, warnings = len(self.times), len(self.wrong), list(self.warnings)
        if self.mended:
            warnings.append(_MENDED.format(self.configuration.label, self.mended))
        if self.busy and median(self.busy) >= BUSY_SHARE:
            warnings.append(_BUSY)
        if self.client_limited > runs / 2:
            warnings.append(_CLIENT_LIMITED.format(self.configuration.label))
        known = dict(self.configuration, runs=runs, wrong_runs=wrong, warnings=warnings)
        known["last_run"] = self.last_run
        if failed := next(iter([*self.wrong, *self.failed.values()]), None):
            failure = failed.failure
            if failure and wrong and runs:
                often = f"flaky, wrong in {wrong} of {wrong + runs} runs"
                failure = replace(failure, cause=f"{often}; {failure.cause}")
            errors = Service(errors=failed.served.errors if failed.served else None)
            return Summary(
                **known, failure=failure, output_matches=failed.output_matches, service=errors
            )
        guess = self.apart.get(RunKind.ESTIMATE)
        typical = sorted(self.counted, key=_exits)[len(self.counted) // 2 :]
        counted = guess or self.apart.get(RunKind.COUNTS) or next(iter(typical), Outcome())
        service = service_of([_served(guess)] if guess else self.served)
        if apart := self.apart.get(RunKind.COUNTS):
            service = service.model_copy(update={"eexits": service_of([_served(apart)]).eexits})
        return Summary(
            **known,
            service=service,
            counted_requests=counted.served.requests if counted.served else None,
            median_s=guess.wall_s if guess else middle(self.times),
            startup_s=guess.startup_s if guess else middle(self.startups),
            estimate=guess.estimate if guess else None,
            profile_summary=self.apart.get(RunKind.RECORDED, Outcome()).digest,
            cpu_s=middle(self.cpu),
            output_matches=True if self.times and self.compared else None,
            output_varies=sorted(self.varies),
            counts=counted.counts or Counts(),
            counts_evidence=counted.counts_evidence,
            metrics={name: median(values) for name, values in self.metrics.items()},
            times_s=self.times,
            startups_s=self.startups,
            eexits=[_exits(run) for run in self.counted or [counted] if run.counts],
        )


def _served(outcome: Outcome) -> tuple[Served, int | None]:
    return outcome.served or Served(), outcome.counts.eexit if outcome.counts else None


def _exits(outcome: Outcome) -> int:
    return (outcome.counts and outcome.counts.eexit) or 0
