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
    """A run whose output was held to the native one. `failure` is its cause, if it failed."""

    mode: Mode
    evidence: Evidence
    failure: str | None = None

    def __str__(self) -> str:
        where = "gramine-direct" if self.mode == Mode.DIRECT else f"gramine-sgx ({self.evidence})"
        return (
            f"It fails under {where}: {self.failure}."
            if self.failure
            else f"Confirmed under {where}."
        )


def verdicts(bench: Bench, settings: Settings, trials: list[Confirmation]) -> list[str]:
    """A sentence for each, and a warning if they may have passed by luck."""
    size = bench.launcher.settings(Variant(Mode.SGX, settings)).enclave_size
    said = list(map(str, trials)) or ["It is not confirmed, as it has not run under Gramine."]
    failed = any(trial.failure for trial in trials)
    return said if failed else said + stack_hazard(bench.program.footprint, size)


def confirm(bench: Bench, settings: Settings, options: Options) -> list[Confirmation]:
    """Once in each mode that can run here, with any repairs."""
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
    """What its manifests need goes into `folder`, under names that start with `stem`."""
    _restore_scratch(bench)
    return Exporter(bench.launcher.source, bench.program.staged, folder, stem)


def ship(bench: Bench, settings: Settings, folder: Path, trials: list[Confirmation]) -> Shipment:
    """For a bench that was opened for production."""
    source, native = bench.launcher.source, bench.program.reference.first.execution
    assert isinstance(source, ProductionManifest)
    _restore_scratch(bench)
    streams = [native.stderr, *[native.stdout] * (not bench.program.staged.workload.server)]
    return write_folder(
        source,
        bench.launcher.settings(Variant(Mode.SGX, settings)),
        folder,
        prints=any(stream.stat().st_size for stream in streams),
        tried=" ".join(verdicts(bench, settings, trials)),
    )
