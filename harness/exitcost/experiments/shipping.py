"""Confirming a bench's manifest, and handing it to the user: as a template, or as a folder."""

from dataclasses import dataclass
from pathlib import Path

from exitcost.core.settings import Settings
from exitcost.core.terms import Evidence, Mode
from exitcost.experiments.bench import Bench
from exitcost.manifests.risks import FLOCK
from exitcost.manifests.sizing import stack_hazard
from exitcost.manifests.standalone import Exporter
from exitcost.options import Options
from exitcost.production.folder import Shipment, write_folder
from exitcost.production.source import ProductionManifest
from exitcost.running.launcher import Variant


@dataclass(frozen=True)
class Confirmation:
    """A run whose output was compared with the native one. `failure` says why it failed."""

    mode: Mode
    evidence: Evidence
    failure: str | None = None

    def __str__(self) -> str:
        where = "gramine-direct" if self.mode == Mode.DIRECT else f"gramine-sgx ({self.evidence})"
        if self.failure:
            return f"It fails under {where}: {self.failure}."
        return f"Confirmed under {where}."


def verdicts(bench: Bench, settings: Settings, trials: list[Confirmation]) -> list[str]:
    """Return a sentence for each trial, and a warning if they may have passed by luck."""
    size = bench.launcher.settings(Variant(Mode.SGX, settings)).enclave_size
    said = list(map(str, trials)) or ["It is not confirmed, as it has not run under Gramine."]
    failed = any(trial.failure for trial in trials)
    return said if failed else said + stack_hazard(bench.program.footprint, size)


def confirm(bench: Bench, settings: Settings, options: Options) -> list[Confirmation]:
    """Run the manifest once in each mode that this machine has, and repair it if it fails."""
    gramine, evidence = bench.repairer.toolchain.gramine, bench.repairer.toolchain.device.evidence
    usable = {
        Mode.DIRECT: gramine and gramine.supports(Mode.DIRECT),
        Mode.SGX: evidence != Evidence.ESTIMATED,
    }
    trials = []
    for mode in filter(usable.get, usable):
        options.progress(f"{bench.program.staged.workload.name}: confirming the manifest ({mode})")
        outcome = bench.repairer.confirm(variant := Variant(mode, settings))
        cause = outcome.failure.cause if outcome.failure else None
        locks = bench.program.footprint.whole.calls["flock"]
        if cause and locks and not bench.launcher.settings(variant).get(FLOCK):
            cause += f"; it calls flock, which --set {FLOCK}=true allows and the banner then names"
        trials.append(
            Confirmation(mode, evidence, cause and options.with_log(cause, mode, outcome.log))
        )
    return trials


def _restore_scratch(bench: Bench) -> None:
    if bench.program.staged.inputs:
        bench.program.restore_files()


def exporter(bench: Bench, folder: Path, stem: str) -> Exporter:
    """Return an exporter that puts what a manifest needs into `folder`, named after `stem`."""
    _restore_scratch(bench)
    return Exporter(bench.launcher.source, bench.program.staged, folder, stem)


def ship(bench: Bench, settings: Settings, folder: Path, trials: list[Confirmation]) -> Shipment:
    """Write the production folder of a bench that was opened for production."""
    source, native = bench.launcher.source, bench.program.reference.first.execution
    assert isinstance(source, ProductionManifest)
    _restore_scratch(bench)
    streams = [native.stderr]
    if not bench.program.staged.workload.server:
        streams.append(native.stdout)
    return write_folder(
        source,
        bench.launcher.settings(Variant(Mode.SGX, settings)),
        folder,
        prints=any(stream.stat().st_size for stream in streams),
        exit_code=native.exit_code or 0,
        tried=" ".join(verdicts(bench, settings, trials)),
    )
