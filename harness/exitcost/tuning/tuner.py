"""Searching with few runs, then proving each gain in fresh ones."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from exitcost.analysis.advice import advise
from exitcost.analysis.breakdown import breakdown
from exitcost.analysis.gains import FEWEST_RUNS, looks
from exitcost.analysis.rows import CONFIRM_STAGE, SEARCH_STAGE, Row
from exitcost.analysis.statistics import SMALLEST_GAIN
from exitcost.errors import ExitcostError
from exitcost.manifests.settings import ENCLAVE_SIZE, RPC_THREADS, Settings
from exitcost.running.bench import NATIVE, Bench
from exitcost.running.options import Variant
from exitcost.support.files import digest
from exitcost.support.sizes import parse_size
from exitcost.tuning.moves import Move, exitless_move, other_moves, size_moves
from exitcost.tuning.steps import Contrast, Step

__all__ = ["SEARCH_RUNS", "Step", "Tuner", "Tuning"]

SEARCH_RUNS = 2
"""Twice as many go to a move on which the clock and the counts disagree."""


@dataclass(frozen=True)
class Tuning:
    """`made` lead from `baseline` to `tuned`; `offered` were measured too, but not made."""

    baseline: Row
    tuned: Row
    made: list[Step]
    offered: list[Step]
    rows: list[Row]

    def to_json(self) -> dict[str, Any]:
        """All but the files that are written."""
        steps = [(step, True) for step in self.made] + [(step, False) for step in self.offered]
        ranked = sorted(
            (s for s in steps if s[0].proven),
            key=lambda s: (s[0].gain_in != "run", -(s[0].gain or 0)),
        )
        exitless = next(s for s in steps if RPC_THREADS in s[0].move.settings)
        before, after = self.baseline, self.tuned
        overall = Contrast.of(before, after)
        speedup = overall.gain
        assert speedup
        native = next(row for row in self.rows if row.mode == "native")
        slowdown = before.slowdown if before.estimate else Contrast.of(before, native).gain
        return {
            "app": after.app,
            "evidence": after.evidence,
            "basis": after.basis,
            "settings": after.settings,
            "speedup": speedup,
            "speedup_ci": overall.interval if self.made else (1.0, 1.0),
            "slowdown": [slowdown, slowdown and slowdown / speedup],
            "recommendations": [step.to_json(applied) for step, applied in ranked],
            "exitless": exitless[0].to_json(exitless[1]),
            "breakdown": breakdown(before, self.rows),
            "advice": [asdict(item) for item in advise(after, self.rows)],
            "results": [row.to_json() for row in self.rows],
        }


def _merged(base: Settings, moves: Sequence[Move]) -> Settings:
    return base | {key: value for move in moves for key, value in move.settings.items()}


class Tuner:
    """Tries each move alone, then confirms the promising ones one on top of another."""

    def __init__(self, bench: Bench, base: Settings, runs: int, allow_insecure: bool) -> None:
        self._bench, self._base, self._runs = bench, base, runs
        self._allow_insecure = allow_insecure

    def _measure(self, variants: Sequence[Variant], runs: int, stage: str) -> list[Row]:
        return self._bench.measure(variants, runs, stage=stage, startup=False)

    def _diagnose(self, start: Settings) -> list[Row]:
        """The native, direct and SGX rows."""
        variants = [NATIVE, Variant("direct", start), Variant("sgx", start)]
        rows = self._measure(variants, SEARCH_RUNS, SEARCH_STAGE)
        if not rows[2].ok:
            raise ExitcostError(
                f"There is nothing to tune, as the baseline does not run: {rows[2].cause}."
            )
        return rows

    def _try(self, start: Settings, moves: Sequence[Move], runs: int) -> list[Step]:
        points = [start, *(_merged(start, [move]) for move in moves)]
        first, *rows = self._measure([Variant("sgx", p) for p in points], runs, SEARCH_STAGE)
        return [Step(move, first, row) for move, row in zip(moves, rows, strict=True)]

    def _search(self, start: Settings, moves: Sequence[Move]) -> tuple[list[Move], list[Move]]:
        """The best promising move of each group: the clear ones, and the rest. Best first."""
        steps = self._try(start, moves, SEARCH_RUNS)
        if unclear := [step.move for step in steps if step.looks_faster != step.counts_cheaper]:
            steps = [step for step in steps if step.move not in unclear]
            steps += self._try(start, unclear, 2 * SEARCH_RUNS)
        best: dict[tuple[str, bool], Move] = {}
        for step in sorted(steps, key=lambda step: -(step.gain or 0)):
            if step.looks_faster:
                best.setdefault((step.move.group, self._permitted(step.move)), step.move)
        found = best.values()
        return [m for m in found if m not in unclear], [m for m in found if m in unclear]

    def _permitted(self, move: Move) -> bool:
        return self._allow_insecure or not move.weakens

    def _confirm(self, chain: list[Move], offers: list[Move], clear: int) -> Tuning:
        """Time every step in the same fresh rounds, and those still in doubt in further ones.

        Offers go on top of the first `clear` steps, so that they stand if later ones are dropped.
        """
        links = [_merged(self._base, chain[:length]) for length in range(len(chain) + 1)]
        points = [*links, *(_merged(links[clear], [move]) for move in offers)]
        stage = CONFIRM_STAGE + digest(points)[:8]
        sides = [(n if n < len(chain) else clear, n + 1) for n in range(len(points) - 1)]
        variants = [Variant("sgx", point) for point in points]
        native, direct, *rows = self._measure(
            [NATIVE, Variant("direct", self._base), *variants], self._runs, stage
        )
        for more in [*looks(self._runs)[1:], None]:
            steps = [
                Step(move, rows[before], rows[after])
                for move, (before, after) in zip(chain + offers, sides, strict=True)
            ]
            doubtful = [
                pair
                for step, pair in zip(steps, sides, strict=True)
                if _worth_more_runs(step, step.move in chain)
            ]
            if not (more and doubtful):
                break
            again = sorted({n for pair in doubtful for n in pair})
            native, *longer = self._measure([NATIVE, *(variants[n] for n in again)], more, stage)
            for n, row in zip(again, longer, strict=True):
                rows[n] = row
        if not rows[0].ok:
            raise ExitcostError(f"The baseline failed when it was run again: {rows[0].cause}.")
        made, offered = steps[: len(chain)], steps[len(chain) :]
        while len(made) > clear and not made[-1].proven:
            offered.append(made.pop())
        return Tuning(rows[0], rows[len(made)], made, offered, [native, direct, *rows])

    def tune(self) -> Tuning:
        """The result holds only gains that were confirmed in the last set of runs."""
        row = self._diagnose(self._base)[2]
        footprint, fitter = self._bench.rig.subject.footprint, self._bench.fitter
        exitless = exitless_move(row)
        fitted = parse_size(fitter.fit.settings[ENCLAVE_SIZE])
        clear, unclear = self._search(self._base, list(size_moves(row, footprint, fitted)))
        sized = clear + unclear
        start = _merged(self._base, sized)
        rows = self._diagnose(start)
        # Exitless is confirmed in any case, so it needs a trial only if it could be applied.
        moves = other_moves(rows[2], rows, footprint)
        clear, unclear = self._search(
            start, [m for m in moves if m != exitless or self._permitted(m)]
        )

        chain = [move for move in sized + clear + unclear if self._permitted(move)]
        offers = [move for move in clear + unclear if not self._permitted(move)]
        tried = list(chain)
        while True:
            always = [] if exitless in chain + offers else [exitless]
            tuning = self._confirm(chain, offers + always, sum(m not in unclear for m in chain))
            kept = [step.move for step in tuning.made if step.proven]
            missed = [
                step.move
                for step in tuning.offered
                if step.proven and self._permitted(step.move) and step.move not in tried
            ]
            if len(kept) == len(tuning.made) and not missed:
                return tuning
            chain, tried, unclear = kept + missed, tried + missed, unclear + missed


def _worth_more_runs(step: Step, in_manifest: bool) -> bool:
    if step.proven or step.gain is None or step.after.estimate:
        return False
    if not in_manifest:
        return step.looks_faster and step.after.runs < FEWEST_RUNS
    return step.looks_faster or (step.counts_cheaper and step.gain > 1 - SMALLEST_GAIN)
