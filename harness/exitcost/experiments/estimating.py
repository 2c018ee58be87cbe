"""The outcome of a configuration that cannot be run here."""

from exitcost.analysis.summary import Summary
from exitcost.core.counts import Served
from exitcost.core.failure import Refused
from exitcost.estimation.estimate import estimate
from exitcost.experiments.planning import RunPlan
from exitcost.results.runs import Outcome
from exitcost.tracing.footprint import Footprint


def estimated(each: RunPlan, footprint: Footprint, native: Summary) -> Outcome:
    """From the trace and the native time."""
    known = each.configuration
    # The trace holds the load that its client got through, which need not be the timed one.
    requests = known.facts.requests if native.throughput else None
    native_s = (native.cost_s or 0) * requests if requests else native.median_s
    try:
        if native_s is None or not known.profile:
            raise Refused("the native run failed")
        guess = estimate(
            footprint, each.protection, known.settings, known.profile, native_s, known.facts
        )
    except Refused as refusal:
        return Outcome(failure=refusal.failure)
    if not (requests and guess.wall_s):
        return guess
    served = Served(requests=requests, throughput=requests / guess.wall_s)
    return guess.model_copy(update={"served": served})
