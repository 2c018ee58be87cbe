"""Runs do not see our results, and hiding them never loses a file or takes one of the user's."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from exitcost.running.results_folder import make_parents, paths_to_hide, recover, set_aside
from exitcost.support.cache import clean
from helpers import eventually, rows_by_mode, stored, write

OLD, NEW = '{"format":2,"round":1}\n', '{"format":2,"round":2}\n'


@pytest.fixture
def work(tmp_path, monkeypatch):
    (folder := tmp_path / "work").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("EXITCOST_CACHE", str(tmp_path / "cache"))
    return folder


def results_in(out):
    make_parents(out)
    out.mkdir()
    write(out / "runs.jsonl", OLD)
    return out


def test_results_of_earlier_commands_are_hidden_while_nothing_else_is_among_them(work):
    results_in(work / "results/first")
    out = work / "results/second"
    assert paths_to_hide(out, work, "ls") == [work / "results"]
    assert paths_to_hide(out, work, "wc results/first/runs.jsonl") == [out]
    write("results/mine.csv", "")
    assert paths_to_hide(out, work, "ls") == [out]


def test_a_folder_that_the_user_made_stays_in_sight(work):
    Path("results").mkdir()
    results_in(work / "results/first")
    assert paths_to_hide(work / "results/second", work, "ls") == [work / "results/second"]


@pytest.mark.parametrize("mine", ["manifests/deploy.yaml", "failures/yesterday.log"])
def test_the_users_folder_with_one_of_our_names_stays_in_sight(work, mine):
    out = results_in(work / "o")
    (out / mine).parent.mkdir()
    write(out / mine, "")
    hidden = paths_to_hide(out, work, "ls")
    assert out / "runs.jsonl" in hidden
    assert not any((out / mine).is_relative_to(path) for path in hidden)


def test_results_are_renamed_beside_the_folder_and_join_newer_ones(work):
    out = results_in(work / "o")
    inode = write(out / "note", "ours").stat().st_ino
    with set_aside([out], work.parent) as in_sight:
        assert in_sight == [] == os.listdir()
        assert not list(work.parent.glob("cache/set-aside/*"))
        out.mkdir()
        write(out / "runs.jsonl", NEW)
        write(out / "note", "theirs")
    assert sorted(run["round"] for run in stored(out)) == [1, 2]
    assert (out / "note").read_text() == "theirs" and (out / "note.exitcost").stat().st_ino == inode
    assert sorted(os.listdir("..")) == ["cache", "work"]


def test_results_are_never_copied_to_another_file_system(work, monkeypatch):
    out = results_in(work / "o")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as far:
        if os.stat(far).st_dev == work.stat().st_dev:
            pytest.skip("/dev/shm is on the file system of the tests")
        monkeypatch.setenv("EXITCOST_CACHE", far)
        with set_aside([out], Path(far)) as in_sight:
            assert in_sight == [out] and (out / "runs.jsonl").read_text() == OLD


def killed_while_aside(path, beside, also_the_helper):
    program = f"""
import os, psutil
from pathlib import Path, PosixPath
from exitcost.running.results_folder import set_aside
with set_aside([{path!r}], {beside!r}):
    assert not os.listdir()
    if {also_the_helper}:
        psutil.Process().children()[0].kill()
    os._exit(9)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 9


def test_results_come_back_when_exitcost_is_killed(work):
    out = results_in(work / "o")
    killed_while_aside(out, work.parent, also_the_helper=False)
    assert eventually(lambda: stored(out)) == [{"format": 2, "round": 1}]


@pytest.mark.parametrize("in_cache", [False, True])
def test_results_outlast_a_crash_and_a_clean(work, in_cache):
    first, beside = results_in(work / "results/first"), None if in_cache else work.parent
    killed_while_aside(work / "results", beside, also_the_helper=True)
    clean(print)
    Path("results").mkdir()  # as the interrupted program may have done
    recover(work / "results/second", work.parent)
    assert (first / "runs.jsonl").read_text() == OLD


@pytest.mark.views
def test_no_run_of_a_second_command_sees_the_results_of_the_first(work):
    for _ in range(2):
        rows_by_mode("--mode", "native", "--", "sh", "-c", "find . > list")
        assert Path("list").read_text() == ".\n./list\n"
    assert [bool(stored(out)) for out in Path("results").glob("sh-*")] == [True, True]
