"""What "same" covers beyond content: links, modes, folders, special files and removals."""

import os
import subprocess
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from exitcost.comparison import Expectation
from exitcost.errors import ExitcostError
from exitcost.execution.command import Launch
from exitcost.running.executor import Executor
from exitcost.running.program import learn_program
from exitcost.running.starting import StartingState, work_folder
from exitcost.support.cache import cache_path, clean
from exitcost.workloads.model import Workload
from exitcost.workloads.staging import stage_workload
from helpers import rows_by_mode

INPUTS = "echo a > a; echo b > b; mkdir -p d/e; echo f > d/f; ln -s a link; chmod 644 a b"


@contextmanager
def scripts_in(place, **keys):
    """Gives a function that runs any script from the same starting state."""
    if place == "scratch":
        keys["generate"] = [INPUTS]
    else:
        subprocess.run(["sh", "-c", INPUTS], check=True)
    workload = Workload(name="w", command=["true"], directory=Path.cwd(), **keys)
    with stage_workload(workload) as staged, work_folder() as (folder, problem):
        executor = Executor(staged, StartingState(staged, folder, Path("o"), problem), print)

        def run(script):
            launch = Launch(["sh", "-ec", script], staged.environment, 60)
            done = executor.run(launch, executor.new_folder())
            assert done.execution.exit_code == 0, done.execution.stderr.read_text()
            return done.output

        yield run


@pytest.fixture(params=[pytest.param("view", marks=pytest.mark.views), "scratch"])
def place(request):
    return request.param


def difference(native, other):
    return Expectation(native).check(other, merged=False).difference


def test_all_that_a_run_leaves_is_compared(place):
    cases = [
        ("ln -s secret n", ":", "n was not made, where native runs leave a symbolic link"),
        ("ln -s a n", "cp a n", "n is a file, where native runs leave a symbolic link"),
        (
            "ln -sf secret link",
            "ln -sf b link",
            "link is a symbolic link with another target than in native runs",
        ),
        ("ln a n", "cp a n", "n has another number of hard links than in native runs"),
        ("mkfifo n", ":", "n was not made, where native runs leave a named pipe"),
        (":", "mkdir n", "n was made as a folder, which no native run did"),
        ("mkdir -m 700 n", "mkdir n", "n has mode 0755, where native runs leave 0700"),
        ("umask 77; : > n", ": > n", "n has mode 0644, where native runs leave 0600"),
        ("chmod +x a", ":", "a has mode 0644, where native runs leave 0755"),
        ("mv a n", "cp a n", "a was not removed"),
        ("rm -r d", "rm d/f", "d was not removed"),
        (":", "rmdir d/e", "d/e was removed, which no native run did"),
    ]
    with scripts_in(place) as run:
        nothing = run(":")
        for script, other, words in cases:
            native = nothing if script == ":" else run(script)
            assert difference(native, nothing if other == ":" else run(other)) == words
        everything = "ln a h; ln -sf b link; mkfifo p; mv d m || :; chmod 600 b; mkdir -m 0 closed"
        assert difference(run(everything), run(everything)) is None
        assert run(":").entries == {}


def test_only_what_varies_natively_is_excused(place):
    script = "n=$(mktemp -d out.XXXXXXXX); ln -s $n latest; mkdir -m {} steady"
    with scripts_in(place) as run:
        expectation = Expectation(run(script.format(700)))
        expectation.learn(run(script.format(700)))
        verdict = expectation.check(run(script.format(700)), merged=False)
        assert verdict.compared and not verdict.difference
        assert expectation.check(run(script.format(750)), merged=False).part == "steady"
        assert expectation.check(run("mkdir -m 700 steady"), merged=False).part == "latest"


def test_a_steady_folder_does_not_vouch_for_random_content():
    script = "mkdir out; head -c 999 /dev/urandom > out/key"
    with scripts_in("scratch") as run:
        expectation = Expectation(run(script))
        expectation.learn(run(script))
        assert not expectation.check(run(script), merged=False).compared


def test_changes_count_from_the_end_of_prepare():
    with scripts_in("scratch", prepare="mkdir made; echo x > made/x; rm b") as run:
        assert run(":").entries == {}
        assert difference(run("rm made/x"), run(":")) == "made/x was not removed"
        assert difference(run("chmod 600 made/x"), run(":")).startswith("made/x has mode 0644")


def test_encrypted_storage_may_add_only_the_owners_rights():
    with scripts_in("scratch") as run:
        native = run("chmod 444 a; cp a n")
        assert not difference(native, replace(run("cp a n"), forced_mode=0o600))
        assert difference(native, replace(run("cp a n; chmod 666 n"), forced_mode=0o600))


def test_the_users_umask_does_not_reach_the_measured_runs(place):
    users = os.umask(0o002)
    try:
        with scripts_in(place) as run:
            assert run(": > n").entries["n"].mode == 0o644
    finally:
        assert os.umask(users) == 0o002


def test_folders_may_go_deeper_than_pythons_stack(place):
    with scripts_in(place) as run:
        assert len(run("mkdir -p " + "n/" * 1100).entries) == 1100
        with pytest.raises(ExitcostError, match="4,095 bytes"):
            run("mkdir -p " + f"{'n' * 200}/" * 50)


def test_clean_removes_folders_of_any_depth(monkeypatch, tmp_path):
    monkeypatch.setenv("EXITCOST_CACHE", str(tmp_path / "cache"))
    subprocess.run(["mkdir", "-p", "deep/" * 1100], cwd=cache_path("runs", ""), check=True)
    clean(print)
    assert not list(cache_path("runs", "").iterdir())


@pytest.mark.views
@pytest.mark.needs("strace")
def test_a_folder_for_temporary_files_elsewhere_is_no_result(tmp_path):
    (work := tmp_path / "work").mkdir()
    script = "mkdir here ../own ../kept; rm $(mktemp -p here) $(mktemp -p ../own)"
    workload = Workload(name="w", command=["sh", "-c", script], directory=work)
    with stage_workload(workload) as staged, work_folder() as (folder, problem):
        program = learn_program(
            Executor(staged, StartingState(staged, folder, Path("o"), problem), print)
        )
    assert program.reference.first.output.entries.keys() == {"here", "../kept"}


@pytest.mark.gramine
@pytest.mark.views
def test_names_may_hold_control_characters():
    odd = "".join(map(chr, [*range(1, 32), 0x7F, 0x85, 0x2028])) + "\\u001b"
    (folder := Path(f"folder{odd}")).mkdir()
    (folder / f"in{odd}").write_text("x")
    rows = rows_by_mode("--", "cp", f"in{odd}", f"out{odd}", cwd=folder)
    assert [row["output_matches"] for row in rows.values()] == [True] * 3


@pytest.mark.gramine
@pytest.mark.views
@pytest.mark.parametrize("storage", ["trusted", "encrypted"])
def test_gramine_makes_no_link_but_does_all_the_rest(storage):
    subprocess.run(["sh", "-c", f"{INPUTS}; chmod 750 b"], check=True)
    options = ("--mode", "native,direct", "--storage", storage, "--", "sh", "-c")
    script = "cp b copy; cp -r d tree; mkdir -p empty d; mv a moved; rm d/f; chmod 700 b"
    assert rows_by_mode(*options, script)["direct"]["output_matches"]
    row = rows_by_mode(*options, "ln -s b latest 2>/dev/null; echo done", code=1)["direct"]
    assert row["output_matches"] is False
