"""Telling from a survey what keeps a machine from running each of Gramine's loaders."""

import errno
import os
from dataclasses import dataclass

from exitcost.host.survey import DEVICE, DeviceFile, HostSurvey

PASS_DEVICE = f"start the container with `--device {DEVICE}`"
ALLOW_EXEC = "run `sudo mount -o remount,exec /dev`"
_NO_PERSONALITY = "a seccomp filter refuses the `personality` call that gramine-direct needs"
ALLOW_PERSONALITY = (
    "start the container with `--security-opt seccomp=docker_seccomp_aug_2022.json`, a file in "
    "Gramine's scripts/, or with `seccomp=unconfined`"
)
HOST_SIGNS = {
    r"cannot open /dev/i?sgx\S* \((?:permission denied|operation not permitted)": (
        f"{DEVICE} is not open to this user; join the group that owns it, which "
        "`exitcost doctor` names"
    ),
    r"permission denied on mapping enclave": (
        f"the enclave cannot be mapped, most likely as /dev is mounted noexec; {ALLOW_EXEC}"
    ),
    r"(?:setting|retrieving) personality failed": f"{_NO_PERSONALITY}; {ALLOW_PERSONALITY}",
}
"""Gramine 1.4 to 1.9 report the same obstacles in these words. The patterns are in lower case."""
_FLC = "Flexible Launch Control"
_ELSEWHERE = "use the emulator, or --host for a machine that has it"


@dataclass(frozen=True)
class Obstacle:
    """If an obstacle is not `removable`, only another machine helps."""

    cause: str
    fix: str
    removable: bool = True

    def __str__(self) -> str:
        return f"{self.cause}; {self.fix}"


def _closed(device: DeviceFile, container: bool) -> Obstacle:
    if device.nodev:
        return Obstacle(f"{DEVICE} is on a nodev mount", "run `sudo mount -o remount,dev /dev`")
    if device.error == errno.EPERM:
        fix = PASS_DEVICE if container else f"allow {DEVICE} to this job or service"
        return Obstacle(f"this control group may not use {DEVICE}", fix)
    if device.error != errno.EACCES:
        cause = f"{DEVICE} cannot be opened ({os.strerror(device.error)})"
        return Obstacle(cause, "see `sudo dmesg | grep -i sgx`")
    if not device.open_to_group:
        return Obstacle(
            f"{DEVICE} is open to its owner alone",
            f"on the host, run `sudo groupadd -f sgx; sudo chgrp sgx {DEVICE}; sudo chmod g+rw "
            f"{DEVICE}`, and join that group",
        )
    cause = f"{DEVICE} belongs to the group {device.group}, which "
    if container:
        fix = f"start the container with `--group-add $(stat -c %g {DEVICE})`"
        return Obstacle(cause + "you are not in", fix)
    if device.listed_in_group:
        return Obstacle(cause + "you joined after this login", "log in again")
    fix = f"run `sudo usermod -aG {device.group} $USER`, and log in again"
    return Obstacle(cause + "you are not in", fix)


def _absent(machine: HostSurvey) -> Obstacle:
    cpu = machine.cpu
    if machine.driver_loaded:
        fix = PASS_DEVICE if machine.container else "bind it into this sandbox or container"
        return Obstacle(f"the host has SGX, but there is no {DEVICE} here", fix)
    if not cpu:
        return Obstacle(f"there is no {DEVICE}", _ELSEWHERE, removable=False)
    if not cpu.knows_sgx:
        what = "virtual machine" if cpu.hypervisor else "CPU"
        return Obstacle(f"this {what} has no SGX", _ELSEWHERE, removable=False)
    if not cpu.launch_control:
        cause = f"this CPU has SGX but no {_FLC}, without which Linux gives no {DEVICE}"
        return Obstacle(cause, "use the emulator, unless a newer BIOS adds it", removable=False)
    if not (cpu.generation and cpu.epc_bytes):
        if cpu.hypervisor:
            return Obstacle(
                "this virtual machine has no EPC", "give it some, or choose a size with SGX"
            )
        return Obstacle("SGX is off in the BIOS", "set it to Enabled, not Software Controlled")
    if machine.kernel < (5, 11):
        return Obstacle("this kernel has no SGX driver", "install Linux 5.11 or later")
    return Obstacle(
        "SGX is on, but Linux did not start its driver",
        f"unlock {_FLC} in the BIOS, and use a kernel with CONFIG_X86_SGX and without `nosgx`; "
        "`sudo dmesg | grep -i sgx` tells which",
    )


def hardware_obstacle(machine: HostSurvey) -> Obstacle | None:
    """Return what keeps gramine-sgx from using the CPU's own SGX."""
    if not (device := machine.device):
        return _absent(machine)
    if device.error:
        return _closed(device, machine.container)
    if device.noexec:
        fix = f"on the host {ALLOW_EXEC}, and use a runtime that allows exec there"
        return Obstacle(
            "/dev is mounted noexec, so no enclave can be mapped",
            fix if machine.container else ALLOW_EXEC,
        )
    return None


def direct_obstacle(machine: HostSurvey) -> Obstacle | None:
    """Return what stops gramine-direct, which turns address randomisation off."""
    return None if machine.can_fix_addresses else Obstacle(_NO_PERSONALITY, ALLOW_PERSONALITY)


def emulator_obstacle(machine: HostSurvey) -> str | None:
    """Return what keeps gramine-sgx from running on the emulator."""
    if machine.architecture != "x86_64":
        return "the emulator needs an x86-64 machine"
    if missing := {"fsgsbase", "aes", "xsave", "rdrand"} - machine.flags:
        return f"this CPU or VM lacks {', '.join(sorted(missing))}; pass the host CPU through"
    if machine.kernel < (5, 9):
        return "the emulator needs Linux 5.9 or later"
    return None
