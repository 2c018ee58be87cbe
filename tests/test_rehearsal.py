"""The code that SGX hardware would take, run over the emulator."""

import getpass
import json
import os
import platform
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from exitcost.cli import research
from exitcost.core.counts import Counts, Served
from exitcost.core.settings import BLIND_FAULTS, EXINFO, Settings
from exitcost.core.terms import Mode
from exitcost.experiments import opening
from exitcost.experiments.counting import why_no_statistics, with_kinds
from exitcost.experiments.job import Job, run_job
from exitcost.host.gramine import Gramine, find_gramine
from exitcost.host.survey import read_machine
from exitcost.model.costs import Prices
from exitcost.model.machine_profile import load_machine_profile
from exitcost.options import Options
from exitcost.reporting.hardware import check_report
from exitcost.results.runs import Outcome
from exitcost.running.device import choose_device
from exitcost.running.launcher import Variant
from exitcost.studies import hardware_check
from exitcost.studies.hardware_check import CheckProgram
from exitcost.workloads import catalog
from helpers import EXITCOST, rows_by_mode, stored, write

REHEARSAL = ("--mode", "sgx", "--sgx", "rehearsal", "--out", "o")
DEBUG = ("--debug-gramine", os.environ.get("EXITCOST_TEST_DEBUG_GRAMINE"))


@pytest.mark.gramine
@pytest.mark.debug_gramine
@pytest.mark.needs("redis-server")
def test_a_servers_counts_are_those_of_its_load_and_a_resumed_run_uses_a_new_counter():
    load = ("redis", "--set", "requests=1000", *REHEARSAL)
    first, second = rows_by_mode(*load)["sgx"], rows_by_mode(*load, *DEBUG)["sgx"]
    assert {line["counts"] for line in stored("o") if line["kind"] == "run"} == {None}
    for row in (first, second):
        assert row["evidence"] == row["counts_evidence"] == "emulated" and row["rehearsed"]
        assert row["predicted"] is None and row["counts"]["ocalls"]["send"] >= 2000
    own = second["counts"]
    assert own["kinds_evidence"] == "emulated" and own["startup"]["load_time_s"] > 0
    assert own["eexit"] == pytest.approx(first["eexit"], rel=0.25)
    assert own["startup"]["aex"] > 3 * own["aex"]


def test_kinds_are_scaled_to_gramines_load_and_a_shortfall_is_told():
    kinds = Counts(eexit=400, aex=9, ocalls={"send": 400}, pages_swapped=10, processes=2)
    emulated = Outcome(counts=kinds, served=Served(requests=100))

    def joined(exits, threads=True):
        own = Outcome(counts=Counts(eexit=exits, aex=5), served=Served(requests=50))
        return with_kinds(own, emulated, threads)

    counts = joined(190).counts
    assert (counts.eexit, counts.aex, counts.ocalls) == (190, 5, {"send": 200})
    assert (counts.pages_swapped, counts.processes) == (5, 2)
    assert not joined(190).warnings and joined(20, threads=False).counts.eexit == 20
    assert joined(20).counts == kinds and "leave out threads" in joined(20).warnings[0]


@pytest.mark.gramine
def test_check_sends_nothing_private_and_fails_with_its_causes(capsys):
    chosen = [
        CheckProgram("Reads", "loops", {"test": "small-read", "n": 100}, {"storage": "allowed"}),
        CheckProgram("Too small", "loops", settings={"sgx.enclave_size": "4M"}),
        CheckProgram("Absent", str(write("absent.toml", 'command = "x"\nrequires = ["no-such"]'))),
        CheckProgram("Late", "loops", weight=10**6),
    ]
    own = load_machine_profile().model_copy(
        update={"name": "own", "cost_us": Prices(transition=50)}
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hardware_check, "trials", lambda _: chosen)
        patch.setattr(hardware_check, "calibrate", lambda *_: own)  # test_studies.py runs it
        arguments = ["--sgx", "rehearsal", "--runs", "1", "--out", str(Path.cwd() / "o"), "--json"]
        assert research.hardware_check.main(arguments, standalone_mode=False) == 1
    printed = capsys.readouterr()
    result = json.loads(printed.out)
    reads, small, absent, late = result["predictions"]
    assert reads["error"] == pytest.approx(reads["predicted"] / reads["reference"] - 1)
    assert reads["reference_evidence"] == "emulated (icelake, rehearsal)"
    assert reads["calibrated"] < reads["predicted"]  # its pages are free
    assert "too small" in small["cause"] and small["cause"] in printed.err
    assert "no-such" in absent["cause"] and "no time" in late["cause"]
    report, profile = (Path(path).read_text() for path in result["files"])
    assert "Too small: failed (memory)" in report and "This is a rehearsal" in report
    assert (
        "measured" not in report
        and load_machine_profile(result["files"][1]).cost_us.transition == 50
    )
    for private in (str(Path.cwd()), platform.node(), getpass.getuser()):
        assert not re.search(rf"(?<!\w){re.escape(private)}(?!\w)", report + profile)


@pytest.mark.gramine
def test_check_with_nothing_to_run_gives_the_causes(monkeypatch):
    monkeypatch.setattr(hardware_check, "missing_programs", lambda _: ["cc"])
    monkeypatch.setattr(catalog, "missing_programs", lambda _: ["cc"])
    device = choose_device("rehearsal", find_gramine(), load_machine_profile())
    options = Options(Path("o"), sgx="rehearsal")
    found = hardware_check.run_check(options, 1, device, hardware_check.trials(device.profile), 9)
    assert not found.succeeded and "needs cc" in found.calibration_problem
    report = check_report(found.pairs, read_machine(), found.built_in, found.profile)
    assert "Redis: skipped, as it needs cc" in report and "Calibration failed" in report


@pytest.mark.parametrize(("name", "paging"), [("skylake", True), ("icelake", False)])
def test_check_is_sized_for_the_machine(name, paging):
    machine = load_machine_profile(name)
    chosen = hardware_check.trials(machine)
    assert all(trial.workload() for trial in chosen)
    beyond = [t for t in chosen if t.knobs.get("mb", 0) * 2**20 > machine.epc_size]
    assert len(beyond) == paging
    assert any("sgx.edmm_enable" in trial.settings for trial in chosen) == machine.edmm


def test_profile_is_named_for_the_cpu():
    cpu = "Intel(R) Xeon(R) Platinum 8370C CPU @ 2.80GHz"
    assert hardware_check.profile_name(cpu, "Hyper-V") == "xeon-platinum-8370c-hyper-v"
    assert hardware_check.profile_name("INTEL(R) XEON(R) GOLD 6548Y+", None) == "xeon-gold-6548y"


def test_gramine_does_not_count_a_server_if_it_is_old_or_exitless():
    old = Gramine(Path(), Path(), (1, 7))
    assert "whole life" in why_no_statistics(old, server=True)
    assert why_no_statistics(old, server=False) is None
    Path("sgx").mkdir()
    debug = Gramine(Path(), write("sgx/loader", "").parents[1], (1, 9))
    assert "Exitless" in why_no_statistics(debug, server=True, exitless=True)
    assert why_no_statistics(debug, server=False, exitless=True) is None


HANDLES_ITS_FAULT = """
#include <signal.h>
#include <unistd.h>
static void handle(int number) { _exit(write(1, "caught", 6) != 6); }
int main(void) { signal(SIGSEGV, handle); return *(volatile int*)8; }
"""


@pytest.mark.gramine
def test_without_exinfo_a_program_still_handles_its_faults(monkeypatch):
    subprocess.run(["cc", write("fault.c", HANDLES_ITS_FAULT), "-o", "fault"], check=True)
    old = replace(
        choose_device("rehearsal", find_gramine(), load_machine_profile("skylake")), exinfo=False
    )
    monkeypatch.setattr(opening, "choose_device", lambda *_: old)
    variants = [Variant(Mode.SGX), Variant(Mode.SGX, Settings({EXINFO: True}))]
    job = Job(
        workload=catalog.command_workload(["./fault"]), variants=variants, runs=1, startup=False
    )
    derived, asked = run_job(job, Options(Path("o"), counts=False))
    assert (
        derived.output_matches and derived.settings[BLIND_FAULTS] and EXINFO not in derived.settings
    )
    assert "no EXINFO" in asked.cause


# Of `personality`, Docker's default filter lets only the question and a few plain values through.
LIKE_DOCKER = """
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int argc, char** argv) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_personality, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 16),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0xffffffff, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, 0x40000, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){7, rules});
    return execv(argv[1], argv + 1);
}
"""


@pytest.mark.gramine
def test_under_dockers_filter_gramine_direct_is_skipped_with_the_flag():
    subprocess.run(["cc", write("filter.c", LIKE_DOCKER), "-o", "filter"], check=True)
    command = ["./filter", *EXITCOST, "run", "--runs", "1", "--mode", "direct", "--", "true"]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert "skipped" in done.stdout and "--security-opt seccomp=" in done.stdout
