"""Holding a run's streams and files to those of the native runs."""

import base64
import gzip
import hashlib
import io
import random
import struct
import tarfile
import tempfile
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from exitcost.comparison import STDERR, STDOUT, Expectation, Output, OutputCheck
from exitcost.core.failure_log import FailureLog
from exitcost.support.masking import Mask

SAME, NOTHING = OutputCheck(None, None, False, True), OutputCheck(None, None, False, False)


def output(stdout="", stderr="", files=None):
    folder, files = Path(tempfile.mkdtemp(dir=".")), files or {}
    for name, data in {"1": stdout, "2": stderr, **files}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    paths = {name: folder / name for name in files}
    return Output(folder / "1", folder / "2", paths, lambda name: str(folder / name))


def expect(*natives):
    first, *others = (run if isinstance(run, Output) else output(run) for run in natives)
    expectation = Expectation(first)
    for native in others:
        expectation.learn(native)
    return expectation


def judge(expectation, stdout="", files=None):
    return expectation.check(output(stdout, "Gramine is starting\n", files), merged=True)


@pytest.mark.parametrize(
    ("merged", "same"),
    [
        ("a\nwarn 1.5 s\nb\n", True),
        ("warn 22.75 s\na\nb\n", True),
        ("awarn 1.5 s\n\nb\n", True),
        ("warn a\n31 ms\nb\n", True),
        ("als: x: Function not implemented\n\nb\nwarn 1.5 s\n", True),
        ("b\na\nwarn 1.5 s\n", False),
        ("a\nwarn 1.5 s\n", False),
        ("a\nb\n", False),
        ("a\nb\nc\nwarn 1.5 s\n", False),
        ("a\nb\nwarn 1.5 s ERROR\n", False),
        ("a\nb: Function not implemented\nwarn 1.5 s\n", False),
    ],
)
def test_standard_error_is_told_from_the_output_it_was_merged_into(merged, same):
    verdict = judge(expect(output("a\nb\n", "warn 1.5 s\n")), merged)
    assert verdict.part == (None if same else STDOUT)


@pytest.mark.parametrize(
    ("first", "second", "later"),
    [
        (
            "Thu Dec 31 23:59:57 UTC 2026",
            "Thu Dec 31 23:59:58 UTC 2026",
            "Fri Jan  1 00:00:03 UTC 2027",
        ),
        ("2026-12-31T23:59:57Z", "2026-12-31T23:59:58Z", "2027-01-01T00:00:03Z"),
        ("Thu, 31 Dec 2026 23:59:57", "Thu, 31 Dec 2026 23:59:58", "Fri, 01 Jan 2027 00:00:03"),
        ("[  980 ms]", "[  975 ms]", "[12.25 s]"),
        ("0m0.003s", "0m0.004s", "1m12.100s"),
        ("1.2 GB/s", "1.3 GB/s", "987 kB/s"),
        ("1,200 ops/s", "1,300 ops/s", "87 ops/s"),
        ("took 0.0s", "took 0.0s", "took 1.4s"),
        ("sys 0.00", "sys 0.00", "sys 0.31"),
        ("pid 31207", "pid 31209", "pid 1"),
        ("job7_31207", "job7_31209", "job7_1"),
        ("0x7f3a10", "0x7f3a98", "0xbe00c0"),
        ("/tmp/tmp.aXbQzk", "/tmp/tmp.9uuP0e", "/tmp/tmp.Llmnop"),
        ("q+Zx/81A", "u7Hs0pLw", "/kk2+b+c"),
    ],
)
def test_only_the_varying_part_of_a_line_is_excused(first, second, later):
    expectation = expect(*(f"result=42 at {value}\nend\n" for value in (first, second)))
    assert judge(expectation, f"result=42 at {later}\nend\n") == SAME
    for wrong in ("41 at {}\n", "42 at {} ERROR\n", "42 at {}\nERROR\n"):
        assert judge(expectation, f"result={wrong.format(later)}end\n").part == STDOUT
    assert judge(expectation, f"result=42 at {later}\n").part == STDOUT


def test_a_steady_number_is_not_excused_by_a_like_line():
    assert judge(expect("42\n1735\n", "42\n1736\n"), "41\n1739\n").quotes == [
        ("expected", b"42\n"),
        ("     got", b"41\n"),
    ]


def test_a_value_that_varies_in_most_lines_may_be_equal_by_chance():
    def table(seed, last=99):
        pick = random.Random(seed).randrange
        return "".join(f"row {n} cycles {pick(3)}\n" for n in (*range(99), last))

    expectation = expect(table(1), table(2))
    assert judge(expectation, table(3)) == SAME
    assert "line 100" in judge(expectation, table(3, last=7)).difference


def test_a_steady_duration_is_compared_with_a_hint():
    assert "on standard error" in judge(expect("lap 4.25 s\n"), "lap 9.5 s\n").difference


@pytest.mark.parametrize("make", [bytes, base64.b64encode, base64.encodebytes, bytes.hex])
@pytest.mark.parametrize("size", [18, 3000])
def test_random_output_is_not_compared(make, size):
    for seed in range(25):
        data = random.Random(seed).randbytes
        assert judge(expect(*(make(data(size)) for _ in range(3))), make(data(size))) == NOTHING


def test_a_bare_time_compares_nothing_but_an_error_still_shows():
    expectation = expect("12:00:00\n", "12:00:01\n")
    assert (judge(expectation, "12:01:07\n"), expectation.varying) == (NOTHING, [STDOUT])
    assert judge(expectation, "12:01:07\nERROR\n").quotes[-1][1] == b"ERROR\n"
    assert judge(expectation, "ERROR\n").part == STDOUT
    assert judge(expect("")) == NOTHING


def test_separate_standard_error_is_compared_but_for_its_numbers():
    expectation = expect(output("", "read 5 files\n"))
    assert expectation.check(output("", "read 61 files\n"), merged=False) == SAME
    assert expectation.check(output("", "lost 5 files\n"), merged=False).part == STDERR


def test_another_order_is_named_unless_worse_follows():
    expectation = expect(output("a\nb\nc\n", "note\n", {"f": "1"}))
    verdict = judge(expectation, "c\nanote\n\nb\n", {"f": "1"})
    assert verdict.only_order and "lists folders in another order" in verdict.difference
    assert not judge(expectation, "c\na\na\nnote\n", {"f": "1"}).only_order
    assert judge(expectation, "c\na\nb\nnote\n", {"f": "2"}).part == "f"


@pytest.mark.parametrize("stamp", ["", "12:00:0{} "])
def test_order_that_varies_natively_is_excused(stamp):
    def lines(second, workers):
        return "".join(f"{stamp.format(second)}worker {n} done\n" for n in workers)

    expectation = expect(lines(0, "1234"), lines(1, "2134"))
    assert judge(expectation, lines(5, "4321")) == SAME
    assert b"worker 3" in judge(expectation, lines(5, "421")).quotes[0][1]
    assert all(judge(expectation, lines(5, wrong)).part for wrong in ("4325", "4322", "43211"))


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_progress_lines_may_be_any_number(stream):
    def lines(count, last="sum ok"):
        return "start\n" + "".join(f"at {n}%, 0 lost\n" for n in range(count)) + f"{last}\n"

    expectation = expect(*(output(**{stream: lines(count)}) for count in (2, 3)))
    assert judge(expectation, lines(40)) == SAME
    assert judge(expectation, lines(40, "sum bad")).part == STDOUT
    changed = judge(expectation, lines(4).replace("0 lost", "1 lost"))
    assert (changed == SAME) == (stream == "stderr")


def test_generated_names_are_paired_and_their_contents_compared():
    def files(run, last="B"):
        return {f"out-{run}.txt": "x", f"run{run}/a": "A", f"run{run}/b": last}

    expectation = expect(output(files=files(1735)), output(files=files(1736)))
    assert judge(expectation, files=files(1801)) == SAME
    wrong = judge(expectation, files=files(1801, "C"))
    assert wrong.difference.startswith("run1801/b, line 1 differs")
    assert judge(expectation, files=files(1801) | {"core": ""}).part == "core"
    assert judge(expectation).difference == "out-1735.txt was not written"
    assert judge(expect(output(files={"a-1": ""})), files={"a-2": ""}).part == "a-1"


def test_a_file_that_some_native_runs_lack_is_optional():
    expectation = expect(output("x", files={"lock": ""}), output("x"))
    assert (judge(expectation, "x"), expectation.varying) == (SAME, ["lock"])


def tar(data, mtime):
    buffer, member = io.BytesIO(), tarfile.TarInfo("member")
    member.size, member.mtime = len(data), mtime
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


@pytest.mark.parametrize("pack", [tar, gzip.compress])
def test_a_time_in_a_binary_header_is_excused(pack):
    first, second, later = (pack(b"data", mtime=1_800_000_000 + t) for t in (0, 1, 70_000))
    expectation = expect(*(output(d, "packed 1\n", {"f": d}) for d in (first, second)))
    merged = later[:15] + b"packed 1\n" + later[15:]
    assert judge(expectation, merged, {"f": later}) == SAME
    wrong = judge(expectation, merged, {"f": pack(b"dbta", mtime=1_800_000_002)})
    assert wrong.difference.startswith("f, byte ")


def rsf(header, payload):
    return {"x.rsf": f'{header}\n\tin="data@"\n', "data@": payload}


def test_rsf_history_is_ignored_but_axes_and_payload_are_not():
    data = struct.pack("<2f", 1, 2)
    expectation = expect(output(files=rsf("sfspike Monday\n n1=5 d1=0.004\nsfput\n n1=2", data)))
    assert judge(expectation, files=rsf('n1=2 d1=0.004 label1="n1=9 x"', data)) == SAME
    packed = b'n1=2 d1=0.004 in="stdin"\n\x0c\x0c\x04' + data
    assert judge(expectation, files={"x.rsf": packed}) == SAME
    axes = judge(expectation, files=rsf("n1=2 d1=0.008", data))
    assert axes.difference == "x.rsf, d1 differs" and axes.quotes[-1][1] == b"0.008"
    assert judge(expectation, files=rsf("n1=2 d1=0.004", data[::-1])).part == "x.rsf"


@pytest.mark.parametrize(
    ("header", "problem"), [("n1=3", "8 bytes where"), ("", "no n1"), ("n1=x", "not a number")]
)
def test_rsf_that_contradicts_itself(header, problem):
    good, bad = (rsf(text, bytes(8)) for text in ("n1=2", header))
    assert problem in expect(output(files=bad)).broken
    assert problem in judge(expect(output(files=good)), files=bad).difference


def test_a_difference_gives_sizes_and_hashes_and_its_excerpt_is_short_and_printable():
    verdict = judge(expect(b"x" * 900 + b"a\n"), b"x" * 900 + b"\x1b\xff" + b"y" * 900)
    sha256 = hashlib.sha256(b"x" * 900 + b"a\n").hexdigest()[:8]
    assert verdict.difference.startswith("standard output, line 1 differs (1,802 bytes with ")
    assert verdict.difference.endswith(f"natively 902 bytes with SHA-256 {sha256})")
    got = FailureLog.of(verdict.quotes, [], Mask({})).excerpt.splitlines()[1]
    assert got.isprintable() and len(got) < 230 and r"x\x1b\xffy" in got


@pytest.mark.parametrize("unit", [b"1234567\n", b"word, ", b"x"])
def test_large_output_is_streamed(unit):
    body = unit * (12_000_000 // len(unit))
    natives = [output(b"%d " % pid + body, "half way: 1 s\n") for pid in (998, 999)]
    merged = b"998 " + body[:5_000_003] + b"half way: 20 s\n" + body[5_000_003:]
    right, wrong = output(merged), output(merged[:-9] + b"?" + merged[-8:])
    tracemalloc.start()
    expectation = expect(*natives)
    parts = [expectation.check(run, merged=True).part for run in (right, wrong)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert parts == [None, STDOUT] and peak < 6_000_000


def weave(rng, one, two):
    order = rng.sample([0] * len(one) + [1] * len(two), len(one) + len(two))
    sources = iter(one), iter(two)
    return "".join(next(sources[side]) for side in order)


@given(st.text("abc \n", max_size=25), st.text("abx.\n", max_size=25), st.integers())
def test_any_interleaving_of_bytes_passes(stdout, stderr, seed):
    merged = weave(random.Random(seed), stdout, stderr)
    assert judge(expect(output(stdout, stderr)), merged).difference is None


WORDS = st.lists(st.sampled_from(["sum", "ok", "7", "42", "x=1", "3.5"]), min_size=1, max_size=4)
LINES = st.lists(st.tuples(st.booleans(), WORDS.map(" ".join)), min_size=1, max_size=6)


def stamped(lines, clock):
    return [f"[{clock}] " * has_time + f"{text}\n" for has_time, text in lines]


def two_runs(out, err):
    runs = ([stamped(lines, clock) for lines in (out, err)] for clock in ("9:59:58", "9:59:59"))
    return expect(*(output(*map("".join, run)) for run in runs))


@given(LINES, LINES, st.integers())
def test_messages_may_cut_into_varying_output_anywhere(out, err, seed):
    stdout, stderr = "".join(stamped(out, "10:00:04")), stamped(err, "10:00:05")
    assert judge(two_runs(out, err), weave(random.Random(seed), stdout, stderr)) == SAME


@given(LINES, st.integers(), st.sampled_from(["9", "z", "", "!!"]))
def test_any_change_to_a_steady_part_is_caught(out, seed, replacement):
    rng, err = random.Random(seed), [(True, "note")]
    expectation, row = two_runs(out, err), rng.randrange(len(out))
    has_time, text = out[row]
    at = rng.randrange(len(text))
    out[row] = has_time, text[:at] + replacement + text[at + 1 :]
    assert judge(expectation, weave(rng, *(stamped(s, "10:00:04") for s in (out, err)))).part


def test_random_digits_are_not_compared_but_a_result_among_times_is():
    def digits(seed):
        return "".join(f"{n}\n" for n in random.Random(seed).choices(range(10), k=500))

    def times(start, result):
        return f"{result}\n" + "".join(f"{start + n}\n" for n in range(20))

    assert judge(expect(digits(1), digits(2)), digits(3)) == NOTHING
    assert judge(expect(times(1000, 42), times(2000, 42)), times(3000, 41)).part == STDOUT


def test_a_log_that_goes_to_both_streams_passes():
    def log(second):
        return [f"12:00:0{second} item {n}\n" for n in range(300)]

    expectation = expect(*(output("".join(log(s)), "".join(log(s))) for s in (0, 1)))
    assert judge(expectation, "".join(line * 2 for line in log(4))) == SAME


def test_a_hex_dump_of_random_bytes_raises_no_alarm():
    for rng in map(random.Random, range(50)):
        *natives, later = (
            "".join(f" {rng.randbytes(16).hex(' ')}\n" for _ in range(20)) for _ in range(4)
        )
        assert judge(expect(*natives), later) == NOTHING
