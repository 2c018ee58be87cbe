"""Finding the call whose result differs under Gramine, on recorded traces."""

import sys
from pathlib import Path

import pytest

from exitcost.core.failure import Failure, FailureKind
from exitcost.diagnosis.denials import GramineTrace
from exitcost.diagnosis.differences import NativeCalls
from exitcost.diagnosis.suspects import read_suspects
from exitcost.experiments.opening import open_executor
from exitcost.options import Options
from exitcost.running.differing_calls import differing_call
from exitcost.running.program import learn_program
from exitcost.tracing.strace import parse_calls
from exitcost.workloads.catalog import command_workload


def suspects(*calls):
    """Read calls as Gramine logs them. Those that start with "child " come from process 2."""
    lines = []
    for call in calls:
        who = "P2:T2" if call.startswith("child ") else "P1:T1"
        lines.append(f"(libos_parser.c:1701) [{who}:p] trace: ---- {call.removeprefix('child ')}\n")
    return read_suspects(lines, Path("/w"))


def differences(gramine, native):
    calls = NativeCalls(parse_calls(f"7 [00007f00] {call}" for call in native), Path("/w"))
    return list(filter(None, map(calls.difference, suspects(*gramine))))


WRITTEN_BY_A_CHILD = [
    'openat(AT_FDCWD, "conf", O_WRONLY|O_CREAT|O_TRUNC, 0666) = 0x9',
    "dup2(9, 1) = 0x1",
    "vfork() ...",
    "child write(1, 0x7c47bffd0000, 0x4) ...",
    "child return from write(...) = 0x4",
    'newfstatat(AT_FDCWD, "conf", 0x6e7330a9faa0, 0) = 0x0',
]
STAT = 'newfstatat(-100 /* AT_FDCWD */</w>, "conf", {st_size=4}, 0) = 0'


@pytest.mark.parametrize(
    ("gramine", "native", "when", "words"),
    [
        (
            ["socket(NETLINK, SOCK_CLOEXEC|RAW, 0) = -97"],
            [
                "socket(0x1 /* AF_UNIX */, 0x1 /* SOCK_STREAM */, 0) = 3<socket:[1]>",
                "socket(0x10 /* AF_NETLINK */, 0x3 /* SOCK_RAW */|0x80000 /* SOCK_CLOEXEC */) = 4",
            ],
            "2",
            ["socket(AF_NETLINK, SOCK_RAW|SOCK_CLOEXEC) fails with EAFNOSUPPORT", "no netlink"],
        ),
        (
            ["fcntl(7, OP 1031, 0x2000) = -22"],
            ["fcntl(3<pipe:[7]>, 0x407 /* F_SETPIPE_SZ */, 8192) = 8192"],
            "1..1",
            ["fcntl(F_SETPIPE_SZ) fails with EINVAL"],
        ),
        (
            ["sendmsg(3, 0x4dfb, 0) = 0x1", "sendmsg(3, 0x4dfb, 0) = -38"],
            [
                "sendmsg(3<socket:[1]>, {msg_controllen=0}, 0) = 1",
                'sendmsg(3<socket:[1]>, {iov_base="SCM_X", cmsg_type=0x1 /* SCM_RIGHTS */}, 0) = 6',
            ],
            "2",
            ["sendmsg(SCM_RIGHTS) fails with ENOSYS", "use threads"],
        ),
        (
            ["bind(5, {family=UNIX,path=/t/x1/s}, 110) = 0x0", 'chmod("/t/x1/s", 384) = -2'],
            ['bind(3<socket:[1]>, {sun_path="/t/y2/s"}, 110) = 0', 'chmod("/t/y2/s", 0600) = 0'],
            "1..1",
            ['chmod("/t/x1/s") fails with ENOENT', "socket has no file"],
        ),
        (
            [
                'openat(AT_FDCWD, "/proc/self/status", O_RDONLY, 0000) = 0x6',
                "read(6, 0x4dfbdd933990, 0x2327) ...",
                "return from read(...) = 0x14",
            ],
            ['read(3</lib/c.so>, ""..., 832) = 832', 'read(3</proc/7/status>, ""..., 8999) = 1400'],
            "2",
            ['read("/proc/self/status") lacks something'],
        ),
        (
            ['openat(AT_FDCWD, "/proc/mounts", O_RDONLY, 0000) = -2'],
            ['openat(-100 /* AT_FDCWD */</w>, "/proc/mounts", 0) = 3</proc/7/mounts>'],
            "1..1",
            ['openat("/proc/mounts") fails with ENOENT', "no list of mounts"],
        ),
        (['rename("a", "b") = -38'], ['rename("a", "b") = 0'], "1..1", ["renames only files"]),
        (['access("/dev/fd/63", F_OK) = -2'], ['access("/dev/fd/63", 0) = 0'], "1..1", ["<(...)"]),
        (WRITTEN_BY_A_CHILD, [STAT], "1+", ['newfstatat("/w/conf") gives a stale size', "tee"]),
        (
            [*WRITTEN_BY_A_CHILD[:-1], "fstat(9, 0x6e7330a9faa0) = 0x0"],
            ['newfstatat(3</w/conf>, "", {st_size=4}, 0x1000 /* AT_EMPTY_PATH */) = 0'],
            "1+",
            ["stale size"],
        ),
    ],
    ids=[
        "netlink",
        "unlisted",
        "descriptor",
        "socket file",
        "proc",
        "mounts",
        "folder",
        "dev fd",
        "stale size",
        "other libc",
    ],
)
def test_difference_is_singled_out_and_named(gramine, native, when, words):
    (found,) = differences(gramine, native)
    assert found.when == when
    assert [text for text in words if text not in found.cause(str)] == []


@pytest.mark.parametrize(
    ("gramine", "native"),
    [
        (['access("/etc/x", F_OK) = -2'], ['access("/etc/x", 0) = -1 ENOENT (No such file)']),
        (['access("/gramine/x", F_OK) = -2'], ['access("/lib/x", 0) = 0']),
        (['access("x", F_OK) = -2'], ['access("x", 0) = -1 ENOENT (No)', 'access("x", 0) = 0']),
        (["accept(3, 0, 0) = -11"], ["accept(3<socket:[1]>, NULL, NULL) = 4"]),
        ([call.removeprefix("child ") for call in WRITTEN_BY_A_CHILD], [STAT]),
    ],
    ids=["fails natively", "only Gramine's", "made later", "timing", "its own write"],
)
def test_what_does_not_differ_is_no_suspect(gramine, native):
    assert differences(gramine, native) == []


@pytest.mark.needs("strace")
def test_only_the_difference_that_ends_a_native_run_alike_is_blamed(monkeypatch):
    monkeypatch.setenv("TABLE", "mounts")
    script = """import os, sys
os.access("/proc/uptime", 0)
os.access("/proc/" + os.environ["TABLE"], 0) or sys.exit("no table")"""
    found = suspects('access("/proc/uptime", F_OK) = -2', 'access("/proc/mounts", F_OK) = -2')
    workload = command_workload([sys.executable, "-S", "-c", script])
    with open_executor(workload, Options(Path("o"))) as executor:
        program = learn_program(executor)

        def cause(exit_code, printed):
            failure = Failure(FailureKind.EXIT, "", exit_code)
            return differing_call(program, failure, GramineTrace(suspects=found, printed=printed))

        assert cause(1, b"no table\n").startswith('access("/proc/$TABLE") fails with ENOENT')
        assert cause(1, b"the clock is wrong\n") is None
        assert cause(3, b"no table\n") is None
