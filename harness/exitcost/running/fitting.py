"""Tracing a workload, deriving its manifest, and repairing that until Gramine accepts it."""

import os
from dataclasses import replace
from pathlib import Path

import exitcost
from exitcost.analysis.facts import Protection
from exitcost.analysis.syscalls import troublesome
from exitcost.host.gramine import Gramine
from exitcost.host.hyperfine import Hyperfine
from exitcost.manifests.derived import DerivedManifest
from exitcost.manifests.settings import ENCLAVE_SIZE, MAX_THREADS, STORAGE, Settings
from exitcost.manifests.source import ManifestSource
from exitcost.manifests.user import UserManifest
from exitcost.running.device import Device
from exitcost.running.fit import Fit
from exitcost.running.options import Variant
from exitcost.running.repair import repaired
from exitcost.running.rig import Outcome, Rig
from exitcost.running.subject import Subject
from exitcost.support.files import digest
from exitcost.tracing.strace import strace_problem
from exitcost.workloads.staging import Stage

MAX_REPAIRS = 8


class Fitter:
    """Owns the rig, and replaces it whenever a repair changes the manifest."""

    def __init__(
        self,
        stage: Stage,
        folder: Path,
        gramine: Gramine | None,
        device: Device,
        timer: Hyperfine,
        manifest: UserManifest | None,
    ) -> None:
        self._gramine, self._device, self._timer, self._manifest = gramine, device, timer, manifest
        self._key = digest(
            exitcost.__version__, stage.definition, stage.workload.manifest, strace_problem()
        )
        self.fit = Fit.load(self._key)
        self.subject = Subject(stage, folder, self.fit.footprint)
        self.rig: Rig

    def learn(self) -> None:
        """Run the workload natively. A scratch workload that is unchanged is not traced again."""
        subject, stage = self.subject, self.subject.stage
        if self.fit.footprint and os.environ.keys() >= set(self.fit.passthrough):
            subject.stage = replace(stage, passthrough=self.fit.passthrough)
        if not self.fit.footprint or subject.identity() != self.fit.identity:
            subject.stage = stage
            subject.trace()
        subject.learn_output()
        if subject.identity() != self.fit.identity:
            derived = DerivedManifest(subject.stage, subject.footprint, self._gramine).defaults()
            self.fit = Fit(
                identity=subject.identity(),
                footprint=subject.footprint if stage.inputs else None,
                passthrough=subject.stage.passthrough,
                settings={key: derived[key] for key in (ENCLAVE_SIZE, MAX_THREADS)},
            )
            self.fit.save(self._key)
        self.rig = self.rig_for(self._gramine, self._device)

    def _derived(self, gramine: Gramine | None) -> DerivedManifest:
        return DerivedManifest(
            self.subject.stage, self.fit.applied_to(self.subject.footprint), gramine
        )

    def rig_for(self, gramine: Gramine | None, device: Device) -> Rig:
        """The workload as it is fitted now, on any Gramine and device."""
        source: ManifestSource = self._derived(gramine)
        base = source.defaults() | self.fit.settings
        if self._manifest:
            source = self._manifest.for_gramine(gramine)
            base = source.defaults()
        return Rig(self.subject, source, base, gramine, device, self._timer)

    def protection(self, settings: Settings) -> Protection:
        """Which files Gramine hashes and which it encrypts."""
        footprint = self.subject.footprint
        if self._manifest:
            return self._manifest.protection(footprint)
        if STORAGE not in settings:
            return Protection()
        plan = self._derived(self._gramine).plan(settings)
        unprotected = {*plan.allowed, *plan.demoted, *plan.encrypted, "/etc/ld.so.cache"}
        trusted = {*footprint.read, *footprint.programs, *plan.code} - unprotected
        return Protection.of(trusted, plan.encrypted, plan.trusted_data)

    def redacted(self, text: str) -> str:
        """A message without the values of the host's variables."""
        for name in self.subject.stage.passthrough:
            if len(os.environ[name]) >= 4:
                text = text.replace(os.environ[name], f"${name}")
        return text

    def _adopt(self, fit: Fit) -> None:
        self.fit = fit
        self.rig = replace(self.rig_for(self._gramine, self._device), slowest=self.rig.slowest)

    def confirm(self, variant: Variant) -> Outcome:
        """Run until the output is right. If no repair gets there, none of them is kept."""
        original, outcome = self.fit, self.rig.run(variant)
        pinned = {*variant.settings, *self.subject.stage.workload.manifest}
        for _ in range(0 if self._manifest else MAX_REPAIRS):
            if not outcome.failure:
                break
            settings, sgx = self.rig.base | variant.settings, variant.mode == "sgx"
            fit = repaired(
                self.fit, outcome.failure, settings, pinned, sgx, lambda: self.rig.denials(variant)
            )
            if not fit:
                break
            self._adopt(fit)
            outcome = self.rig.run(variant)
        if not outcome.failure:
            self.fit.save(self._key)
            return outcome
        self._adopt(original)
        failure, lacking = outcome.failure, troublesome(self.subject.footprint.whole.calls)
        if lacking and failure.kind in ("exit", "output", "crash", "unsupported", "timeout"):
            cause = f"{failure.cause}; natively it calls {', '.join(lacking)}, which Gramine lacks"
            return replace(outcome, failure=replace(failure, cause=cause))
        return outcome
