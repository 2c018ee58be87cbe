"""Descriptions of real SGX machines.

Leaves 1, 7 and 0x12 are those reported in github.com/ayeks/SGX-hardware, under the numbers given.
Those reports have no clock leaves, so these are as Intel and each hypervisor document them.
"""

import struct

from exitcost.host.cpu import decode
from exitcost.host.survey import DeviceFile, HostSurvey

FLAGS = frozenset({"fsgsbase", "aes", "xsave", "rdrand"})
CRYSTAL = {(0x15, 0): (2, 200, 25_000_000, 0)}


def hypervisor(name, highest=0x4000000B):
    return {(0x40000000, 0): (highest, *struct.unpack("<3I", name.ljust(12, b"\0")))}


def leaves(signature, ecx, features, abilities, *sections):
    return {
        (0, 0): (0x1B, 0, 0, 0),
        (1, 0): (signature, 0, ecx, 0),
        (7, 0): (0, *features, 0),
        (0x12, 0): (*abilities, 0, 0),
        **{(0x12, 2 + n): section for n, section in enumerate(sections)},
        (0x80000007, 0): (0, 0, 0, 0x100),
    }


def machine(answers, **fields):
    cpu = decode(lambda leaf, subleaf: answers.get((leaf, subleaf), (0, 0, 0, 0)))
    device = DeviceFile(group="sgx", open_to_group=True, edmm=cpu.generation == 2)
    usual = {"flags": FLAGS, "kernel": (6, 8), "device": device, "driver_loaded": True}
    return HostSurvey(cpu=cpu, **usual | fields)


SMALL_EPC = (0x40200001, 0, 0x5D80001, 0)
# 86: a Dell Precision 5750. 98: a NUC8i7HNK.
LAPTOP = leaves(0xA0652, 0x7FFAFBFF, (0x29C67AF, 0x40000018), (1, 0), SMALL_EPC) | CRYSTAL
NO_LAUNCH_CONTROL = leaves(0x906E9, 0x7FFAFBBF, (0x29C67AF, 0), (1, 0), SMALL_EPC) | CRYSTAL
# 115: two sockets.
ICE_LAKE = CRYSTAL | leaves(
    *(0x606A6, 0x7FFEFBFF, (0xF3BFB7EF, 0x40417F5E), (0x403, 1)),
    *((0xC00001, 0x40, 0x7EC00002, 0), (0xC00001, 0x80, 0x7F400002, 0)),
)
# 92: a Standard_DC2ds_v3. 81: an Alibaba g7t.
AZURE = hypervisor(b"Microsoft Hv") | leaves(
    0x606A6, 0xFFFA3203, (0xF1BF2FBF, 0x40415F46), (3, 1), (0xC0000001, 4, 1, 2)
)
KVM = hypervisor(b"KVMKVMKVM", 0x40000001) | leaves(
    0x606A6, 0xFEFA320B, (0xF03F07AF, 0x40405F42), (3, 1), (0x40000001, 6, 0xD0000002, 5)
)
