"""The count of rounds, the expected time and the provisional rows."""

import json
import re
import subprocess
import sys

import pytest

from exitcost.cli.provisional import provisional_lines
from exitcost.experiments.durations import duration, rounds_for
from exitcost.options import ProvisionalRows
from exitcost.tracing.strace import strace_problem
from helpers import exitcost, stored, write
from records import MACHINE, agree_with_any_time, extra_runs, runs, summaries, usage


@pytest.mark.parametrize(
    ("run_s", "most", "rounds"),
    [([0.1, 0.2, 1], 10, 10), ([2, 3, 7], 10, 5), ([60, 60, 90], 10, 3), ([0.1] * 200, 7, 7)],
)
def test_long_programs_get_fewer_rounds_but_at_least_three(run_s, most, rounds):
    assert rounds_for(run_s, most) == rounds


def test_durations_are_round():
    assert list(map(duration, (0.1, 12.4, 47, 500, 9000))) == [
        *("1 s", "12 s", "45 s", "8 min", "2.5 h")
    ]


def lines(rows, done, rounds, left_s):
    return provisional_lines(ProvisionalRows(rows=rows, done=done, rounds=rounds, left_s=left_s))


def test_a_provisional_row_says_what_it_rests_on():
    native = [*runs("native", [1], usage=usage(1, 1))]
    sgx = [*runs("sgx", [2], usage=usage(2, 1), profile=MACHINE)]
    first, when = lines(summaries(native, sgx), 0, 3, 500)
    assert first.startswith("Provisional") and "2.00x" in first and "emulated (mine)" in first
    assert when.endswith("in 3 rounds, about 8 min.")
    rows = summaries(native, sgx, extra_runs())
    assert "predicted for mine from emulated" in lines(rows, 1, 3, 300)[0]
    assert lines(rows, 1, 3, 2) == []


def test_a_failure_is_told_at_once_and_has_no_figure():
    failed = runs("sgx", [2], status="failed", cause="it crashed")
    rows = summaries(runs("native", [1]), runs("direct", [1]), failed)
    assert lines(rows, 0, 3, 5)[0].endswith("sgx: failed: it crashed.")


def timed():
    return [run for run in stored("out") if run["kind"] == "run"]


def test_the_count_comes_from_the_warm_up_and_a_resume_keeps_to_it():
    """With a thousandth of the time, any program is a long one."""
    shorter = "import exitcost.experiments.durations as pace\npace.SECONDS_EACH /= 1000\n"
    write("hurried.py", f"{shorter}from exitcost.cli import main\nmain()")
    command = ["run", "--mode", "native", "--out", "out", "--", "true"]
    subprocess.run([sys.executable, "hurried.py", *command], check=True, timeout=300)
    assert len(timed()) == 3
    agree_with_any_time("out")
    assert "Timing" not in exitcost(*command).stderr
    assert len(timed()) == 3
    assert "in 4 rounds" in exitcost("run", "--runs", "4", *command[1:]).stderr
    assert len(timed()) == 4


@pytest.mark.gramine
@pytest.mark.needs("cc")
def test_provisional_rows_are_neither_in_the_json_nor_in_the_store():
    options = ["--json", "--runs", "1", "--mode", "sgx", "--sgx", "emulator", "--out", "out"]
    done = exitcost("run", *options, "--", "true")
    assert json.loads(done.stdout)["results"][0]["runs"] == 1 and len(timed()) == 2
    assert "Provisional, after the warm-up: sgx: " in done.stderr
    assert "on this host, emulated (icelake)" in done.stderr


@pytest.mark.skipif(bool(strace_problem()), reason="programs cannot be traced")
def test_an_estimate_with_settings_has_a_provisional_row():
    done = exitcost("estimate", "--runs", "1", "--enclave-size", "256M", "--", "true")
    assert re.search(r"Provisional.* sgx enclave_size=256M: .*x .*estimated", done.stderr)
