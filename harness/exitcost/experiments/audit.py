"""What is unsafe in a user's manifest, and what mending each thing costs."""

from dataclasses import dataclass

from exitcost.analysis.statistics import Ratio
from exitcost.analysis.summary import Summary
from exitcost.core.settings import Settings
from exitcost.core.terms import Mode
from exitcost.experiments.bench import Bench
from exitcost.manifests.risks import Risk, risks
from exitcost.running.launcher import Variant
from exitcost.user_manifests.source import UserManifest


@dataclass(frozen=True)
class Price:
    """The results without a change and with it, taken in the same rounds."""

    before: Summary
    after: Summary

    @property
    def ratio(self) -> Ratio | None:
        """Return how many times as long a run or request takes with it, or None if one failed."""
        if not (self.before.ok and self.after.ok):
            return None
        after, before = (
            list(filter(None, [row.cost_s])) if row.estimate else row.costs_s
            for row in (self.after, self.before)
        )
        return Ratio.of(after, before)


@dataclass(frozen=True)
class Audit:
    """The price of mending each risk, or None if that changes nothing that runs.

    `whole` is the price of mending all of them at once.
    """

    prices: dict[Risk, Price | None]
    whole: Price | None
    manifest: Settings


def audit(bench: Bench, given: Settings, runs: int) -> Audit:
    """Find the risks in the user's manifest that the bench was opened with, and time each fix."""
    source = bench.launcher.source
    assert isinstance(source, UserManifest)
    found = risks(manifest := source.whole | given)
    changes = list(dict.fromkeys(risk.safe for risk in found if risk.safe))
    together = Settings({key: value for change in changes for key, value in change.items()})
    if not changes:
        return Audit(dict.fromkeys(found), None, manifest)
    points = list(dict.fromkeys([*changes, together]))
    variants = [Variant(Mode.SGX, given | point) for point in (Settings(), *points)]
    before, *rows = bench.measure(variants, runs, stage="safety", startup=False)
    prices = {point: Price(before, row) for point, row in zip(points, rows, strict=True)}
    return Audit({risk: prices.get(risk.safe) for risk in found}, prices[together], manifest)
