"""Reading what CPUID says of SGX and of the clock, as Gramine reads it."""

import ctypes
import mmap
import platform
import struct
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile

Registers = tuple[int, int, int, int]
Cpuid = Callable[[int, int], Registers]
"""It takes a leaf and a subleaf, and returns EAX, EBX, ECX and EDX."""

HYPER_V = "Hyper-V"
_HYPERVISORS = {"KVMKVMKVM": "KVM", "VMwareVMware": "VMware", "Microsoft Hv": HYPER_V}
_FEATURES, _SGX, _TSC_RATIO, _BASE_FREQUENCY, _POWER = 7, 0x12, 0x15, 0x16, 0x80000007
_HYPERVISOR, _HYPERVISOR_TSC = 0x40000000, 0x40000010
_NOTHING = (0, 0, 0, 0)
# As bytes, since a machine with SGX needs no compiler: void f(leaf, subleaf, uint32_t out[4]).
_CPUID_FUNCTION = bytes.fromhex(
    "53 4989d0 89f8 89f1"  # push rbx; mov r8, rdx; mov eax, edi; mov ecx, esi
    "0fa2"  # cpuid
    "418900 41895804 41894808 4189500c"  # store eax, ebx, ecx and edx at r8
    "5b c3"  # pop rbx; ret
)


@dataclass(frozen=True)
class Processor:
    """`generation` is 1 or 2, and 0 if SGX is absent or off. `knows_sgx` holds even if off."""

    family: int = 0
    model: int = 0
    hypervisor: str | None = None
    knows_sgx: bool = False
    generation: int = 0
    launch_control: bool = False
    exinfo: bool = False
    epc_bytes: int = 0
    steady_tsc: bool = False
    tsc_rate_known: bool = False

    @property
    def kind(self) -> str:
        """Machines of one kind share a profile."""
        return f"family {self.family} model {self.model}, {self.hypervisor or 'bare metal'}"


def _bit(word: int, number: int) -> bool:
    return bool(word >> number & 1)


def _hypervisor(cpuid: Cpuid) -> str | None:
    if not _bit(cpuid(1, 0)[2], 31):
        return None
    name = struct.pack("<3I", *cpuid(_HYPERVISOR, 0)[1:]).rstrip(b"\0").decode("latin-1")
    return _HYPERVISORS.get(name, "a hypervisor")


def decode(cpuid: Cpuid) -> Processor:
    """Describe the CPU that gives these answers."""
    highest, signature, hypervisor = cpuid(0, 0)[0], cpuid(1, 0)[0], _hypervisor(cpuid)

    def basic(leaf: int, subleaf: int = 0) -> Registers:
        return cpuid(leaf, subleaf) if leaf <= highest else _NOTHING

    knows_sgx = _bit(basic(_FEATURES)[1], 2)
    abilities, *rest = (basic(_SGX, n) if knows_sgx else _NOTHING for n in (0, *range(2, 10)))
    sections = takewhile(lambda section: section[0] & 0xF == 1, rest)
    denominator, numerator, crystal_hz, _ = basic(_TSC_RATIO)
    own_rate = denominator and numerator and (crystal_hz or basic(_BASE_FREQUENCY)[0])
    asks_hypervisor = (
        hypervisor in ("KVM", "VMware") and cpuid(_HYPERVISOR, 0)[0] >= _HYPERVISOR_TSC
    )
    return Processor(
        family=(signature >> 8 & 0xF) + (signature >> 20 & 0xFF),
        model=signature >> 4 & 0xF | signature >> 12 & 0xF0,
        hypervisor=hypervisor,
        knows_sgx=knows_sgx,
        generation=(abilities[0] & 3).bit_length(),
        launch_control=_bit(basic(_FEATURES)[2], 30),
        exinfo=_bit(abilities[1], 0),
        epc_bytes=sum(low & ~0xFFF | (high & 0xFFFFF) << 32 for _, _, low, high in sections),
        steady_tsc=_bit(cpuid(_POWER, 0)[3], 8),
        tsc_rate_known=bool(own_rate or (asks_hypervisor and cpuid(_HYPERVISOR_TSC, 0)[0])),
    )


def read_processor() -> Processor | None:
    """Describe this CPU. Return None off x86-64, or if executable memory is forbidden."""
    if platform.machine() != "x86_64":
        return None
    try:
        page = mmap.mmap(-1, mmap.PAGESIZE, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    except OSError:
        return None
    with page:
        page.write(_CPUID_FUNCTION)
        prototype = ctypes.CFUNCTYPE(None, ctypes.c_uint32, ctypes.c_uint32, ctypes.c_void_p)
        function = prototype(ctypes.addressof(ctypes.c_char.from_buffer(page)))

        def cpuid(leaf: int, subleaf: int) -> Registers:
            function(leaf, subleaf, answer := (ctypes.c_uint32 * 4)())
            return answer[0], answer[1], answer[2], answer[3]

        return decode(cpuid)
