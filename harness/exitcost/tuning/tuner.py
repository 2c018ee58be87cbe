"""Searching with few runs, then proving each gain in fresh ones."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from exitcost.analysis.advice import advise
from exitcost.analysis.breakdown import breakdown
from exitcost.analysis.rows import CONFIRM_STAGE, SEARCH_STAGE, Row
from exitcost.analysis.statistics import SMALLEST_GAIN, differ, ratio_interval
from exitcost.errors import ExitcostError
from exitcost.manifests.settings import ENCLAVE_SIZE, RPC_THREADS, Settings
from exitcost.running.bench import NATIVE, Bench
from exitcost.running.options import Variant
from exitcost.support.files import digest
from exitcost.support.sizes import parse_size
from exitcost.tuning.moves import Move, exitless_move, other_moves, size_moves

SEARCH_RUNS = 3
_ESTIMATED_GAIN = 1.1


@dataclass(frozen=True)
class Step:
    """A move, with the rows before and after it."""

    move: Move
    before: Row
    after: Row

    @property
    def gain(self) -> float | None:
        """How many times faster it became."""
        before, after = self.before.median_s, self.after.median_s
        return before / after if before and after else None

    @property
    def proven(self) -> bool:
        """Whether it is faster beyond noise; for an estimate, by a wide margin."""
        if self.after.estimate:
            return (self.gain or 0) > _ESTIMATED_GAIN
        return (self.gain or 0) > 1 and differ(self.before.times_s, self.after.times_s)

    def to_json(self, applied: bool) -> dict[str, Any]:
        """The step as a recommendation."""
        before, after = self.before, self.after
        cpu = (
            after.cpu_s - before.cpu_s
            if after.cpu_s is not None and before.cpu_s is not None
            else None
        )
        return {
            "settings": self.move.settings,
            "applied": applied,
            "reason": self.move.reason,
            "evidence": after.evidence,
            "status": after.status,
            "cause": after.cause,
            "gain": self.gain,
            "gain_ci": ratio_interval(before.times_s, after.times_s),
            "eexit": [before.eexit, after.eexit],
            "cpu_price_s": cpu,
            "security_price": self.move.weakens,
            "caveat": self.move.caveat,
        }


@dataclass(frozen=True)
class Tuning:
    """`made` lead from `baseline` to `tuned`; `offered` were measured on top of `tuned`."""

    baseline: Row
    tuned: Row
    made: list[Step]
    offered: list[Step]
    rows: list[Row]

    def to_json(self) -> dict[str, Any]:
        """All but the files that are written."""
        steps = [(step, True) for step in self.made] + [(step, False) for step in self.offered]
        ranked = sorted((s for s in steps if s[0].proven), key=lambda s: -(s[0].gain or 0))
        exitless = next(s for s in steps if RPC_THREADS in s[0].move.settings)
        before, after = self.baseline, self.tuned
        assert before.median_s and after.median_s
        return {
            "app": after.app,
            "evidence": after.evidence,
            "basis": after.basis,
            "settings": after.settings,
            "speedup": before.median_s / after.median_s,
            "speedup_ci": ratio_interval(before.times_s, after.times_s)
            if self.made
            else (1.0, 1.0),
            "slowdown": [before.slowdown, after.slowdown],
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
        self._bench, self._base, self._runs, self._allow_insecure = (
            bench,
            base,
            runs,
            allow_insecure,
        )

    def _search(self, start: Settings, moves: Sequence[Move] = ()) -> tuple[list[Row], list[Move]]:
        """The native, direct and starting rows, and the best move of each group, best first."""
        variants = [NATIVE, Variant("direct", start), Variant("sgx", start)]
        variants += [Variant("sgx", _merged(start, [move])) for move in moves]
        rows = self._bench.measure(variants, SEARCH_RUNS, stage=SEARCH_STAGE, startup=False)
        if not rows[2].ok:
            raise ExitcostError(
                f"There is nothing to tune, as the baseline does not run: {rows[2].cause}."
            )
        # Noise only ever adds time, so of so few runs the fastest says the most.
        fastest = [min(row.times_s, default=row.median_s or float("inf")) for row in rows[2:]]
        best: dict[tuple[str, bool], Move] = {}
        for seconds, move in sorted(zip(fastest[1:], moves, strict=True), key=lambda pair: pair[0]):
            if fastest[0] / seconds > 1 + SMALLEST_GAIN:
                best.setdefault((move.group, self._permitted(move)), move)
        return rows[:3], list(best.values())

    def _permitted(self, move: Move) -> bool:
        return self._allow_insecure or not move.weakens

    def _confirm(self, chain: list[Move], offers: list[Move]) -> Tuning:
        links = [_merged(self._base, chain[:length]) for length in range(len(chain) + 1)]
        points = [*links, *(_merged(links[-1], [move]) for move in offers)]
        variants = [
            NATIVE,
            Variant("direct", self._base),
            *(Variant("sgx", point) for point in points),
        ]
        stage = CONFIRM_STAGE + digest(points)[:8]
        rows = self._bench.measure(variants, self._runs, stage=stage, startup=False)
        linked, beside = rows[2 : 2 + len(links)], rows[2 + len(links) :]
        if not linked[0].ok:
            raise ExitcostError(f"The baseline failed when it was run again: {linked[0].cause}.")
        made = [Step(move, linked[n], linked[n + 1]) for n, move in enumerate(chain)]
        offered = [Step(move, linked[-1], row) for move, row in zip(offers, beside, strict=True)]
        return Tuning(linked[0], linked[-1], made, offered, rows)

    def tune(self) -> Tuning:
        """The result holds only gains that were confirmed in the last set of runs."""
        rows, _ = self._search(self._base)
        footprint, fitter = self._bench.rig.subject.footprint, self._bench.fitter
        exitless = exitless_move(rows[2])
        fitted = parse_size(fitter.fit.settings[ENCLAVE_SIZE])
        _, sized = self._search(self._base, list(size_moves(rows[2], footprint, fitted)))
        start = _merged(self._base, sized)
        rows, _ = self._search(start)
        _, promising = self._search(start, other_moves(rows[2], rows, footprint))

        chain = sized + [move for move in promising if self._permitted(move)]
        offers = [move for move in promising if not self._permitted(move)]
        while True:
            always = [] if exitless in chain + offers else [exitless]
            tuning = self._confirm(chain, offers + always)
            doubtful = [step.move for step in tuning.made if not step.proven]
            if not doubtful:
                return tuning
            chain = [move for move in chain if move not in doubtful]
