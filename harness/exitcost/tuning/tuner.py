"""The tuner searches for moves with few runs, and then proves each gain in fresh runs."""

from collections.abc import Sequence
from dataclasses import replace

from exitcost.analysis.breakdown import breakdown
from exitcost.analysis.summaries import SEARCH_STAGE
from exitcost.analysis.summary import Summary
from exitcost.core.terms import Mode
from exitcost.errors import ExitcostError
from exitcost.experiments.bench import NATIVE
from exitcost.running.launcher import Variant
from exitcost.tuning.move import Move, Subject
from exitcost.tuning.moves import exitless_move
from exitcost.tuning.proof import Proof
from exitcost.tuning.search import Search
from exitcost.tuning.steps import Tuning
from exitcost.tuning.trials import Trials


def time_baseline(trials: Trials) -> tuple[Summary, Summary]:
    """Return a native and an SGX row, or refuse a workload or a budget that allows no tuning."""
    variants = [NATIVE, Variant(Mode.SGX, trials.base)]
    native, row = trials.measure(trials.budget.opening_s(), variants, 1, SEARCH_STAGE)
    if not (native and row):
        raise trials.budget.refusal_at_opening()
    if not row.ok:
        raise ExitcostError(f"There is nothing to tune, as the baseline does not run: {row.cause}.")
    if native.service.paced:
        raise ExitcostError(
            "There is nothing to tune by: the client sends at a set rate, so a faster server "
            "gives the same throughput. Let it send as fast as it can."
        )
    if not breakdown(row, [native, row]):
        raise ExitcostError(
            "There is nothing to tune by: the client looks time-limited and tells no "
            "throughput. Let it print `requests N`, or give it a fixed number of requests."
            if row.time_limited
            else f"There is nothing to tune by, as the native run failed: {native.cause}."
        )
    trials.budget.allow_for(native, row)
    return native, row


def _explained(trials: Trials, tuning: Tuning) -> Tuning:
    """Add a profiled run of the result and of the baseline, for breakdown and advice."""
    trials.budget.activity = "profiling the result"
    variants = [Variant(Mode.SGX, s) for s in (trials.settings_after(tuning.made), trials.base)]
    seconds = trials.budget.until_cut_off_s(for_profile=True)
    rows = trials.measure(seconds, variants, 1, tuning.baseline.first_stage, recorded=True)
    return tuning.with_rows(row for row in rows if row)


def _is_among(move: Move, made: Sequence[Move]) -> bool:
    """Tell whether a move was made, by itself or as a part of moves that were joined."""
    parts = [part for other in made for part in other.parts or [other]]
    return all(part in parts for part in move.parts or [move])


def tune(trials: Trials, subject: Subject, native: Summary, baseline: Summary) -> Tuning:
    """Return a tuning that has only the gains that fresh runs confirmed."""
    found, unclear = Search(trials, native, baseline).run(subject)
    tuning = Proof(trials, native, baseline).run(found, unclear)
    made = [step.move for step in tuning.made]
    return replace(
        _explained(trials, tuning),
        untried=[move for move in dict.fromkeys(trials.untried) if not _is_among(move, made)],
        exitless=exitless_move(baseline),
        production=trials.production,
    )
