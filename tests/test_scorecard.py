"""The scorecard's rows and arithmetic. `python -m benchmarks.hardware` makes the runs."""

import subprocess
import sys

import pytest

from helpers import ROOT
from records import TARGET, extra_runs, runs, save, usage

sys.path.insert(0, str(ROOT))
from benchmarks.scorecard.cases import load_cases
from benchmarks.scorecard.rerun import FINISHED, folders
from benchmarks.scorecard.scores import score

CASES = {case.name: case for case in load_cases()}


def test_every_row_names_a_machine_and_a_workload_with_its_knobs():
    for case in CASES.values():
        assert case.profile().native_ns
        if case.program:
            assert case.workload().with_knobs(case.knobs | (case.less or {}))


def test_a_slow_idle_run_cannot_make_computing_look_faster_in_an_enclave(tmp_path):
    case = CASES["ecdsa"]
    whole, idle = folders(case, tmp_path)
    for folder, native_s, sgx_s in [(whole, 1, 1.1), (idle, 0.002, 0.5)]:
        native = runs("native", [native_s] * 5, usage=usage(native_s, native_s))
        sgx = runs("sgx", [9] * 5, usage=usage(9, sgx_s))
        plain = usage(native_s, native_s)
        save(folder, native, sgx, extra_runs(without_bypass=plain))
        (folder / FINISHED).touch()
    found = score(case, tmp_path)
    assert (found.value, found.low) == pytest.approx((1, 1), abs=0.005)


@pytest.mark.parametrize("order", [1, -1], ids=["native first", "native last"])
def test_stored_runs_are_scored_with_todays_prices_and_less_their_start(tmp_path, order):
    case = CASES["allowed-call"]
    for folder, exits in zip(folders(case, tmp_path), (case.knobs["n"] + 900, 900), strict=True):
        counts = {"eenter": exits, "aex_by_cause": {"timer": 0}}
        native = runs("native", [1] * 5, usage=usage(1, 1))
        sgx = runs("sgx", [9] * 5, usage=usage(9, 1), counts=counts)
        save(folder, *(native, sgx)[::order], extra_runs(native_ns=TARGET))
        (folder / FINISHED).touch()
    command = [sys.executable, "-m", "benchmarks.hardware", "--out", tmp_path, case.name, "llama"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert f"| fit | 4.2 µs | {case.profile().cost_us.transition:g} [" in printed
    assert "Skipped llama: it needs --ready" in printed and (tmp_path / "scorecard.png").exists()
