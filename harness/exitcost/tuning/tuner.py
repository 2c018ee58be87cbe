"""The tuner searches for moves with few runs, and then proves each gain in fresh runs."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Protocol

from exitcost.analysis.breakdown import breakdown
from exitcost.analysis.statistics import FEWEST_RUNS, SMALLEST_GAIN, looks
from exitcost.analysis.summaries import CONFIRM_STAGE, SEARCH_STAGE
from exitcost.analysis.summary import Summary
from exitcost.core.identity import stage_key
from exitcost.core.settings import Settings
from exitcost.core.terms import Mode
from exitcost.errors import ExitcostError
from exitcost.experiments.bench import NATIVE
from exitcost.running.launcher import Variant
from exitcost.tuning.budget import Budget
from exitcost.tuning.file_moves import trim_moves
from exitcost.tuning.move import SIZE_GROUP, TRIM_GROUP, Move, Subject, merged, together
from exitcost.tuning.moves import exitless_move, other_moves, size_moves, with_more_room
from exitcost.tuning.steps import FEWEST_PROVING, WIDE_GAIN, Step, Trend, Tuning

SEARCH_RUNS = 2
"""A move gets twice as many runs if the clock and the counts disagree about it."""
_SMALL_GAIN = 1.2
_SEARCH_SHARE, _FEWEST_MOVES = 0.35, 3
_SLOW_TO_PARSE = 1.2
_LOST = 1.25
"""If dropping the unproven steps costs this factor, the others needed them."""


class Measurer(Protocol):
    """This is all that the tuner needs of a bench."""

    def measure(
        self, variants: Sequence[Variant], runs: int, *, stage: str, startup: bool, recorded: bool
    ) -> list[Summary]:
        """Return a row for each variant, adding to the runs that `stage` has already."""


class Tuner:
    """The tuner tries each move alone, then confirms the promising ones on top of each other."""

    def __init__(
        self, bench: Measurer, base: Settings, budget: Budget, allow_insecure: bool
    ) -> None:
        self._bench, self._base, self._budget = bench, base, budget
        self._allow_insecure = allow_insecure
        self._untried: list[Move] = []
        self._failed: set[Settings] = set()

    def _measure(
        self, variants: Sequence[Variant], runs: int, stage: str, recorded: bool = False
    ) -> list[Summary]:
        rows = self._bench.measure(variants, runs, stage=stage, startup=False, recorded=recorded)
        pairs = zip(variants, rows, strict=True)
        self._failed |= {v.settings for v, row in pairs if v.mode == Mode.SGX and not row.ok}
        return rows

    def _with(self, steps: Iterable[Step]) -> Settings:
        return merged(self._base, [step.move for step in steps])

    def _diagnose(self, start: Settings) -> list[Summary]:
        """Return the native and SGX rows, or refuse a workload that cannot be tuned."""
        rows = self._measure([NATIVE, Variant(Mode.SGX, start)], 1, SEARCH_STAGE, recorded=True)
        if not rows[1].ok:
            raise ExitcostError(
                f"There is nothing to tune, as the baseline does not run: {rows[1].cause}."
            )
        if rows[0].service.paced:
            raise ExitcostError(
                "There is nothing to tune by: the client sends at a set rate, so a faster server "
                "gives the same throughput. Let it send as fast as it can."
            )
        if not breakdown(rows[1], rows):
            raise ExitcostError(
                "There is nothing to tune by: the client looks time-limited and tells no "
                "throughput. Let it print `requests N`, or give it a fixed number of requests."
                if rows[1].time_limited
                else f"There is nothing to tune by, as the native run failed: {rows[0].cause}."
            )
        return rows

    def _try(self, start: Settings, moves: Sequence[Move], runs: int) -> list[Step]:
        points = [start, *(merged(start, [move]) for move in moves)]
        first, *rows = self._measure([Variant(Mode.SGX, p) for p in points], runs, SEARCH_STAGE)
        return [Step(move, first, row) for move, row in zip(moves, rows, strict=True)]

    def _search(self, start: Settings, row: Summary, moves: Sequence[Move]) -> list[Step]:
        """Return each group's best promising move, best first. `row` is that of `start`."""
        room = int(min(len(moves), max(_FEWEST_MOVES, self._budget.rounds([row], _SEARCH_SHARE))))
        self._untried += moves[room:]
        steps = self._try(start, moves[:room], 1) if moves else []
        if steps and not any(step.after.ok for step in steps):
            roomier = [move for step in steps if (move := with_more_room(step.move, row))]
            steps = self._try(start, roomier, 1) if roomier else []
        for runs in (SEARCH_RUNS, 2 * SEARCH_RUNS):
            again = [step for step in steps if step.trend > Trend.PLAINLY_SLOWER]
            if runs > SEARCH_RUNS:
                again = list(filter(_is_disputed, again))
            rows = [row, *(step.after for step in again)]
            if again and self._budget.rounds(rows, _SEARCH_SHARE / 2) >= runs // 2:
                newer = {s.move: s for s in self._try(start, [s.move for s in again], runs)}
                steps = [newer.get(step.move, step) for step in steps]
        best: dict[tuple[str, bool], Step] = {}
        for step in sorted(steps, key=lambda step: -step.gain):
            if _is_promising(step) or self._may_join(step):
                best.setdefault((step.move.group, self._permitted(step.move)), step)
        return list(best.values())

    def _sound(self, early: list[Step]) -> list[Step]:
        """Enlarge or drop each early step that failed while later moves were tried on it."""
        sound = list[Step]()
        for step in early:
            start = self._with(sound)
            if merged(start, [step.move]) not in self._failed:
                sound.append(step)
            elif roomier := with_more_room(step.move, step.before):
                sound += filter(_is_promising, self._try(start, [roomier], 1))
        return sound

    def _permitted(self, move: Move) -> bool:
        return self._allow_insecure or not move.weakens

    def _may_join(self, step: Step) -> bool:
        return self._budget.is_timed and _is_small(step) and self._permitted(step.move)

    def _joined(self, found: list[Step], early: list[Step]) -> list[Step]:
        """Join small gains into one step, as there is no time to prove each of them."""
        small = [step for step in found if self._may_join(step) and step.move.group != TRIM_GROUP]
        if len(small) > 1:
            start = self._with(step for step in early if step not in small)
            (step,) = self._try(start, [together([step.move for step in small])], 1)
            if step.trend > Trend.PLAINLY_SLOWER:
                return [*(other for other in found if other not in small), step]
        return list(filter(_is_promising, found))

    def _looks(self, done: int, rows: Sequence[Summary], first: bool) -> int:
        """Return how many rounds to have when the rows are next judged, or `done` to stop."""
        planned = looks(self._budget.fixed_rounds or FEWEST_RUNS)
        wanted = min((n for n in planned if n > done), default=done)
        rounds = int(min(wanted, done + self._budget.rounds(rows, 0.6 if first else 1)))
        return max(rounds, min(wanted, FEWEST_PROVING))

    def _confirm(self, chain: list[Move], offers: list[Move], clear: int) -> Tuning:
        """Time every step in the same fresh rounds, and those still in doubt in further ones.

        Offers go on top of the first `clear` steps, so that they stand if later ones are dropped.
        """
        links = [merged(self._base, chain[:length]) for length in range(len(chain) + 1)]
        sides = {
            **{move: (links[n], links[n + 1]) for n, move in enumerate(chain)},
            **{move: (links[clear], merged(links[clear], [move])) for move in offers},
        }
        points = [self._base, *(after for _, after in sides.values())]
        stage, rows = stage_key(CONFIRM_STAGE, points), dict[Settings, Summary]()
        others, done = {Mode.NATIVE: NATIVE, Mode.DIRECT: Variant(Mode.DIRECT, self._base)}, 0
        beside, runs = dict[Mode, Summary](), self._budget.fixed_rounds or 1
        while points and runs > done:
            variants = [*others.values(), *(Variant(Mode.SGX, point) for point in points)]
            timed = self._measure(variants, runs, stage)
            beside |= zip(others, timed, strict=False)
            rows |= zip(points, timed[len(others) :], strict=True)
            steps = [Step(move, rows[old], rows[new]) for move, (old, new) in sides.items()]
            probe = self._budget.is_timed and not done  # a first round only weeds out
            going_on = (s.move for s in steps if _worth_more_runs(s, s.move in chain, probe))
            points = [point for move in going_on for point in sides[move]]
            if probe:
                points.insert(0, self._base)
            points = [point for point in dict.fromkeys(points) if rows[point].ok]
            coming = [beside[Mode.NATIVE], *(rows[point] for point in points)]
            if not probe or self._budget.rounds([*coming, beside[Mode.DIRECT]], 0.3) < FEWEST_RUNS:
                others.pop(Mode.DIRECT, None)
            done, runs = runs, self._looks(runs, coming, probe)
        if not (baseline := rows[self._base]).ok:
            raise ExitcostError(f"The baseline failed when it was run again: {baseline.cause}.")
        made, offered = steps[: len(chain)], steps[len(chain) :]
        while len(made) > (0 if self._budget.is_timed else clear) and not made[-1].proven:
            offered.append(made.pop())
        tuned, every = rows[links[len(made)]], [*beside.values(), *rows.values()]
        return Tuning(baseline, tuned, made, offered, every, self._untried)

    def _explained(self, tuning: Tuning) -> Tuning:
        """Add a profiled run of the baseline and of the result, for breakdown and advice."""
        variants = [Variant(Mode.SGX, self._base), Variant(Mode.SGX, self._with(tuning.made))]
        baseline, tuned = self._measure(variants, 1, tuning.baseline.stage, recorded=True)
        rows = [
            baseline if row is tuning.baseline else tuned if row is tuning.tuned else row
            for row in tuning.rows
        ]
        return replace(tuning, baseline=baseline, tuned=tuned, rows=rows)

    def _affordable(self, found: list[Step], fixed: list[Summary]) -> list[Step]:
        """Return the steps that there is time to confirm, with the largest gain first.

        Dropping a step from the end then needs no new rounds. A move that may not be applied gets
        only the time that is left over. A plain gain is confirmed in any case, and a size that was
        tried with a trimmed list of files stays with that list.
        """

        def too_many(steps: list[Step]) -> bool:
            return self._budget.rounds([*fixed, *(s.after for s in steps)], 0.7) < FEWEST_PROVING

        pair = [step for step in found if step.move.group in (TRIM_GROUP, SIZE_GROUP)]
        if pair[1:] and too_many(found):
            both = Step(together([step.move for step in pair]), pair[0].before, pair[-1].after)
            found = [both, *(step for step in found if step not in pair)]
        steps = sorted(
            found, key=lambda s: (not self._permitted(s.move), not _makes_room(s), -s.gain)
        )
        while steps[1:] and too_many(steps):
            if steps[-1].trend == Trend.PLAINLY_FASTER and self._permitted(steps[-1].move):
                break
            self._untried.append(steps.pop().move)
        return steps

    def tune(self, subject: Subject) -> Tuning:
        """Return a tuning that has only the gains that its last runs confirmed."""
        native, baseline = rows = self._diagnose(self._base)
        self._budget.allow_for(baseline)
        exitless, start, early = exitless_move(baseline), self._base, list[Step]()
        for moves in (trim_moves(subject), size_moves(baseline, subject)):
            early += self._search(start, rows[1], list(moves))
            rows = self._diagnose(start := self._with(early))
        # Exitless is confirmed in any case, so it needs a trial only if it could be applied.
        rest = other_moves(rows[1], rows, subject)
        later = self._search(
            start, rows[1], [m for m in rest if m != exitless or self._permitted(m)]
        )
        early = self._sound(early)
        found = early + sorted(later, key=_is_disputed)
        unclear = [step.move for step in later if _is_disputed(step)]
        if self._budget.is_timed:
            found = self._affordable(self._joined(found, early), [native, baseline])
        chain = [step.move for step in found if self._permitted(step.move)]
        offers = [step.move for step in found if not self._permitted(step.move)]
        tried, wholes = list(chain), list[Tuning]()
        while True:
            always = [] if exitless in chain + offers else [exitless]
            clear = max((n + 1 for n, move in enumerate(chain) if move not in unclear), default=0)
            tuning = self._confirm(chain, offers + always, clear)
            kept = [step.move for step in tuning.made if step.proven]
            missed = [
                step.move
                for step in tuning.offered
                if step.proven and self._permitted(step.move) and step.move not in tried
            ]
            if len(kept) == len(tuning.made) and not missed:
                better = (whole for whole in wholes if whole.gain > _LOST * tuning.gain)
                return self._explained(next(better, tuning))
            wholes += filter(None, [tuning.as_one_step()])
            chain, tried, unclear = kept + missed, tried + missed, unclear + missed


def _counts_favour(step: Step) -> bool:
    return step.counted_saving > SMALLEST_GAIN


def _is_disputed(step: Step) -> bool:
    """Tell whether the clock and the counts disagree about a gain that is not plain."""
    if step.trend == Trend.PLAINLY_FASTER:
        return False
    return (step.trend == Trend.FASTER) != _counts_favour(step)


def _is_promising(step: Step) -> bool:
    """Tell whether a search's few runs speak for a step: its typical run, its best, or counts."""
    if step.trend >= Trend.FASTER:
        return True
    if (
        step.trend == Trend.NO_FASTER
        and step.after.runs == 1
        and step.counted_saving > WIDE_GAIN - 1
    ):
        return True
    before, after = step.before.costs_s, step.after.costs_s
    if not (step.after.ok and before and after):
        return False
    return min(before) / min(after) > 1 + SMALLEST_GAIN and _counts_favour(step)


def _is_small(step: Step) -> bool:
    """Tell whether the counts show a gain that a few rounds could not tell from noise."""
    near = 1 / WIDE_GAIN < step.gain < _SMALL_GAIN
    return step.after.ok and step.gain_in == "run" and near and _counts_favour(step)


def _makes_room(step: Step) -> bool:
    """A list of files that is slow to parse may not fit a smaller enclave either."""
    return step.move.group == TRIM_GROUP and step.gain > _SLOW_TO_PARSE


def _worth_more_runs(step: Step, in_manifest: bool, after_probe: bool) -> bool:
    if not step.gain or step.trend == Trend.FAILS:
        return False
    if after_probe:
        return in_manifest or step.trend > Trend.PLAINLY_SLOWER
    if step.proven or step.after.estimate:
        return False
    if not in_manifest:
        return step.trend >= Trend.FASTER and step.after.runs < FEWEST_RUNS
    return step.trend >= Trend.FASTER or (_counts_favour(step) and step.after.runs <= FEWEST_RUNS)
