"""What a tuning found."""

from dataclasses import asdict, dataclass, field, replace

from exitcost.advice.rules import advise
from exitcost.analysis.breakdown import breakdown
from exitcost.analysis.summary import Summary
from exitcost.core.settings import RPC_THREADS, Settings
from exitcost.results.tunings import TuningRecord
from exitcost.tuning.move import Move, together
from exitcost.tuning.steps import Contrast, Step


@dataclass(frozen=True)
class Tuning:
    """`made` lead from `baseline` to `tuned`; `offered` were measured too, but not made."""

    baseline: Summary
    tuned: Summary
    made: list[Step]
    offered: list[Step]
    rows: list[Summary]
    untried: list[Move] = field(default_factory=list)
    """Those that there was no time to try or to confirm."""

    @property
    def gain(self) -> float:
        """From end to end."""
        return Contrast.of(self.baseline, self.tuned).gain or 1

    def as_one_step(self) -> "Tuning | None":
        """For moves that need each other. None unless the whole is proven and weakens nothing."""
        whole = Step(together([step.move for step in self.made]), self.baseline, self.tuned)
        return replace(self, made=[whole]) if whole.proven and not whole.move.weakens else None

    def record(self) -> TuningRecord:
        """As it is stored."""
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
        start = Contrast.of(before, after, startup=True) if after.facts.server else None
        return TuningRecord(
            app=after.app,
            evidence=after.evidence,
            basis=after.basis,
            settings=after.settings,
            speedup=speedup,
            speedup_ci=overall.interval if self.made else (1.0, 1.0),
            startup_speedup=start.gain if start else None,
            startup_speedup_ci=start.interval if start else None,
            untried=[Settings(move.settings) for move in self.untried],
            slowdown=(before.slowdown, after.slowdown),
            recommendations=[step.recommendation(applied) for step, applied in ranked],
            baseline=before.config,
            exitless=exitless[0].recommendation(exitless[1]),
            breakdown=breakdown(before, self.rows),
            advice=[asdict(item) for item in advise(after, self.rows)],
        )
