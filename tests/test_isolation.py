import contextlib
import errno
import os
import pickle
import shutil
import socket
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import psutil
import pytest

import exitcost
from exitcost.errors import ExitcostError
from exitcost.isolation import PrivateView, isolation_problem
from exitcost.isolation import view as view_module
from exitcost.support.files import discard
from exitcost.support.process import ProcessTree, capture, check_output
from exitcost.support.tree import Entry
from scripts import populate, random_script, snapshot

PRIVILEGED = os.geteuid() == 0 and "4294967295" in Path("/proc/self/uid_map").read_text()
USER = 23456
TESTS = Path(__file__).resolve().parent
LIBRARIES = [TESTS, Path(exitcost.__file__).parents[1], Path(psutil.__file__).parents[1]]
ENV = {"PATH": os.environ["PATH"], "PYTHONPATH": os.pathsep.join(map(str, LIBRARIES))}
SET_ATTRIBUTE = sys.executable + " -Sc \"import os; os.setxattr('{}', 'user.k', b'v')\""

as_root = pytest.mark.skipif(not PRIVILEGED, reason="needs root")


@pytest.fixture
def store(tmp_path):
    if problem := isolation_problem():
        pytest.skip(problem)
    (folder := tmp_path / "store, with:marks").mkdir()
    yield folder
    discard(folder)
    assert not folder.exists()


@pytest.fixture
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(folder := populate(tmp_path / "real", hard_links=PRIVILEGED))
    return folder


def sh(view, script):
    return check_output(["sh", "-ec", script], "{}", namespaces=view.namespaces)


def with_mounts(setup, program):
    """Run Python among mounts that the shell commands `setup` made in a namespace of its own."""
    start = "from pathlib import Path; from exitcost.isolation import *\n"
    start += "from exitcost.support.process import capture\n"
    start += "from exitcost.support.files import discard\n"
    unshare = ["unshare", "-m" if PRIVILEGED else "-Urm", "sh", "-ec", f'{setup}; exec "$@"', "sh"]
    return check_output([*unshare, sys.executable, "-c", start + program], "{}", env=ENV)


@pytest.mark.parametrize("seed", range(20))
def test_random_scripts(seed, store, work, tmp_path):
    script = random_script(seed, folder_moves=PRIVILEGED)
    real, copy = work.parent, tmp_path / "copy"
    before = snapshot(real)
    failures = check_output(["sh", "-c", script], "{}", cwd=populate(copy, hard_links=PRIVILEGED))
    expected = snapshot(copy)
    dump = "import pickle, scripts; pickle.dump(scripts.snapshot('..'), open(1, 'wb'))"
    with PrivateView(store, shared=[], warm=["a", "d/a"] if seed % 2 else []) as view:
        assert sh(view, script) == failures
        seen = capture([sys.executable, "-BSc", dump], env=ENV, namespaces=view.namespaces)
    assert pickle.loads(seen.stdout) == expected
    assert snapshot(real) == before

    changes = view.changes()
    assert changes.needs_real_run or expected == before
    removed = {path for path, entry in changes.entries.items() if entry == Entry()}
    assert removed == {str(real / name) for name in before.keys() - expected.keys()}
    for path, content in changes.written.items():
        assert content.read_bytes() == expected[os.path.relpath(path, real)].content
    for name in before.keys() | expected.keys():
        located = Path(view.locate(str(real / name)))
        assert located.exists() == (copy / name).exists()
        if located.is_file():
            assert located.read_bytes() == (copy / name).read_bytes()
        old, new = before.get(name), expected.get(name)
        if new and new.links and (not old or (old.content != new.content and old.links < 2)):
            assert str(real / name) in changes.written


def test_writes_anywhere_stay_in_the_view(store):
    places = ["/tmp", "/var/tmp", "/dev/shm", "/", os.path.expanduser("~")]
    name = f"exitcost-test-{os.urandom(8).hex()}"
    paths = {os.path.realpath(f"{p}/{name}") for p in places if os.access(p, os.W_OK)}
    with PrivateView(store, shared=[]) as view:
        assert int(sh(view, "id -u; echo x >/dev/null")) == os.geteuid()
        for path in paths:
            sh(view, f"echo x > {path}")
        assert view.changes().written.keys() == paths
    assert not any(map(os.path.lexists, paths))


@pytest.mark.parametrize(
    ("script", "real_run", "names"),
    [
        (": >> b; cat a", False, []),
        ("ls -lR; cat a b", False, []),
        ("mv b t; mv t b", True, []),
        ("touch -d 2001-01-01 d", True, []),
        ("touch -a -d 2001-01-01 a", True, []),
        ("touch -a -d 2001-01-01 b", True, []),
        (SET_ATTRIBUTE.format("a"), True, []),
        (SET_ATTRIBUTE.format("b"), True, []),
        (SET_ATTRIBUTE.format("d"), True, []),
        pytest.param("chown 7 d", True, [], marks=as_root),
        ("mkdir new", True, ["new"]),
        ("ln -s a new", True, ["new"]),
        ("ln -sf b c", True, ["c"]),
        ("chmod 600 b", True, ["b"]),
        ("chmod 700 .", True, ["."]),
    ],
)
def test_what_counts_as_a_change(script, real_run, names, store, work):
    (work / "results").mkdir()
    warm, hidden = ["a", "missing", "d"], [work / "results"]
    with PrivateView(store, shared=[], warm=warm, hidden=hidden) as view:
        sh(view, script)
    changes = view.changes()
    assert (changes.needs_real_run, changes.written) == (real_run, {})
    assert [os.path.relpath(path) for path in changes.entries] == names


def test_warm_files_are_copied_first_and_stay_sparse(store, work):
    with open("image", "wb") as image:
        image.seek(1 << 29)
        image.write(b"middle")
        image.truncate(1 << 30)
    os.link("image", "twin")
    with PrivateView(store, shared=[], warm=["image", "twin"]) as view:
        assert Path(view.locate("image")).is_relative_to(store)
        assert sh(view, "printf x 1<> image; head -c1 twin") == "x"
    with view.changes().written[str(work / "image")].open("rb") as copy:
        assert os.pread(copy.fileno(), 6, 1 << 29) == b"middle"
        status = os.fstat(copy.fileno())
    assert status.st_size == 1 << 30 and status.st_blocks < 1 << 14


@as_root
def test_old_links_hold_and_old_folders_are_renamed(store, work):
    rename = f"{sys.executable} -Sc \"import os; os.rename('d', 'moved')\""
    with PrivateView(store, shared=[]) as view:
        assert sh(view, f"{rename}; echo x > a; cat ../outside/c") == "x\n"
    assert view.changes().written[str(work / "moved/e/a")].read_text() == "../work/d/e/a\n"


def test_locate_follows_the_views_links(store, work):
    with PrivateView(store, shared=[]) as view:
        sh(view, f"echo x > d/new; ln -s {work}/d/e deep; ln -s loop loop")
    assert Path(view.locate("deep/../new")).read_text() == "x\n"
    assert not any(os.path.lexists(view.locate(path)) for path in ("loop", "a/b"))


def test_closed_folders_are_read_and_discarded(store, work):
    with PrivateView(store, shared=[]) as view:
        sh(view, "mkdir -p x/y; touch x/y/z; chmod 0 x/y x")
    assert view.changes().written.keys() == {str(work / "x/y/z")}


def test_a_shared_folder_is_real_but_not_the_store_in_it(store, tmp_path):
    with PrivateView(store, shared=[tmp_path]) as view:
        assert sh(view, f"echo x > result; ls -A '{store}'") == ""
        assert not view.changes().needs_real_run
    assert Path("result").read_text() == Path(view.locate("result")).read_text() == "x\n"


def test_a_socket_outside_can_be_reached(store, work):
    client = "import socket; s = socket.socket(socket.AF_UNIX); s.connect('d b'); s.send(b'x')"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(work / "d b"))
        server.listen()
        with PrivateView(store, shared=[]) as view:
            check_output([sys.executable, "-Sc", client], "{}", namespaces=view.namespaces)
        with server.accept()[0] as connection:
            assert connection.recv(1) == b"x"


@pytest.mark.needs("strace", "hyperfine")
def test_commands_share_a_view(store, work):
    with PrivateView(store, shared=[]) as view:
        sh(view, "mkfifo pipe")
        with ProcessTree(["cp", "pipe", "got"], namespaces=view.namespaces) as reader:
            sh(view, "strace -fo trace hyperfine --runs 1 'echo x > pipe'")
            assert reader.wait(30) == 0
        assert sh(view, "cat got") == "x\n"


def test_nothing_is_left_and_a_closed_view_refuses(store):
    def state():
        mounts = Path("/proc/self/mountinfo").read_text()
        return mounts, os.listdir("/proc/self/fd"), psutil.Process().children()

    before = state()
    with PrivateView(store, shared=[]) as view:
        assert state()[::2] == before[::2]  # so a SIGKILL leaves nothing either
    assert state() == before
    with pytest.raises(RuntimeError):
        sh(view, "true")
    with pytest.raises(ExitcostError, match="not empty"), PrivateView(store, shared=[]):
        pass


def test_other_mounts_are_private_or_read_only(store):
    setup = (
        "mkdir s 'm m' fixed; touch file; echo old > source; mount --bind source file; "
        "mount -t tmpfs -o ro x fixed; mount -t tmpfs x 'm m'; echo old > 'm m/f'"
    )
    program = """
script = "echo new > 'm m/f'; touch fixed/f || echo no; echo new > file || echo no; cat m*/f file"
with PrivateView(Path("s"), shared=[]) as view:
    print(capture(["sh", "-c", script], namespaces=view.namespaces).stdout.decode())
print(Path("m m/f").read_text(), Path("source").read_text())
discard(Path("s"))"""
    assert with_mounts(setup, program).split() == ["no", "no", "new", "old", "old", "old"]


def test_a_full_disk_is_named(store, tmp_path):
    Path("big").write_bytes(b"x" * (2 << 20))
    program = """
try: PrivateView(Path("small"), shared=[], warm=["big"]).__enter__()
except Exception as error: print(error)"""
    message = with_mounts("mkdir small; mount -t tmpfs -o size=1m x small", program)
    if "upper layer" in message:
        pytest.skip("tmpfs has no user attributes before Linux 6.6")
    assert f"{tmp_path}/small is full" in message


def test_an_unfit_store_is_named(store):
    program = "print(isolation_problem(Path('ram')))"
    assert "cannot hold" in with_mounts("mkdir ram; mount -t ramfs x ram", program)


def test_forbidden_namespaces_are_named(store):
    """The limit is that of a user namespace made for the test."""
    program = (
        "from pathlib import Path; from exitcost.isolation import isolation_problem\n"
        "Path('/proc/sys/user/max_user_namespaces').write_text('0'); print(isolation_problem())"
    )
    captured = capture(["unshare", "-Ur", sys.executable, "-c", program], env=ENV)
    if captured.stderr.startswith(b"unshare"):
        pytest.skip(captured.last_words)
    assert b"sudo sysctl user.max_user_namespaces=" in captured.stdout


@pytest.mark.parametrize(
    ("setting", "value", "remedy"),
    [
        ("kernel/apparmor_restrict_unprivileged_userns", 1, "unprivileged_userns=0"),
        ("user/max_user_namespaces", 100, "seccomp=unconfined"),
    ],
)
def test_a_refusal_names_its_remedy(setting, value, remedy, tmp_path, monkeypatch):
    Path(setting).parent.mkdir()
    Path(setting).write_text(f"{value}\n")
    monkeypatch.setattr(view_module, "_SETTINGS", tmp_path)
    assert remedy in view_module._cause("namespace", errno.EPERM, tmp_path)


def test_hidden_paths_leave_the_view_and_never_the_disk(store, work):
    before = snapshot(work.parent)
    outside = work.parent / "outside"
    hidden = [work / "d", Path("b"), work / "missing", outside / "d"]
    with PrivateView(store, shared=[outside], hidden=hidden, read=["/no/such", "/bin/sh"]) as view:
        assert sh(view, "ls . ../outside/d").split() == [".:", "a", "c", "../outside/d:", "a", "b"]
    assert not view.changes().needs_real_run
    assert snapshot(work.parent) == before


@pytest.fixture
def as_user(store):
    """A folder of root's, and a way to run Python as an ordinary user who owns `mine` in it."""

    def run(python, *arguments):
        options = {"user": USER, "group": USER, "extra_groups": [USER + 1], "cwd": mine}
        env = {**ENV, "HOME": str(mine)}
        return subprocess.run([python, *arguments], env=env, capture_output=True, **options)

    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        (mine := folder / "mine").mkdir()
        os.chown(mine, USER, USER)
        version = f"python3.{sys.version_info.minor}"
        trial = "from exitcost.isolation import *; exit(isolation_problem())"
        problem = b"cannot run this Python"
        for python in filter(None, [sys.executable, shutil.which(version, path=os.defpath)]):
            with contextlib.suppress(PermissionError):
                if not (problem := run(python, "-c", trial).stderr):
                    break
        else:
            pytest.skip(f"an ordinary user: {problem.decode()}")
        yield folder, partial(run, python)


@as_root
def test_all_this_as_an_ordinary_user(as_user):
    folder, run = as_user
    options = ["-q", "-p", "no:cacheprovider", f"--basetemp={folder}/mine/t"]
    result = run("-m", "pytest", *options, __file__)
    assert result.returncode == 0, result.stdout.decode()


@as_root
def test_a_user_writes_below_folders_of_others(as_user):
    folder, run = as_user
    (team := folder / "data/team").mkdir(parents=True)
    (team / "log").write_text("old\n")
    for path, mode in ((team, 0o2775), (team / "log", 0o664)):
        os.chown(path, 0, USER + 1)
        path.chmod(mode)
    program = """
from pathlib import Path; from exitcost.isolation import *
from exitcost.support.process import capture
Path("s").mkdir()
script = "cd ../data/team; echo new >> log; cp log copy; cat copy; touch ../x || echo no"
with PrivateView(Path("s"), shared=[], warm=["../data/team/log"]) as view:
    print(capture(["sh", "-c", script], namespaces=view.namespaces).stdout.decode())"""
    assert run("-c", program).stdout.split() == [b"old", b"new", b"no"]
    assert {path.name: path.read_text() for path in team.iterdir()} == {"log": "old\n"}
