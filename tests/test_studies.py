import tomllib
from pathlib import Path

import pytest

from exitcost.model.machine_profile import load_machine_profile
from helpers import answer, exitcost, write


def test_study_skips_what_is_not_installed(path_without):
    done = exitcost("study", "eleos", env=path_without("cc"))
    assert "kvstore needs cc" in done.stderr and done.stdout.count("skipped: kvstore") == 3


@pytest.mark.gramine
@pytest.mark.needs("redis-server")
def test_guide_study_marks_what_the_profile_supplies():
    findings = answer("study", "gramine", "--runs", "1", "--sgx", "emulator")["studies"]["gramine"]
    assert all(item["ours"] and item["evidence"] == "emulated (skylake)" for item in findings)
    assert [item["profile_input"] for item in findings] == [False, False, True, False, True]


@pytest.mark.gramine
def test_calibration_on_the_emulator_is_marked_and_sees_the_kind_of_machine():
    known = write("known.toml", "edmm = false\nfast_clock = false\n[cost_us]\ntransition = 40")
    exitcost(
        "calibrate", "--sgx", "emulator", "--profile", known, "--runs", "1", "-o", "found.toml"
    )
    found = load_machine_profile("found.toml")
    assert (found.evidence, found.edmm, found.fast_clock) == ("emulated", False, False)
    assert found.native_ns and found.random_reads and "native_ns" in found.sources
    assert Path("found.toml").read_text().startswith("# Emulated")
    assert "emulated" in tomllib.loads(Path("found.toml").read_text())["sources"]["transition"]
