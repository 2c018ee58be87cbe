"""Sizes and limits from real traces, and telling a hang from slow work. None needs Gramine."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from exitcost.core.failure import Failure, FailureKind
from exitcost.core.settings import ENCLAVE_SIZE, Settings
from exitcost.diagnosis.settings import in_enclave
from exitcost.diagnosis.signs import failure_of
from exitcost.execution.command import Launch, run_command
from exitcost.manifests.derived import DerivedManifest
from exitcost.manifests.sizing import file_limit, memory_needed, safe_size, stack_hazard
from exitcost.support.sizes import GIB, MIB
from exitcost.tracing.footprint import Footprint
from exitcost.tracing.observer import read_trace
from exitcost.tracing.strace import strace_command
from exitcost.workloads.catalog import command_workload
from exitcost.workloads.staging import StagedWorkload
from helpers import exitcost, rows_by_mode, write

pytestmark = pytest.mark.needs("strace")
THREADS = """
import sys, threading
together = threading.Barrier(n := int(sys.argv[1]))
for _ in range(n): threading.Thread(target=lambda: (bytes(9000), together.wait())).start()
"""


def traced(script, *arguments):
    argv = [*strace_command(Path("trace")), sys.executable, "-S", "-c", script, *arguments]
    subprocess.run(argv, check=True, env={})
    return read_trace(Path("trace"), Path.cwd())


@pytest.mark.parametrize(("threads", "size"), [(1, 512 * MIB), (9, GIB)])
def test_each_arena_finds_its_gap_wherever_the_libraries_lie(threads, size, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 4)
    footprint = traced(THREADS, str(threads))
    assert (footprint.arenas, safe_size(footprint)) == (threads, size)
    assert safe_size(footprint, one_arena=True) <= 128 * MIB


def test_malloc_is_held_to_the_arenas_that_were_seen():
    staged = StagedWorkload(command_workload(["/bin/true"]), Path.cwd(), {"PATH": "/bin"})
    source = DerivedManifest(staged, traced(THREADS, "1"), None)
    assert tomllib.loads(source.text(source.defaults()))["loader"]["env"]["MALLOC_ARENA_MAX"] == "2"


def test_what_threads_keep_in_their_arenas_is_counted():
    script = THREADS.replace("bytes(9000)", "[bytes(9000) for _ in range(5000)]")
    assert memory_needed(traced(script, "2")) > 90 * MIB


def test_estimate_warns_of_a_reservation_that_no_enclave_can_hold():
    script = "syscall(9, 0, 2 << 40, 0, 0x4022, -1, 0)"
    (row,) = rows_by_mode("--sgx", "estimate", "--mode", "sgx", "--", "perl", "-e", script).values()
    assert "more addresses than any enclave" in " ".join(row["warnings"])


def test_room_that_is_only_set_aside_must_fit_in_one_piece_too():
    room = 200 * MIB
    assert safe_size(Footprint(set_aside=room, largest_reserved=room)) == 512 * MIB


@pytest.mark.parametrize(
    ("heap_gb", "host_gb", "size_gb"), [(2, 24, 8), (3, 24, 8), (2, 8, 4), (6, 24, 4), (10, 24, 4)]
)
def test_fixed_heap_that_would_fit_only_by_luck_gets_its_room(
    monkeypatch, heap_gb, host_gb, size_gb
):
    monkeypatch.setattr("exitcost.manifests.sizing.memory_bytes", lambda: host_gb << 30)
    footprint = Footprint(set_aside=(heap_gb + 1) << 30, largest_reserved=heap_gb << 30)
    assert safe_size(footprint) == size_gb << 30


def program_with_table(linking):
    write("table.c", "char table[16 << 20]; int main(void) { return table[9]; }")
    subprocess.run(["cc", "-fPIE", linking, "table.c", "-o", "table"], check=True)
    return "./table"


@pytest.mark.parametrize(("linking", "size"), [("-pie", 64), ("-no-pie", 256), ("-static", 256)])
def test_program_at_a_fixed_address_lies_below_the_lowest_stack(linking, size):
    subprocess.run([*strace_command(Path("trace")), program_with_table(linking)], check=True)
    assert safe_size(read_trace(Path("trace"), Path.cwd())) == size * MIB


def test_size_that_starts_only_by_luck_is_named_whether_it_fails_or_not():
    options = ("--sgx", "estimate", "--mode", "sgx", "--enclave-size", "64M")
    (row,) = rows_by_mode(*options, "--", program_with_table("-no-pie")).values()
    assert "Below 256M, Gramine at times puts the stack" in " ".join(row["warnings"])
    footprint, fault = Footprint(fixed_end=20 * MIB), Failure(FailureKind.EXINFO, "a fault")
    assert "Below 256M" in in_enclave(fault, footprint, Settings({ENCLAVE_SIZE: "64M"})).cause
    assert in_enclave(fault, footprint, Settings({ENCLAVE_SIZE: "256M"})) == fault


@pytest.mark.parametrize("kind", [(), ("--production",)], ids=["template", "production"])
def test_manifest_whose_size_starts_only_by_luck_says_so(kind, no_gramine):
    options = ("--enclave-size", "64M", "-o", "made", *kind)
    done = exitcost("manifest", *options, "--", program_with_table("-no-pie"), env=no_gramine)
    assert done.stderr.count("Below 256M, Gramine at times puts the stack") == 1
    assert not stack_hazard(Footprint(fixed_end=20 * MIB), 256 * MIB)


@pytest.mark.parametrize(("files", "limit"), [(100, None), (950, 2048)])
def test_file_limit_follows_the_files_that_are_open_at_once(files, limit):
    script = f"for _ in range(3): len([open('/dev/null') for _ in range({files})])"
    assert file_limit(traced(script)) == limit


@pytest.mark.parametrize(
    ("script", "words"),
    [("sleep 60", "it hangs: all its threads slept"), ("while :; do :; done", "hangs or crawls")],
)
def test_sleep_is_a_hang_and_work_is_not(script, words):
    launch = Launch(["/bin/sh", "-c", script], {}, 3.5, patience_s=1)
    assert words in failure_of(run_command(launch, Path(), Path()), None).cause
