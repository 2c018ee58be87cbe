"""What this machine can do, and the fix for each thing that it cannot."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from exitcost.cli.console import Terminal
from exitcost.cli.next_step import step
from exitcost.core.settings import BLIND_FAULTS
from exitcost.core.terms import Evidence
from exitcost.emulation.emulator import emulator_library
from exitcost.errors import ExitcostError
from exitcost.host.gramine import INSTALL_PAGE, NEWEST, OLDEST, find_gramine
from exitcost.host.hyperfine import find_hyperfine
from exitcost.host.machine import madagascar_bin, usable_cores
from exitcost.host.obstacles import direct_obstacle, hardware_obstacle
from exitcost.host.survey import HostSurvey, read_machine
from exitcost.images.unpacking import missing_tools
from exitcost.model.machine_profile import load_machine_profile
from exitcost.model.matching import profile_for
from exitcost.reporting.tables import Table
from exitcost.running.starting import work_folder
from exitcost.support.cache import cache_in_use
from exitcost.support.sizes import MIB
from exitcost.tracing.strace import strace_problem
from exitcost.workloads.catalog import (
    MADAGASCAR_PAGE,
    built_in_workloads,
    missing_programs,
)

_PACKAGED_FOR = ("bullseye", "bookworm", "trixie", "jammy", "noble")

_MEANINGS = {
    Evidence.MEASURED: "programs run on this machine's SGX hardware",
    Evidence.EMULATED: "the real gramine-sgx runs on an emulator, which gives no security",
    Evidence.ESTIMATED: "they come from a native trace and a model, and nothing runs in an enclave",
}


@dataclass(frozen=True)
class Check:
    """The state of one part of this machine. `fix` is None when all is well."""

    name: str
    detail: str
    fix: str | None = None


def missing_gramine(machine: HostSurvey) -> Check:
    """Say how to get Gramine, whose makers have apt packages for a few distributions only."""
    if machine.distribution in _PACKAGED_FOR:
        fix = f"Run `exitcost install-gramine`, or see {INSTALL_PAGE}."
        return Check("Gramine", "not installed", fix)
    fix = f"Use exitcost's Dockerfile, or see {INSTALL_PAGE}; install-gramine has no package here."
    return Check("Gramine", "not installed", fix)


def _gramine(machine: HostSurvey) -> Iterator[Check]:
    if not (gramine := find_gramine()):
        yield missing_gramine(machine)
        return
    loaders = [mode for mode in ("direct", "sgx") if gramine.supports(mode)]
    build = "debug" if gramine.is_debug_build else "release"
    whole = len(loaders) == 2 and OLDEST <= gramine.version <= NEWEST
    fix = None if whole else f"Install 1.4 to 1.9 with both loaders: {INSTALL_PAGE}."
    yield Check("Gramine", f"{gramine.version_text}, {build} build, {' and '.join(loaders)}", fix)
    if not gramine.prints_stats and not hardware_obstacle(machine):
        yield Check(
            "Gramine statistics",
            "refused by this build",
            "Optional. Counts are emulated, unless --debug-gramine names a debug build.",
        )


def machine_checks(machine: HostSurvey) -> Iterator[Check]:
    """Check for SGX, for the features that it lacks, and for what keeps Gramine from running."""
    if obstacle := direct_obstacle(machine):
        yield Check("gramine-direct", obstacle.cause, _sentence(obstacle.fix))
    if obstacle := hardware_obstacle(machine):
        optional = "" if obstacle.removable else "Optional. "
        yield Check("SGX hardware", obstacle.cause, optional + _sentence(obstacle.fix))
        return
    epc = f"{machine.epc_bytes / MIB:,.0f} MB" if machine.epc_bytes else "unknown size"
    yield Check("SGX hardware", f"usable: SGX{machine.generation}, an EPC of {epc}")
    profile = profile_for(machine, load_machine_profile())
    own = "Optional. `exitcost calibrate` measures this machine's own, for --profile."
    yield Check("SGX prices", f"those of {profile.name}", None if profile.calibrated_on else own)
    if machine.generation == 2 and not machine.edmm:
        yield Check(
            "EDMM", "in the CPU, but not the driver", "Optional. Install Linux 6.0 or later."
        )
    if not machine.exinfo:
        fix = f"A program that handles its own faults is run with {BLIND_FAULTS}."
        yield Check("EXINFO", "not in this CPU", fix)
    if not machine.fast_clock:
        yield _slow_clock(machine)


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def _slow_clock(machine: HostSurvey) -> Check:
    hypervisor, fix = machine.cpu and machine.cpu.hypervisor, "Have programs read it less often."
    if machine.generation < 2:
        return Check("Enclave clock", "each read is an exit, as on all SGX1", fix)
    if hypervisor == "KVM":
        fix = "Give QEMU `-cpu host,+invtsc,vmware-cpuid-freq=on`."
    cause = f"{hypervisor or 'the CPU'} gives no steady TSC rate that Gramine reads"
    return Check("Enclave clock", f"each read is an exit, as {cause}", fix)


def _views() -> Check:
    with cache_in_use(), work_folder() as (_, problem):
        return Check("Private views", "not usable" if problem else "work", problem)


def _images() -> Check:
    if not (missing := missing_tools()):
        return Check("Container images", "ready")
    fix = f"Optional. Run `apt install {' '.join(missing)}`."
    return Check("Container images", f"need {', '.join(missing)}", fix)


def _emulator() -> str:
    emulator_library()
    return "built; it gives no security"


def _tried(name: str, probe: Callable[[], str]) -> Check:
    try:
        return Check(name, probe())
    except ExitcostError as error:
        return Check(name, "not usable", str(error))


def checks() -> list[Check]:
    """Check everything that exitcost can use."""
    machine, tracing, madagascar = read_machine(), strace_problem(), madagascar_bin()
    found = [
        _tried("hyperfine", lambda: find_hyperfine().version),
        Check(
            "strace",
            "not usable" if tracing else "works",
            f"Manifests are guessed: {tracing}." if tracing else None,
        ),
        _views(),
        _images(),
        *_gramine(machine),
        *machine_checks(machine),
        _tried("SGX emulator", _emulator),
        Check(
            "Cores",
            str(usable_cores()),
            "Exitless needs spare cores; judge it on a machine with 4 or more."
            if usable_cores() < 4
            else None,
        ),
        Check(
            "Madagascar",
            str(madagascar or "not found"),
            None if madagascar else f"Optional. See {MADAGASCAR_PAGE}, and set RSFROOT.",
        ),
    ]
    for app in (app for app in built_in_workloads() if app.packages):
        missing = ", ".join(missing_programs(app))
        fix = f"Optional. Run `apt install {' '.join(app.packages)}`." if missing else None
        found.append(Check(f"App {app.name}", f"needs {missing}" if missing else "ready", fix))
    return found


def show_checks(terminal: Terminal, found: list[Check], evidence: Evidence, verbose: bool) -> None:
    """Say what kind of figures this machine gives, and how to add each thing that it lacks."""
    terminal.say(f"SGX figures here will be {evidence}: {_MEANINGS[evidence]}.", "bold")
    lacking = [check for check in found if check.fix]
    terminal.points(f"{check.name}: {check.detail}. {check.fix}" for check in lacking)
    if verbose:
        cells = [[check.name, check.detail] for check in found]
        terminal.table(Table("This machine", ["part", "state"], cells))
        terminal.say()
    else:
        terminal.say(f"\n{len(found) - len(lacking)} parts are in order. --verbose lists them all.")
    if any("`exitcost install-gramine`" in (check.fix or "") for check in lacking):
        terminal.next_step(step("run programs under Gramine", "install-gramine"))
    else:
        terminal.next_step(step("try a small program", "run", "--", "sort", "/etc/passwd"))
