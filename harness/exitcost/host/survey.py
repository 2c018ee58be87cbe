"""Reading all that decides whether and how SGX runs here into one record."""

import ctypes
import errno
import fcntl
import grp
import os
import platform
import pwd
import re
import stat
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from exitcost.host.cpu import Processor, read_processor
from exitcost.support.roots import on_host

DEVICE = "/dev/sgx_enclave"
_REMOVE_PAGES = 0xC018A407
_ASK_PERSONALITY, _NO_RANDOM_ADDRESSES = 0xFFFFFFFF, 0x40000


@dataclass(frozen=True)
class DeviceFile:
    """`error` is the errno of opening it, or 0."""

    error: int = 0
    group: str = "root"
    open_to_group: bool = False
    listed_in_group: bool = False
    """The user is listed in the group, though this login may be older than that entry."""
    noexec: bool = False
    nodev: bool = False
    edmm: bool = False


@dataclass(frozen=True)
class HostSurvey:
    """`cpu` is None where CPUID cannot be asked. `flags` are those that the kernel left on."""

    cpu: Processor | None
    flags: frozenset[str]
    kernel: tuple[int, ...]
    architecture: str = "x86_64"
    device: DeviceFile | None = None
    driver_loaded: bool = False
    kernel_epc_bytes: int = 0
    container: bool = False
    distribution: str = ""
    can_fix_addresses: bool = True
    """The `personality` call may turn address randomisation off."""

    @property
    def epc_bytes(self) -> int | None:
        """Return the size of the EPC, which older kernels leave to CPUID to tell."""
        by_cpuid = self.cpu.epc_bytes if self.cpu else 0
        return self.kernel_epc_bytes or by_cpuid or None

    @property
    def edmm(self) -> bool:
        return bool(self.device and self.device.edmm)

    @property
    def exinfo(self) -> bool:
        """Tell whether an enclave can learn the address of a fault, as it can with EDMM."""
        return self.cpu.exinfo if self.cpu else self.edmm

    @property
    def generation(self) -> int:
        if self.cpu:
            return self.cpu.generation
        return 2 if self.edmm else 1

    @property
    def fast_clock(self) -> bool:
        """Tell whether Gramine reads the time without an exit, which SGX1 forbids."""
        cpu = self.cpu
        return bool(cpu and cpu.generation == 2 and cpu.steady_tsc and cpu.tsc_rate_known)


def read_text(path: str | Path) -> str:
    """Return the text of a system file, or nothing if it is absent."""
    try:
        return Path(path).read_text()
    except OSError:
        return ""


@cache
def cpu_info(field: str) -> str:
    """Return a field of /proc/cpuinfo."""
    match = re.search(rf"^{field}\s*: (.*)$", read_text("/proc/cpuinfo"), re.MULTILINE)
    return match[1] if match else ""


def _serves_edmm(descriptor: int) -> bool:
    """Ask as Gramine does, which finds backports too: only EDMM calls this request invalid."""
    try:
        fcntl.ioctl(descriptor, _REMOVE_PAGES, bytes(24))
    except OSError as error:
        return error.errno == errno.EINVAL
    return True


def read_device(path: str = DEVICE) -> DeviceFile | None:
    """Describe the SGX device, or return None if it is not there."""
    try:
        status, mount_flags = os.stat(path), os.statvfs(path).f_flag
    except OSError:
        return None
    group, listed, error, edmm = str(status.st_gid), False, 0, False
    with suppress(KeyError):  # a container seldom has names for the host's groups
        entry = grp.getgrgid(status.st_gid)
        group = entry.gr_name
        listed = pwd.getpwuid(os.getuid()).pw_name in entry.gr_mem
    try:
        with open(path, "r+b", buffering=0) as device:
            edmm = _serves_edmm(device.fileno())
    except OSError as refusal:
        error = refusal.errno or errno.EIO
    return DeviceFile(
        error=error,
        group=group,
        open_to_group=bool(status.st_mode & stat.S_IRGRP and status.st_mode & stat.S_IWGRP),
        listed_in_group=listed,
        noexec=bool(mount_flags & os.ST_NOEXEC),
        nodev=bool(mount_flags & os.ST_NODEV),
        edmm=edmm,
    )


def _can_fix_addresses() -> bool:
    personality = ctypes.CDLL(None).personality
    personality.argtypes = [ctypes.c_ulong]
    usual: int = personality(_ASK_PERSONALITY)
    if usual < 0 or personality(usual | _NO_RANDOM_ADDRESSES) < 0:
        return False
    personality(usual)
    return True


def distribution() -> str:
    """Return the release's code name, or that of the Ubuntu that it is built on."""
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return ""
    return release.get("UBUNTU_CODENAME") or release.get("VERSION_CODENAME", "")


@cache
@on_host()
def read_machine() -> HostSurvey:
    nodes = Path("/sys/devices/system/node").glob("node*/x86/sgx_total_bytes")
    return HostSurvey(
        cpu=read_processor(),
        flags=frozenset(cpu_info("flags").split()),
        kernel=tuple(map(int, re.findall(r"\d+", platform.release())[:2])),
        architecture=platform.machine(),
        device=read_device(),
        driver_loaded="sgx_enclave" in read_text("/proc/misc").split(),
        kernel_epc_bytes=sum(int(read_text(node) or 0) for node in nodes),
        container=any(map(os.path.exists, ("/.dockerenv", "/run/.containerenv")))
        or "KUBERNETES_SERVICE_HOST" in os.environ,
        distribution=distribution(),
        can_fix_addresses=_can_fix_addresses(),
    )
