"""The setting fast_load: its format, its helper on the real Gramine, and its manifests."""

import ctypes
import errno
import os
import random
import shutil
import subprocess
import tomllib
from dataclasses import dataclass
from pathlib import Path

import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

from exitcost.core.failure import Refused
from exitcost.core.settings import Settings
from exitcost.errors import ExitcostError
from exitcost.experiments.opening import open_bench
from exitcost.experiments.shipping import exporter
from exitcost.manifests import fast_load
from exitcost.manifests.fast_load_pack import CHUNK, encrypt_copy, plain_index
from exitcost.manifests.risks import risks
from exitcost.manifests.source import Protection
from exitcost.model.costs import Part
from exitcost.options import Options
from exitcost.support.elf import linked_libraries
from exitcost.support.sizes import MIB
from exitcost.support.text import flatten
from exitcost.tracing.footprint import Activity, FileUse, Footprint
from exitcost.tuning.load_moves import load_moves
from exitcost.tuning.move import Subject
from exitcost.user_manifests.fast_files import fast_files
from exitcost.user_manifests.source import UserManifest
from exitcost.workloads.model import Workload
from helpers import ROOT, exitcost, rows_by_mode, write
from records import runs, summaries

SOURCES = ROOT / "harness/c/enclave/fastload"
CONTENT = random.Random(26).randbytes(9 * CHUNK + 77)
COMPLAINT = b"fast_load: cannot load "
CC = ("cc", "-O1", "-Wall", "-Wextra", "-Werror")

pytestmark = pytest.mark.skipif(
    not os.path.exists("/usr/include/openssl/sha.h"), reason="libssl-dev is not installed"
)


def chunk_code(*options):
    sources = (f"-I{SOURCES}", SOURCES / "chunks.c", "-l:libcrypto.a")
    subprocess.run([*CC, *options, *sources], check=True)


def test_helper_builds_without_warnings_and_needs_no_library():
    units = [*SOURCES.glob("*.c"), *SOURCES.glob("*.S")]
    subprocess.run([*CC, "-D_GNU_SOURCE", "-fsyntax-only", *units], check=True)
    assert "NEEDED" not in subprocess.check_output(
        ["readelf", "-d", fast_load.helper(None)], text=True
    )


def test_fuzzed_indexes_are_refused_or_read_within_bounds():
    sanitizers = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-DSEEDED")
    chunk_code(*sanitizers, ROOT / "tests/programs/fuzz_chunks.c", "-o", "fuzz")
    printed = subprocess.check_output(["./fuzz"], env={"ASAN_OPTIONS": "detect_leaks=0"})
    parsed, served, refused = map(int, printed.split())
    assert 5000 < parsed < 18_000 and served > 1000 and refused > 1000


@pytest.fixture(scope="module")
def read_chunks(tmp_path_factory):
    """Return the helper's own reader as a function of an index and the host's copy."""
    folder = tmp_path_factory.mktemp("chunks")
    setter = write(
        folder / "set.c",
        '#include "chunks.h"\nvoid set_host(struct chunks* file, void* to) { file->host = to; }\n',
    )
    chunk_code("-shared", "-fPIC", setter, "-o", folder / "chunks.so")
    code = ctypes.CDLL(str(folder / "chunks.so"))
    code.parse_index.restype, code.read_chunks.restype = ctypes.c_bool, ctypes.c_long

    def read(index, host, count, offset):
        file, out = ctypes.create_string_buffer(1024), ctypes.create_string_buffer(count)
        assert code.parse_index(file, index, ctypes.c_size_t(len(index)))
        code.set_host(file, padded := host + bytes(CHUNK))
        result = code.read_chunks(file, out, ctypes.c_uint64(count), ctypes.c_uint64(offset))
        del padded
        return result, out.raw

    return read, folder


@given(
    size=st.sampled_from([0, 1, CHUNK - 1, CHUNK, CHUNK + 1, len(CONTENT)]),
    count=st.integers(0, 3 * CHUNK),
    offset=st.integers(0, len(CONTENT) + 1),
    secret=st.booleans(),
)
def test_helper_reads_back_what_python_packed(read_chunks, size, count, offset, secret):
    read, folder = read_chunks
    host = plain = folder / "plain"
    plain.write_bytes(CONTENT[:size])
    index = encrypt_copy(plain, host := folder / "copy") if secret else plain_index(plain)
    result, got = read(index, host.read_bytes(), count, offset % (size + 2))
    assert got[:result] == CONTENT[:size][offset % (size + 2) :][:count]


def test_each_encryption_has_a_key_of_its_own():
    Path("plain").write_bytes(bytes(2 * CHUNK))
    keys = {encrypt_copy(Path("plain"), Path(name))[16:32] for name in "ab"}
    a, b = Path("a").read_bytes(), Path("b").read_bytes()
    assert len(keys) == 2 and len({a[:CHUNK], a[CHUNK:], b[:CHUNK], bytes(CHUNK)}) == 4


def lay_out_reader(folder):
    (folder / "big").write_bytes(CONTENT)
    (folder / "other").mkdir()
    write(folder / "other/big", "another file")
    source = ROOT / "tests/programs/fast_reader.c"
    subprocess.run([*CC, source, "-o", folder / "reader"], check=True)
    part = write(folder / "part.c", 'const char word[] = "part";\n')
    subprocess.run([*CC, "-shared", "-fPIC", part, "-o", folder / "libpart.so"], check=True)


@pytest.mark.gramine
@pytest.mark.parametrize(("storage", "mode"), [("trusted", "sgx"), ("encrypted", "direct")])
def test_every_way_of_reading_gives_the_native_output(storage, mode):
    lay_out_reader(Path.cwd())
    options = ("--storage", storage, "--mode", mode, "--sgx", "emulator", "--out", "../out")
    row = rows_by_mode(*options, "--set", "fast_load=big:libpart.so", "--", "./reader")[mode]
    assert row["output_matches"], row
    for kept in Path("../out/manifests").iterdir():
        trusted = tomllib.loads(kept.read_text())["sgx"]["trusted_files"]
        assert not {f"file:{Path.cwd()}/{name}" for name in ("big", "libpart.so")} & set(trusted)


@dataclass
class Exported:
    """An exported manifest, prepared by the commands in its own comments."""

    folder: Path
    secret: bool
    host_copy: Path
    content: bytes

    def start(self, way):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(["gramine-direct", "app", way], cwd=self.folder, **pipes)

    def run(self, way):
        """Return the bytes read, the errors, which Gramine puts after them, and the exit code."""
        with self.start(way) as process:
            out, _, errors = process.communicate(timeout=60)[0].partition(COMPLAINT)
        return out, errors, process.returncode


@pytest.fixture(scope="module", params=["trusted", "encrypted"])
def prepared(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    lay_out_reader(folder)
    options = ("--storage", request.param, "--set", "fast_load=big", "-o", "app.manifest.template")
    exitcost("manifest", *options, "--", "./reader", "read", cwd=folder)
    text = (folder / "app.manifest.template").read_text()
    assert os.environ["EXITCOST_CACHE"] not in text
    for line in text.splitlines():
        if line.startswith("#   ") and not line.startswith("#   -") and "decrypt" not in line:
            subprocess.run(line[1:], shell=True, check=True, cwd=folder)
    subprocess.run(["gramine-manifest", "app.manifest.template", "app.manifest"], cwd=folder)
    table = tomllib.loads((folder / "app.manifest").read_text())
    del table["loader"]["argv"]
    table["loader"]["insecure__use_cmdline_argv"] = True
    (folder / "app.manifest").write_text(tomli_w.dumps(table))
    (served,) = fast_load.served_mounts(Settings(flatten(table))).values()
    copy = Path(served.host_copy)
    return Exported(folder, served.secret, copy, copy.read_bytes())


@pytest.fixture
def exported(prepared):
    yield prepared
    prepared.host_copy.write_bytes(prepared.content)


def with_chunks(content, order):
    return b"".join(content[n * CHUNK : (n + 1) * CHUNK] for n in order)


DAMAGE = {  # what the host does, and how many chunks come before the first that it spoils
    "changed": (
        lambda c: c[: 3 * CHUNK + 5] + bytes([c[3 * CHUNK + 5] ^ 1]) + c[3 * CHUNK + 6 :],
        3,
    ),
    "last byte": (lambda c: c[:-1] + bytes([c[-1] ^ 1]), 9),
    "repeated": (lambda c: with_chunks(c, [0, 1, 1, *range(3, 10)]), 2),
    "reordered": (lambda c: with_chunks(c, [0, 2, 1, *range(3, 10)]), 1),
    "swapped with another file's": (lambda c: c[:CHUNK] + bytes(CHUNK) + c[2 * CHUNK :], 1),
    "truncated": (lambda c: c[: 8 * CHUNK], 0),
    "emptied": (lambda c: b"", 0),
    "longer": (lambda c: c + b"\n", 0),
}


@pytest.mark.gramine
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_copy_gives_an_error_and_no_wrong_byte(exported, damage):
    spoil, good_chunks = DAMAGE[damage]
    exported.host_copy.write_bytes(spoil(exported.content))
    out, errors, code = exported.run("read")
    assert (out, code) == (CONTENT[: good_chunks * CHUNK], 1)
    assert b"does not match its index" in errors and b"Input/output error" in errors
    if damage == "last byte":
        assert exported.run("mmap")[::2] == (b"", 1)


@pytest.mark.gramine
def test_an_intact_copy_is_served(exported):
    assert exported.run("read")[::2] == exported.run("mmap")[::2] == (CONTENT, 0)
    assert (CONTENT[:16] in exported.content) != exported.secret


@pytest.mark.gramine
@pytest.mark.parametrize("change", ["write", "truncate"])
def test_a_change_while_the_program_reads_gives_no_wrong_byte(exported, change):
    with exported.start("pause") as process:
        first = process.stdout.read(CHUNK)
        with exported.host_copy.open("r+b") as file:
            file.seek(5 * CHUNK)
            if change == "write":
                file.write(bytes(16))
            else:
                file.truncate()
        rest, _ = process.communicate(b"\n", timeout=60)
    assert first + rest.partition(COMPLAINT)[0] == CONTENT[: 5 * CHUNK]
    assert process.returncode != 0


@pytest.mark.gramine
def test_a_copy_with_its_own_index_is_refused(exported):
    """The host can pack a file too, but it can neither sign the index nor encrypt it."""
    table = tomllib.loads((exported.folder / "app.manifest").read_text())
    (served,) = fast_load.served_mounts(Settings(flatten(table))).values()
    index = Path(served.index)
    before = index.read_bytes()
    exported.host_copy.write_bytes(bytes(len(CONTENT)))
    try:
        for forged in (plain_index(exported.host_copy), b""):
            index.write_bytes(forged)
            out, _, code = exported.run("read")
            assert not out and code != 0
    finally:
        index.write_bytes(before)


@pytest.mark.gramine
def test_going_round_the_helper_gives_an_error_or_checked_bytes(exported):
    by_name = 9 if exported.secret else -errno.EACCES  # Gramine decrypts a copy of its own
    results = [by_name, -errno.EISDIR, -1, -1, -1]
    assert list(map(int, exported.run("round")[0].split())) == results


@pytest.mark.parametrize(
    ("name", "why"),
    [("out", "changes it"), ("none", "regular file"), ("unread", "not read"), ("cp", "itself")],
)
def test_only_files_that_are_read_can_be_named(name, why):
    paths = {name: str(write(name, "1").resolve()) for name in ("in", "out", "unread", "cp")}
    footprint = Footprint(written={paths["out"]}, programs={paths["cp"]})
    trusted = [paths["in"], paths["out"], paths["cp"]]
    with pytest.raises(ExitcostError, match=why):
        fast_load.chosen(Settings({"fast_load": ["in", name]}), Path.cwd(), footprint, trusted, [])


def manifest_with_a_file(**changes):
    mounts = [{"path": fast_load.HELPER, "uri": "file:helper.so"}]
    mounts += fast_load.mounts(0, "dev:data/big", "file:big.index", secret=False)
    table = {"fs.mounts": mounts, "sgx.trusted_files": ["file:helper.so", "file:big.index"]}
    return Settings(table | {"loader.env.LD_AUDIT": fast_load.HELPER} | changes)


def test_audit_tells_the_helpers_shared_memory_from_any_other():
    safe = manifest_with_a_file()
    assert risks(safe) == []
    other = {"type": "untrusted_shm", "path": "/dev/shm", "uri": "dev:data/big"}
    for change in (
        {"loader.env.LD_AUDIT": ""},
        {"sgx.trusted_files": ["file:helper.so"]},
        {"fs.mounts": [*safe["fs.mounts"], other]},
    ):
        assert [risk.key for risk in risks(safe | change)] == ["fs.mounts"]


@pytest.mark.parametrize(
    "change",
    [{"sgx.allowed_files": ["file:data/"]}, {"sgx.file_check_policy": "allow_all_but_log"}],
)
def test_a_manifest_that_allows_the_file_is_refused(change):
    fast_load.check_hidden(manifest_with_a_file(**{"sgx.allowed_files": ["file:data/bigger"]}))
    with pytest.raises(Refused, match="unchecked"):
        fast_load.check_hidden(manifest_with_a_file(**change))


def test_a_users_manifest_keeps_trusting_the_rest_of_a_folder():
    Path("data/deep").mkdir(parents=True)
    Path("data/more").mkdir()
    write("data/deep/big", "1"), write("data/deep/small", "2")
    mounts = [{"path": "/in", "uri": "file:data"}]
    table = {"fs": {"root": {"uri": "file:/usr"}, "mounts": mounts}, "sgx": {}}
    trusted = table["sgx"]["trusted_files"] = ["file:data/", {"uri": "file:/bin/sh"}]
    files = fast_files(Settings({"fast_load": ["data/deep/big"]}), table, Path.cwd(), Footprint())
    assert files == [fast_load.FastFile("/in/deep/big", "data/deep/big")]
    rest = ["file:data/deep/small", "file:data/more/", {"uri": "file:/bin/sh"}]
    assert fast_load.without_trust(trusted, Path.cwd(), files) == rest


def test_files_that_a_setting_adds_to_a_users_manifest_count_as_trusted():
    library = os.path.realpath(write("libbig.so", "code"))
    text = 'libos.entrypoint = "/bin/true"\nsgx.trusted_files = ["file:/bin/true"]\n'
    traced = Footprint(read={library}, whole=Activity(files={library: FileUse()}))
    manifest = UserManifest.load(write("a.manifest", text), {}, [], None).for_footprint(traced)
    mount = {"path": "/more/libbig.so", "uri": f"file:{library}"}
    added = Settings({"fs.mounts": [mount], "sgx.trusted_files": [f"file:{library}"]})
    assert library in manifest.protection(added, traced).trusted
    served = tomllib.loads(manifest.text(added | {"fast_load": [library]}))
    assert "/more/libbig.so" in served["loader"]["env"]["FAST_LOAD_FILES"].split(":")
    assert f"file:{library}" not in served["sgx"]["trusted_files"]


def test_an_estimate_is_refused_in_words():
    write("in", "1\n")
    options = ("--mode", "sgx", "--sgx", "estimate", "--runs", "1", "--set", "fast_load=in")
    done = exitcost("run", *options, "--", "wc", "-l", "in", code=1)
    assert "no figures for fast_load" in done.stdout + done.stderr


def moves_for(files, settings=(), **protection):
    for name, size in files.items():
        Path(name).write_bytes(bytes(size))
    paths = {name: os.path.realpath(name) for name in files}
    footprint = Footprint(
        read=set(paths.values()), programs={paths[name] for name in files if name == "program"}
    )
    checked = {kind: frozenset(map(paths.get, names)) for kind, names in protection.items()}
    subject = Subject(
        footprint, 32 * MIB, Path.cwd(), protection=Protection(**checked), can_fast_load=True
    )
    (row,) = summaries(runs("sgx", [1.0]))
    row = row.model_copy(update={"settings": Settings(dict(settings))})
    moves = load_moves(row, dict.fromkeys(Part, 0.5), subject)
    return [move.settings["fast_load"] for move in moves]


def test_the_move_takes_large_checked_files_and_no_others():
    files = {"model": 5 * MIB, "libx.so": MIB, "small": 9, "program": MIB, "allowed": MIB}
    assert moves_for(files, trusted=files.keys() - {"allowed"}) == [["model", "libx.so"]]
    assert moves_for(files, trusted=["libx.so", "small"]) == []
    assert moves_for(files, {"storage": "encrypted"}, encrypted=["model"]) == [["model"]]
    assert moves_for(files, encrypted=["model"]) == []  # in a mount of the user's own


@pytest.mark.gramine
@pytest.mark.views
@pytest.mark.needs("make", "openssl")
@pytest.mark.parametrize("storage", ["trusted", "encrypted"])
def test_a_production_folder_takes_new_input_and_passes_verify(storage):
    Path("work").mkdir()
    write("work/i n", "old\n")
    write("work/rest", "rest\n")
    library = next(path for path in linked_libraries(shutil.which("grep")) if "pcre" in path)
    options = ("--storage", storage, "--set", f"fast_load=i n:{library}", "-o", "../ship")
    exitcost(
        "manifest", "--production", *options, "--", "grep", "-h", ".", "i n", "rest", cwd="work"
    )
    write("ship/input/i n", "newer\n")
    tried = subprocess.run(["make", "-sC", "ship", "try"], capture_output=True, text=True)
    assert tried.stdout == "newer\nrest\n", tried.stderr
    manifest = Settings(flatten(tomllib.loads(Path("ship/trial/app.manifest").read_text())))
    served = fast_load.served_mounts(manifest).values()
    assert [mounts.secret for mounts in served] == [storage == "encrypted", False]
    trusted = {entry["uri"] for entry in manifest["sgx.trusted_files"]}
    assert not trusted & {f"file:{mounts.host_copy}" for mounts in served}
    if storage == "trusted":
        verified = exitcost("verify", "--json", "ship").stdout
        assert "refused a copy whose chunks were changed" in verified


@pytest.mark.gramine
@pytest.mark.views
@pytest.mark.needs("make", "openssl")
def test_a_production_template_is_exported_with_the_setting():
    write("in", "text\n")
    workload = Workload(name="cat", command=["cat", "in"], directory=Path.cwd())
    with open_bench(workload, Options(Path("out"), sgx="emulator"), production=True) as bench:
        settings = bench.launcher.base | {"fast_load": ["in"]}
        text = exporter(bench, Path("out"), "tuned").text(settings, for_production=True)
    assert fast_load.HELPER in text
