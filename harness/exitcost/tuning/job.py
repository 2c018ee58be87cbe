"""A tuning as plain data that another machine can run, and the files that it leaves."""

import difflib
import json
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel

from exitcost.core.settings import OWN_KEYS, Settings
from exitcost.core.terms import Evidence, Mode
from exitcost.errors import ExitcostError
from exitcost.experiments.bench import NATIVE, Bench
from exitcost.experiments.job import ManifestFile
from exitcost.experiments.opening import open_bench
from exitcost.experiments.settling import settle
from exitcost.experiments.shipping import Confirmation, exporter, ship
from exitcost.options import Options
from exitcost.production.folder import TEMPLATE, Shipment
from exitcost.results.shared_manifests import SharedManifests, keep_shared_manifests
from exitcost.results.tunings import TUNING_FORMAT
from exitcost.running.launcher import Variant
from exitcost.running.shareable import ShareableTemplates
from exitcost.support.files import unused_path, write_new
from exitcost.tuning.budget import SECONDS, Budget
from exitcost.tuning.move import Subject, merged
from exitcost.tuning.steps import Tuning
from exitcost.tuning.tuner import Tuner
from exitcost.verdicts.targets import Target
from exitcost.workloads.model import Workload


@dataclass(frozen=True)
class Tuned:
    """This holds a tuning, and the text of the manifest before and after it."""

    tuning: Tuning
    before: str
    after: str
    shipment: Shipment | None = None
    shared: SharedManifests | None = None


class TuneJob(BaseModel):
    """Tuning starts from `settings`."""

    workload: Workload
    settings: Settings
    runs: int | None = None
    """Without a number of rounds, the tuning has a time limit."""
    spare_s: float = SECONDS
    """The time limit allows these seconds on top of its runs."""
    targets: list[Target] = []
    """The tuned manifest gets further rounds while one of these is too close to call."""
    allow_insecure: bool = False
    manifest: ManifestFile | None = None
    production: Path | None = None
    """A production folder is written here. Its manifest is then the one that is tuned."""

    def _settled(
        self, tuning: Tuning, settings: Settings, bench: Bench, options: Options
    ) -> Tuning:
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
        """Tune the workload, and put any helper library that its manifests load in `folder`."""
        budget = Budget(self.runs, self.spare_s)
        manifest = self.manifest.load() if self.manifest and not self.production else None
        real = bool(manifest or not self.manifest)  # or the user's files may be encrypted ones
        with open_bench(
            self.workload, options, manifest, for_real=real, production=bool(self.production)
        ) as bench:
            tuner = Tuner(bench, self.settings, budget, self.allow_insecure)
            tuning = tuner.tune(Subject.of(bench, self.settings, secret_key=bool(self.production)))
            # The settings in the rows will not do, as they hide the values of variables.
            tuned = merged(self.settings, [step.move for step in tuning.made])
            tuning = self._settled(tuning, tuned, bench, options)
            if not tuning.tuned.ok:
                raise ExitcostError(
                    f"The tuned manifest failed when it was run again: {tuning.tuned.cause}."
                )
            old, new = (
                bench.launcher.settings(Variant(Mode.SGX, s)) for s in (self.settings, tuned)
            )
            export = exporter(bench, folder, "tuned")
            before, after = export.text(old), export.text(new)
            if not self.production:
                public = ShareableTemplates(bench.program.redactor, bench.program.staged.variables)
                shared = SharedManifests(public.template(before), public.template(after))
                return Tuned(tuning, before, after, shared=shared)
            evidence = tuning.tuned.evidence
            trials = [] if evidence == Evidence.ESTIMATED else [Confirmation(Mode.SGX, evidence)]
            return Tuned(tuning, before, after, ship(bench, new, self.production, trials))


def _keep(folder: Path, stem: str, suffix: str, text: str, *, private: bool) -> Path:
    """Write a file. If an earlier one differs, the user may have edited it, so take a new name."""
    path = folder / f"{stem}{suffix}"
    if not path.is_file() or path.read_bytes() != text.encode():
        path = unused_path(folder, stem, suffix)
    write_new(path, text, private=private)
    return path.resolve()


def write_tuning(tuned: Tuned, folder: Path) -> dict[str, object]:
    """Write the manifest, its diff and the result, which is also returned."""
    tuning, before, after = tuned.tuning, tuned.before, tuned.after
    diff = "".join(
        difflib.unified_diff(before.splitlines(True), after.splitlines(True), "baseline", "tuned")
    )
    settings = tuning.tuned.settings
    result: dict[str, object] = {
        "format": TUNING_FORMAT,
        **tuning.record().model_dump(mode="json"),
        "settings": {key: value for key, value in settings.items() if key not in OWN_KEYS},
        **{key: settings.get(key) for key in OWN_KEYS},
    }
    paths = {  # these hold the values of variables
        "manifest": _keep(folder, "tuned", ".manifest.template", after, private=True),
        "diff": _keep(folder, "tuned", ".diff", diff, private=True),
    }
    if tuned.shared:
        keep_shared_manifests(folder, tuning.baseline.config, tuned.shared)
    stored = result | {key: path.name for key, path in paths.items()}
    if tuned.shipment:  # its template names files beside it
        paths["production"] = tuned.shipment.folder.resolve()
        paths["manifest"] = paths["production"] / TEMPLATE
    _keep(folder, "tuning", ".json", json.dumps(stored, indent=1) + "\n", private=False)
    return result | {key: str(path) for key, path in paths.items()}
