"""Turning a mode and its settings into a command that can be started."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from string import Template

from exitcost.core.failure import Refused
from exitcost.core.settings import ENCLAVE_SIZE, NO_SETTINGS, PATH_LISTS, Settings
from exitcost.core.terms import Mode
from exitcost.emulation.counts import read_counters
from exitcost.execution.command import Launch
from exitcost.host.gramine import Gramine
from exitcost.host.hyperfine import Hyperfine
from exitcost.manifests.checks import size_for_edmm
from exitcost.manifests.signing import build_enclave
from exitcost.manifests.source import ManifestSource, idle_program
from exitcost.model.machine_profile import MachineProfile
from exitcost.running.device import Device
from exitcost.workloads.staging import StagedWorkload


@dataclass(frozen=True)
class Variant:
    """One mode, with the settings that differ from the manifest's own."""

    mode: Mode
    settings: Settings = NO_SETTINGS
    profile: MachineProfile | None = field(default=None, hash=False)
    """Replaces the device's own profile when several machines are compared."""


def variants_of(
    modes: Iterable[Mode], settings: Settings, profiles: Sequence[MachineProfile]
) -> list[Variant]:
    """Return a variant for each mode. With several profiles, SGX gets one for each."""
    return [
        Variant(mode, settings, profile)
        for mode in modes
        for profile in (profiles if mode == Mode.SGX and len(profiles) > 1 else [None])
    ]


@dataclass(frozen=True)
class Toolchain:
    """The tools that run and time a workload."""

    gramine: Gramine | None
    device: Device
    timer: Hyperfine
    counter: Gramine | None = None
    """A second Gramine, whose own statistics give the counts."""

    def device_for(self, variant: Variant) -> Device:
        """Return the device, with the variant's profile if it has one."""
        return replace(self.device, profile=variant.profile or self.device.profile)


@dataclass(frozen=True)
class Launcher:
    """Builds and starts the enclaves of one manifest, whose own settings are `base`."""

    staged: StagedWorkload
    source: ManifestSource
    base: Settings
    toolchain: Toolchain
    work: Path
    """The folder in which enclaves are built."""
    _enclaves: dict[tuple[str, bool], Path] = field(default_factory=dict, init=False)

    def settings(self, variant: Variant) -> Settings:
        """Return the settings in force. gramine-direct gets none of those that only SGX reads."""
        if variant.mode == Mode.NATIVE:
            return NO_SETTINGS
        settings = self.base | variant.settings
        for key in settings.keys() & PATH_LISTS:  # results name a path by the variable it is from
            names = (Template(str(name)) for name in settings.entries(key))
            settings |= {key: [name.safe_substitute(self.staged.variables) for name in names]}
        if settings.edmm and ENCLAVE_SIZE not in variant.settings:
            settings |= {ENCLAVE_SIZE: size_for_edmm(settings)}
        return settings if variant.mode == Mode.SGX else settings.for_direct()

    def _argv(self, variant: Variant, idle: bool) -> list[str]:
        if variant.mode == Mode.NATIVE:
            return [idle_program()] if idle else self.staged.argv
        gramine = self.toolchain.gramine
        assert gramine
        if variant.mode == Mode.SGX:
            self.toolchain.device.check(self.settings(variant))
        text, sign = self.source.text(self.settings(variant), idle=idle), variant.mode == Mode.SGX
        if (text, sign) not in self._enclaves:
            self._enclaves[text, sign] = build_enclave(
                text, self.source.directory or self.staged.directory, gramine, self.work, sign=sign
            )
        arguments = [] if idle else self.source.arguments
        return [*gramine.starter(variant.mode), str(self._enclaves[text, sign]), *arguments]

    def build_ahead(self, variant: Variant, idle: bool) -> None:
        """Build an enclave before its runs. If it is refused, the runs will report that."""
        with contextlib.suppress(Refused):
            self._argv(variant, idle)

    def launch(self, variant: Variant, folder: Path, timeout: float, idle: bool = False) -> Launch:
        """Prepare a run whose counts go to `folder`. Raise Refused if the manifest cannot work."""
        env, argv = self.staged.environment, self._argv(variant, idle)
        if variant.mode != Mode.NATIVE:
            env.pop("LD_PRELOAD", None)  # the manifest has it, for the program and not the loader
        if variant.mode == Mode.SGX:
            env = self.toolchain.device_for(variant).environment(env, folder)
        settings, native = self.settings(variant), variant.mode == Mode.NATIVE
        return Launch(
            argv,
            env,
            timeout,
            self.toolchain.timer,
            partial(read_counters, folder),
            native=native and not idle,
            exitless=bool(settings.rpc_threads),
            heeds_sigterm=native or bool(settings.get("sys.enable_sigterm_injection")),
            directory=None if native else self.source.directory,
        )
