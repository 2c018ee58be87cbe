"""Building the emulator and putting it into a command's environment."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from exitcost.emulation.quoting import start_quoting_service
from exitcost.errors import ExitcostError
from exitcost.host.compiler import shared_library
from exitcost.host.machine import emulator_problem
from exitcost.model.machine_profile import MachineProfile
from exitcost.support.files import C_SOURCES

NO_SECURITY = "SGX is emulated: there is no hardware enclave and no security."
_PROFILE = "EXITCOST_EMULATOR_PROFILE"
FLAGS = (
    "-fvisibility=hidden",
    "-fno-stack-protector",  # the canary is read through FS, which may be the enclave's
    "-fno-strict-aliasing",
    "-mfsgsbase",
    "-maes",
    "-mxsave",
    "-Wl,-z,now",  # the lazy resolver uses thread-local storage
)


def emulator_library() -> Path:
    """Return the path of the emulator's library, which is built on first use."""
    if problem := emulator_problem():
        raise ExitcostError(f"SGX cannot be emulated here: {problem}. Use `exitcost estimate`.")
    stacks = C_SOURCES / "tools/stacks"
    return shared_library(C_SOURCES / "emulator", "libexitcost-sgx.so", FLAGS, [stacks])


def _verifier_library() -> Path:
    """Build our stand-in for Intel's verifier. With Intel's soname, it satisfies Gramine's need."""
    sources, soname = C_SOURCES / "emulator/verifier", "libsgx_dcap_quoteverify.so.1"
    return shared_library(sources, "libexitcost-test-verifier.so", [f"-Wl,-soname,{soname}"])


def _preloadable(library: Path, folder: Path) -> str:
    """Return a path to the library that has no space or colon, as LD_PRELOAD has no quoting."""
    if re.search(r"[\s:]", str(library)):
        os.symlink(library, folder / library.name)
        library = folder / library.name
    return str(library)


def _encode(profile: MachineProfile, always_trap: bool) -> str:
    values = {f"{name}_ns": round(us * 1000) for name, us in profile.cost_us}
    values |= {
        "timer_hz": profile.timer_hz,
        "epc_bytes": profile.epc_size,
        "edmm": profile.edmm,
        "fast_clock": profile.fast_clock,
        "always_trap": always_trap,
    }
    return " ".join(f"{name}={int(value)}" for name, value in values.items())


def emulated_environment(
    env: Mapping[str, str],
    profile: MachineProfile,
    folder: Path,
    *,
    always_trap: bool = False,
    counted: bool = True,
    test_verifier: bool = False,
) -> dict[str, str]:
    """Return `env` with the emulator added.

    `folder` is an empty one of the run's own. It receives the counts, and the run's quoting
    service lasts until it is removed. With `test_verifier`, programs accept emulated quotes.
    """
    libraries = [emulator_library()]
    if test_verifier:
        libraries.append(_verifier_library())
    ours = " ".join(_preloadable(library, folder) for library in libraries)
    others = f":{env['LD_PRELOAD']}" if "LD_PRELOAD" in env else ""
    return {
        **env,
        "LD_PRELOAD": f"{ours}{others}",
        "EXITCOST_EMULATOR_QUOTING": str(start_quoting_service(folder)),
        _PROFILE: _encode(profile, always_trap),
        **({"EXITCOST_EMULATOR_COUNTS": str(folder)} if counted else {}),
    }


def with_real_interrupts(env: Mapping[str, str]) -> dict[str, str]:
    """Make an emulated environment send timer AEXs through Gramine, so that it can sample them."""
    return {**env, _PROFILE: f"{env[_PROFILE]} real_interrupts=1"}
