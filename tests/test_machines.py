"""Every decision that depends on the machine, on descriptions of machines that we do not have."""

import errno
import grp
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from exitcost.cli.doctor import machine_checks, missing_gramine
from exitcost.core.failure import FailureKind, Refused
from exitcost.core.settings import BLIND_FAULTS, EXINFO, Settings
from exitcost.diagnosis.signs import known_failure
from exitcost.errors import ExitcostError
from exitcost.host.gramine import Gramine
from exitcost.host.survey import DeviceFile, cpu_info, read_device, read_machine
from exitcost.model import machine_profile as profiles
from exitcost.model.machine_profile import load_machine_profile
from exitcost.results.gramine_log import parse_log
from exitcost.running.device import choose_device
from exitcost.support.sizes import GIB, KIB, MIB
from helpers import write
from machines import AZURE, ICE_LAKE, KVM, LAPTOP, NO_LAUNCH_CONTROL, hypervisor, machine

TSC_LEAF = {(0x40000010, 0): (2_700_000, 0, 0, 0)}
SAPPHIRE_RAPIDS = ICE_LAKE | {(1, 0): (0x806F8, 0, 0, 0)}
ROCKET_LAKE = ICE_LAKE | {(1, 0): (0xA0671, 0, 0, 0)}


def device(described, choice="auto", profile="auto"):
    write("gramine-sgx", "")
    gramine = Gramine(Path(), Path(), (1, 9))
    return choose_device(choice, gramine, load_machine_profile(profile), described)


@pytest.mark.parametrize(
    ("answers", "name", "epc", "edmm", "fast_clock"),
    [
        (LAPTOP, "skylake", 95_744 * KIB, False, False),
        (ICE_LAKE, "icelake", 4064 * MIB, True, True),
        (SAPPHIRE_RAPIDS, "sapphirerapids", 4064 * MIB, True, True),
        (ROCKET_LAKE, "icelake", 4064 * MIB, True, True),
        (AZURE, "azure-dcsv3", 8 * GIB, True, False),
        (
            AZURE | hypervisor(b"Microsoft Hv", 0x40000010) | TSC_LEAF,
            "azure-dcsv3",
            8 * GIB,
            True,
            False,
        ),
        (KVM, "icelake", 23_808 * MIB, True, False),
        (
            KVM | hypervisor(b"KVMKVMKVM", 0x40000010) | TSC_LEAF,
            "icelake",
            23_808 * MIB,
            True,
            True,
        ),
    ],
)
def test_hardware_gets_the_profile_of_its_kind(answers, name, epc, edmm, fast_clock):
    for container in (False, True):
        chosen = device(machine(answers, container=container))
        own = chosen.profile
        assert (chosen.evidence, chosen.reason) == ("measured", None)
        assert (own.name, own.epc_size, own.edmm, own.fast_clock) == (name, epc, edmm, fast_clock)


def test_named_profile_gives_the_prices_and_the_machine_the_rest():
    laptop = machine(LAPTOP, kernel_epc_bytes=90 * MIB)
    named = device(laptop, profile="icelake")
    assert named.profile.cost_us == load_machine_profile("icelake").cost_us
    assert (named.profile.epc_size, named.profile.edmm) == (90 * MIB, False)
    assert named.key != device(laptop).key


def test_one_file_adds_a_calibrated_machine(monkeypatch, tmp_path):
    for path in profiles._FOLDER.glob("*.toml"):
        write(path.name, path.read_text())
    write("mine.toml", 'calibrated_on = "family 6 model 106, Hyper-V"\n[cost_us]\ntransition = 7')
    monkeypatch.setattr(profiles, "_FOLDER", tmp_path)
    assert [device(machine(each)).profile.name for each in (AZURE, KVM)] == ["mine", "icelake"]


def closed(error=errno.EACCES, container=False, **fields):
    file = DeviceFile(error, **{"group": "sgx", "open_to_group": True} | fields)
    return machine(ICE_LAKE, device=file, container=container)


def absent(answers, **fields):
    return machine(answers, **{"device": None, "driver_loaded": False} | fields)


@pytest.mark.needs("cc")
@pytest.mark.parametrize(
    ("described", "cause", "fix"),
    [
        (closed(), "the group sgx", "usermod -aG sgx"),
        (closed(listed_in_group=True), "joined after this login", "again"),
        (closed(group="root", open_to_group=False), "its owner alone", "chgrp sgx"),
        (closed(container=True, group="107"), "the group 107", "--group-add"),
        (closed(errno.EPERM, container=True), "control group", "--device /dev/sgx_enclave"),
        (closed(nodev=True), "nodev", "remount,dev"),
        (closed(0, noexec=True), "noexec", "remount,exec /dev"),
        (absent(AZURE, driver_loaded=True, container=True), "the host has SGX", "--device"),
        (absent(LAPTOP | {(0x12, 0): (0, 0, 0, 0)}), "off in the BIOS", "Enabled"),
        (absent(KVM | {(0x12, 2): (0, 0, 0, 0)}), "has no EPC", "size with SGX"),
        (absent(ICE_LAKE, kernel=(5, 10)), "no SGX driver", "5.11"),
        (absent(LAPTOP), "did not start its driver", "Flexible Launch Control"),
    ],
)
def test_sgx_that_is_out_of_reach_is_never_passed_over_in_silence(described, cause, fix):
    fallen = device(described)
    assert fallen.evidence == "emulated" and cause in fallen.reason and fix in fallen.reason
    (check,) = machine_checks(described)
    assert cause in check.detail and fix in check.fix and "Optional" not in check.fix
    assert device(described, "emulator").reason is None
    with pytest.raises(ExitcostError, match=cause):
        device(described, "hardware")


@pytest.mark.needs("cc")
@pytest.mark.parametrize(
    ("described", "cause"),
    [
        (absent(NO_LAUNCH_CONTROL), "no Flexible Launch Control"),
        (absent(AZURE | {(7, 0): (0, 0, 0, 0)}, container=True), "virtual machine has no SGX"),
        (absent(LAPTOP | {(0, 0): (6, 0, 0, 0)}), "CPU has no SGX"),
        (replace(absent(LAPTOP), cpu=None), "no /dev/sgx_enclave"),
    ],
)
def test_machine_without_sgx_is_emulated_and_not_blamed(described, cause):
    assert (device(described).evidence, device(described).reason) == ("emulated", None)
    (check,) = machine_checks(described)
    assert cause in check.detail and check.fix.startswith("Optional")


@pytest.mark.parametrize(
    ("described", "lacks"),
    [
        (machine(ICE_LAKE), {}),
        (machine(ICE_LAKE, device=DeviceFile()), {"EDMM": "not the driver"}),
        (machine(LAPTOP), {"EXINFO": "not in this CPU", "Enclave clock": "SGX1"}),
        (machine(AZURE), {"Enclave clock": "Hyper-V"}),
        (machine(ICE_LAKE, can_fix_addresses=False), {"gramine-direct": "personality"}),
    ],
)
def test_doctor_says_what_usable_hardware_lacks(described, lacks):
    found = {check.name: check.detail for check in machine_checks(described)}
    assert found.keys() == {"SGX hardware", "SGX prices", *lacks}
    assert all(words in found[name] for name, words in lacks.items())


def test_doctor_offers_gramines_package_only_where_there_is_one():
    fixes = [missing_gramine(machine(LAPTOP, distribution=d)).fix for d in ("jammy", "")]
    assert fixes[0].startswith("Run `exitcost install-gramine`") and "Dockerfile" in fixes[1]


def test_exinfo_is_asked_only_of_a_cpu_that_has_it():
    wanted, laptop = Settings({EXINFO: True}), device(machine(LAPTOP))
    assert device(machine(ICE_LAKE)).fitted(wanted) == wanted
    assert dict(laptop.fitted(wanted)) == {BLIND_FAULTS: True}
    assert not laptop.fitted(Settings({}))
    with pytest.raises(Refused, match="no EXINFO"):
        laptop.check(wanted)


def test_this_cpu_is_read_as_the_kernel_reads_it():
    cpu, flags = read_machine().cpu, read_machine().flags
    assert (cpu.family, cpu.model) == (int(cpu_info("cpu family")), int(cpu_info("model")))
    assert bool(cpu.hypervisor) == ("hypervisor" in flags)


def test_device_file_is_read():
    write("node", "").chmod(0o660)
    found = read_device("node")
    assert (found.error, found.open_to_group, found.edmm) == (0, True, False)
    assert found.group == grp.getgrgid(os.stat("node").st_gid).gr_name
    assert read_device("none") is None


@pytest.mark.views
def test_noexec_mount_is_seen():
    code = "from exitcost.host.survey import read_device; print(read_device('m/node').noexec)"
    script = 'mkdir m && mount -t tmpfs -o noexec none m && touch m/node && "$0" -c "$1"'
    done = subprocess.run(
        ["unshare", "-rm", "sh", "-c", script, sys.executable, code], capture_output=True
    )
    assert done.stdout == b"True\n", done.stderr


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("Cannot open /dev/sgx_enclave (Permission denied (EACCES)). This may happen", "group"),
        ("Cannot open /dev/sgx/enclave (permission denied). This may happen", "group"),
        ("Permission denied on mapping enclave. You may need to set sysctl", "noexec"),
        ("PAL failed setting personality failed: Operation not permitted", "--security-opt"),
    ],
)
def test_gramines_words_for_an_obstacle_give_its_cause(line, words):
    log = f"Gramine is starting.\nerror: {line}\nerror: load_enclave() failed: Permission denied\n"
    failure = known_failure(log.encode())
    assert failure.kind == FailureKind.MACHINE and words in failure.cause
    assert words in parse_log([log]).reason


@pytest.mark.parametrize(
    ("version", "words", "debug", "prints", "dumps"),
    [
        (
            (1, 4),
            "SGX profiling works only when Gramine is compiled with DEBUG=1",
            False,
            True,
            False,
        ),
        ((1, 7), "", True, True, False),
        (
            (1, 8),
            "SGX profiling works only when Gramine is compiled in debug mode",
            False,
            False,
            False,
        ),
        ((1, 8), "", True, True, True),
    ],
)
def test_what_a_build_of_gramine_can_count(version, words, debug, prints, dumps):
    Path("sgx").mkdir()
    write("sgx/loader", words)
    found = Gramine(Path(), Path(), version)
    assert (found.is_debug_build, found.prints_stats, found.dumps_stats) == (debug, prints, dumps)
