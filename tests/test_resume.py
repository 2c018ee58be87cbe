"""Nothing is lost, repeated or left running, however a run ends."""

import json
import random
import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest

from exitcost.analysis.summaries import load_summaries
from exitcost.experiments.resuming import agree
from exitcost.results.runs import Outcome
from helpers import EXITCOST, answer, eventually, exitcost, processes_in, refusal, stored, write
from records import agree_with_any_time, runs, save

RUN = ["run", "--mode", "native", "--out", "o"]


def rounds():
    """Those of the last attempt, as a busy machine can make a resumed command begin afresh."""
    done = [run for run in stored("o") if run["kind"] == "run" and run["status"] == "ok"]
    return sorted(run["round"] for run in done if run["stage"] == done[-1]["stage"])


def start(*arguments):
    return subprocess.Popen(
        [*EXITCOST, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )


@pytest.mark.parametrize(
    ("how", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_interrupted_run_goes_on_where_it_stopped(tmp_path, how, code):
    command = [*RUN, "--runs", "12", "--", "sleep", "0.1"]
    child = start(*command)
    eventually(lambda: len(rounds()) >= 2)
    child.send_signal(how)
    assert "Traceback" not in child.communicate()[1] and child.returncode == code
    eventually(lambda: not processes_in(tmp_path), 5)
    agree_with_any_time("o")
    before = stored("o")
    exitcost(*command)
    assert rounds() == list(range(12)) and stored("o")[: len(before)] == before
    assert {run["stage"] for run in stored("o")} == {"main"}


@pytest.mark.needs("redis-server", "redis-benchmark")
def test_kills_at_random_moments_leave_no_server(cache):
    command, dice = [*RUN, "redis", "--set", "requests=500", "--runs", "12"], random.Random(3)
    for _ in range(4):
        child = start(*command)
        time.sleep(dice.uniform(0.5, 2))
        child.kill()
        child.communicate()
        eventually(lambda: not processes_in(cache), 5)
    exitcost(*command)
    assert rounds() == list(range(12))


@pytest.mark.parametrize(
    ("fresh", "agrees"),
    [([1.0, 1.08], True), ([0.95, 3, 1], True), ([0.8, 0.8], False), ([1.3, 1.3, 1], False)],
)
def test_one_stray_run_neither_makes_nor_breaks_an_agreement(fresh, agrees):
    earlier = [Outcome(wall_s=seconds) for seconds in (0.5, 0.98, 1.0, 1.0, 1.02, 1.01, 4.0)]
    assert agree(earlier, [Outcome(wall_s=float(seconds)) for seconds in fresh]) == agrees


def test_stored_runs_that_no_longer_hold_are_kept_but_not_used():
    exitcost(*RUN, "--runs", "2", "--", "true")
    save("o", before := [run | {"wall_s": 1000} for run in stored("o")])
    command = ["estimate", "--out", "o", "--runs", "2", "--require", "time>=100s", "--", "true"]
    assert "measured afresh" in exitcost(*command, code=1).stderr
    assert stored("o")[: len(before)] == before
    assert [row.stage for row in load_summaries("o")] == ["main+2", "main+2"]


def test_row_is_never_divided_by_the_native_runs_of_another_folder():
    save("a", runs("native", [9] * 3), runs("sgx", [18] * 3, config="small"))
    save("b", runs("native", [1] * 3), runs("sgx", [4] * 3, config="large"))
    found = [(row.median_s, round(row.slowdown)) for row in load_summaries("a", "b")]
    assert found == [(9, 1), (18, 2), (1, 1), (4, 4)]


def test_half_written_line_does_no_harm():
    exitcost(*RUN, "--runs", "2", "--", "true")
    store = Path("o/runs.jsonl")
    store.write_text(store.read_text() + store.read_text()[:200])
    assert answer(*RUN, "--runs", "3", "--", "true")["results"][0]["runs"] == 3


def test_store_that_cannot_grow_is_explained_and_resumed():
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (15_000, 15_000))

    command = [*RUN, "--runs", "20", "--", "true"]
    assert "Free some space" in refusal(*command, preexec_fn=limit, restore_signals=False)
    assert 0 < len(rounds()) < 20
    exitcost(*command)
    assert rounds() == list(range(20))


def test_two_runs_at_once_share_a_folder():
    children = [start(*RUN, "--runs", "8", "--", "sleep", "0.05") for _ in range(2)]
    assert [(child.communicate(), child.returncode)[1] for child in children] == [0, 0]
    assert rounds() == list(range(8))


def test_changed_program_input_or_profile_is_never_pooled():
    def run(*options):
        rows = answer("estimate", "--out", "o", "--runs", "2", *options, "--", "./tool")["results"]
        assert rows[0]["runs"] == 2
        agree_with_any_time("o")
        return rows[1]["config"]

    write("tool", "#!/bin/sh\ncat data\n", 0o755)
    write("data", "1")
    configs = [run(), run(), run("--profile", "skylake"), run("--enclave-size", "1G")]
    write("data", "2")
    configs.append(run())
    write("tool", "#!/bin/sh\ncat data # new\n", 0o755)
    configs.append(run())
    assert configs[0] == configs[1] and len(set(configs)) == 5
    assert rounds() == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps({"format": 99}), "format 99"),
        ("my notes", "not a run"),
        ('{"mine": 1}', "not a run"),
    ],
)
def test_newer_or_foreign_store_is_refused_untouched(content, message):
    Path("o").mkdir()
    store = write("o/runs.jsonl", content + "\n")
    assert message in refusal(*RUN, "--", "true")
    assert message in refusal("report", "o")
    assert store.read_text() == content + "\n"


def test_clean_frees_the_cache_and_nothing_else(tmp_path):
    env = {"EXITCOST_CACHE": str(tmp_path)}
    Path("inputs").mkdir()
    mine = write("inputs/mine", "kept")
    exitcost(
        *RUN,
        "--runs",
        "1",
        write("w.toml", 'generate = "head -c 3000000 /dev/zero > a"\ncommand = "wc a"'),
        env=env,
    )
    assert "Freed 3 MB" in exitcost("clean", env=env).stdout
    assert not list(tmp_path.glob("exitcost-*")) and mine.exists() and rounds() == [0]
