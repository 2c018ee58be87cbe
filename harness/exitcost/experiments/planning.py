"""Describing a configuration before it is run."""

import hashlib
from dataclasses import dataclass

import exitcost
from exitcost.core.counts import Facts
from exitcost.core.identity import config_key, program_key, series_key
from exitcost.core.settings import Settings
from exitcost.core.terms import Evidence, Mode
from exitcost.estimation.facts import gather_facts, gather_startup_facts
from exitcost.host.gramine import MISSING
from exitcost.host.machine import describe_host
from exitcost.host.obstacles import direct_obstacle
from exitcost.host.survey import read_machine
from exitcost.manifests.source import Protection
from exitcost.results.runs import Configuration, Tools
from exitcost.running.launcher import Launcher, Toolchain, Variant
from exitcost.running.program import Program
from exitcost.tracing.strace import strace_problem


@dataclass(frozen=True)
class RunPlan:
    """`manifest` is the public form of the manifest, and `skipped` says why it cannot run here."""

    variant: Variant
    configuration: Configuration
    manifest: str
    protection: Protection
    skipped: str | None
    startup_facts: Facts | None = None
    """These are the facts of a traced server until it is ready."""

    @property
    def timed(self) -> bool:
        """Whether it is run, rather than skipped or estimated."""
        return not self.skipped and self.configuration.evidence != Evidence.ESTIMATED

    @property
    def is_predicted(self) -> bool:
        """Whether its row gets a prediction."""
        return (
            not self.skipped
            and self.variant.mode == Mode.SGX
            and not self.configuration.as_on_hardware
        )


def _skipped(mode: Mode, toolchain: Toolchain) -> str | None:
    gramine, device = toolchain.gramine, toolchain.device
    if mode == Mode.DIRECT and not (gramine and gramine.supports(mode)):
        return MISSING
    if mode == Mode.DIRECT and (obstacle := direct_obstacle(read_machine())):
        return str(obstacle)
    if mode == Mode.SGX and device.evidence == Evidence.ESTIMATED and strace_problem():
        return "; and ".join(filter(None, [device.reason, strace_problem()]))
    return None


def _workload_key(program: Program, cpus: frozenset[int] | None) -> str:
    """Hash the workload as the program's key does, but without the files that it reads."""
    staged = program.staged
    definition = [staged.workload.identity(), {**staged.env, "PWD": None}, sorted(cpus or ())]
    piped = str(staged.piped) if staged.piped else None
    return program_key(definition, staged.passthrough, (), (), {}, piped)


def plan(
    program: Program, launcher: Launcher, variant: Variant, stage: str, cpus: frozenset[int] | None
) -> RunPlan:
    """Describe a variant, with the manifest as it has been repaired so far."""
    mode, toolchain = variant.mode, launcher.toolchain
    staged, host = program.staged, describe_host()
    footprint = program.footprint
    native, skipped = mode == Mode.NATIVE, _skipped(mode, toolchain)
    gramine = None if native else toolchain.gramine
    device = toolchain.device_for(variant) if mode == Mode.SGX else None
    settings = launcher.settings(variant)
    text = "" if native or skipped else launcher.source.text(settings)
    public_text = program.redactor.manifest(text) if text else ""
    public = program.redactor.settings(settings)
    protection = Protection() if native else launcher.source.protection(settings, footprint)
    series = series_key(program.key, host.to_json(), cpus)
    platform = [gramine and gramine.key, device and device.key, text and launcher.source.files_key]
    if device and toolchain.counter:
        platform.append(toolchain.counter.key)
    configuration = Configuration(
        app=staged.workload.name,
        mode=mode,
        evidence=device.evidence if device else Evidence.MEASURED,
        series=series,
        config=config_key(series, mode, text, platform),
        stage=stage,
        rehearsed=bool(device and device.rehearsed),
        command=program.redactor.text(staged.command_line),
        image=staged.image.digest if staged.image else None,
        workload=_workload_key(program, cpus),
        native_exit_code=program.reference.exit_code,
        accepts_any_exit_code=staged.workload.exit_code == "any",
        knobs=staged.workload.knobs,
        changed=Settings({key: public[key] for key in variant.settings if key in public}),
        settings=public,
        host=host,
        tools=Tools(
            exitcost=exitcost.__version__,
            hyperfine=toolchain.timer.version,
            gramine=gramine.version_text if gramine else None,
            gramine_debug=gramine.is_debug_build if gramine else None,
        ),
        binary_sha256=staged.binary_sha256(),
        manifest_sha256=hashlib.sha256(public_text.encode()).hexdigest() if text else None,
        profile=device.profile if device else None,
        facts=gather_facts(staged, footprint, protection, settings).model_copy(
            update={"requests": footprint.requests, "load_s": footprint.load_s}
        ),
    )
    startup_facts = None
    if device and footprint.start:
        startup_facts = gather_startup_facts(staged, footprint, protection, settings)
    return RunPlan(variant, configuration, public_text, protection, skipped, startup_facts)
