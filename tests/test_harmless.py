"""However often a command is run, the user's files end as after one run."""

import os
import subprocess
from pathlib import Path

import pytest

from helpers import EXITCOST, answer, eventually, processes_in, rows_by_mode, stored, write
from scripts import populate, random_script, snapshot

NATIVE = ("--mode", "native", "--runs", "3")
pytestmark = pytest.mark.views


@pytest.mark.parametrize("seed", range(8))
def test_random_script_leaves_the_tree_that_it_leaves_by_hand(seed, tmp_path):
    root = os.geteuid() == 0
    script = random_script(seed, folder_moves=root)
    subprocess.run(
        ["sh", "-c", script], cwd=populate(tmp_path / "hand", hard_links=root), check=True
    )
    work = populate(tmp_path / "ours", hard_links=root)
    rows_by_mode(*NATIVE, "--out", tmp_path / "o", "--", "sh", "-c", script, cwd=work)
    assert snapshot(tmp_path / "ours") == snapshot(tmp_path / "hand")


def test_rotation_of_backups_keeps_the_old_ones():
    old = [write(f"backup-{n}", "old") for n in (1, 2)]
    script = "echo new > backup-9$(date +%s%N); ls -r backup-* | tail -n +4 | xargs rm -f"
    assert rows_by_mode(*NATIVE, "--", "sh", "-c", script)["native"]["output_matches"]
    assert all(path.exists() for path in old) and len(list(Path().glob("backup-*"))) == 3


def test_links_and_holes_stay():
    os.link(write("a", ""), "b")
    os.truncate(write("img", ""), 1 << 30)
    script = "echo x >> a; printf y | dd of=img conv=notrunc status=none"
    write("w.toml", f'command = "{script}"\noutputs = ["a"]')
    rows_by_mode("w.toml", *NATIVE)
    assert os.path.samefile("a", "b") and Path("b").read_text() == "x\n"
    assert os.stat("img").st_blocks < 100


@pytest.mark.parametrize("prepare", [[], ["--prepare", "gunzip data.gz"]])
def test_a_command_may_consume_its_input(prepare):
    write("data", "precious\n")
    if prepare:
        subprocess.run(["gzip", "data"], check=True)
    assert rows_by_mode(*NATIVE, *prepare, "--", "gzip", "-n", "data")["native"]["output_matches"]
    assert not Path("data").exists()
    assert subprocess.check_output(["zcat", "data.gz"]) == b"precious\n"


def test_sweep_over_a_knob_is_one_run_too():
    write("w.toml", 'command = "echo {n} >> log"\nknobs.n = 1')
    answer("sweep", "w.toml", "--mode", "native", "--runs", "1", "--set", "n=1,2,3")
    assert Path("log").read_text() == "3\n"


def test_our_own_results_are_not_among_the_files_that_a_run_sees():
    write("a", "")
    row = rows_by_mode(*NATIVE, "--", "find", ".")["native"]
    assert row["output_matches"] and not row["output_varies"]


def test_the_real_run_does_not_see_our_results_either():
    write("a", "")
    rows_by_mode(*NATIVE, "--out", "o", "--", "sh", "-c", "ls -A > list; mkdir o; echo x > o/own")
    assert Path("list").read_text() == "a\nlist\n"
    assert len(stored("o")) >= 3 and Path("o/own").read_text() == "x\n"


def test_a_change_of_time_alone_gets_the_real_run():
    Path("d").mkdir()
    rows_by_mode(*NATIVE, "--", "touch", "-d", "@1000", "d")
    assert os.stat("d").st_mtime == 1000


def test_kill_leaves_no_change_and_no_process(tmp_path):
    script = "echo x >> log; setsid timeout 60 sleep 0.2"
    child = subprocess.Popen(
        [*EXITCOST, "run", "--runs", "99", "--out", "o", "--", "sh", "-c", script],
        stdin=subprocess.DEVNULL,
    )
    eventually(lambda: len(stored("o")) >= 2)
    child.kill()
    child.wait()
    eventually(lambda: not processes_in(tmp_path), 30)
    assert os.listdir() == ["o"]


def forbidden(*arguments):
    """exitcost in a user namespace that may make no others."""
    script = 'for n in user mnt; do echo 0 > /proc/sys/user/max_${n}_namespaces; done; "$@"'
    argv = ["unshare", "-Ur", "sh", "-c", script, "sh", *EXITCOST, "run", *NATIVE, *arguments]
    return subprocess.run(argv, capture_output=True, text=True, stdin=subprocess.DEVNULL)


def test_without_namespaces_only_a_command_that_writes_is_stopped():
    done = forbidden("--", "sh", "-c", "echo x >> log")
    assert done.returncode == 2 and "sysctl" in done.stderr and "ran once" in done.stderr
    assert Path("log").read_text() == "x\n"
    assert forbidden("--", "cat", "log").returncode == 0
    assert forbidden(write("w.toml", 'files = ["log"]\ncommand = "gzip -n log"')).returncode == 0
    assert Path("log").read_text() == "x\n"


def test_results_may_go_to_the_working_folder_itself():
    for _ in range(2):
        assert rows_by_mode(*NATIVE, "--out", ".", "--", "ls")["native"]["status"] == "ok"
