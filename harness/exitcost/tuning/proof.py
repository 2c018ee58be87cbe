"""The proof times the promising steps in fresh rounds, and keeps those that are really faster."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from exitcost.analysis.statistics import FEWEST_RUNS, looks
from exitcost.analysis.summaries import CONFIRM_STAGE
from exitcost.analysis.summary import Summary
from exitcost.core.identity import stage_key
from exitcost.core.settings import Settings
from exitcost.core.terms import Mode
from exitcost.errors import ExitcostError
from exitcost.experiments.bench import NATIVE
from exitcost.running.launcher import Variant
from exitcost.tuning.move import SIZE_GROUP, TRIM_GROUP, Move, merged, together
from exitcost.tuning.moves import exitless_move
from exitcost.tuning.steps import WIDE_GAIN, Step, Trend, Tuning
from exitcost.tuning.trials import Trials

_PROOF_SHARE = 0.8
"""Steps are added to a proof while its fewest rounds fit in this share of the time left."""
_BASE_GAIN = 1.2
_LOST = 1.25
"""If dropping the unproven steps costs this factor, the others needed them."""


class Proof:
    """If the time runs out, the proof gives the best tuning that it has confirmed by then."""

    def __init__(self, trials: Trials, native: Summary, baseline: Summary) -> None:
        self._trials, self._budget = trials, trials.budget
        self._native, self._baseline = native, baseline

    def _can_prove(self, rows: Iterable[Summary], more_s: float = 0) -> bool:
        """Tell whether the fewest rounds of the baseline and these rows fit, and `more_s` too."""
        proof_s = self._budget.proof_s([self._baseline, *rows])
        return proof_s + more_s <= _PROOF_SHARE * self._budget.left_s()

    def _affordable(self, found: list[Step]) -> list[Step]:
        """Return the steps that there is time to confirm, with the smallest gain last.

        Dropping a step from the end then needs no new rounds. A move that may not be applied gets
        only the time that is left over. Plain gains are joined into one step rather than dropped,
        and so is a size that was tried with a trimmed list of files.
        """

        def too_many(steps: list[Step]) -> bool:
            return not self._can_prove(step.after for step in steps)

        pair = [step for step in found if step.move.group in (TRIM_GROUP, SIZE_GROUP)]
        if pair[1:] and too_many(found):
            both = Step(together([step.move for step in pair]), pair[0].before, pair[-1].after)
            found = [both, *(step for step in found if step not in pair)]
        steps = sorted(found, key=lambda s: (not self._trials.may_apply(s.move), *_rank(s)))
        while steps[1:] and too_many(steps):
            last = steps.pop()
            if last.trend == Trend.PLAINLY_FASTER and self._trials.may_apply(last.move):
                steps[-1] = replace(last, move=together([steps[-1].move, last.move]))
            else:
                self._trials.untried.append(last.move)
        return steps

    def _looks(self, done: int, rows: Sequence[Summary], first: bool) -> int:
        """Return how many rounds to have when the rows are next judged, or `done` to stop."""
        budget = self._budget
        planned = looks(budget.fixed_rounds or FEWEST_RUNS)
        wanted = min((n for n in planned if n > done), default=done)
        rounds = int(min(wanted, done + budget.rounds(rows, 0.6 if first else 1)))
        return max(rounds, min(wanted, budget.fewest_rounds))

    def _going_on(self, steps: list[Step], chain: list[Move], probe: bool) -> list[Move]:
        """Return the moves that get more rounds. Short of time, an offer must look faster."""
        going_on = [s for s in steps if _worth_more_runs(s, s.move in chain, probe)]
        rows = [self._native, self._baseline, *(step.after for step in going_on)]
        if probe and self._budget.rounds(rows, 0.6) < FEWEST_RUNS:
            going_on = [s for s in going_on if s.move in chain or s.trend >= Trend.FASTER]
        return [step.move for step in going_on]

    def _confirm(
        self, chain: list[Move], offers: list[Move], clear: int, with_direct: bool
    ) -> Tuning | None:
        """Time every step in the same fresh rounds, and those still in doubt in further ones.

        Offers go on top of the first `clear` steps, so that they stand if later ones are dropped.
        Return None if the time ran out within the first round.
        """
        budget = self._budget
        budget.activity = "proving the gains" if chain else "timing the baseline"
        links = [merged(self._trials.base, chain[:length]) for length in range(len(chain) + 1)]
        sides = {
            **{move: (links[n], links[n + 1]) for n, move in enumerate(chain)},
            **{move: (links[clear], merged(links[clear], [move])) for move in offers},
        }
        points = [self._trials.base, *(after for _, after in sides.values())]
        stage, rows = stage_key(CONFIRM_STAGE, points), dict[Settings, Summary]()
        others, beside = {Mode.NATIVE: NATIVE}, dict[Mode, Summary]()
        if with_direct:
            others[Mode.DIRECT] = Variant(Mode.DIRECT, self._trials.base)
        done, runs = 0, 1 if budget.is_timed else budget.fixed_rounds or 1
        while points and runs > done:
            variants = [*others.values(), *(Variant(Mode.SGX, point) for point in points)]
            answer = self._trials.measure(budget.until_cut_off_s(), variants, runs, stage)
            if len(timed := [row for row in answer if row]) < len(variants):
                return None
            beside |= zip(others, timed, strict=False)
            rows |= zip(points, timed[len(others) :], strict=True)
            steps = [Step(move, rows[old], rows[new]) for move, (old, new) in sides.items()]
            probe = budget.is_timed and not done  # a first round only weeds out
            going_on = self._going_on(steps, chain, probe)
            points = [point for move in going_on for point in sides[move]]
            if probe:
                points.insert(0, self._trials.base)
            points = [point for point in dict.fromkeys(points) if rows[point].ok]
            coming = [beside[Mode.NATIVE], *(rows[point] for point in points)]
            if not probe or budget.rounds([*coming, *beside.values()], 0.3) < FEWEST_RUNS:
                others.pop(Mode.DIRECT, None)
            done, runs = runs, self._looks(runs, coming, probe)
        if not (baseline := rows[self._trials.base]).ok:
            raise ExitcostError(f"The baseline failed when it was run again: {baseline.cause}.")
        if budget.rounds(coming) < 1:
            self._trials.untried += [move for move in going_on if move in chain]
        made, offered = steps[: len(chain)], steps[len(chain) :]
        while len(made) > (0 if budget.is_timed else clear) and not made[-1].proven:
            offered.append(made.pop())
        tuned, every = rows[links[len(made)]], [*beside.values(), *rows.values()]
        return Tuning(baseline, tuned, made, offered, every)

    def run(self, found: list[Step], unclear: list[Move]) -> Tuning:
        """Confirm the steps, and confirm them again without those that were not proven."""
        budget, baseline = self._budget, self._baseline
        if budget.is_timed:
            found = self._affordable(found)
        exitless, row_of = exitless_move(baseline), {s.move: s.after for s in found}
        chain = [step.move for step in found if self._trials.may_apply(step.move)]
        offers = [step.move for step in found if not self._trials.may_apply(step.move)]
        tried, wholes, parts = list(chain), list[Tuning](), list[Tuning]()
        while True:
            rows, extra = [row_of.get(move, baseline) for move in chain + offers], list[Move]()
            # Exitless and gramine-direct are only for comparison, so they get the time left over.
            more_s = 2 * budget.run_s(baseline)
            with_direct = self._can_prove(rows, more_s)
            wanted = exitless not in chain + offers and self._trials.may_try(exitless)
            if wanted and self._can_prove(rows, more_s + budget.slow_s):
                extra.append(exitless)
            clear = max((n + 1 for n, move in enumerate(chain) if move not in unclear), default=0)
            if not (tuning := self._confirm(chain, offers + extra, clear, with_direct)):
                break
            kept = [step.move for step in tuning.made if step.proven]
            missed = [
                step.move
                for step in tuning.offered
                if step.proven and self._trials.may_apply(step.move) and step.move not in tried
            ]
            parts.append(tuning.proven_part())
            if len(kept) == len(tuning.made) and not missed and budget.left_s() > 0:
                return next((whole for whole in wholes if whole.gain > _LOST * tuning.gain), tuning)
            if not all(step.proven for step in tuning.made):
                wholes += filter(None, [tuning.as_one_step()])
            chain, tried, unclear = kept + missed, tried + missed, unclear + missed
            if not self._can_prove(rows):
                offers = []
            rows = [row_of.get(move, baseline) for move in chain]
            if budget.proof_s([baseline, *rows]) > budget.left_s():
                break
        self._trials.untried += chain
        unchanged = Tuning(baseline, baseline, [], [], [self._native, baseline])
        return _best_so_far(parts, wholes) or unchanged


def _best_so_far(parts: Sequence[Tuning], wholes: Sequence[Tuning]) -> Tuning | None:
    """Choose among proven tunings. One that is proven only as a whole must be clearly better."""
    best = max(parts, key=lambda tuning: tuning.gain_of_steps, default=None)
    for whole in wholes:
        if best and whole.gain_of_steps > WIDE_GAIN * best.gain_of_steps:
            best = whole
    return best


def _rank(step: Step) -> tuple[int, float]:
    """Put first, in the order of the search, the steps that the others were tried on top of.

    A list of files that is slow to parse may not fit a smaller enclave, and a move such as
    preheating may be far slower in a larger one. The rest follow with the largest gain first.
    """
    is_base = step.move.group in (TRIM_GROUP, SIZE_GROUP) and step.gain > _BASE_GAIN
    if is_base or step.trend == Trend.PLAINLY_FASTER:
        return 0, 0
    return 1, -step.gain


def _worth_more_runs(step: Step, in_manifest: bool, after_probe: bool) -> bool:
    if not step.gain or step.trend == Trend.FAILS:
        return False
    if after_probe:
        return in_manifest or step.trend > Trend.PLAINLY_SLOWER
    if step.proven or step.after.estimate:
        return False
    if not in_manifest:
        return step.trend >= Trend.FASTER and step.after.runs < FEWEST_RUNS
    return step.trend >= Trend.FASTER or (step.counts_favour and step.after.runs <= FEWEST_RUNS)
