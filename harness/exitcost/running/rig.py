"""Running one configuration of a workload once: manifest, enclave, launch, verdict, counts."""

import contextlib
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from exitcost.emulation.counts import Counts, counter_warnings, read_counters, summarise_counters
from exitcost.host.gramine import Gramine
from exitcost.host.hyperfine import Hyperfine
from exitcost.manifests.checks import Refused, enclave_size, size_for_edmm
from exitcost.manifests.derived import DerivedManifest, safe_size
from exitcost.manifests.encrypted import EncryptedFiles
from exitcost.manifests.settings import (
    EDMM,
    ENCLAVE_SIZE,
    RPC_THREADS,
    STORAGE,
    Settings,
    affects_direct,
)
from exitcost.manifests.signing import build_enclave
from exitcost.manifests.source import IDLE_PROGRAM, ManifestSource
from exitcost.results.gramine_log import parse_log
from exitcost.running.device import Device
from exitcost.running.diagnose import TOO_SMALL, Failure
from exitcost.running.execute import Launch, run_command
from exitcost.running.options import Mode, Variant
from exitcost.running.repair import Denials, read_denials
from exitcost.running.subject import Subject
from exitcost.support.sizes import PAGE
from exitcost.support.text import text_blocks


@dataclass(frozen=True)
class Outcome:
    """The result of one run."""

    failure: Failure | None = None
    matches: bool | None = None
    wall_s: float | None = None
    cpu_s: float | None = None
    startup_s: float | None = None
    counts: Counts | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


@dataclass
class Rig:
    """A subject with one manifest, one Gramine and one device."""

    subject: Subject
    source: ManifestSource
    base: Settings
    gramine: Gramine | None
    device: Device
    timer: Hyperfine
    slowest: dict[Mode, float] = field(default_factory=dict)
    _enclaves: dict[tuple[str, bool], Path] = field(default_factory=dict, init=False)
    _encrypted: EncryptedFiles | None = field(default=None, init=False)

    def settings(self, variant: Variant) -> Settings:
        """Every setting in force. gramine-direct runs once for all values of an SGX setting."""
        if variant.mode == "native":
            return {}
        settings = self.base | variant.settings
        if settings.get(EDMM) and ENCLAVE_SIZE not in variant.settings:
            settings[ENCLAVE_SIZE] = size_for_edmm(settings)
        return {k: v for k, v in settings.items() if variant.mode == "sgx" or affects_direct(k)}

    def _argv(self, variant: Variant, idle: bool = False) -> list[str]:
        if variant.mode == "native":
            return [IDLE_PROGRAM] if idle else self.subject.stage.argv
        assert self.gramine
        text, sign = self.source.text(self.settings(variant), idle=idle), variant.mode == "sgx"
        if (text, sign) not in self._enclaves:
            directory = self.subject.stage.directory
            self._enclaves[text, sign] = build_enclave(text, directory, self.gramine, sign=sign)
        arguments = [] if idle else self.source.arguments
        return [self.gramine.tool(variant.mode), str(self._enclaves[text, sign]), *arguments]

    def prepare(self, variant: Variant, idle: bool) -> None:
        """Build an enclave ahead of its runs, which will report any refusal."""
        with contextlib.suppress(Refused):
            self._argv(variant, idle)

    def _deadline(self, variant: Variant) -> float:
        """Exitless can hang, so it gets a deadline that fits the runs seen so far."""
        settings, limit = self.settings(variant), self.subject.stage.workload.timeout
        if not settings.get(RPC_THREADS) or "sgx" not in self.slowest:
            return limit
        pages = enclave_size(settings) / PAGE * (1 + self.subject.footprint.whole.events["fork"])
        building = 0 if settings.get(EDMM) else pages * self.device.profile.cost_us.add_page / 1e6
        return min(limit, 10 + 20 * self.slowest["sgx"] + 2 * building)

    def _launch(self, variant: Variant, folder: Path, idle: bool = False) -> Launch:
        env = self.subject.stage.environment
        if variant.mode == "sgx":
            env = self.device.environment(env, folder)
        argv = self._argv(variant, idle)
        return Launch(
            argv, env, self._deadline(variant), self.timer, partial(read_counters, folder)
        )

    def _encrypted_files(self, variant: Variant) -> EncryptedFiles | None:
        settings = self.settings(variant)
        if settings.get(STORAGE) != "encrypted" or not isinstance(self.source, DerivedManifest):
            return None
        assert self.gramine
        if not self._encrypted:
            paths = self.source.plan(settings).encrypted
            self._encrypted = EncryptedFiles(self.subject.stage, self.gramine, paths)
        return self._encrypted

    def _explained(self, failure: Failure | None, variant: Variant) -> Failure | None:
        """A program that is refused memory says so in words of its own, or just crashes."""
        if failure and failure.kind in ("exit", "crash") and variant.mode == "sgx":
            needed = safe_size(self.subject.footprint)
            if self.subject.footprint.traced and enclave_size(self.settings(variant)) < needed:
                return Failure("memory", f"{TOO_SMALL} ({failure.cause})")
        return failure

    def run(self, variant: Variant, *, gramine_stats: bool = False) -> Outcome:
        """One timed and checked run. With `gramine_stats`, its counts are Gramine's own."""
        if gramine_stats:
            stats = {"sgx.enable_stats": True, "sgx.debug": True}
            variant = replace(variant, settings=variant.settings | stats)
        with self.subject.run_folder() as folder:
            try:
                launch = self._launch(variant, folder)
            except Refused as error:
                kind = "memory" if "too small" in str(error) else "refused"
                return Outcome(Failure(kind, str(error)))
            attempt = self.subject.attempt(
                launch,
                folder,
                native=variant.mode == "native",
                encrypted=self._encrypted_files(variant),
            )
            execution, raw = attempt.execution, read_counters(folder)
            if attempt.failure or not execution.timing:
                return Outcome(self._explained(attempt.failure, variant), attempt.matches)
            counts = _counts(raw, execution.window)
            if gramine_stats:
                with execution.stderr.open("rb") as log:
                    counts = parse_log(text_blocks(log)).counts()
        wall_s, startup_s = execution.timing.wall_s, execution.startup_s
        if not self.settings(variant).get(RPC_THREADS):
            self.slowest[variant.mode] = max(
                self.slowest.get(variant.mode, 0), wall_s + (startup_s or 0)
            )
        cpu_s: float | None = execution.timing.cpu_s
        if (
            variant.mode != "native"
            and not execution.window
            and self.subject.footprint.whole.events["fork"]
        ):
            cpu_s = raw["cpu_ns"] / 1e9 or None  # Gramine does not wait for its children
        return Outcome(
            None,
            attempt.matches,
            wall_s,
            cpu_s,
            startup_s,
            counts,
            execution.metrics,
            counter_warnings(raw),
        )

    def run_idle(self, variant: Variant) -> float | None:
        """The time that the same enclave takes to run a program that does nothing."""
        with self.subject.run_folder() as folder:
            try:
                launch = self._launch(variant, folder, idle=True)
            except Refused:
                return None
            if encrypted := self._encrypted_files(variant):
                encrypted.refresh()
            execution = run_command(launch, self.subject.stage.directory, folder)
        return execution.timing.wall_s if execution.timing and not execution.exit_code else None

    def denials(self, variant: Variant) -> Denials:
        """Run again with Gramine's call trace on, to see what it refuses."""
        with self.subject.run_folder() as folder:
            log = folder / "gramine.log"
            logging = {"loader.log_level": "trace", "loader.log_file": str(log)}
            self.run(replace(variant, settings=variant.settings | logging))
            log.touch()
            with log.open(errors="surrogateescape") as lines:
                return read_denials(lines, self.subject.stage.directory)


def _counts(raw: Counter[str], window: tuple[Any, Any] | None) -> Counts | None:
    if not raw["processes"]:
        return None
    if not window:
        return summarise_counters(raw)
    return summarise_counters(window[1], since=window[0]) | {
        "startup": summarise_counters(window[0])
    }
