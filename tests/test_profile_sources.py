"""Profiles from a native trace, from Gramine's sgx.profile and from perf, with known culprits."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exitcost.errors import ExitcostError
from exitcost.profiling.perf import perf_command, perf_problem
from exitcost.profiling.stacks.names import Symbols
from exitcost.profiling.stacks.perf_data import Sample, read_events
from exitcost.profiling.stacks.perf_samples import SampleReader
from helpers import ROOT, answer, refusal, write

needs_perf = pytest.mark.skipif(bool(perf_problem()), reason=str(perf_problem()))
LISTS = ("by_process", "by_file", "by_function")
SYMBOLS = Symbols()
REOPENS = """\
def settings():
    with open("config.json") as stream:
        return stream.read()
print(sum(len(settings()) for _ in range(1500)))
"""


def build(name, *flags):
    source = ROOT / "tests" / "programs" / "scribbler.c"
    subprocess.run(["cc", "-O2", "-pthread", *flags, source, "-o", name], check=True)


def profile(*arguments, **options):
    return answer("profile", "--out", "out", *arguments, **options)


def exits(found, kind):
    return {each["name"]: each["eexit"] for each in found[kind]}


def slowest_function(found):
    named = (each for each in found["by_function"] if not each["name"].startswith("("))
    return max(named, key=lambda each: each["time_s"])["name"]


def test_estimated_exits_have_owners_and_add_up_to_the_estimate(no_gramine):
    build("culprit")
    command = ["--", "./culprit", "3000", "1"]
    found = profile(*command, env=no_gramine)
    row = answer("estimate", "--runs", "1", *command, env=no_gramine)["results"][-1]
    assert found["evidence"] == "estimated"
    assert found["eexit"] == pytest.approx(row["eexit"], abs=5)
    for kind in LISTS:
        assert sum(exits(found, kind).values()) == found["eexit"]
        assert sum(each["time_s"] for each in found[kind]) == pytest.approx(found["time_s"])
    assert 3000 <= exits(found, "by_function")["scribble"] < 3020
    assert 3000 <= exits(found, "by_file")[os.path.realpath("scribbles.log")] < 3020
    assert exits(found, "by_function")["main"] > 30  # it starts the thread


@pytest.mark.needs("python3")
def test_estimate_tells_apart_the_stages_of_a_pipeline_at_the_same_addresses():
    build("one", "-static")
    build("two", "-no-pie", "-Dscribble=scrawl")
    write("config.json", "{}")
    write("app.py", REOPENS)
    script = (
        "#!/bin/sh\n"
        + "./one 2000 17 >a & ./two 1000 17 >b & /usr/bin/python3 -S app.py >c; wait\n"
    )
    found = profile("--sgx", "estimate", "--", f"./{write('flow.sh', script, 0o755)}")
    functions, stages = exits(found, "by_function"), found["by_process"]
    assert (functions["scribble"] // 100, functions["scrawl"] // 100) == (20, 10)
    assert functions["settings (app.py:2)"] >= 3 * 1500 <= 3 * functions["settings (app.py:3)"]
    names = {"./flow.sh", "./one 2000 17", "./two 1000 17", "/usr/bin/python3 -S app.py"}
    assert {stage["name"] for stage in stages if stage["native_s"]} == names and len(stages) == 4


@pytest.mark.gramine
@pytest.mark.debug_gramine
def test_gramines_own_samples_fill_the_same_tables():
    build("culprit")
    write("sgx-perf-1-1.data", "the user's own")
    debug = ["--sgx", "rehearsal", "--debug-gramine", os.environ["EXITCOST_TEST_DEBUG_GRAMINE"]]
    found = profile(*debug, "--", "./culprit", "2000", "200000000")
    assert (found["evidence"], slowest_function(found)) == ("emulated", "ponder")
    assert sum(exits(found, "by_process").values()) == pytest.approx(found["eexit"], rel=0.02)
    assert 2000 <= exits(found, "by_syscall")["write"] < 2020
    assert [path.read_text() for path in Path().glob("sgx-perf*")] == ["the user's own"]


@pytest.mark.gramine
def test_hardware_without_a_debug_build_says_what_to_give():
    assert "--debug-gramine" in refusal("profile", "--sgx", "rehearsal", "--", "true")


@needs_perf
@pytest.mark.gramine
def test_perf_names_the_programs_code_natively_and_under_gramine_direct():
    build("culprit")
    found = profile("--sgx", "estimate", "--perf", "--", "./culprit", "100", "200000000")["perf"]
    assert {mode: slowest_function(each) for mode, each in found.items()} == {
        "native": "ponder",
        "direct": "ponder",
    }
    assert "hashing" in exits(found["direct"], "by_work")
    for each in found.values():
        assert "no SGX" in each["basis"] and "no SGX" in Path(each["flamegraph"]).read_text()


def test_perf_that_is_absent_or_forbidden_is_said_at_once(path_without):
    env = path_without("perf")
    assert "linux-perf" in refusal("profile", "--perf", "--", "touch", "ran", env=env)
    write(
        f"{env['PATH']}/perf",
        "#!/bin/sh\necho perf_event_paranoid setting is 4 >&2; exit 255",
        0o755,
    )
    assert "forbids it" in refusal("profile", "--perf", "--", "touch", "ran", env=env)
    assert not Path("ran").exists()


@pytest.fixture(scope="module")
def perf_data(tmp_path_factory):
    path = tmp_path_factory.mktemp("perf") / "data"
    script = "i=0; while [ $i -lt 20000 ]; do i=$((i+1)); done"
    subprocess.run([*perf_command(path, 199), "sh", "-c", script], check=True)
    return path


@needs_perf
def test_perf_data_has_the_samples_that_perf_itself_finds(perf_data):
    argv = ["perf", "script", "--ns", "-G", "-F", "time", "-i", perf_data]
    listing = subprocess.run(argv, capture_output=True, text=True, check=True).stdout
    theirs = [int(word.rstrip(":").replace(".", "")) for word in listing.split()]
    ours = [event.time_ns for event in read_events(perf_data) if isinstance(event, Sample)]
    assert ours == theirs != []
    (cut := Path("cut")).write_bytes(perf_data.read_bytes()[:2000])
    with pytest.raises(ExitcostError, match="not whole perf data"):
        list(read_events(cut))


@needs_perf
@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 4000), st.binary(max_size=8)), max_size=8))
def test_damaged_perf_data_is_read_or_refused(perf_data, damage):
    data = bytearray(perf_data.read_bytes())
    for at, content in damage:
        data[at : at + len(content)] = content
    (damaged := perf_data.with_name("damaged")).write_bytes(data)
    with suppress(ExitcostError):
        assert all(
            len(s.frames) <= 128 for s in SampleReader(SYMBOLS, {}).read(read_events(damaged))
        )


def test_an_estimated_profile_stores_no_value_of_a_variable():
    write("flow.sh", '#!/bin/sh\nseq 500 | grep -cv "$PATTERN"\n', 0o755)
    arguments = ["--sgx", "estimate", "--out", "out", "--", "./flow.sh"]
    found = answer("profile", *arguments, env={"PATTERN": "s3cret-value"})
    assert "grep -cv $PATTERN" in {each["name"] for each in found["by_process"]}
    assert not any(b"s3cret" in path.read_bytes() for path in Path("out").rglob("*.*"))
