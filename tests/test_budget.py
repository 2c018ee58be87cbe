"""The budget of `tune` on real processes. tests/test_tuner.py tests how its time is divided."""

import json
import os
import re
import shlex
import signal
import subprocess
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import exitcost as api
from exitcost.analysis.summaries import load_summaries
from exitcost.errors import ExitcostError
from exitcost.experiments.bench import NATIVE
from exitcost.experiments.opening import open_bench
from exitcost.host.gramine import find_gramine
from exitcost.options import Options
from exitcost.support.process import capture
from exitcost.support.time_limit import OutOfTime, no_time_limit, time_limit
from exitcost.support.time_spans import minutes_and_seconds, parse_time_span
from exitcost.workloads.catalog import command_workload
from helpers import EXITCOST, answer, eventually, exitcost, processes_in, stored, write
from records import SAMPLE, runs, save

ESTIMATED = ["--sgx", "estimate", "--enclave-size", "4G"]


@pytest.mark.parametrize(
    ("seconds", "texts"),
    [
        (90, ["90", "90s", " 90 S\r\n", "1.5m", "1m30s", "1 min 30 sec", "90\u00a0seconds"]),
        (600, ["10m", "10M", "10 min", "10 Minutes", 600]),
        (5400, ["1h30m", "1.5h", "1H 30M", "1 hour 30 mins"]),
    ],
)
def test_times_are_read_as_people_type_them(seconds, texts):
    assert {parse_time_span(text, "--budget") for text in texts} == {seconds}


@pytest.mark.parametrize(
    "text",
    [
        "",
        "m",
        "0",
        "-5m",
        "1h30",
        "1:30",
        "1,5h",
        "10ms",
        "5m5m",
        "inf",
        "1e3",
        "9999h",
        "1s" * 9999,
    ],
    ids=lambda text: text[:9],
)
def test_a_time_that_is_unclear_is_refused_in_a_line(text):
    with pytest.raises(ExitcostError, match=r"^--budget .{,130}$"):
        parse_time_span(text, "--budget")


@given(st.integers(1, 100_000))
def test_a_time_that_we_write_can_be_typed(seconds):
    assert parse_time_span(minutes_and_seconds(seconds), "--budget") == seconds


def test_time_limit_ends_a_process_unless_it_is_lifted(tmp_path):
    with time_limit(0.05), time_limit(100):
        with pytest.raises(OutOfTime):
            capture(["sleep", "100"])
        with no_time_limit():
            assert capture(["sleep", "0.01"]).code == 0
    assert not processes_in(tmp_path)


@pytest.mark.needs("strace")
def test_run_that_is_cut_off_is_no_failure_and_is_made_again_later():
    with open_bench(
        command_workload(["sleep", "0.3"]), Options(Path("o"), sgx="estimate")
    ) as bench:

        def measure(seconds, trials):
            return bench.measure_within(
                seconds, [NATIVE], 1, stage="search", recorded=False, trials=trials
            )[0]

        assert measure(0.1, {NATIVE: 100}) is None and not stored("o")
        cut_off = measure(100, {NATIVE: 0.1})
        assert "cut off" in cut_off.cause and not cut_off.is_failure
        again = measure(100, {})
        assert again.ok and not [text for text in again.warnings if "failed" in text]


@pytest.mark.needs("strace")
def test_budget_that_is_too_small_is_refused_before_any_timed_run():
    command = ["sh", "-c", "sleep 0.3; echo x > made"]
    said = exitcost("tune", "--budget", "2s", "--out", "o", "--", *command, code=2).stderr
    assert re.search(r"A budget of 2 s cannot hold the fewest runs .* Give --budget \d+[sm]", said)
    assert not stored("o") and not Path("made").exists()


@pytest.mark.needs("strace")
def test_the_command_that_ctrl_c_prints_resumes_the_tuning(path_without):
    env, start = path_without("gramine"), [*ESTIMATED, "--profile", "skylake"]
    typed = ["tune", *start, "--budget", "1 h", "--runs", "8", "--json", "--", "sleep", "0.2"]
    child = subprocess.Popen(
        [*EXITCOST, *typed],
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | env,
        # A shell makes the commands that it starts in the background ignore Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )

    def proof(folder):
        lines = (run for run in stored(folder) if run["stage"].startswith("confirm"))
        return [run["round"] for run in lines if (run["mode"], run["kind"]) == ("native", "run")]

    out = eventually(lambda: next(Path().glob("results/sleep-*"), None), 200)
    eventually(lambda: len(proof(out)) >= 2, 200)
    child.send_signal(signal.SIGINT)
    said = child.communicate()[1].partition("Next, to resume the tuning:\n")[2]
    words = shlex.split(said.replace("\\\n", ""))
    words = words[words.index("tune") :]
    assert child.returncode == 130 and sorted(words) == sorted([*typed, "--out", str(out)])
    before = stored(out)
    for run in before:  # so that fresh runs agree with these however busy the machine is
        if (run["mode"], run["kind"]) == ("native", "run"):
            run["wall_s"] = 5 if run["round"] % 2 else 0.01
    save(out, before)
    assert json.loads(exitcost(*words, env=env).stdout)["out"] == str(out)
    assert stored(out)[: len(before)] == before and proof(out)[:8] == list(range(8))


@pytest.mark.needs("strace")
def test_python_takes_a_budget_too():
    start = {"sgx.enclave_size": "4G"}
    tuned = api.tune(["true"], budget=timedelta(hours=1), settings=start, sgx="estimate")
    assert tuned["speedup"] > 1.1 and '"4G"' not in Path(tuned["manifest"]).read_text()
    with pytest.raises(ExitcostError, match="'soon' is not a length of time"):
        api.tune(["true"], budget="soon")


def test_report_shows_the_rounds_that_prove_the_tuning_even_if_later_ones_were_begun():
    for_stage = {"confirm-a": 2.0, "confirm-b": 9.0}
    groups = [
        runs(mode, [1.0 if mode == "native" else seconds] * 3, stage=stage)
        for stage, seconds in for_stage.items()
        for mode in ("native", "sgx")
    ]
    save("o", *groups)
    assert [row.slowdown for row in load_summaries("o")] == [1, pytest.approx(9)]
    tuning = json.loads((SAMPLE / "tune" / "tuning.json").read_text())
    write("o/tuning.json", json.dumps(tuning | {"baseline": "sgx", "stage": "confirm-a"}))
    assert [row.slowdown for row in load_summaries("o")] == [1, pytest.approx(2)]


@pytest.mark.gramine
@pytest.mark.needs("cc")
def test_tuned_manifest_with_a_helper_needs_only_gramines_own_tools(tmp_path):
    own_cache, gramine = {"EXITCOST_CACHE": str(tmp_path / "cache")}, find_gramine()
    Path("work").mkdir()
    write("work/in", "12\n")
    options = [*ESTIMATED, "--set", "stdio_buffer=64K", "--budget", "1h"]
    tuned = answer("tune", *options, "--", "sed", "s/1/2/", "in", env=own_cache, cwd="work")
    assert "libbigbuffers" in Path(tuned["manifest"]).read_text()
    reported = api.load_rows(Path("work", tuned["out"]))
    assert {row.config: row.to_json()["predicted"] for row in reported} == {
        row["config"]: row["predicted"] for row in tuned["results"]
    }
    exitcost("clean", env=own_cache)
    Path("elsewhere").mkdir()
    os.chdir("elsewhere")
    for tool, *arguments in (
        ["manifest", tuned["manifest"], "app.manifest"],
        ["manifest-check", "app.manifest"],
        ["sgx-gen-private-key", "key.pem"],
        ["sgx-sign", "-k", "key.pem", "-m", "app.manifest", "-o", "app.manifest.sgx"],
        ["direct", "app"],
    ):
        done = capture([gramine.tool(tool), *arguments], env=gramine.tool_environment())
        assert done.code == 0, done.last_words
    assert done.stdout == b"22\n" and b"preload" not in done.stderr
