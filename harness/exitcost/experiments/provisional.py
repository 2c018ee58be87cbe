"""Rows for someone who is waiting. Nothing of them is stored."""

from collections.abc import Iterable, Sequence

from exitcost.analysis.summaries import pick_rows, summarise
from exitcost.analysis.summary import Summary
from exitcost.core.terms import RunKind
from exitcost.experiments.estimating import estimated
from exitcost.experiments.planning import RunPlan
from exitcost.results.runs import Outcome, RunRecord
from exitcost.tracing.footprint import Footprint


def unstored(plan: RunPlan, outcome: Outcome, kind: RunKind = RunKind.RUN) -> RunRecord:
    """As if it were of the first round."""
    return RunRecord(plan.configuration, kind, 0, "", outcome)


def provisional_rows(
    plans: Sequence[RunPlan], runs: Iterable[RunRecord], footprint: Footprint
) -> list[Summary]:
    """Those that have any run or an estimate. The first plan is the native one."""
    keys = dict.fromkeys(each.configuration.key for each in plans)
    ours = [run for run in runs if run.configuration.key in keys]
    if untimed := [each for each in plans if not (each.timed or each.skipped)]:
        (native,) = pick_rows(ours, [plans[0].configuration.key])
        ours += [unstored(p, estimated(p, footprint, native), RunKind.ESTIMATE) for p in untimed]
    rows = {row.key: row for row in summarise(ours)}
    return [rows[key] for key in keys if key in rows]
