"""What is timed is what the user typed, and a figure is never stale."""

import os
import resource
import subprocess
from pathlib import Path

import pytest

from helpers import EXITCOST, answer, exitcost, refusal, rows_by_mode, stored, write

NATIVE = ("--mode", "native", "--runs", "2")


def everything_in(folder):
    return "".join(p.read_text() for p in Path(folder).rglob("*") if p.is_file())


@pytest.mark.parametrize("source", ["echo needle |", "(sleep 2; echo needle) |", "< in"])
def test_piped_or_redirected_input_reaches_every_run(source):
    write("in", "needle\n")
    write("w.toml", 'command = "grep needle # {n}"\nknobs.n = 1')
    argv = [*EXITCOST, "sweep", "w.toml", *NATIVE, "--set", "n=1,2", "--out", "o"]
    subprocess.run(["sh", "-c", f'{source} "$@"', "sh", *argv], check=True)
    assert [run["output_matches"] for run in stored("o") if run["kind"] == "run"] == [True] * 4


def test_a_pipe_stays_a_pipe():
    command = ("--", "sh", "-c", "[ -p /dev/stdin ] && grep needle /dev/stdin")
    assert rows_by_mode(*NATIVE, *command, stdin=None, input="needle\n")["native"]["output_matches"]


def test_a_pipe_that_the_program_does_not_read_is_left_alone():
    reader, writer = os.pipe()
    os.write(writer, b"mine")
    assert rows_by_mode(*NATIVE, "--", "echo", "hi", stdin=reader)["native"]["output_matches"]
    assert os.read(reader, 9) == b"mine"
    assert "did not end in 1 s" in refusal("run", "--timeout", "1", "--", "cat", stdin=reader)


@pytest.mark.parametrize(
    "command",
    [
        ["sh", "-c", "sleep ${NAP:-0}"],
        ["./script"],
        ["sh", "-c", 'a=N; eval "sleep \\${${a}AP:-0}"'],
    ],
    ids=["in the command", "in a file", "computed"],
)
def test_variable_that_changes_only_the_work_reaches_the_program(command):
    write("script", "#!/bin/sh\nsleep ${NAP:-0}\n", 0o755)
    rows = answer("estimate", "--runs", "1", "--out", "o", "--", *command, env={"NAP": "0.61803"})
    assert rows["results"][0]["median_s"] > 0.6
    assert "[loader.env.NAP]\npassthrough = true" in everything_in("o")
    assert '0.61803"' not in everything_in("o")


def test_work_in_the_background_is_timed_and_compared():
    row = rows_by_mode(*NATIVE, "--", "sh", "-c", "(sleep 0.5; echo done > r) & :")["native"]
    assert row["median_s"] > 0.45 and row["output_matches"]
    assert any("background" in text for text in row["warnings"])


def test_daemon_that_never_ends_is_named():
    assert "sleep still running" in refusal("run", "--timeout", "2", "--", "sh", "-c", "sleep 99 &")


def test_nothing_to_compare_is_not_the_same():
    assert rows_by_mode(*NATIVE, "--", "true")["native"]["output_matches"] is None
    assert "not compared" in exitcost("run", *NATIVE, "--", "true").stdout


def series(*command, **options):
    rows = answer("run", "--mode", "native", "--runs", "1", "--out", "o", "--", *command, **options)
    return rows["results"][0]["series"]


@pytest.mark.views
def test_whatever_can_change_a_result_changes_its_key():
    write("db", "one\n")
    Path("d").mkdir()
    command = ["sh", "-c", "read x <>db; ls d; stat -c %s big; sleep $NAP; cat; echo > out"]

    def run(nap="0", text="a"):
        return series(*command, env={"NAP": nap}, stdin=None, input=text)

    write("big", "")
    keys = [run(), run(), run(nap="0.0"), run(text="b")]
    for name in ("db", "d/new", "big"):
        write(name, "two\n")
        keys.append(run())
    assert keys[0] == keys[1] and len(set(keys)) == 6


def test_trace_that_was_cut_short_is_an_error():
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    command = ["dd", "if=/dev/zero", "of=/dev/null", "bs=1", "count=9000"]
    assert "cut short" in refusal("estimate", "--", *command, preexec_fn=limit)


def test_native_failure_keeps_its_output_without_secrets():
    script = 'echo first; echo "$TOKEN" >&2; exit 200'
    message = refusal(
        "run", "--out", "o", "--", "sh", "-c", script, env={"TOKEN": "hunter2-hunter2"}
    )
    (log,) = Path("o/failures").glob("*.log")
    assert str(log) in message and "==> program.out <==\nfirst\n" in log.read_text()
    assert "hunter2" not in message + everything_in("o")


def test_awkward_working_folders_get_a_message(tmp_path):
    (odd := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    assert "not UTF-8" in refusal("run", "--", "true", cwd=odd)
    assert "deleted" in refusal("run", "--", "true", cwd=odd, preexec_fn=odd.rmdir)


def test_cache_keeps_within_its_bound_and_heals(tmp_path):
    env = {"EXITCOST_CACHE": str(tmp_path / "c"), "EXITCOST_CACHE_SIZE": "5M"}
    write(
        "w.toml", 'generate = "yes {n} | head -c 2000000 > a"\ncommand = "test -s a"\nknobs.n = 0'
    )
    for n in range(3):
        exitcost("run", "w.toml", *NATIVE, "--set", f"n={n}", env=env)
    inputs = list(Path("c").glob("*/*/a"))
    assert sorted(path.read_text()[0] for path in inputs) == ["1", "2"]
    for path in inputs:
        path.write_text("")
    exitcost("run", "w.toml", *NATIVE, "--set", "n=2", env=env)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount a small disk")
@pytest.mark.views
def test_full_cache_is_named_and_the_users_file_is_untouched(tmp_path):
    (small := tmp_path / "small").mkdir()
    script = 'mount -t tmpfs -o size=2m none "$EXITCOST_CACHE" && exec "$@"'
    command = ["run", *NATIVE, "--", "sh", "-c", "head -c 3000000 /dev/zero >> log"]
    done = subprocess.run(
        ["unshare", "-m", "sh", "-c", script, "sh", *EXITCOST, *command],
        env=os.environ | {"EXITCOST_CACHE": str(small)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and str(small) in done.stderr and "No space" in done.stderr
    assert not Path("log").exists()
