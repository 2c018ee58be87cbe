"""Sizes, RSF headers, traces and hyperfine's JSON. `--hypothesis-profile fuzz` digs deeper."""

import contextlib
import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from exitcost import ExitcostError
from exitcost.comparison.rsf import BadRsf, parse_header
from exitcost.diagnosis.denials import read_denials
from exitcost.host.hyperfine import Timing, parse_export
from exitcost.support.sizes import GIB, MIB, format_size, parse_size, power_of_two
from exitcost.tracing.observer import Observer
from exitcost.tracing.strace import Call, parse_calls, path_arguments


@pytest.mark.parametrize(
    "text", ["1G", "1g", "1GB", "1 GiB", "1024m", " 1073741824 ", "1.0G", "1\u00a0gb"]
)
def test_sizes_as_people_write_them(text):
    assert parse_size(text) == GIB


@pytest.mark.parametrize(
    "text", ["", "G", "-1G", "1X", "1,5G", "0.3", "1e9", "\u0661G", "9" * 5000]
)
def test_what_is_no_size_is_refused(text):
    with pytest.raises(ExitcostError, match="not a size"):
        parse_size(text)


@given(st.integers(0, 2**50))
def test_sizes_round_trip(size):
    assert parse_size(format_size(size)) == size
    assert power_of_two(size) >= size and (size < 2 or power_of_two(size) < 2 * size)


@given(st.text("0123456789.kKmMgGiIbB \u212a-"))
def test_any_text_is_a_size_or_refused(text):
    with contextlib.suppress(ExitcostError):
        assert parse_size(text) >= 0


@given(
    st.lists(
        st.sampled_from([b"n1=", b"n2=", b"esize=", b'"', b" ", b"4", b"-", b"\x0c\x0c\x04"])
        | st.binary(max_size=4)
    )
)
def test_any_rsf_header_has_a_size_or_is_refused(pieces):
    with contextlib.suppress(BadRsf):
        assert parse_header(b"".join(pieces)).payload_size() >= 0


def test_interleaved_calls_are_joined():
    lines = [
        "10 [00007f01] read(3</a\\76b>,  <unfinished ...>",
        '11 [00007f02] openat(AT_FDCWD</w>, "x) = 5", O_RDONLY) = -1 ENOENT (No such file)',
        '10 [00007f01] <... read resumed>""..., 9) = 9',
        "10 [????????] --- SIGSEGV {si_signo=SIGSEGV} ---",
        "10 [00007f01] exit_group(0)   = ?",
    ]
    assert [(c.tid, c.name, c.result) for c in parse_calls(lines)] == [
        (11, "openat", -1),
        (10, "read", 9),
        (10, "SIGSEGV", None),
        (10, "exit_group", None),
    ]


@given(st.binary(min_size=1))
def test_any_path_survives_straces_quoting(name):
    quoted = "".join(chr(b) if 32 <= b < 127 and b not in b'"\\<>' else f"\\{b:03o}" for b in name)
    assert path_arguments(f'3</{quoted}>, "{quoted}", 0') == [
        (os.fsdecode(b"/" + name), os.fsdecode(name))
    ]


NAMES = (
    "openat read write mmap munmap mremap brk clone vfork execve chdir fchdir exit "
    "rename unlink futex mkdir"
)
PIECES = [
    '"/no/a"',
    '"b\\0"',
    "3</no/c>",
    "4<pipe:[1]>",
    ", ",
    "NULL",
    "0x7f0000",
    "4096",
    "\\",
    '"',
    "<",
    "CLONE_THREAD",
    "O_CREAT",
    "O_EXCL",
    "PROT_EXEC",
    "\u00b2",
]
LINES = st.builds(
    "{} [7f00] {}{}{}".format,
    st.integers(1, 3),
    st.builds(
        str.format, st.sampled_from(["{}(", "<... {} resumed>"]), st.sampled_from(NAMES.split())
    ),
    st.lists(st.sampled_from(PIECES), max_size=6).map("".join),
    st.sampled_from(
        [") = 2", ") = 0", ") = -1 EIO", ") = 0x7f0000", ") = ?", " <unfinished ...>", ""]
    ),
)


@given(st.lists(LINES | st.text(max_size=20), max_size=12))
def test_any_trace_gives_a_footprint(lines):
    observer = Observer("/no")
    for call in parse_calls(lines):
        observer.feed(call)
    footprint = observer.finish()
    assert footprint.whole.calls.total() <= len(lines)
    assert footprint.threads >= 1 and footprint.memory >= 0


def test_memory_is_the_peak_of_what_is_mapped():
    observer, arena = Observer("/"), 0x7F0000000000
    for name, arguments, result in [
        ("mmap", f"NULL, {128 * MIB}, PROT_NONE, MAP_NORESERVE, -1, 0", arena),
        ("munmap", f"{arena + 64 * MIB:#x}, {64 * MIB}", 0),
        ("mmap", f"NULL, {8 * MIB}, PROT_NONE, MAP_STACK, -1, 0", 0x7E0000000000),
        ("mmap", f"NULL, {100 * MIB}, PROT_READ, MAP_PRIVATE, -1, 0", 0x7D0000000000),
        ("munmap", f"0x7d0000000000, {100 * MIB}", 0),
    ]:
        observer.feed(Call(1, arena, name, arguments, result))
    assert (observer.footprint.memory, observer.footprint.reserved) == (165 * MIB, 64 * MIB)


def test_denials_come_with_whole_paths():
    log = [
        '[P1:T1:a] trace: ---- openat(AT_FDCWD, "in/x", O_RDONLY, 0000) ...',
        '[P1:T2:a] trace: ---- openat(AT_FDCWD, "/o/y", O_WRONLY|O_CREAT, 0600) ...',
        "[P1:T1:a] trace: ---- return from openat(...) = -13\n",
        "[P1:T2:a] trace: ---- return from openat(...) = -13\n",
        '[P1:T1:a] trace: ---- openat(AT_FDCWD, "/fine", O_RDONLY, 0000) = 0x3',
    ]
    denials = read_denials(log, Path("/w"))
    assert (denials.read, denials.written) == ({"/w/in/x"}, {"/o/y"})


def test_hyperfine_json_of_each_version():
    old = {"results": [{"times": [0.5], "user": 0.25, "system": 0.125, "exit_codes": [3]}]}
    values = {"time_wall_clock": 0.5, "time_user": 0.25, "time_system": 0.125}
    run = {name: {"value": value, "unit": "second"} for name, value in values.items()}
    new = {"schema_version": 2, "results": [{"measurements": [run | {"exit_code": 3}]}]}
    assert parse_export(json.dumps(old)) == parse_export(json.dumps(new)) == Timing(0.5, 0.375, 3)
    assert parse_export("") is None
    with pytest.raises(ExitcostError, match="schema 3"):
        parse_export(json.dumps(new | {"schema_version": 3}))
