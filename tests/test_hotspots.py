"""From a recorded run to names, advice and a breakdown, without Gramine."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from exitcost.advice.rules import advise_on_profile
from exitcost.analysis.hotspots import file_of, function_names, function_of, hotspots
from exitcost.analysis.sampled import sampled_parts
from exitcost.cli import cli
from exitcost.core.attribution import Attribution, CallSite, Frame, Origin, Work
from exitcost.core.profile_summary import Profiled
from exitcost.core.terms import Evidence
from exitcost.core.usage import Cpu, Usage
from exitcost.model.costs import Part
from exitcost.profiling.patterns import summarise_profile
from exitcost.profiling.stacks.names import Symbols, work_of
from exitcost.profiling.stacks.python import interpreters, line_at
from exitcost.tracing.footprint import FileUse
from helpers import exitcost, write
from records import template

MAIN = Frame("main", "/bin/tool", Origin.PROGRAM)
WRITE = Frame("write", "/lib/libc.so.6", Origin.RUNTIME)


def gramine(*names):
    return tuple(Frame(name, "/lib/libsysdb.so", Origin.GRAMINE) for name in names)


def site(syscall, file, calls, time_s, work=Work.TRANSITIONS, frames=(MAIN, WRITE)):
    return CallSite("tool", frames, work, syscall, file, calls, calls, time_s)


def advice_for(*sites, uses=None):
    run = Attribution(Evidence.EMULATED, sites, 2, None)
    digest = summarise_profile(run, uses or {})
    configuration = template("sgx") | {"facts": {}, "startup_s": None}
    done = Profiled("tool", "emulated", "/w", run, digest, {}, configuration)
    return {each.id: each for each in advise_on_profile(done, 2) if each.id != "largest_cost"}


@pytest.mark.parametrize(
    ("frames", "name"),
    [
        ((MAIN, WRITE, *gramine("ocall_write")), "main"),
        ((Frame("load", "/w/app.py", Origin.PROGRAM, 4), MAIN, WRITE), "load (app.py:4)"),
        ((Frame("_dl_start", "/lib/ld-linux.so.2", Origin.RUNTIME),), "(the dynamic linker)"),
        (gramine("libos_init", "receive_checkpoint_and_restore"), "(Gramine itself: fork)"),
    ],
)
def test_a_function_is_the_nearest_of_the_programs_own(frames, name):
    assert function_of(site("write", None, 1, 1, frames=frames)) == name


def test_lists_add_up_and_tell_namesakes_apart():
    other = (Frame("main", "/bin/other", Origin.PROGRAM),)
    sites = [site("futex", None, 3, 9), site("read", "/w/in", 5, 1, frames=other)]
    assert [(e.name, e.eexit) for e in hotspots(sites, file_of)] == [
        ("/w/in", 5),
        ("(no file: futex)", 3),
    ]
    names = [each.name for each in hotspots(sites, function_names(sites))]
    assert names == ["main in other", "main in tool"]


@pytest.mark.parametrize(
    ("names", "work"),
    [
        ((), Work.PROGRAM),
        (("libos_syscall_read", "memcpy"), Work.LIBRARY_OS),
        (("libos_syscall_openat", "load_trusted_file", "mbedtls_sha256_update"), Work.HASHING),
        (("pf_write", "mbedtls_sha256_update"), Work.ENCRYPTION),
        (("create_process_and_send_checkpoint", "_PalStreamSecureWrite"), Work.FORK),
        (("pipe_write", "_PalStreamSecureWrite", "mbedtls_gcm_update"), Work.PIPES),
        (("pal_linux_main", "toml_parse"), Work.MANIFEST),
    ],
)
def test_a_sample_goes_by_the_outermost_purpose(names, work):
    assert work_of((MAIN, *gramine(*names))) == work


def test_advice_names_the_file_the_function_and_the_saving():
    found = advice_for(
        site("openat", "/w/config.json", 6000, 0.4),
        site("read", "/w/config.json", 6000, 0.1, Work.HASHING),
        site("write", "/w/app.log", 4000, 0.2),
        site("write", "/w/large", 4000, 0.5),
        uses={"/w/large": FileUse(writes=4000, written_bytes=4000 << 20)},
    )
    assert set(found) == {"reopened_file", "small_writes"}
    reopened = found["reopened_file"]
    assert reopened.sign == "config.json is opened 6,000 times, from main in tool: 60% of the exits"
    assert "about 500 ms, or 25% of the time." in reopened.action
    assert found["small_writes"].sign.startswith("app.log is written to 4,000 times")


def test_a_socket_needs_one_answer_for_each_message():
    port = "sockets on port 80"
    asked = site("recvfrom", port, 1000, 0.5)
    assert not advice_for(asked, site("sendto", port, 1000, 0.5))
    assert "about 750 ms" in advice_for(asked, site("sendto", port, 4000, 1))["small_writes"].action


def test_sendfile_a_long_hash_and_a_frequent_call_promise_no_more_than_their_time():
    found = advice_for(
        site("sendfile", "/w/page", 0, 0.2)._replace(eexit=900),
        site("sendfile", "sockets on port 80", 900, 0.2),
        site("openat", "/w/model.bin", 1, 0.6, Work.HASHING),
        site("sched_yield", None, 5000, 0.3),
        site("epoll_wait", None, 5000, 0.3),
    )
    assert {name: each.sign.split(",")[0] for name, each in found.items()} == {
        "hashed_file": "model.bin is hashed for main in tool",
        "sendfile": "page goes through sendfile 900 times",
        "frequent_call": "sched_yield is called 5",
    }
    assert all("at most" in each.action for each in found.values())
    assert [each.saving_s for each in found.values()] == pytest.approx([0.4, 0.3, 0.6])


def native_run(user, kernel=0, wall_s=1, requests=1):
    return Usage(wall_s=wall_s, program=Cpu(user=user, kernel=kernel), requests=requests)


def test_only_time_beyond_the_native_is_a_cost_and_waiting_stays_unexplained():
    seconds = {Work.PROGRAM: 1.1, Work.HOST_CALLS: 0.4, Work.HASHING: 0.5}
    parts = {p: s for p, s in sampled_parts(seconds, 2.5, 1, native_run(0.8, 0.2)).items() if s}
    assert parts == pytest.approx(
        {"native": 1, "program": 0.3, "library_os": 0.2, "files": 0.5, "unexplained": 0.5}
    )


def test_work_that_fills_a_servers_idle_time_is_shrunk_to_fit():
    parts = sampled_parts({Work.TRANSITIONS: 4}, 11, 10, native_run(0.1, requests=100))
    assert (parts[Part.TRANSITIONS], parts[Part.UNEXPLAINED]) == (1, 0)


@given(
    st.dictionaries(st.sampled_from(Work), st.floats(0, 10)),
    st.floats(0.01, 50),
    st.floats(0.01, 50),
    st.floats(0, 4),
)
def test_parts_add_up_and_only_the_rest_can_be_negative(seconds, cost_s, native_s, user):
    parts = sampled_parts(seconds, cost_s, native_s, native_run(user, 0.1))
    assert sum(parts.values()) == pytest.approx(cost_s)
    assert all(each >= 0 for part, each in parts.items() if part != Part.UNEXPLAINED)


@given(st.lists(st.integers(1, 400), min_size=1, max_size=20))
def test_lines_of_bytecode_are_those_that_python_gives(gaps):
    code = compile("".join("\n" * gap + f"x = f({gap})" for gap in gaps), "app.py", "exec")
    for start, _, line in code.co_lines():
        assert not line or line_at(code.co_linetable, code.co_firstlineno, start) == line


def test_python_3_10s_lines_and_an_unknown_python():
    table = bytes([4, 1, 6, 128, 2, 3])
    assert [line_at(table, 7 | 1 << 31, offset) for offset in (0, 2, 10)] == [8, 8, 11]
    described, notes = interpreters(["/nowhere/python3.8"])
    assert not any(described)
    assert notes[0].startswith("Python 3.8 shows its C functions only")


@pytest.mark.needs("g++", "c++filt")
def test_cxx_names_are_readable_and_a_damaged_file_has_offsets():
    write("lib.cc", "namespace seismic { int stack(int n) { return n + 1; } }")
    subprocess.run(["g++", "-shared", "-fPIC", "lib.cc", "-o", "lib.so"], check=True)
    listing = subprocess.run(["nm", "lib.so"], capture_output=True, text=True, check=True).stdout
    address = next(int(line[:16], 16) for line in listing.splitlines() if "seismic" in line)
    assert Symbols().frame("lib.so", address + 1).name == "seismic::stack"
    with open("lib.so", "r+b") as library:
        library.truncate(700)
    assert str(Symbols().frame("lib.so", address)) == f"lib.so+{address:#x}"


def test_help_lists_every_command_once_with_the_everyday_ones_first():
    lines = exitcost("--help").stdout.split("Everyday:")[1].splitlines()
    listed = [line.split()[0] for line in lines if line[:2] == "  " and line[2] != " "]
    assert listed[:3] == ["run", "profile", "tune"]
    assert sorted(listed) == sorted(name for name, each in cli.commands.items() if not each.hidden)
