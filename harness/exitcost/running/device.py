"""What `gramine-sgx` runs on: the hardware, our emulator, or nothing but a model."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from exitcost.core.failure import FailureKind, Refused
from exitcost.core.settings import BLIND_FAULTS, EXINFO, Settings
from exitcost.core.terms import Evidence
from exitcost.emulation.emulator import emulated_environment, emulator_library
from exitcost.errors import ExitcostError
from exitcost.host.compiler import find_compiler
from exitcost.host.gramine import MISSING, Gramine
from exitcost.host.obstacles import emulator_obstacle, hardware_obstacle
from exitcost.host.survey import HostSurvey, read_machine
from exitcost.model.machine_profile import MachineProfile
from exitcost.model.matching import profile_for

SgxChoice = Literal["auto", "hardware", "emulator", "rehearsal", "estimate"]


@dataclass(frozen=True)
class Device:
    """Where enclaves run. Only the environment tells an emulated run from one on hardware."""

    evidence: Evidence
    profile: MachineProfile
    reason: str | None = None
    """Why no better evidence can be had, unless the machine simply has no SGX."""
    rehearsed: bool = False
    """Whether the emulator stands in for hardware, in which case it keeps no counts."""
    exinfo: bool = True

    @property
    def as_hardware(self) -> bool:
        """Whether a run on this device gives its time and no counts."""
        return self.evidence == Evidence.MEASURED or self.rehearsed

    def fitted(self, derived: Settings) -> Settings:
        """Replace EXINFO on a CPU that lacks it. The program then gets no fault's address."""
        if self.exinfo or not derived.get(EXINFO):
            return derived
        return Settings({k: v for k, v in derived.items() if k != EXINFO} | {BLIND_FAULTS: True})

    def check(self, settings: Settings) -> None:
        """Refuse, with a reason, the settings that the driver would refuse with only an errno."""
        if settings.get(EXINFO) and not self.exinfo:
            cause = f"this CPU has no EXINFO; set {EXINFO} = false, and {BLIND_FAULTS} if need be"
            raise Refused(cause, FailureKind.MACHINE)

    def environment(self, env: Mapping[str, str], folder: Path) -> dict[str, str]:
        """Add to `env` what the emulator needs to write its counts into `folder`."""
        if self.evidence == Evidence.EMULATED:
            return emulated_environment(env, self.profile, folder, counted=not self.rehearsed)
        return dict(env)

    @property
    def key(self) -> object:
        """All that must stay the same for runs to be pooled. The profile affects counts too."""
        build = emulator_library().parent.name if self.evidence == Evidence.EMULATED else None
        known = (self.evidence, build, self.profile.numbers(exclude_defaults=True))
        return (*known, "rehearsed") if self.rehearsed else known


def cannot_emulate(machine: HostSurvey | None = None) -> str | None:
    """Return the reason why the emulator is not available, or None if it is."""
    lacking = None if find_compiler() else "the emulator needs a C compiler"
    return emulator_obstacle(machine or read_machine()) or lacking


def choose_device(
    choice: SgxChoice,
    gramine: Gramine | None,
    profile: MachineProfile,
    machine: HostSurvey | None = None,
) -> Device:
    """Return the device that the user chose, or else the one with the best evidence."""
    if choice == "estimate":
        return Device(Evidence.ESTIMATED, profile)
    machine = machine or read_machine()
    absent = None if gramine and gramine.supports("sgx") else MISSING
    obstacle = hardware_obstacle(machine)
    no_hardware, no_emulator = absent or obstacle, absent or cannot_emulate(machine)
    if choice in ("auto", "hardware") and not no_hardware:
        return Device(Evidence.MEASURED, profile_for(machine, profile), exinfo=machine.exinfo)
    if choice == "hardware":
        raise ExitcostError(f"Cannot use the SGX hardware: {no_hardware}. See `exitcost doctor`.")
    if choice != "auto" and no_emulator:
        raise ExitcostError(f"Cannot use the SGX emulator: {no_emulator}. See `exitcost doctor`.")
    unused = str(obstacle) if choice == "auto" and obstacle and obstacle.removable else None
    if no_emulator:
        reason = f"{unused}; and {no_emulator}" if unused else no_emulator
        return Device(Evidence.ESTIMATED, profile, reason)
    return Device(Evidence.EMULATED, profile, unused, rehearsed=choice == "rehearsal")
