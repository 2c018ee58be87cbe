"""Figures that need no run: estimates, and provisional rows for someone who is waiting."""

from collections.abc import Iterable, Sequence

from exitcost.analysis.summaries import pick_rows, summarise
from exitcost.analysis.summary import Summary
from exitcost.core.counts import Served
from exitcost.core.failure import Refused
from exitcost.core.terms import RunKind
from exitcost.estimation.estimate import estimate
from exitcost.experiments.planning import RunPlan
from exitcost.results.runs import Outcome, RunRecord
from exitcost.tracing.footprint import Footprint


def _with_startup(load: Outcome, each: RunPlan, footprint: Footprint, native_s: float) -> Outcome:
    """Add the time until a server is ready, and its counts until then, to its load's estimate."""
    known = each.configuration
    assert known.profile and each.startup_facts
    # The enclave is removed only after the load.
    prices = known.profile.cost_us.model_copy(update={"remove_page": 0})
    profile = known.profile.model_copy(update={"cost_us": prices})
    start = estimate(
        footprint.until_ready(),
        each.protection,
        known.settings,
        profile,
        native_s,
        each.startup_facts,
    )
    assert load.counts and load.estimate and start.estimate
    counts = load.counts.model_copy(update={"startup": start.counts})
    details = load.estimate.model_copy(update={"startup_range_s": start.estimate.range_s})
    return load.model_copy(
        update={"startup_s": start.wall_s, "counts": counts, "estimate": details}
    )


def estimated(each: RunPlan, footprint: Footprint, native: Summary) -> Outcome:
    """Estimate a configuration that cannot run here, from the trace and the native time."""
    known = each.configuration
    # The trace holds the load that its client got through, which need not be the timed one.
    requests = known.facts.requests if native.throughput else None
    native_s = (native.cost_s or 0) * requests if requests else native.median_s
    try:
        if native_s is None or not known.profile:
            raise Refused("the native run failed")
        guess = estimate(
            footprint,
            each.protection,
            known.settings,
            known.profile,
            native_s,
            known.facts,
            native.busy_cores,
        )
    except Refused as refusal:
        return Outcome(failure=refusal.failure)
    if each.startup_facts:
        guess = _with_startup(guess, each, footprint, native.startup_s or 0)
    if not (requests and guess.wall_s):
        return guess
    served = Served(requests=requests, throughput=requests / guess.wall_s)
    return guess.model_copy(update={"served": served})


def unstored(plan: RunPlan, outcome: Outcome, kind: RunKind = RunKind.RUN) -> RunRecord:
    """Wrap an outcome as a record of the first round, without storing it."""
    return RunRecord(plan.configuration, kind, 0, "", outcome)


def provisional_rows(
    plans: Sequence[RunPlan], runs: Iterable[RunRecord], footprint: Footprint
) -> list[Summary]:
    """Return a row for each plan that has a run or an estimate. The first plan is native."""
    keys = dict.fromkeys(each.configuration.key for each in plans)
    ours = [run for run in runs if run.configuration.key in keys]
    if untimed := [each for each in plans if not (each.timed or each.skipped)]:
        (native,) = pick_rows(ours, [plans[0].configuration.key])
        ours += [unstored(p, estimated(p, footprint, native), RunKind.ESTIMATE) for p in untimed]
    rows = {row.key: row for row in summarise(ours)}
    return [rows[key] for key in keys if key in rows]
