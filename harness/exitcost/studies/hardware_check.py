"""Calibrating an SGX machine, and running the scorecard's programs on it and on the emulator."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from exitcost.analysis.agreement import Pair, predicted_for
from exitcost.core.failure import Failure, FailureKind
from exitcost.core.settings import EDMM, ENCLAVE_SIZE, STORAGE, Settings, Value
from exitcost.core.terms import Mode
from exitcost.errors import ExitcostError
from exitcost.experiments.job import Job, run_job
from exitcost.host.machine import describe_host
from exitcost.host.survey import read_machine
from exitcost.model.machine_profile import MachineProfile
from exitcost.options import Options
from exitcost.results.store import stored_records
from exitcost.running.device import Device
from exitcost.running.launcher import Variant
from exitcost.studies.calibrate import calibrate
from exitcost.support.files import RESOURCES
from exitcost.support.sizes import GIB, MIB, power_of_two
from exitcost.workloads.catalog import load_workload, missing_programs
from exitcost.workloads.model import Knob, Workload

RUNS = 5
BUDGET_S = 540
_CALIBRATION_RUNS, _RUN_TIMEOUT_S = 3, 60
_PROGRAMS = RESOURCES / "benchmarks" / "scorecard" / "programs"
_EMULATED_STAGE = "emulated"


@dataclass(frozen=True)
class CheckProgram:
    """`weight` says how long this takes beside the others, with all runs and set-up."""

    title: str
    program: str
    knobs: Mapping[str, Knob] = field(default_factory=dict)
    settings: Mapping[str, Value] = field(default_factory=dict)
    weight: float = 1

    def workload(self) -> Workload:
        """Load the scorecard's program of this name, or else the built-in app."""
        path = _PROGRAMS / f"{self.program}.toml"
        found = load_workload(path if path.exists() else self.program).with_knobs(self.knobs)
        return found.model_copy(update={"timeout": _RUN_TIMEOUT_S})


def trials(machine: MachineProfile) -> list[CheckProgram]:
    """Return the programs to check, the most telling first, sized for the machine's EPC."""
    epc = machine.epc_size or 64 * GIB
    mb = min(256, power_of_two(epc) // 4 // MIB) or 1

    def loops(title: str, test: str, settings: Mapping[str, Value], **knobs: Knob) -> CheckProgram:
        return CheckProgram(title, "loops", {"test": test, **knobs}, settings)

    chosen = [
        loops("Small reads, allowed file", "small-read", {STORAGE: "allowed"}, n=50_000),
        loops("4 KB reads, trusted file", "read", {STORAGE: "trusted"}, n=10_000),
        loops("4 KB writes, encrypted file", "write", {STORAGE: "encrypted"}, n=10_000),
        loops("Fork and exec, 128M", "fork", {ENCLAVE_SIZE: "128M"}),
        loops("Histogram loop", "histogram", {}, n=200, mb=8),
        loops(f"Random reads of {mb} MB", "random-read", {}, n=20_000_000, mb=mb),
        CheckProgram("Redis", "redis", {"requests": 10_000}, weight=2),
        CheckProgram("nginx, 10 KB trusted file", "nginx", {"connections": 50}, weight=2),
    ]
    if machine.edmm:
        chosen.append(loops("Scans of 32 MB, EDMM", "scan", {EDMM: True}, n=50, mb=32))
    if epc <= 256 * MIB:
        paged = loops("Random reads, paging", "random-read", {}, n=100_000, mb=4 * mb)
        chosen.append(replace(paged, weight=4))
    if epc >= 2 * GIB:  # its enclave has 1G or more, which a small EPC takes long to build
        chosen.append(
            CheckProgram("Raw getppid, Go", "calls", {"test": "getppid", "n": 20_000}, weight=6)
        )
    return chosen


def profile_name(cpu: str, hypervisor: str | None) -> str:
    """Return a name such as xeon-platinum-8370c-hyper-v."""
    model = re.sub(r"\((?:r|tm)\)|@.*|\b(?:intel|cpu|processor)\b", " ", cpu.lower())
    return "-".join(re.findall(r"[a-z0-9]+", f"{model} {(hypervisor or '').lower()}")) or "sgx"


@dataclass(frozen=True)
class Checked:
    """`built_in` is the profile that was chosen for the machine, and `profile` its own."""

    built_in: MachineProfile
    profile: MachineProfile | None
    calibration_problem: str | None
    pairs: Sequence[Pair]

    @property
    def succeeded(self) -> bool:
        """Tell whether something was compared, and nothing that was tried failed."""
        failures = [pair.failure for pair in self.pairs if pair.failure]
        all_skips = all(each.kind == FailureKind.SKIPPED for each in failures)
        return bool(self.profile) and all_skips and len(failures) < len(self.pairs)


def _pair(
    trial: CheckProgram, runs: int, options: Options, device: Device, own: MachineProfile | None
) -> Pair:
    variants = [Variant(Mode.SGX, Settings(trial.settings))]
    job = Job(workload=trial.workload(), variants=variants, runs=runs, startup=False)
    emulator = replace(options, sgx="emulator", profile=device.profile, debug_gramine=None)
    try:
        (real,) = run_job(job, replace(options, counts=bool(options.debug_gramine)))
        if real.failure:
            return Pair(trial.title, real, failure=real.failure)
        (copy,) = run_job(job.model_copy(update={"stage": _EMULATED_STAGE}), emulator)
    except ExitcostError as error:
        return Pair(trial.title, failure=Failure(FailureKind.REFUSED, str(error).rstrip(".")))
    again = predicted_for(own, copy, stored_records(options.out)) if own else None
    return Pair(trial.title, real, copy, again, copy.failure)


def _calibration(
    options: Options, runs: int, device: Device
) -> tuple[MachineProfile | None, str | None]:
    cpu = read_machine().cpu
    name = profile_name(describe_host().cpu, cpu.hypervisor if cpu else None)
    try:
        runs = min(runs, _CALIBRATION_RUNS)
        return calibrate(options, runs, "rehearsal" if device.rehearsed else name), None
    except ExitcostError as error:
        return None, str(error)


def run_check(
    options: Options, runs: int, device: Device, chosen: Sequence[CheckProgram], budget_s: float
) -> Checked:
    """Calibrate, then run each trial that at the pace so far would end within `budget_s`."""
    deadline = time.monotonic() + budget_s
    profile, problem = _calibration(options, runs, device)
    pairs, spent_s, weight = [], 0.0, 0.0
    for trial in chosen:
        began, skipped = time.monotonic(), None
        if missing := missing_programs(trial.workload()):
            skipped = f"it needs {', '.join(missing)}"
        elif began + trial.weight * spent_s / (weight or 1) > deadline:
            skipped = "there was no time left; repeat with the same --out to go on"
        if skipped:
            pairs.append(Pair(trial.title, failure=Failure(FailureKind.SKIPPED, skipped)))
            continue
        pairs.append(_pair(trial, runs, options, device, profile))
        spent_s, weight = spent_s + time.monotonic() - began, weight + trial.weight
    return Checked(device.profile, profile, problem, pairs)
