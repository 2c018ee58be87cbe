"""Diagnosing a failed run and mending its manifest, without Gramine."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from exitcost.core.failure import Failure, FailureKind
from exitcost.core.settings import Settings
from exitcost.diagnosis.denials import Denials
from exitcost.diagnosis.repairs import REPAIRABLE, FailedRun, Repairs, mocked_calls
from exitcost.diagnosis.settings import in_enclave, outside_enclave, with_exitless
from exitcost.diagnosis.signs import SIGNS, Sign, failure_of, known_failure, messages, telling_lines
from exitcost.execution.command import Execution
from exitcost.experiments.opening import open_executor
from exitcost.options import Options
from exitcost.running.missing_calls import MissingCallFinder
from exitcost.running.program import learn_program
from exitcost.support.sizes import GIB, MIB
from exitcost.tracing.footprint import Footprint
from exitcost.workloads.catalog import command_workload
from helpers import write

BANNER = "Gramine is starting. Parsing TOML manifest file, this may take some time...\n"
SETTINGS = Settings({"sgx.enclave_size": "64M", "sgx.max_threads": 6, "sys.stack.size": "1M"})


def diagnosed(log, code, native=""):
    run = Execution(write("out", ""), write("err", BANNER + log), 9, code)
    return failure_of(run, known_failure(messages(run), native.encode()))


def quoted(native=""):
    """The telling line of the run that was diagnosed last."""
    ((_, line),) = telling_lines(Execution(Path("out"), Path("err"), 9, 1), native.encode())
    return line.decode()


@pytest.mark.parametrize(
    ("log", "code", "kind", "words"),
    [
        ("error: There are no available TCS pages left", 1, "threads", "sgx.max_threads"),
        ("prog: cannot allocate 8 bytes", 1, "memory", "enclave too small"),
        ("libz.so.1: cannot open shared object file", 127, "denied", "not allowed"),
        ("Hash of trusted file '/d/in' does not match", 1, "hash", "file changed"),
        ("version `GLIBC_2.99' not found", 1, "libc", "GLIBC_2.99"),
        ("ln: Function not implemented", 1, "unsupported", "Gramine lacks"),
        ("ln: Function not implemented", 139, "crash", "SIGSEGV"),
        ("ln: Function not implemented", None, "timeout", "no end after 9 s"),
        ("open: Too many open files", 1, "descriptors", "sys.fds.limit"),
        ("error: failed allocating 0x1000-0x2000\nENOMEM", 1, "fork", "vm.max_map_count"),
        ("gzip: a: warning: file timestamp out of range", 2, "file_times", "gzip -n"),
        ("[1] [CRITICAL] WORKER TIMEOUT (pid:2)", 1, "file_times", "--timeout 0"),
        ("joblib will operate in serial mode\nKeyError: 1", 1, "exit", "exit code 1"),
        ("Error: see stackoverflow.com", 1, "exit", "exit code 1"),
        ("bad input", 3, "exit", "exit code 3"),
        ("", 137, "killed", "killed"),
    ],
)
def test_failure_is_told_by_its_sign(log, code, kind, words):
    failure = diagnosed(log, code)
    assert failure.kind == kind and words in failure.cause
    assert quoted() in log.split("\n")


def test_sign_that_the_native_run_shows_too_is_not_blamed():
    assert diagnosed("x: Permission denied", 2).kind == "denied"
    assert diagnosed("x: Permission denied", 2, native="y: Permission denied").kind == "exit"


def test_first_error_is_quoted_rather_than_the_last_line():
    log = "7 [Warning] error: io\n8 [ERROR] no ssl\n9 [ERROR] bad page\n  at x.Error:1\nAborting"
    assert diagnosed(log, 1, native="5 [ERROR] no ssl").cause == "exit code 1"
    assert quoted(native="5 [ERROR] no ssl") == "9 [ERROR] bad page"


def step(kind, *, footprint=None, needed=(), denials=None, settings=None, made=None, **more):
    """The next repairs or the last word, after a failure of this kind."""
    made = made or Repairs()
    return FailedRun(
        Failure(FailureKind(kind), "no decision may read this", 1, "exit code 1"),
        footprint or Footprint(),
        SETTINGS | (settings or {}) | made.settings,
        lambda: None if needed is None else list(needed),
        lambda: denials or Denials(),
        made,
        **more,
    ).next_step()


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        ("memory", "sgx.enclave_size", "128M"),
        ("threads", "sgx.max_threads", 12),
        ("stack", "sys.stack.size", "8M"),
        ("descriptors", "sys.fds.limit", 4096),
    ],
)
def test_each_shortage_has_its_setting_unless_the_user_gave_that(kind, key, value):
    footprint = Footprint(descriptors=800)
    assert step(kind, footprint=footprint).settings == {key: value}
    assert step(kind, footprint=footprint, pinned=[key]).kind == kind


@pytest.mark.parametrize(
    ("log", "settings"),
    [
        ("no faulting address reported", {"sgx.use_exinfo": True}),
        ("joblib will operate in serial mode", {"loader.env.JOBLIB_MULTIPROCESSING": "0"}),
    ],
)
def test_sign_brings_its_repair_unless_the_user_gave_that_setting(log, settings):
    failure = known_failure(log.encode())
    failed = FailedRun(failure, Footprint(), SETTINGS, pytest.fail, pytest.fail)
    assert failed.next_step().settings == settings
    assert replace(failed, pinned=REPAIRABLE).next_step() == failure


def test_new_diagnosis_needs_only_its_sign(monkeypatch):
    sign = Sign("flock failed", "it locks files", repair={"sys.flock": True}, note="Locks are on.")
    for module in ("signs", "repairs"):
        monkeypatch.setattr(f"exitcost.diagnosis.{module}.SIGNS", (*SIGNS, sign))
    failure = diagnosed("db: flock failed", 1)
    repairs = FailedRun(failure, Footprint(), SETTINGS, pytest.fail, pytest.fail).next_step()
    assert (failure.cause, repairs.settings) == ("it locks files", {"sys.flock": True})
    assert list(repairs.notes()) == ["Locks are on."]


def test_limit_that_is_ample_is_not_raised_again():
    assert "ulimit -n" in step("descriptors", footprint=Footprint(descriptors=9)).cause
    assert "far more than" in step("memory", settings={"sgx.enclave_size": "256M"}).cause


def test_denied_files_are_added_once():
    denials = Denials(read={str(write("in", "").resolve()), "/no/such"}, written={"/tmp/d/out"})
    first = step("output", denials=denials)
    assert (first.read, first.folders) == ({str(Path("in").resolve())}, {"/tmp/d"})
    assert step("output", made=first, denials=denials).kind == "output"


def test_folder_that_only_root_may_write_to_is_named():
    (folder := Path("closed").resolve()).mkdir(0o555)
    failure = step("denied", denials=Denials(written={f"{folder}/log"}))
    assert f"chmod u+rw {folder} " in failure.cause


@pytest.mark.parametrize(
    ("denials", "settings"),
    [
        (Denials(fault=True), {"sys.stack.size": "8M"}),
        (Denials(mapping=MIB), {"sgx.enclave_size": "128M"}),
    ],
)
def test_silent_failure_is_repaired_only_by_what_was_refused(denials, settings):
    assert step("exit", denials=denials).settings == settings
    assert step("exit").kind == "exit"
    assert step("exit", denials=Denials(mapping=MIB), in_enclave=False).kind == "exit"


def reserving(length, program="/bin/x", **more):
    footprint = Footprint(set_aside=length, largest_reserved=length, programs={program})
    footprint.whole.events["lazy_bytes"] = length
    return step("memory", footprint=footprint, denials=Denials(mapping=length), **more)


def test_program_that_insists_on_a_vast_reservation_gets_edmm_or_its_option():
    assert reserving(200 * GIB).settings == {"sgx.enclave_size": "512G", "sgx.edmm_enable": True}
    assert "enclave of 512G" in reserving(200 * GIB, pinned=["sgx.enclave_size"]).cause
    assert "buffer-pool-size-max" in reserving(8192 * GIB, "/usr/sbin/mariadbd").cause


def test_reservation_that_grows_with_the_enclave_is_named_with_its_setting(monkeypatch):
    monkeypatch.setattr("exitcost.diagnosis.repairs.memory_bytes", lambda: 24 * GIB)
    footprint = Footprint(read={"/app/libcoreclr.so"}, largest_reserved=48 * GIB)
    settings, denials = {"sgx.enclave_size": "4G"}, Denials(mapping=8 * GIB)
    cause = step("killed", footprint=footprint, settings=settings, denials=denials).cause
    assert "8 GB" in cause and "no enclave is large enough" in cause
    assert "DOTNET_GCHeapHardLimit" in cause
    fixed = Footprint(read=footprint.read, largest_reserved=256 * GIB, set_aside=256 * GIB)
    cause = step(
        "killed", footprint=fixed, settings=settings, denials=Denials(mapping=256 * GIB)
    ).cause
    assert "256 GB" in cause and "DOTNET_GCHeapHardLimit" in cause


def test_edmm_is_never_given_to_a_machine_without_it(monkeypatch):
    monkeypatch.setattr("exitcost.diagnosis.repairs.memory_bytes", lambda: 64 * GIB)
    assert reserving(10 * GIB, has_edmm=False).settings == {"sgx.enclave_size": "32G"}
    assert reserving(100 * GIB, has_edmm=False).kind == "memory"


def test_missing_call_is_blamed_only_if_the_failure_follows_from_it():
    denials = Denials(calls={"times", "setresuid"})
    assert step("unsupported", denials=denials) == Failure(FailureKind.EXIT, "exit code 1")
    assert "needs times" in step("exit", needed=["times"]).cause


def test_only_harmless_calls_are_mocked_and_earlier_mocks_stay():
    first = step("exit", needed=["setresuid"])
    both = mocked_calls(step("exit", needed=["utimensat"], made=first).settings)
    assert {"setresuid", "setresgid", "utimensat"} <= set(both)
    assert step("exit", needed=["utimensat", "link"]).kind == "unsupported"
    assert step("exit", needed=None, denials=Denials(calls={"setresuid"})) == first


@pytest.mark.parametrize("kind", ["libc", "attestation", "timeout", "fork", "file_times"])
def test_what_no_repair_can_mend_costs_no_further_run(kind):
    failure = Failure(FailureKind(kind), "")
    assert (
        FailedRun(failure, Footprint(), SETTINGS, pytest.fail, pytest.fail).next_step() == failure
    )


@pytest.mark.needs("strace")
@pytest.mark.parametrize(
    ("script", "exit_code", "needed"),
    [
        ("os.times(); os.symlink('a', 'b'); os.unlink('b')", 1, ["symlink"]),
        ("os.symlink('a', 'b'); os.unlink('b')", 139, []),
        ("try: os.symlink('a', 'b'); os.unlink('b')\nexcept OSError as e: warn(e)", 0, []),
    ],
    ids=["needed", "another ending", "only a warning"],
)
def test_native_run_without_a_call_tells_whether_it_is_the_cause(script, exit_code, needed):
    start = "import os, sys; warn = lambda e: print(e, file=sys.stderr)\n"
    workload = command_workload([sys.executable, "-S", "-c", start + script])
    with open_executor(workload, Options(Path("o"))) as executor:
        finder = MissingCallFinder(learn_program(executor))
        assert finder.needed_calls(Failure(FailureKind.EXIT, "", exit_code)) == needed


@pytest.mark.needs("strace", "tar")
@pytest.mark.views
@pytest.mark.parametrize(
    ("script", "needed"),
    [("tar xf a.tar; echo done", ["utimensat"]), ("ln -s in.txt link; rm -f link", [])],
    ids=["a complaint", "only a warning"],
)
def test_call_is_blamed_for_a_complaint_of_a_script_that_goes_on(script, needed):
    subprocess.run(["tar", "cf", "a.tar", write("in.txt", "x")], check=True)
    with open_executor(command_workload(["sh", "-c", script]), Options(Path("o"))) as executor:
        finder = MissingCallFinder(learn_program(executor))
        assert finder.needed_calls(Failure(FailureKind.UNSUPPORTED, "", 0)) == needed


@pytest.mark.parametrize(
    ("kind", "rpc_threads", "words"),
    [("hang", 9, "signal"), ("crash", 4, "signal"), ("hang", 4, "at least 6"), ("timeout", 9, "")],
)
def test_failure_that_only_exitless_brings_is_laid_to_it(kind, rpc_threads, words):
    settings = SETTINGS | {"sgx.insecure__rpc_thread_num": rpc_threads}
    cause = with_exitless(Failure(FailureKind(kind), ""), Footprint(threads=3), settings).cause
    assert words in cause and bool(cause) == bool(words)


def test_enclave_size_is_blamed_only_in_an_enclave_below_the_safe_one():
    late, footprint = Failure(FailureKind.TIMEOUT, "late"), Footprint(threads=2, arenas=1)
    assert "to 512M" in in_enclave(late, footprint, SETTINGS).cause
    assert in_enclave(late, footprint, SETTINGS | {"sgx.enclave_size": "512M"}) == late
    assert "enclave" not in outside_enclave(diagnosed("x: out of memory", 1)).cause
