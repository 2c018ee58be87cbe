"""Our own settings, each on the real Gramine, by its exits and its output."""

import os
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from exitcost.host.compiler import shared_library
from exitcost.host.gramine import find_gramine
from exitcost.manifests.additions import copied_to, has_patched_libgomp
from exitcost.manifests.trimming import FEW_FILES, trimmed
from exitcost.tracing.footprint import Footprint
from helpers import ROOT, answer, exitcost, refusal, write

PYTHON = "/usr/bin/python3"
needs_python = pytest.mark.skipif(not os.path.exists(PYTHON), reason=f"there is no {PYTHON}")

TELLS_WHAT_IS_COMPILED = """
import os, sys
if os.path.exists("tell"):
    sys.addaudithook(lambda event, _: event == "compile" and print("compiled"))
import part
print(part.WORD)
"""

WAITS = """
int main(void) {
    _Pragma("omp parallel num_threads(2)")
    for (int i = 0; i < 2000; i++) { _Pragma("omp barrier") }
    __builtin_puts("done");
}
"""


def without_and_with(setting, *command):
    options = ("--mode", "sgx", "--sgx", "emulator", "--runs", "1", "--set", setting)
    rows = answer("sweep", *options, "--", *command)["results"]
    assert [row["output_matches"] for row in rows] == [True, True], rows
    return sorted(rows, key=lambda row: bool(row["settings"][setting.partition("=")[0]]))


@pytest.mark.gramine
def test_input_in_memory_is_fetched_once():
    write("a%b", "text\n" * 1000)
    plain, kept = without_and_with("in_memory=:,a%b", "cat", *["a%b", "./a%b"] * 500)
    assert plain["eexit"] > 6000 and kept["eexit"] < 2000  # of which 1,000 write


@pytest.mark.gramine
def test_temporary_files_in_tmpfs_cost_no_exits():
    Path("temp").mkdir()
    write("in", "".join(f"{n * 7919 % 100_003}\n" for n in range(100_000)))
    command = ("sort", "--parallel=1", "-S", "100K", "-T", "temp", "in")
    plain, kept = without_and_with("tmpfs=:,temp", *command)
    assert kept["eexit"] < plain["eexit"] - 500


@pytest.mark.gramine
@pytest.mark.needs("patchelf")
def test_patched_libgomp_takes_the_place_of_a_bundled_one():
    if not has_patched_libgomp(find_gramine()):
        pytest.skip("this Gramine was built without -Dlibgomp=enabled")
    write("waits.c", WAITS)
    found = subprocess.check_output(["cc", "-print-file-name=libgomp.so.1"], text=True)
    shutil.copy(found.strip(), "libgomp-own.so")
    subprocess.run(["cc", "-fopenmp", "waits.c", "-o", "waits", "-Wl,-rpath,$ORIGIN"], check=True)
    bundled = ("--replace-needed", "libgomp.so.1", "libgomp-own.so")
    subprocess.run(["patchelf", *bundled, "waits"], check=True)
    command = ("env", "OMP_WAIT_POLICY=passive", "./waits")
    plain, patched = without_and_with("patched_libgomp=false,true", *command)
    traps = [row["eenter"] - row["eexit"] for row in (plain, patched)]  # each enters once more
    assert traps[0] > 1000 and traps[1] < 100


@pytest.mark.gramine
def test_one_input_is_encrypted_and_the_other_stays_trusted():
    write("one", "1\n"), write("two", "2\n")
    row = answer("run", "--mode", "direct", "--runs", "1", "--out", "o", "--set", "encrypt=one",
                 "--", "cat", "one", "two")["results"][0]  # fmt: skip
    assert row["output_matches"]
    (kept,) = Path("o/manifests").iterdir()
    manifest = tomllib.loads(kept.read_text())
    sealed = [m["path"] for m in manifest["fs"]["mounts"] if m.get("type") == "encrypted"]
    data = [uri for uri in manifest["sgx"]["trusted_files"] if str(Path.cwd()) in uri]
    assert (sealed, data) == ([f"{Path.cwd()}/one"], [f"file:{Path.cwd()}/two"])


@pytest.mark.gramine
@pytest.mark.parametrize("setting", ["in_memory=out", "in_memory=none", "encrypt=out"])
def test_only_inputs_can_be_named(setting):
    command = ("--mode", "direct", "--set", setting, "--", "cp", write("in", "1"), "out")
    assert setting.partition("=")[2] in refusal("run", *command)


@pytest.mark.gramine
@needs_python
def test_exported_bytecode_is_used_until_the_source_changes():
    write("part.py", "WORD = 'old'\n")
    write("main.py", TELLS_WHAT_IS_COMPILED)
    options = ("--set", "python_bytecode=true", "-o", "p.manifest.template")
    exitcost("manifest", *options, "--", PYTHON, "-S", "main.py")
    write("tell", "")
    assert os.environ["EXITCOST_CACHE"] not in Path("p.manifest.template").read_text()

    def run():
        subprocess.run(["gramine-manifest", "p.manifest.template", "p.manifest"], check=True)
        return subprocess.run(["gramine-direct", "p"], capture_output=True, text=True).stdout

    assert run() == "old\n"
    write("part.py", "WORD = 'new'\n")
    assert run() == "compiled\nnew\n"


@needs_python
def test_sqlite_cache_reaches_a_library_that_a_module_loads():
    library = shared_library(ROOT / "harness/c/enclave/sqlite", "libsqlitecache.so")
    script = "import sqlite3; print(*sqlite3.connect('db').execute('pragma cache_size'))"
    env = {"LD_PRELOAD": str(library), "SQLITECACHE_KIB": "65536"}
    assert subprocess.check_output([PYTHON, "-c", script], env=env) == b"(-65536,)\n"


def test_copies_stay_within_their_room_and_leave_other_files_alone(tmp_path):
    library = shared_library(ROOT / "harness/c/enclave/keepfiles", "libkeepfiles.so")
    for folder in ("store", "site", "site2"):
        Path(folder).mkdir()
    files = {"site/a": "a" * 5000, "site/empty": "", "site/b": "b" * 5000, "site2/c": "c"}
    names = [write(name, text) for name, text in files.items()]
    env = {"LD_PRELOAD": str(library), "KEEPFILES_PATHS": f"{Path.cwd()}/site/"}
    env |= {"KEEPFILES_STORE": "store", "KEEPFILES_BYTES": "16384"}
    done = subprocess.run([shutil.which("cat"), *names, names[0]], env=env, capture_output=True)
    assert done.stdout.decode() == "".join(files.values()) + files["site/a"]
    assert sorted(name.rpartition("%-")[2] for name in os.listdir("store")) == ["a", "empty"]


def test_only_large_folders_of_code_are_cut_and_nothing_is_added():
    for folder, suffix, count in (("libs", ".so", 1), ("html", ".html", 1), ("few", ".py", 0)):
        Path(folder).mkdir()
        for number in range(FEW_FILES + count):
            write(f"{folder}/{number}{suffix}", "")
    Path("libs/link.so").symlink_to("1.so")
    Path("alias").symlink_to("libs")
    used = ["libs/link.so", "alias/2.so", "html/1.html", "few/1.py", str(write("other.so", ""))]
    footprint = Footprint(read={os.path.abspath(name) for name in used})
    entries = ["file:html/", {"uri": "file:alias/"}, "file:few/", "file:single"]
    assert trimmed(entries, Path.cwd(), footprint) == [
        "file:html/",
        *(f"file:alias/{name}.so" for name in ("1", "2", "link")),
        *entries[2:],
    ]


def test_helper_never_replaces_a_file_of_the_users():
    Path("cache/bytecode").mkdir(parents=True), Path("out/bytecode").mkdir(parents=True)
    write("cache/bytecode/a.pyc", "ours"), write("out/bytecode/a.pyc", "theirs")
    copy = copied_to(Path("out"))(Path("cache/bytecode"))
    assert Path(copy, "a.pyc").read_text() == "ours"
    assert Path("out/bytecode/a.pyc").read_text() == "theirs"
