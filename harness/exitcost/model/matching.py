"""Chooses the profile for a real SGX machine."""

from collections.abc import Iterable

from exitcost.host.cpu import HYPER_V
from exitcost.host.survey import HostSurvey
from exitcost.model.machine_profile import MachineProfile, load_machine_profile, profile_names

_EARLY_SGX2 = {0x6A, 0x6C, 0x7A, 0x7D, 0x7E, 0x9D, 0xA7}
"""The models of family 6 that are Ice Lake, Gemini Lake or Rocket Lake."""


def _nearest(machine: HostSurvey) -> str:
    cpu = machine.cpu
    azure = cpu and cpu.hypervisor == HYPER_V
    if machine.generation < 2:
        return "azure-dcsv2" if azure else "skylake"
    if cpu and not (cpu.family == 6 and cpu.model in _EARLY_SGX2):
        return "sapphirerapids"
    return "azure-dcsv3" if azure else "icelake"


def _calibrated(machine: HostSurvey, profiles: Iterable[MachineProfile]) -> MachineProfile | None:
    kind = machine.cpu and machine.cpu.kind
    return next((each for each in profiles if kind and each.calibrated_on == kind), None)


def profile_for(machine: HostSurvey, asked: MachineProfile) -> MachineProfile:
    """Return the prices asked for, or else the nearest, with the machine's EPC, EDMM and clock."""
    if asked.automatic:
        built_in = map(load_machine_profile, profile_names())
        asked = _calibrated(machine, built_in) or load_machine_profile(_nearest(machine))
    own = {
        "epc_size": machine.epc_bytes or asked.epc_size,
        "edmm": machine.edmm,
        "fast_clock": machine.fast_clock if machine.cpu else asked.fast_clock,
    }
    return asked.model_copy(update=own)
