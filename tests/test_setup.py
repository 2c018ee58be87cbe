"""Machines unlike ours: no root, no hyperfine, an older glibc."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from exitcost.host.compiler import WARNINGS
from exitcost.host.hyperfine import Stopwatch, find_hyperfine, parse_export
from exitcost.tracing.memory import AddressSpace
from exitcost.tracing.strace import Call
from helpers import ROOT, refusal, rows_by_mode, stored, write

pytestmark = pytest.mark.needs("cc")


@pytest.fixture
def old_hyperfine(tmp_path):
    """Ubuntu 22.04's, as far as its version goes."""
    write("hyperfine", "#!/bin/sh\necho hyperfine 1.12.0", 0o755)
    return {"PATH": f"{tmp_path}:{os.environ['PATH']}"}


def test_an_old_hyperfine_is_replaced_and_the_results_say_so(old_hyperfine):
    row = rows_by_mode("--mode", "native", "--out", "o", "--", "sleep", "0.05", env=old_hyperfine)
    assert row["native"]["status"] == "ok"
    run = stored("o")[0]
    assert run["wall_s"] >= 0.05 and "stopwatch" in run["tools"]["hyperfine"]


def test_without_hyperfine_or_a_compiler_either_is_asked_for(path_without):
    env = path_without("hyperfine", "cc", "gcc", "clang") | {"CC": ""}
    assert "or a C compiler" in refusal("run", "--", "true", env=env)


@pytest.mark.parametrize(("ending", "code"), [("true", 0), ("exit 3", 3), ("kill -9 $$", 137)])
def test_the_stopwatch_gives_the_commands_own_figures(old_hyperfine, monkeypatch, ending, code):
    monkeypatch.setenv("PATH", old_hyperfine["PATH"])
    timer = find_hyperfine()
    assert isinstance(timer, Stopwatch)
    script = f'seq 3000000 >/dev/null; sleep 0.05; printf %s "$0"; {ending}'
    argv = timer.command(["sh", "-c", script, "it's  $one"], export := Path("time.json"))
    assert subprocess.check_output(argv) == b"it's  $one"
    timing = parse_export(export.read_text())
    assert timing.exit_code == code and 0 < timing.cpu_s < timing.wall_s - 0.04


def test_the_stopwatch_builds_without_warnings():
    source = ROOT / "harness/c/tools/stopwatch/stopwatch.c"
    subprocess.run(["cc", "-O2", "-D_GNU_SOURCE", *WARNINGS, "-Werror", source], check=True)


def test_a_python_that_was_built_for_an_old_libc_will_do():
    """As conda's is."""
    script = (
        "import os; vars(os).pop('memfd_create', 0)\n"
        "from exitcost.support.process import capture\n"
        "print(capture(['echo', 'said']).last_words)"
    )
    assert subprocess.check_output([sys.executable, "-c", script]) == b"said\n"


@pytest.mark.parametrize(
    ("name", "foreign"),
    [("libc.so.6", 0), ("libc-2.31.so", 0), ("libpthread-2.28.so", 0), ("libevent-2.1.so", 1)],
)
def test_calls_from_an_old_glibc_are_not_taken_for_raw_ones(name, foreign):
    space, arguments = AddressSpace(), f"NULL, 4096, PROT_EXEC, MAP_PRIVATE, 3</lib/{name}>, 0"
    space.apply(Call(1, 0, "mmap", arguments, 1 << 40), 1 << 40)
    assert space.library_at(1 << 40) == (f"/lib/{name}" if foreign else None)


def package(name, version="1", depends="", **files):
    """`files` maps a folder below /usr to the file that goes there."""
    control = f"Package: {name}\nVersion: {version}\nArchitecture: all\nDepends: {depends}\n"
    (root := Path("build", name, "DEBIAN")).mkdir(parents=True)
    write(root / "control", control + "Maintainer: tests\nDescription: stand-in\n")
    for folder, file in files.items():
        (place := root.with_name("usr") / folder).mkdir(parents=True)
        Path(file).rename(place / file)
    subprocess.run(["dpkg-deb", "--build", root.parent, f"{name}.deb"], check=True)


@pytest.mark.needs("apt-get", "apt-ftparchive", "patchelf")
def test_packages_are_unpacked_with_their_libraries_and_a_newer_python(tmp_path):
    write("answer.c", "int answer(void) { return 42; }")
    write("ask.c", "int answer(void); int main(void) { return answer(); }")
    build = "cc -shared -fPIC answer.c -o libanswer.so && cc ask.c -L. -lanswer -o ask"
    subprocess.run(build, shell=True, check=True)
    package("libanswer", lib="libanswer.so")
    package("ask", depends="libanswer", bin="ask")
    package("python3", "3.10.6-1~22.04")
    package("python3-venv", "3.10.6-1~22.04", bin=write("python3.10", "", 0o755))
    package("python3.11-venv", "3.11.0~rc1-1~22.04", bin=write("python3.11", "", 0o755))
    write("Packages", subprocess.check_output(["apt-ftparchive", "packages", "."], text=True))
    settings = {
        "Dir::Etc::SourceList": write("sources.list", f"deb [trusted=yes] copy:{tmp_path} ./\n"),
        "Dir::Etc::SourceParts": "none",
        "Dir::Etc::Parts": "none",
        "Dir::State::status": write("status", ""),
    }
    lines = [f"{key} {json.dumps(str(tmp_path / path))};" for key, path in settings.items()]
    write("apt.conf", "\n".join([*lines, 'APT::Sandbox::User "root";\n']))
    done = subprocess.run(
        [ROOT / "harness/packages.sh", "unpack", "my env", "gcc", "ask", "absent", "python3-venv"],
        env=os.environ | {"APT_CONFIG": str(tmp_path / "apt.conf")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "only root can install: gcc" in done.stdout and "no package absent" in done.stderr
    assert os.listdir("my env/bin") == ["ask"] and subprocess.call(["my env/bin/ask"]) == 42
    assert sorted(os.listdir("my env/packages/usr/bin")) == ["ask", "python3.11"]
