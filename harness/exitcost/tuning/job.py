"""A whole tuning as plain data, so that it can be sent to another machine."""

from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel

from exitcost.core.settings import Settings
from exitcost.core.terms import Evidence, Mode
from exitcost.errors import ExitcostError
from exitcost.experiments.bench import NATIVE, Bench
from exitcost.experiments.job import ManifestFile
from exitcost.experiments.opening import open_bench
from exitcost.experiments.settling import settle
from exitcost.experiments.shipping import Confirmation, exporter, ship
from exitcost.options import Options
from exitcost.production.folder import Shipment
from exitcost.running.launcher import Variant
from exitcost.tuning.budget import SECONDS, Budget
from exitcost.tuning.move import merged
from exitcost.tuning.subject import Subject
from exitcost.tuning.tuner import Tuner
from exitcost.tuning.tuning import Tuning
from exitcost.verdicts.targets import Target
from exitcost.workloads.model import Workload


@dataclass(frozen=True)
class Tuned:
    """A tuning, with the text of its manifest before and after."""

    tuning: Tuning
    before: str
    after: str
    shipment: Shipment | None = None


class TuneJob(BaseModel):
    """`settings` are the baseline."""

    workload: Workload
    settings: Settings
    runs: int | None = None
    """None leaves the number of rounds to the budget."""
    spare_s: float = SECONDS
    """What the budget has beyond its runs."""
    targets: list[Target] = []
    """The tuned manifest gets further rounds while one of these is too close to call."""
    allow_insecure: bool = False
    manifest: ManifestFile | None = None
    production: Path | None = None
    """Where to write a production folder. Its manifest is then the one that is tuned."""

    def _settled(self, tuning: Tuning, bench: Bench, options: Options) -> Tuning:
        settings = merged(self.settings, [step.move for step in tuning.made])
        native = next(row for row in tuning.rows if row.mode == Mode.NATIVE)
        variants = [NATIVE, Variant(Mode.SGX, settings)]
        settled = settle(bench, options, variants, [native, tuning.tuned], self.targets)
        newer = {row.key: row for row in settled}
        return replace(
            tuning,
            baseline=newer.get(tuning.baseline.key, tuning.baseline),
            tuned=newer[tuning.tuned.key],
            rows=[newer.get(row.key, row) for row in tuning.rows],
        )

    def perform(self, options: Options, folder: Path) -> Tuned:
        """Any helper that the manifests load is put in `folder`."""
        runs = self.runs or Budget(spare_s=self.spare_s)
        manifest = self.manifest.load() if self.manifest and not self.production else None
        real = bool(manifest or not self.manifest)  # or the user's files may be encrypted ones
        with open_bench(
            self.workload, options, manifest, for_real=real, production=bool(self.production)
        ) as bench:
            tuner = Tuner(bench, self.settings, runs, self.allow_insecure)
            tuning = tuner.tune(Subject.of(bench, self.settings, secret_key=bool(self.production)))
            tuning = self._settled(tuning, bench, options)
            if not tuning.tuned.ok:
                raise ExitcostError(
                    f"The tuned manifest failed when it was run again: {tuning.tuned.cause}."
                )
            # The settings in the rows will not do, as they hide the values of variables.
            tuned = merged(self.settings, [step.move for step in tuning.made])
            old, new = (
                bench.launcher.settings(Variant(Mode.SGX, s)) for s in (self.settings, tuned)
            )
            export = exporter(bench, folder, "tuned")
            before, after = export.text(old), export.text(new)
            if not self.production:
                return Tuned(tuning, before, after)
            ran = tuning.tuned.evidence != Evidence.ESTIMATED
            trials = [Confirmation(Mode.SGX, tuning.tuned.evidence)] * ran
            shipment = ship(bench, new, self.production, trials)
            return Tuned(tuning, before, after, shipment)
