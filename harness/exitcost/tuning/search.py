"""The search gives each move a few runs, in order of expected saving, to find those to prove."""

from collections.abc import Iterable, Sequence

from exitcost.analysis.breakdown import breakdown
from exitcost.analysis.statistics import SMALLEST_GAIN
from exitcost.analysis.summaries import SEARCH_STAGE
from exitcost.analysis.summary import Summary
from exitcost.core.settings import Settings
from exitcost.core.terms import Mode
from exitcost.experiments.bench import NATIVE
from exitcost.model.costs import Parts
from exitcost.running.launcher import Variant
from exitcost.tuning.file_moves import trim_moves
from exitcost.tuning.move import TRIM_GROUP, Move, Subject, merged, together
from exitcost.tuning.moves import exitless_move, other_moves, size_moves, with_more_room
from exitcost.tuning.steps import WIDE_GAIN, Step, Trend
from exitcost.tuning.trials import Trials

SEARCH_RUNS = 2
"""A move gets twice as many runs if the clock and the counts disagree about it."""
_SMALL_GAIN = 1.2
_LEAST_SIGNING_S = 0.01
_SEARCH_SHARE, _FEWEST_MOVES = 0.4, 3
"""Once it has tried this many moves, a search stops at this share of the time that was left."""


class Search:
    """The search always leaves the time to prove one move against the `baseline`."""

    def __init__(self, trials: Trials, native: Summary, baseline: Summary) -> None:
        self._trials, self._budget = trials, trials.budget
        self._native, self._baseline = native, baseline
        self._has_tried = False

    def _kept_for_proof_s(self, row: Summary) -> float:
        """Return the seconds that it takes to prove one move that runs as long as `row`."""
        return self._budget.proof_s([self._baseline, row])

    def _moves_left(self, row: Summary) -> float:
        """Return how many more moves can be tried on top of `row`, with time to prove one."""
        budget = self._budget
        spare_s = budget.left_s() - self._kept_for_proof_s(row)
        return spare_s / (budget.run_s(row) + budget.signing_s)

    def _search_s(self, row: Summary) -> float:
        return self._budget.until_cut_off_s() - self._kept_for_proof_s(row)

    def _diagnose(self, start: Settings, known: list[Summary], profile: bool) -> list[Summary]:
        """Return the native and SGX rows of `start`, or the `known` ones if it has none."""
        self._budget.activity = "finding what costs most"
        variants = [NATIVE, Variant(Mode.SGX, start)]
        native, row = self._trials.measure(
            self._search_s(known[1]), variants, 1, SEARCH_STAGE, profile
        )
        return [native, row] if native and row and breakdown(row, [native, row]) else known

    def _try(self, start: Settings, row: Summary, moves: Sequence[Move], runs: int) -> list[Step]:
        """Return a step for each move that there was time for. `row` is that of `start`."""
        points = [start, *(merged(start, [move]) for move in moves)]
        variants = [Variant(Mode.SGX, point) for point in points]
        first, *rows = self._trials.measure(self._search_s(row), variants, runs, SEARCH_STAGE)
        pairs = zip(moves, rows, strict=True)
        return [Step(move, first or row, after) for move, after in pairs if after]

    def _try_in_turn(self, start: Settings, row: Summary, moves: Sequence[Move]) -> list[Step]:
        """Give each move one run, in the order given, for as long as there is time."""
        budget, steps = self._budget, list[Step]()
        stop_at_s = budget.spent_s + _SEARCH_SHARE * budget.left_s()
        for number, move in enumerate(moves, 1):
            budget.activity = f"trying move {number} of {len(moves)}"
            began_s, tried = budget.spent_s, []
            is_owed = len(steps) < _FEWEST_MOVES and self._trials.may_apply(move)
            # The budget was accepted as holding one trial, however the forecast has changed since.
            fits = self._moves_left(row) >= 1 or not self._has_tried
            if fits and (is_owed or began_s < stop_at_s):
                tried, self._has_tried = self._try(start, row, [move], 1), True
            if not tried:
                self._trials.untried.append(move)
            elif tried[0].after.ok:
                extra_s = budget.spent_s - began_s - budget.run_s(tried[0].after)
                if extra_s > _LEAST_SIGNING_S:  # or else an earlier command stored the run
                    budget.signing_s = extra_s
            steps += tried
        return steps

    def _search(self, start: Settings, row: Summary, moves: Sequence[Move]) -> list[Step]:
        """Return each group's best promising move, best first. `row` is that of `start`."""
        steps = self._try_in_turn(start, row, moves)
        if not any(step.after.ok for step in steps):
            roomier = [move for step in steps if (move := with_more_room(step.move, row))]
            steps = self._try_in_turn(start, row, roomier)
        for runs in (SEARCH_RUNS, 2 * SEARCH_RUNS):
            again = [step for step in steps if step.trend > Trend.PLAINLY_SLOWER]
            if runs > SEARCH_RUNS:
                again = list(filter(_is_disputed, again))
            rows = [row, *(step.after for step in again)]
            if again and self._budget.rounds(rows, _SEARCH_SHARE / 2) >= runs // 2:
                self._budget.activity = "trying the better moves again"
                newer = {s.move: s for s in self._try(start, row, [s.move for s in again], runs)}
                steps = [newer.get(step.move, step) for step in steps]
        best: dict[tuple[str, bool], Step] = {}
        for step in sorted(steps, key=lambda step: -step.gain):
            if _is_promising(step) or self._may_join(step):
                best.setdefault((step.move.group, self._trials.may_apply(step.move)), step)
        return list(best.values())

    def _sound(self, early: list[Step]) -> list[Step]:
        """Enlarge or drop each early step that failed while later moves were tried on it."""
        sound = list[Step]()
        for step in early:
            start = self._trials.settings_after(sound)
            if merged(start, [step.move]) not in self._trials.failed:
                sound.append(step)
            elif roomier := with_more_room(step.move, step.before):
                sound += filter(_is_promising, self._try_in_turn(start, step.before, [roomier]))
        return sound

    def _in_order(self, moves: Iterable[Move], share: Parts) -> list[Move]:
        """Sort by expected saving, with the moves that may not be applied after all others."""
        return sorted(
            filter(self._trials.may_try, moves),
            key=lambda move: (not self._trials.may_apply(move), -move.expected_saving(share)),
        )

    def _later_moves(self, rows: list[Summary], subject: Subject) -> list[Move]:
        """Exitless is timed with the proof, so it needs a trial only if it could be applied."""
        exitless = exitless_move(rows[1])
        moves = other_moves(rows[1], rows, subject)
        wanted = (move for move in moves if move != exitless or self._trials.may_apply(move))
        return self._in_order(wanted, _shares(rows))

    def _early_moves(
        self, moves: Iterable[Move], rows: list[Summary], subject: Subject
    ) -> list[Move]:
        """Return those of the moves that take no trial from a later move that should save more."""
        share, room, kept = _shares(rows), max(1, self._moves_left(rows[1])), list[Move]()
        later = filter(self._trials.may_apply, self._later_moves(rows, subject))
        savings = [move.expected_saving(share) for move in later]
        for move in self._in_order(moves, share):
            better = [saving for saving in savings if saving > move.expected_saving(share)]
            # Only a profile shows the time for reading a manifest, and there may be none.
            if move.group == TRIM_GROUP or len(kept) + len(better) + 1 <= room:
                kept.append(move)
            else:
                self._trials.untried.append(move)
        return kept

    def _plain_gain(self, start: Settings, row: Summary, moves: Sequence[Move]) -> Step | None:
        """Try the first move, and return its step if the others should be tried on top of it.

        Their trials are then shorter, and a gain that was lost in the longer run stands out.
        """
        if not (moves and self._trials.may_apply(moves[0])):
            return None
        if any(other.group == moves[0].group for other in moves[1:]):
            return None  # one of those may be better still
        steps = self._try_in_turn(start, row, moves[:1])
        return next((step for step in steps if step.trend == Trend.PLAINLY_FASTER), None)

    def _may_join(self, step: Step) -> bool:
        return self._budget.is_timed and _is_small(step) and self._trials.may_apply(step.move)

    def _joined(self, found: list[Step], early: list[Step]) -> list[Step]:
        """Join small gains into one step, as there is no time to prove each of them."""
        small = [step for step in found if self._may_join(step) and step.move.group != TRIM_GROUP]
        if len(small) > 1 and self._moves_left(small[0].before) >= 1:
            start = self._trials.settings_after(step for step in early if step not in small)
            joined = together([step.move for step in small])
            for step in self._try(start, small[0].before, [joined], 1):
                if step.trend > Trend.PLAINLY_SLOWER:
                    return [*(other for other in found if other not in small), step]
        return list(filter(_is_promising, found))

    def run(self, subject: Subject) -> tuple[list[Step], list[Move]]:
        """Return the promising steps, and those of their moves on which clock and counts differ."""
        start, early = self._trials.base, list[Step]()
        rows = self._diagnose(start, [self._native, self._baseline], profile=True)
        # These two come first, since all other moves are tried on top of them.
        for first in (trim_moves(subject), size_moves(self._baseline, subject)):
            early += self._search(start, rows[1], self._early_moves(first, rows, subject))
            start = self._trials.settings_after(early)
            rows = self._diagnose(start, rows, profile=False)
        while True:
            if early and self._moves_left(rows[1]) > 2 * _FEWEST_MOVES:
                rows = self._diagnose(start, rows, profile=True)
            groups = {step.move.group for step in early}
            moves = [move for move in self._later_moves(rows, subject) if move.group not in groups]
            if not (step := self._plain_gain(start, rows[1], moves)):
                break
            early.append(step)
            start = self._trials.settings_after(early)
            rows = self._diagnose(start, rows, profile=False)
        later = self._search(start, rows[1], moves)
        early = self._sound(early)
        found = early + sorted(later, key=_is_disputed)
        if self._budget.is_timed:
            found = self._joined(found, early)
        return found, [step.move for step in later if _is_disputed(step)]


def _shares(rows: Sequence[Summary]) -> Parts:
    """Return each part's share of the time of the SGX row, which follows the native one."""
    parts = breakdown(rows[1], rows)
    assert parts and rows[1].cost_s
    return {part: seconds / rows[1].cost_s for part, seconds in parts.items()}


def _is_disputed(step: Step) -> bool:
    """Tell whether the clock and the counts disagree about a gain that is not plain."""
    if step.trend == Trend.PLAINLY_FASTER:
        return False
    return (step.trend == Trend.FASTER) != step.counts_favour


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
    return min(before) / min(after) > 1 + SMALLEST_GAIN and step.counts_favour


def _is_small(step: Step) -> bool:
    """Tell whether the counts show a gain that a few rounds could not tell from noise."""
    near = 1 / WIDE_GAIN < step.gain < _SMALL_GAIN
    return step.after.ok and step.gain_in == "run" and near and step.counts_favour
