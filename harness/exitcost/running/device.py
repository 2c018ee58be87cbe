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
    """The environment is all that tells a run on the emulator from one on hardware."""

    evidence: Evidence
    profile: MachineProfile
    reason: str | None = None
    """Why nothing better can be had, unless that is only for want of an SGX machine."""
    rehearsed: bool = False
    """The emulator, standing in for hardware: it keeps no counts."""
    exinfo: bool = True

    @property
    def as_hardware(self) -> bool:
        """Whether a run on it tells nothing but its time."""
        return self.evidence == Evidence.MEASURED or self.rehearsed

    def fitted(self, derived: Settings) -> Settings:
        """Without EXINFO, a program can handle its own faults only if it need not know where."""
        if self.exinfo or not derived.get(EXINFO):
            return derived
        return Settings({k: v for k, v in derived.items() if k != EXINFO} | {BLIND_FAULTS: True})

    def check(self, settings: Settings) -> None:
        """Refuse what the driver would refuse with no more than an errno."""
        if settings.get(EXINFO) and not self.exinfo:
            cause = f"this CPU has no EXINFO; set {EXINFO} = false, and {BLIND_FAULTS} if need be"
            raise Refused(cause, FailureKind.MACHINE)

    def environment(self, env: Mapping[str, str], folder: Path) -> dict[str, str]:
        """`env` for a run whose counts, if any, go to `folder`."""
        if self.evidence == Evidence.EMULATED:
            return emulated_environment(env, self.profile, folder, counted=not self.rehearsed)
        return dict(env)

    @property
    def key(self) -> object:
        """What must stay the same for runs to be pooled. Hardware's counts go by the profile."""
        build = emulator_library().parent.name if self.evidence == Evidence.EMULATED else None
        known = (self.evidence, build, self.profile.numbers(exclude_defaults=True))
        return (*known, "rehearsed") if self.rehearsed else known


def cannot_emulate(machine: HostSurvey | None = None) -> str | None:
    """Why the emulator is not available, if it is not."""
    lacking = None if find_compiler() else "the emulator needs a C compiler"
    return emulator_obstacle(machine or read_machine()) or lacking


def choose_device(
    choice: SgxChoice,
    gramine: Gramine | None,
    profile: MachineProfile,
    machine: HostSurvey | None = None,
) -> Device:
    """The best evidence that the machine, or else this one, can give, unless the user chose."""
    if choice == "estimate":
        return Device(Evidence.ESTIMATED, profile)
    machine = machine or read_machine()
    absent = None if gramine and gramine.supports("sgx") else MISSING
    obstacle, no_emulator = hardware_obstacle(machine), absent or cannot_emulate(machine)
    if choice in ("auto", "hardware") and not (absent or obstacle):
        return Device(Evidence.MEASURED, profile_for(machine, profile), exinfo=machine.exinfo)
    if choice != "auto" and (
        problem := absent or obstacle if choice == "hardware" else no_emulator
    ):
        name = "hardware" if choice == "hardware" else "emulator"
        raise ExitcostError(f"Cannot use the SGX {name}: {problem}. See `exitcost doctor`.")
    unused = str(obstacle) if choice == "auto" and obstacle and obstacle.removable else None
    if no_emulator:
        return Device(
            Evidence.ESTIMATED, profile, "; and ".join(filter(None, [unused, no_emulator]))
        )
    return Device(Evidence.EMULATED, profile, unused, rehearsed=choice == "rehearsal")
