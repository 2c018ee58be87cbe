import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

from exitcost.cli import research
from exitcost.core.usage import CACHED
from exitcost.experiments.job import run_job
from exitcost.model.machine_profile import load_machine_profile
from exitcost.options import Options
from exitcost.studies import calibrate
from exitcost.studies.published import STUDIES, findings_of
from helpers import exitcost, write
from records import runs, summaries


def test_study_skips_what_is_not_installed(path_without):
    done = exitcost("study", "eleos", env=path_without("cc"))
    assert "kvstore needs cc" in done.stderr and done.stdout.count("skipped: kvstore") == 3


@pytest.mark.gramine
@pytest.mark.needs("redis-server")
def test_guide_study_marks_what_the_profile_supplies():
    study, rows = STUDIES["gramine"], []
    options = Options(Path("out"), load_machine_profile("none"), "emulator")
    for job in study.jobs(1, True):
        if job.workload.name == "redis":
            job.workload = job.workload.with_knobs({"requests": 200})
        rows += run_job(job, options)
    findings = findings_of(study, rows)
    assert all(item.ours and item.evidence == "emulated (none)" for item in findings)
    assert [item.profile_input for item in findings] == [False, False, True, False, True]


@pytest.mark.gramine
def test_calibration_on_the_emulator_is_marked_and_sees_the_kind_of_machine(monkeypatch):
    monkeypatch.setattr(calibrate, "_LARGEST_READ", 2 * CACHED)
    known = write("known.toml", "edmm = false\nfast_clock = false\n[cost_us]\ntransition = 40")
    options = ["--sgx", "emulator", "--profile", str(known), "--runs", "1", "-o", "found.toml"]
    CliRunner().invoke(research.calibrate, options, catch_exceptions=False)
    found = load_machine_profile("found.toml")
    assert (found.evidence, found.edmm, found.fast_clock) == ("emulated", False, False)
    assert found.native_ns and found.random_reads and "native_ns" in found.sources
    assert Path("found.toml").read_text().startswith("# Emulated")
    assert "emulated" in tomllib.loads(Path("found.toml").read_text())["sources"]["transition"]


def probe(test, native, sgx):
    """A native and an SGX row, with these timings of the program's own."""
    rows = summaries(runs("native", [1.0]), runs("sgx", [2.0]))
    return [
        row.model_copy(update={"app": "probe", "knobs": {"test": test}, "metrics": metrics})
        for row, metrics in zip(rows, (native, sgx), strict=True)
    ]


def test_findings_come_from_the_timings_that_the_probes_print():
    small, large = (f"@{mb << 20}" for mb in (2, 64))
    reads, copies = ([name + small, name + large] for name in ("fread_ms", "memcpy_ms"))
    rows = [
        *probe("files", dict.fromkeys(reads, 2), {reads[0]: 9, reads[1]: 3}),
        *probe("memcpy", dict.fromkeys(copies, 2), {copies[0]: 2, copies[1]: 180}),
        *probe("calls", {"yield_us": 0.25}, {"yield_us": 10}),
    ]
    found = {each.finding: each for each in findings_of(STUDIES["unicamp"], rows)}
    assert found["fread, by file size"].ours == "1.50x to 4.50x"
    assert found["memcpy"].ours == "1.0x at 2M, 90.0x at 64M"
    assert found["One transition (sched_yield)"].ours == "10.0 us against 0.25 natively (40x)"
    assert found["fwrite, by file size"].skipped == "probe gave no fwrite_ms"
