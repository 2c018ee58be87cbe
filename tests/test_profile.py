"""`exitcost profile` on real Gramine, with programs whose culprit is known."""

import subprocess
import sys
from pathlib import Path

import pytest

from helpers import ROOT, answer, exitcost, refusal, rows_by_mode, write

pytestmark = pytest.mark.gramine
PYTHON = "/usr/bin/python3"
REOPENS = """\
def réglages():
    with open("config.json") as stream:
        return stream.read()
print(sum(len(réglages()) for _ in range(1500)))
"""


def build(*flags):
    source = ROOT / "tests" / "programs" / "scribbler.c"
    subprocess.run(["cc", "-O2", "-pthread", *flags, source, "-o", "culprit"], check=True)


def profile(*arguments):
    found = answer("profile", "--sgx", "emulator", "--out", "out", *arguments)
    assert found["evidence"] == "emulated"
    for kind in ("by_process", "by_file", "by_function"):
        exits = [each["eexit"] for each in found[kind]]
        assert exits == sorted(exits, reverse=True)
        assert sum(exits) == pytest.approx(found["eexit"], rel=0.02)
    return found


@pytest.mark.parametrize("flags", [[], ["-static"]])
def test_exits_and_time_go_to_their_own_functions(flags):
    build(*flags)
    found = profile("--", "./culprit", "5000", "100000000")
    assert found["by_function"][0]["name"] == "scribble"
    assert found["by_file"][0]["name"] == str(Path("scribbles.log").resolve())
    assert 5000 <= found["by_file"][0]["eexit"] < 5020
    own = [each for each in found["by_function"] if not each["name"].startswith("(")]
    own = [each for each in own if not each["eexit"]]
    assert max(own, key=lambda each: each["time_s"])["name"] == "ponder"
    signs = [each["sign"] for each in found["advice"] if each["id"] == "small_writes"]
    assert signs[0].startswith("scribbles.log is written to 5,000 times, from scribble in culprit")
    assert "scribble" in Path(found["flamegraph"]).read_text()
    assert any(";scribble;" in Path(path).read_text() for path in found["folded"])


def test_stripped_code_shows_its_offset_until_its_debug_file_is_there():
    build("-g")
    symbols = subprocess.run(["nm", "culprit"], capture_output=True, text=True, check=True).stdout
    address = next(int(line[:16], 16) for line in symbols.splitlines() if "scribble" in line)
    subprocess.run(["objcopy", "--only-keep-debug", "culprit", "culprit.debug"], check=True)
    subprocess.run(["objcopy", "-S", "--add-gnu-debuglink=culprit.debug", "culprit"], check=True)
    command = ["--", "./culprit", "2000", "1"]
    assert profile(*command)["by_function"][0]["name"] == "scribble"
    Path("culprit.debug").unlink()
    assert profile(*command)["by_function"][0]["name"] == f"culprit+{address:#x}"


@pytest.mark.needs("python3")
def test_python_shows_its_function_and_line_and_run_gives_the_advice():
    write("config.json", "{}")
    write("app.py", REOPENS)
    python = PYTHON if Path(PYTHON).exists() else sys.executable
    command = ["--set", "sgx.edmm_enable=true", "--", python, "-S", "app.py"]
    found = profile(*command)
    assert "(generated code)" not in {
        each["name"] for each in found["by_function"] if each["eexit"]
    }
    assert found["by_function"][0]["name"] == "réglages (app.py:2)"
    assert found["by_file"][0]["name"].endswith("/config.json")

    row = rows_by_mode("--mode", "native,sgx", *command)["sgx"]
    advice = next(each for each in row["advice"] if each["id"] == "reopened_file")
    assert advice["sign"].startswith("config.json is opened 1,500 times, from réglages in app.py")
    assert "would save about" in advice["action"]
    assert row["breakdown"]["manifest"] > 0
    assert sum(row["breakdown"].values()) == pytest.approx(row["median_s"])


def test_a_script_has_a_line_for_each_program_and_keeps_its_secret():
    write("flow.sh", '#!/bin/sh\nseq 50000 | grep -cv "$PATTERN"\n', 0o755)
    found = answer("profile", "--out", "out", "--", "./flow.sh", env={"PATTERN": "s3cret-value"})
    stages = {each["name"]: each for each in found["by_process"]}
    assert set(stages) == {"./flow.sh", "seq 50000", "grep -cv $PATTERN"}
    for stage in stages.values():
        assert 0 < stage["start_s"] < stage["enclave_s"]
        assert stage["native_s"] > 0
    assert stages["seq 50000"]["pipes_s"] > 0
    assert not any(b"s3cret" in path.read_bytes() for path in Path("out").rglob("*.*"))
    exitcost("report", "out", "-o", "page.html")
    assert "seq 50000" in Path("page.html").read_text()


@pytest.mark.needs("redis-server", "redis-benchmark")
def test_a_server_is_profiled_under_its_load_alone():
    found = profile("redis", "--set", "requests=500")
    assert found["requests"] == 1000
    assert found["by_file"][0]["name"].startswith("sockets on port ")
    assert "startup" not in {each["name"] for each in found["by_work"]}


def test_a_run_that_fails_gives_its_cause_and_no_profile():
    message = refusal("profile", "--out", "out", "--set", "sgx.max_threads=1", "--", "true")
    assert "the enclave run failed" in message
    assert not Path("out/profiles").exists()


def test_the_cache_may_have_a_space_in_its_name(tmp_path_factory):
    cache = {"EXITCOST_CACHE": str(tmp_path_factory.mktemp("home") / "my cache")}
    assert answer("profile", "--sgx", "emulator", "--", "true", env=cache)["eexit"] > 100
