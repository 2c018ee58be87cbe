"""A tuning as plain data that another machine can run, and the files that it leaves."""

import difflib
import json
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel

from exitcost.analysis.summaries import summarise
from exitcost.core.settings import OWN_KEYS, Settings
from exitcost.core.terms import Evidence, Mode
from exitcost.errors import ExitcostError
from exitcost.experiments.bench import NATIVE, Bench
from exitcost.experiments.job import ManifestFile
from exitcost.experiments.opening import open_bench
from exitcost.experiments.settling import MOST_ADDED_S, settle
from exitcost.experiments.shipping import Confirmation, exporter, ship
from exitcost.options import Options
from exitcost.production.folder import TEMPLATE, Shipment
from exitcost.results.shared_manifests import SharedManifests, keep_shared_manifests
from exitcost.results.store import Store
from exitcost.results.tunings import TUNING_FORMAT
from exitcost.running.launcher import Variant
from exitcost.running.shareable import ShareableTemplates
from exitcost.support.files import unused_path, write_new
from exitcost.support.time_limit import OutOfTime, time_limit
from exitcost.support.time_spans import minutes_and_seconds
from exitcost.tuning.budget import Budget
from exitcost.tuning.move import Subject, merged
from exitcost.tuning.steps import Tuning
from exitcost.tuning.trials import Trials
from exitcost.tuning.tuner import time_baseline, tune
from exitcost.verdicts.targets import Target
from exitcost.workloads.model import Workload

_WRITING_S = 1
"""This is kept for writing the manifest, or the production folder, and the answer."""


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
    """Each change is confirmed in this many rounds. Without `budget_s`, there is no time limit."""
    budget_s: float | None = None
    """The tuning ends within this time. Without it and without `runs`, the default applies."""
    spent_s: float = 0
    """The command has spent this much of the budget before the job starts."""
    targets: list[Target] = []
    """The tuned manifest gets further rounds while one of these is too close to call."""
    allow_insecure: bool = False
    manifest: ManifestFile | None = None
    production: Path | None = None
    """A production folder is written here. Its manifest is then the one that is tuned."""

    def _settled(
        self, tuning: Tuning, settings: Settings, bench: Bench, options: Options, budget: Budget
    ) -> Tuning:
        """Add the rounds that targets need, and then read every row anew, as a report would."""
        budget.activity = "judging the targets"
        native = next(row for row in tuning.rows if row.mode == Mode.NATIVE)
        variants, rows = [NATIVE, Variant(Mode.SGX, settings)], [native, tuning.tuned]
        most_s = min(MOST_ADDED_S, budget.left_s())
        with suppress(OutOfTime), time_limit(budget.until_cut_off_s(for_profile=True)):
            settle(bench, options, variants, rows, self.targets, most_s=most_s)
        budget.activity = "finishing"
        return tuning.with_rows(summarise(Store(options.out).records()))

    def _open(self, stack: ExitStack, options: Options, budget: Budget) -> Bench:
        """Trace the workload, and refuse a budget that its native runs show to be too small."""
        manifest = self.manifest.load() if self.manifest and not self.production else None
        real = bool(manifest or not self.manifest)  # or the user's files may be encrypted ones
        opening = open_bench(
            self.workload, options, manifest, for_real=real, production=bool(self.production)
        )
        try:
            # The real run on the user's files comes when `stack` closes, and is never cut off.
            with time_limit(budget.opening_s()):
                bench = stack.enter_context(opening)
                native_s, expected_s = bench.expected_lengths_s(Variant(Mode.SGX, self.settings))
        except OutOfTime:
            raise budget.refusal_at_opening() from None
        budget.closing_s = _WRITING_S
        if bench.program.executor.owes_real_run:
            budget.closing_s += native_s
        budget.check_native(native_s, expected_s)
        return bench

    def perform(self, options: Options, folder: Path) -> Tuned:
        """Tune the workload, and put any helper library that its manifests load in `folder`."""
        budget, show = Budget(self.budget_s, self.runs, self.spent_s), options.progress
        options = replace(options, progress=lambda text: show(f"[{budget.status()}] {text}"))
        with ExitStack() as stack:
            bench = self._open(stack, options, budget)
            production = bool(self.production)
            trials = Trials(bench, self.settings, budget, self.allow_insecure, production)
            native, baseline = time_baseline(trials)
            if budget.is_timed and not self.budget_s:
                limit = minutes_and_seconds(budget.limit_s)
                options.note(f"Tuning takes at most {limit}, unless --budget gives another time.")
            subject = Subject.of(bench, self.settings, secret_key=production)
            tuning = tune(trials, subject, native, baseline)
            # The settings in the rows will not do, as they hide the values of variables.
            tuned = merged(self.settings, [step.move for step in tuning.made])
            tuning = self._settled(tuning, tuned, bench, options, budget)
            if not tuning.tuned.ok:
                raise ExitcostError(
                    f"The tuned manifest failed when it was run again: {tuning.tuned.cause}."
                )
            old, new = (
                bench.launcher.settings(Variant(Mode.SGX, s)) for s in (self.settings, tuned)
            )
            export = exporter(bench, folder, "tuned")
            shipping = bool(self.production)
            before, after = (export.text(each, for_production=shipping) for each in (old, new))
            if not self.production:
                public = ShareableTemplates(bench.program.redactor, bench.program.staged.variables)
                shared = SharedManifests(public.template(before), public.template(after))
                return Tuned(tuning, before, after, shared=shared)
            evidence = tuning.tuned.evidence
            tried = [] if evidence == Evidence.ESTIMATED else [Confirmation(Mode.SGX, evidence)]
            return Tuned(tuning, before, after, ship(bench, new, self.production, tried))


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
