"""A production folder holds beyond its trace, and its measurement depends on its files alone."""

import os
import py_compile
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from exitcost.core import settings as keys
from exitcost.core.settings import Settings
from exitcost.host.gramine import Gramine, find_gramine
from exitcost.manifests.derived import DerivedManifest
from exitcost.manifests.files import plan_files
from exitcost.manifests.sizing import safe_size, thread_slots
from exitcost.production.headroom import with_headroom
from exitcost.production.source import ProductionManifest, traced_identity
from exitcost.support.sizes import GIB, MIB
from exitcost.tracing.footprint import Footprint
from exitcost.tracing.observer import read_trace
from exitcost.tracing.strace import strace_command
from exitcost.workloads.catalog import command_workload
from exitcost.workloads.model import Server
from exitcost.workloads.staging import StagedWorkload
from helpers import ROOT, exitcost, write

PYTHON = "/usr/bin/python3"
pytestmark = pytest.mark.needs("strace", "make", "cc", "perl", PYTHON)
ENCRYPTED = Settings({keys.STORAGE: "encrypted"})
RUNS = 'print("an input ran")\n'
JOB = """
import json, threading
import helper
count = json.load(open("threads.json"))
together = threading.Barrier(count + 1)
for _ in range(count):
    threading.Thread(target=together.wait).start()
together.wait()
print(helper.WORD, len(open("sample.py").read().split()))
if count > 2:
    import sqlite3
    from more import later
    print(later.WORD, *sqlite3.connect(":memory:").execute("select 6 * 7").fetchone())
"""


def project(folder):
    (folder / "more").mkdir(parents=True)
    files = {"job.py": JOB, "helper.py": "WORD = 'own'", "more/later.py": "WORD = 'later'"}
    files |= {"threads.json": "2", "sample.py": "secret = 1\n" * 50_000, "unrelated.py": ""}
    for name, text in files.items():
        write(folder / name, text)
    return folder


def shipped(argv, folder, footprint=None, port=None, **env):
    """Trace a command, and return its production manifest for a Gramine that need not exist."""
    env = {"PATH": "/usr/bin:/bin", "PWD": str(folder), **env}
    if not footprint:
        trace = folder.parent / "trace"
        subprocess.run([*strace_command(trace), *argv], cwd=folder, env=env, check=True)
        footprint = read_trace(trace, folder)
    workload = command_workload(argv)
    if port:
        workload = workload.model_copy(update={"server": Server(client="true")})
    staged = StagedWorkload(workload, folder, env, port=port)
    gramine = Gramine(Path("/g"), Path("/g/lib"), (1, 9))
    derived = DerivedManifest(staged, with_headroom(footprint, edmm=True), gramine)
    source = ProductionManifest(derived, frozenset(), edmm=True)
    return source, source.defaults() | ENCRYPTED


def make(*words):
    env = find_gramine().tool_environment()
    return subprocess.run(["make", *words], env=env, capture_output=True, text=True, check=True)


@pytest.mark.gramine
def test_folder_takes_more_input_threads_and_modules_and_keeps_its_measurement(tmp_path):
    code = project(tmp_path / "code")
    options = ("--production", "--sgx", "estimate", "-o", tmp_path / "ship")
    exitcost("manifest", *options, "--", PYTHON, "job.py", cwd=code)
    Path("new/__pycache__").mkdir(parents=True)
    write("new/threads.json", "40"), write("new/sample.py", "secret = 1\n" * 500_000)
    tag = subprocess.check_output([PYTHON, "-c", "import sys; print(sys.implementation.cache_tag)"])
    unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
    compiled = f"new/__pycache__/helper.{tag.decode().strip()}.pyc"
    py_compile.compile(write("new/json.py", RUNS), compiled, invalidation_mode=unchecked)
    tried = exitcost("emulate", "--", "make", "-s", "-C", "ship", "try", "SGX=1", "INPUT=../new")
    assert tried.stdout == "own 1500000\nlater 42\n"

    first = make("-s", "-C", "ship", "manifest", "KEY_SERVERS=").stdout
    shutil.copytree("ship", "other", symlinks=True)
    moved = code.rename(tmp_path / "moved")
    subprocess.run([PYTHON, "-m", "compileall", "-q", moved], check=True)
    assert make("-s", "-C", "other", "manifest", "KEY_SERVERS=", f"APP_DIR={moved}").stdout == first
    assert (
        first.startswith("MRENCLAVE")
        and "__pycache__" not in Path("other/app.manifest").read_text()
    )


def test_template_is_the_same_for_another_folder_user_and_variables(tmp_path, monkeypatch):
    def template(folder, **env):
        source, settings = shipped([PYTHON, "job.py"], folder, **env)
        # The number of malloc's arenas depends on how the threads of a trace happen to overlap.
        source.derived.footprint.arenas = 2
        settings = source.defaults() | ENCRYPTED
        return source.export(settings, tmp_path), source, settings

    first, source, settings = template(project(tmp_path / "one"), TOKEN="1")
    design = source.design(settings)
    assert design.own_files == ["helper.py", "job.py", "more/later.py"]
    assert f"{tmp_path}/one/sample.py" in design.secret
    assert source.design(settings | traced_identity()).enclave_work == f"{tmp_path}/one"
    monkeypatch.setattr(os, "getuid", lambda: 1234)
    other = project(tmp_path / "a" / "second one")
    subprocess.run([PYTHON, "-m", "compileall", "-q", other], check=True)
    assert template(other, TZ="Europe/Paris")[0] == first and str(tmp_path) not in first


def test_program_whose_files_name_its_folder_keeps_that_path(tmp_path):
    (work := tmp_path / "work").mkdir()
    write(work / "list", f"{work}/later\n")
    source, settings = shipped(["cat", "list"], work)
    assert source.design(settings).enclave_work == str(work)


def test_script_is_code_only_if_its_interpreter_opened_it(tmp_path):
    (work := tmp_path / "work").mkdir()
    write(work / "run.sh", ". ./part.sh; perl count.pl; wc data.sh data.pl data.py tool program")
    write(work / "tool", "#!/bin/sh\n"), shutil.copy("/bin/true", work / "program")
    for name in ("part.sh", "count.pl", "data.sh", "data.pl", "data.py"):
        write(work / name, "\n")
    source, settings = shipped(["sh", "run.sh"], work)
    design = source.design(settings)
    assert design.own_files == ["count.pl", "part.sh", "run.sh"]
    inputs = {os.path.basename(path) for path in design.secret}
    assert inputs == {"data.sh", "data.pl", "data.py", "tool", "program"}


def test_make_refuses_an_input_that_a_runtime_without_a_hook_could_load(no_gramine):
    write("job.pl", "print <>"), write("in", "text\n")
    command = ("perl", "-I.", "job.pl", "in")
    exitcost("manifest", "--production", "-o", "ship", "--", *command, env=no_gramine)
    write("ship/input/job.pl", "This has the name of signed code, so the enclave never sees it.")
    write("ship/input/strict.pm", "print 'an input ran'")
    done = subprocess.run(["make", "-C", "ship", "try"], capture_output=True, text=True)
    assert done.returncode == 2 and "could load input/strict.pm as code" in done.stderr


def test_hook_finds_own_modules_and_nothing_else_among_the_data(tmp_path):
    for folder in ("helper", "space", "json"):
        Path(folder).mkdir()
    own = [write("helper.py", "print('own')"), write("space/part.py", "print('part')")]
    for name in ("helper/__init__.py", "space/__init__.py", "json/__init__.py", "csv.py", "new.py"):
        write(name, RUNS)
    shutil.make_archive("archive", "zip", ".", "new.py")
    shutil.copy(ROOT / "manifests/production/exitcost_imports.py", ".")
    script = "import exitcost_imports, sys; sys.path.insert(0, 'archive.zip')\n"
    script += "import helper, space.part, json, csv, new"
    env = {"EXITCOST_DATA": str(tmp_path), "EXITCOST_CODE": "\n".join(map(os.path.abspath, own))}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert done.stdout == "own\npart\n" and "No module named 'new'" in done.stderr


def test_every_size_of_a_footprint_with_headroom_includes_it():
    traced = Footprint(held=GIB, largest=100 * MIB, threads=2)
    roomy = with_headroom(traced, edmm=True)
    assert thread_slots(roomy) == 132 and safe_size(roomy, one_arena=True) == 16 * GIB
    assert safe_size(with_headroom(traced, edmm=False)) == 8 * GIB
    assert safe_size(traced) == 2 * GIB


def test_size_of_the_users_is_not_filled_with_spare_thread_slots(tmp_path):
    source, settings = shipped(["true"], tmp_path, Footprint())
    design = source.design(settings | {keys.ENCLAVE_SIZE: "32M"})
    assert design.settings.max_threads == 11 and "may leave no headroom" in design.limits[0]


def test_port_is_a_variable_only_where_it_was_filled_in(tmp_path):
    source, settings = shipped(["true", "-p{port}", "23456"], tmp_path, Footprint(), port=23456)
    text = source.export(settings, tmp_path)
    assert '["true", "-p{{ port }}", "23456"]' in text and "port | default(8080)" in text
    assert tomllib.loads(source.text(settings))["loader"]["argv"][1] == "-p23456"


@pytest.mark.skipif(not os.path.exists("/.dockerenv"), reason="this is not a Docker container")
def test_marker_of_a_container_is_trusted_like_a_system_file(tmp_path):
    (work := tmp_path / "work").mkdir()
    source, settings = shipped(["cat", "/.dockerenv"], work)
    assert "/.dockerenv" in source.design(settings).trusted


def test_repair_never_trusts_a_namesake_of_a_library_that_was_loaded(tmp_path):
    loaded, namesake = "/opt/lib/libpython.so", "/lib/libpython.so"
    footprint = Footprint(read={loaded, namesake}, opened_by={loaded: {"python"}})
    staged = StagedWorkload(command_workload(["true"]), tmp_path, {"PATH": "/bin"})
    plan = plan_files(staged, footprint, Settings())
    assert plan.libraries.folders == ["/opt/lib"]
