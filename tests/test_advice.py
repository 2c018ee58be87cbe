"""Each cause that people have reported to Gramine gets its advice, and a healthy twin does not."""

import os
import subprocess
from functools import cache
from pathlib import Path

import pytest

from exitcost.advice.rules import advise
from exitcost.core.setting_values import checked_settings
from exitcost.core.terms import Mode
from exitcost.experiments.job import Job, run_job
from exitcost.experiments.sensitivity import Sensitivity
from exitcost.host.gramine import find_gramine
from exitcost.model.machine_profile import load_machine_profile
from exitcost.options import Options
from exitcost.running.launcher import Variant
from exitcost.workloads.model import Workload
from helpers import ROOT

pytestmark = pytest.mark.gramine
MASK = "~0x200000200000000"
# Report in Gramine's tracker, advice, the sick case, its twin. A case is a command, then settings.
CASES = [
    (2176, "stats_refused", "compute 1; sgx.enable_stats=true sgx.debug=true", "compute 1"),
    (1711, "startup", "compute 1", "compute 4000"),
    (1079, "few_rpc_threads", "ring 2 1; rpc_threads=4", "ring 2 1; rpc_threads=6"),
    (853, "lock_contention", "ring 2 8000", "ring 2 10"),
    (910, "few_cores", "ring 8 2000", "ring 1 16000"),
    (
        342,
        "malloc_arenas",
        "ring 4 1; enclave_size=64M",
        "ring 4 1; enclave_size=64M loader.env.MALLOC_ARENA_MAX=1",
    ),
    (1253, "thread_churn", "churn 150", "ring 2 150"),
    (702, "raw_syscalls", "raw 3000", "libc 3000"),
    (1009, "clock", "clock 20000; profile=skylake", "clock 20000"),
    (430, "fork", "fork 2", "libc 3000"),
    (1045, "thread_slots", "ring 6 1; max_threads=4", "ring 6 1; max_threads=12"),
    (1793, "cpu_count", "openmp 0; all_cpus", "openmp 0; all_cpus loader.env.OMP_NUM_THREADS=2"),
    (1568, "trusted_files", "read 32 1048576; storage=trusted", "read 32 1048576; storage=allowed"),
    (1714, "encrypted_files", "write 24 1048576; storage=encrypted", "write 24 1048576"),
    (1682, "edmm", "sweep 100 1; sgx.edmm_enable=true", "sweep 100 1"),
    (
        2700,
        "small_epc",
        "compute 1; profile=skylake enclave_size=256M",
        "compute 1; profile=skylake",
    ),
    (
        None,
        "paging",
        "sweep 100 3; profile=skylake",
        "sweep 60 5; profile=skylake",
    ),
    (None, "small_io", "write 30000 100", "write 3 1000000"),
    (None, "logging", "compute 1; loader.log_level=debug", "compute 1"),
    pytest.param(
        None,
        "no_aes_ni",
        f"openssl version; loader.env.OPENSSL_ia32cap={MASK}",
        "openssl version",
        marks=pytest.mark.needs("openssl"),
    ),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("field")
    source = ROOT / "tests" / "programs" / "field.c"
    subprocess.run(
        ["cc", "-O1", "-D_GNU_SOURCE", "-fopenmp", "-pthread", source, "-o", folder / "field"],
        check=True,
    )
    (folder / "data").write_bytes(bytes(32 << 20))
    return folder


@pytest.fixture(autouse=True)
def without_prediction(monkeypatch):
    """None of these rules reads the prediction, so its extra native runs are left out."""
    monkeypatch.setattr(Sensitivity, "after_round", lambda *_, **__: None)


@cache
def advice_for(case, folder, startup):
    command, _, given = case.partition(";")
    settings = dict(word.partition("=")[::2] for word in given.split())
    cpus = (
        None
        if settings.pop("all_cpus", None) is not None
        else frozenset(sorted(os.sched_getaffinity(0))[:2])
    )
    options = Options(
        Path("o"), load_machine_profile(settings.pop("profile", "icelake")), "emulator", cpus=cpus
    )
    argv = command.split() if command.startswith("openssl") else ["./field", *command.split()]
    workload = Workload(name="field", command=argv, directory=folder)
    variants = [Variant(Mode.NATIVE), Variant(Mode.SGX, checked_settings(settings))]
    rows = run_job(Job(workload=workload, variants=variants, runs=1, startup=startup), options)
    return rows[1], {item.id for item in advise(rows[1], rows)}


@pytest.mark.parametrize(("report", "name", "sick", "healthy"), CASES)
def test_advice_names_the_cause_and_only_then(report, name, sick, healthy, folder):
    if name == "stats_refused" and find_gramine().prints_stats:
        pytest.skip("this Gramine accepts sgx.enable_stats")
    row, found = advice_for(sick, folder, name == "startup")
    assert name in found, (report, row.cause)
    row, found = advice_for(healthy, folder, name == "startup")
    assert row.ok and name not in found, row.cause
