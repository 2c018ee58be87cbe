"""Programs that need more than the plain manifest, on the real gramine-direct."""

import subprocess
import sys
from pathlib import Path

import pytest

from helpers import exitcost, write

pytestmark = [pytest.mark.gramine, pytest.mark.needs("strace")]


def confirmed(*command, code=0):
    """The manifest, and what was said of it."""
    done = exitcost("manifest", "--sgx", "estimate", "-o-", "--", *command, code=code)
    return done.stdout, done.stderr


def test_many_open_files_get_their_limit():
    script = 'for (1 .. 950) { open $f[$_], "<", "/etc/passwd" or die $! }'
    assert "sys.fds.limit = 2048" in confirmed("perl", "-e", script)[0]


def test_gzip_is_told_about_file_times_and_then_runs():
    write("in", "text\n")
    assert "gzip -n" in confirmed("gzip", "-kf", "in", code=1)[1]
    manifest, notes = confirmed("gzip", "-kfn", "in")
    assert "utimensat" in manifest and "report success" in notes


def test_harmless_missing_call_is_not_blamed_for_another_failure():
    script = 'times; syscall(306, -1); warn "$!"; exit((stat "/etc/passwd")[9] ? 0 : 3)'
    notes = confirmed("perl", "-e", script, code=1)[1]
    assert "exit code 3" in notes and "lacks" not in notes


def test_joblib_runs_without_its_warning():
    manifest, notes = confirmed(sys.executable, "-c", "import joblib; print(1)")
    assert 'JOBLIB_MULTIPROCESSING = "0"' in manifest and "one job at a time" in notes


@pytest.mark.needs("/usr/bin/python3")
def test_semaphores_are_named_for_pythons_processes():
    script = "import _multiprocessing as m, os; m.SemLock(1, 1, 1, f'/s{os.getpid()}', True)"
    assert "semaphores" in confirmed("/usr/bin/python3", "-S", "-c", script, code=1)[1]


def test_call_that_fails_only_under_gramine_is_named():
    script = 'stat "/proc/uptime"; socketpair(A, B, 1, 5, 0) or die "no pair: $!"'
    notes = " ".join(confirmed("perl", "-e", script, code=1)[1].split())
    assert "socketpair(AF_UNIX, SOCK_SEQPACKET" in notes and "use SOCK_STREAM" in notes


@pytest.mark.needs("musl-gcc")
def test_a_dynamic_musl_program_runs():
    write("hi.c", '#include <stdio.h>\nint main(void) { puts("hi"); }')
    subprocess.run(["musl-gcc", "hi.c", "-o", "hi"], check=True)
    assert "Confirmed under gramine-direct" in confirmed("./hi")[1]


def with_own_library(name, source, word):
    """Build a program that prints what its own copy of a library says, which RUNPATH finds."""
    Path(name).mkdir()
    write("z.c", f'const char* zlibVersion(void) {{ return "{word}"; }}')
    subprocess.run(["gcc", "-shared", "-fPIC", "z.c", "-o", f"{name}/libz.so.1"], check=True)
    link = [f"-L{name}", "-l:libz.so.1", "-Wl,--enable-new-dtags,-rpath,$ORIGIN"]
    subprocess.run(["gcc", source, "-o", f"{name}/show", *link], check=True)


SHOW_VERSION = "char* zlibVersion(void); int puts(const char*); int main() { puts(zlibVersion()); }"


@pytest.mark.needs("gcc")
def test_a_script_that_replaces_the_library_path_still_finds_the_systems_libraries():
    subprocess.run(["gcc", write("show.c", SHOW_VERSION), "-o", "show", "-l:libz.so.1"], check=True)
    assert "Confirmed" in confirmed("sh", "-c", "LD_LIBRARY_PATH=/opt/own exec ./show")[1]


@pytest.mark.needs("gunicorn", "curl")
def test_gunicorn_whose_workers_are_killed_gets_no_figure_though_it_answers():
    write("app.py", 'def app(_, start):\n    start("200 OK", [])\n    return [b"hi"]\n')
    client = "sh -c 'curl -sf http://127.0.0.1:{port}/ && sleep 2'"
    server = ["gunicorn", "-b", "127.0.0.1:{port}", "app:app"]
    done = exitcost(
        "manifest", "--sgx", "estimate", "-o-", "--client", client, "--", *server, code=1
    )
    assert "--timeout 0" in done.stderr


@pytest.mark.needs("gcc")
def test_each_program_gets_its_own_copy_of_a_library():
    write("show.c", SHOW_VERSION)
    with_own_library("a", "show.c", "first")
    with_own_library("b", "show.c", "second")
    subprocess.run(["gcc", "show.c", "-o", "system", "-l:libz.so.1"], check=True)
    assert "Confirmed" in confirmed("sh", "-c", "a/show; b/show; ./system")[1]
