"""What the search and the proof share: the bench, the budget, and which moves are allowed."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from exitcost.analysis.summary import Summary
from exitcost.core.settings import Settings
from exitcost.core.terms import Mode
from exitcost.manifests.risks import risks
from exitcost.profiling.emulated import can_be_recorded
from exitcost.running.launcher import Variant
from exitcost.tuning.budget import Budget
from exitcost.tuning.move import Move, merged
from exitcost.tuning.steps import Step


class Measurer(Protocol):
    """This is all that the tuner needs of a bench."""

    @property
    def around_s(self) -> float:
        """The seconds by which a run outlasts its timed part."""

    def measure_within(
        self,
        seconds: float,
        variants: Sequence[Variant],
        runs: int,
        *,
        stage: str,
        recorded: bool,
        trials: Mapping[Variant, float],
    ) -> Sequence[Summary | None]:
        """Return a row for each variant, adding to the runs that `stage` has already.

        It stops after `seconds`, and gives None for a variant that has no run by then. A run of a
        variant in `trials` is cut off after that variant's seconds, and its row is then not ok.
        """


@dataclass
class Trials:
    """Times manifests that differ from `base`, and remembers what failed or was left untried."""

    bench: Measurer
    base: Settings
    budget: Budget
    allow_insecure: bool = False
    production: bool = False
    untried: list[Move] = field(default_factory=list)
    failed: set[Settings] = field(default_factory=set)
    _counted: Counter[tuple[str, str]] = field(default_factory=Counter)
    _profiled: set[str] = field(default_factory=set)

    def _charge_for_stored(
        self, rows: Iterable[Summary], runs: int, recorded: bool, took_s: float
    ) -> None:
        """Count stored runs against the budget, as if they had been made now.

        A resumed tuning then divides its time as the first did, and so comes to the same proof.
        """
        worth_s = 0.0
        for row in rows:
            new = max(0, min(runs, row.runs) - self._counted[row.key])
            self._counted[row.key] += new
            worth_s += new * self.budget.run_s(row)
            if recorded and can_be_recorded(row) and row.config not in self._profiled:
                self._profiled.add(row.config)
                worth_s += self.budget.run_s(row)
        if took_s < worth_s / 2:
            self.budget.charge(worth_s - took_s)

    def measure(
        self,
        seconds: float,
        variants: Sequence[Variant],
        runs: int,
        stage: str,
        recorded: bool = False,
    ) -> Sequence[Summary | None]:
        """Measure for at most `seconds`. With a budget, cut off runs far slower than the base."""
        changed = (v for v in variants if v.mode == Mode.SGX and v.settings != self.base)
        trials = dict.fromkeys(changed, self.budget.slow_s) if self.budget.is_timed else {}
        began_s = self.budget.spent_s
        rows = self.bench.measure_within(
            seconds, variants, runs, stage=stage, recorded=recorded, trials=trials
        )
        self.budget.around_s = self.bench.around_s
        took_s = self.budget.spent_s - began_s
        self._charge_for_stored(filter(None, rows), runs, recorded, took_s)
        for variant, row in zip(variants, rows, strict=True):
            if variant.mode == Mode.SGX and row and not row.ok:
                self.failed.add(variant.settings)
        return rows

    def settings_after(self, steps: Iterable[Step]) -> Settings:
        """Return the base with the moves of these steps."""
        return merged(self.base, [step.move for step in steps])

    def may_apply(self, move: Move) -> bool:
        """Tell whether the tuned manifest may have this move."""
        return self.allow_insecure or not move.weakens

    def may_try(self, move: Move) -> bool:
        """Tell whether to time this move at all. Production times nothing that it would refuse."""
        return not (self.production and (move.weakens or risks(Settings(move.settings))))
