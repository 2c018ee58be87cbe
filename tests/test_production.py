"""The production folder, and other manifests that must outlive the cache."""

import os
import re
import subprocess
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from exitcost.host.compiler import compiled
from exitcost.host.gramine import find_gramine
from exitcost.production.beyond import trusted_code
from exitcost.production.environment import starter
from exitcost.production.layout import Backing, Needs, lay_out
from exitcost.production.packages import package_home
from exitcost.production.privacy import Privacy
from exitcost.results.store import Store
from exitcost.tracing.footprint import Footprint
from helpers import ROOT, exitcost, refusal, write

AWKWARD = """it's "a" $HOME #b {{x}} \\n"""
HOST, INPUT, ENCRYPTED, TMPFS = Backing


def shell(command, code=0, **variables):
    done = subprocess.run(
        ["sh", "-ec", command],
        capture_output=True,
        text=True,
        timeout=300,
        env=find_gramine().tool_environment() | variables,
    )
    assert done.returncode == code, done.stderr
    return done


@contextmanager
def without(cache):
    away = cache.rename(f"{cache}-away")
    try:
        yield
    finally:
        away.rename(cache)


def banner(log):
    assert "Gramine is starting" in log
    return re.findall(r"^  - ([\w.]+?)(?:\.\*)? ", log, re.MULTILINE)


def mode(path):
    return Path(path).stat().st_mode & 0o777


def contents(folder):
    return b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())


@pytest.mark.gramine
@pytest.mark.needs("make")
def test_folder_takes_new_input_through_encryption_with_gramines_tools_alone(
    cache, tmp_path, monkeypatch
):
    (work := tmp_path / AWKWARD / "o$ut").mkdir(parents=True)
    monkeypatch.chdir(work.parent)
    write("i'n", "old\n")
    write("r$un.sh", """sort "i'n" | tr a-z A-Z > 'o$ut/sorted'; echo "$SIGN $A_TOKEN"\n""")
    env = {"SIGN": 'x"\\', "A_TOKEN": "not-to-be-kept", "PATH": f"/no/such:{os.environ['PATH']}"}
    done = exitcost("manifest", "--production", "-o", "../s p", "--", "sh", "r$un.sh", env=env)
    assert "Confirmed under gramine-sgx" in done.stderr
    monkeypatch.chdir("../s p")
    assert not re.search(rb"exitcost-[a-z]+/|/no/such|not-to-be", contents("."))

    (new := tmp_path / "n'ew $(x)").mkdir()
    write(new / "i'n", "pear\napple\n")
    with without(cache):
        tried = shell('make -s try "INPUT=$NEW"', NEW=str(new), **env)
        shell("make key KEY='a key'; cp 'a key' first; make key encrypt KEY='a key'", **env)
        shell("make trial/signing.pem; make KEY_SERVERS= SIGNING_KEY=trial/signing.pem", **env)
    assert Path("trial/output/o$ut/sorted").read_text() == "APPLE\nPEAR\n"
    assert tried.stdout == 'x"\\ not-to-be-kept\n'
    assert not re.search(b"apple|APPLE", contents("trial/encrypted"))
    assert b"not-to-be" not in contents(".") and not Path("trial/encrypted/variables.env").exists()
    assert Path("a key").read_bytes() == Path("first").read_bytes()
    assert {mode(key) for key in ("a key", "trial/files.key", "trial/signing.pem")} == {0o600}
    # With no key the starter stops, well after the banner would have come.
    unprovisioned = exitcost("emulate", "--", "gramine-sgx", "app", code=125)
    assert not banner(unprovisioned.stderr)

    assert "may hold results" in shell("make encrypt KEY='a key'", code=2).stderr
    assert "CA_CERT=FILE" in shell("make", code=2).stderr
    assert "within it" in shell("make try INPUT=..", code=2).stderr
    write("encrypted/work/o$ut/sorted", "")  # as a program leaves a file that it never closed
    assert "o$ut/sorted" in shell("make decrypt KEY='a key'", code=2).stderr
    assert not Path("output/o$ut/sorted").exists()
    assert Path("output/i'n").read_text() == "old\n"
    assert "output exists" in shell("make decrypt KEY='a key'", code=2).stderr


SCRATCH = """
command = "sed -f lib/edit.sh in"
generate = ["mkdir lib; echo s/a/b/ > lib/edit.sh; echo a1 > in"]
storage = "trusted"
[manifest]
stdio_buffer = "64K"
"""


@pytest.mark.gramine
@pytest.mark.needs("make")
def test_trusted_input_needs_no_key_and_scratch_files_come_along(cache, monkeypatch):
    for name in os.environ.keys() - {"PATH", "EXITCOST_CACHE"}:
        monkeypatch.delenv(name)
    exitcost("manifest", write("w.toml", SCRATCH), "--production", "--sgx", "estimate")
    assert b"exitcost-inputs" not in contents("w-production")
    write(Path("w-production").rename("moved") / "input" / "in", "a2\n")
    with without(cache):
        assert shell("make -s -C moved try").stdout == "b2\n"
    manifest = Path("moved/trial/app.manifest").read_text()
    assert "helpers/libbigbuffers.so" in manifest and "insecure" not in manifest
    Path("moved/input/in").chmod(0o600)
    assert "Not everyone may read" in shell("make -s -C moved try", code=2).stderr


SECRETS = """
command = "sh job.sh"
storage = "trusted"
[env]
FROM_FILE = "marker-of-the-file"
"""


@pytest.mark.gramine
@pytest.mark.needs("make")
def test_variables_and_private_files_reach_the_program_and_not_the_host(cache):
    write("job.sh", 'cat in p?m; ./own.sh; printf "<%s>" "$DB_PW" "$KEY" "$FROM_FILE" "$TZ"')
    write("in", "open ")
    write("pem", "marker-pem ").chmod(0o600)
    write("own.sh", "#!/bin/sh\nprintf 'marker-script '").chmod(0o700)
    env = {"DB_PW": "marker\nTZ=a=b $(x)\n", "KEY": "marker-key", "TZ": "marker-zone"}
    done = exitcost(
        "manifest", write("w.toml", SECRETS), "--production", "--sgx", "estimate", env=env
    )
    assert "Confirmed under gramine-direct" in done.stderr and "FROM_FILE=... make" in done.stdout
    assert not re.search(rb"marker(-[a-z]{2}|\nTZ)", contents(cache))  # Python has the bare word
    assert not list(cache.rglob("variables.env"))
    os.chdir("w-production")
    assert "FROM_FILE is not set" in shell("make -s try", code=2, **env).stderr
    tried = shell("make -s try FROM_FILE=other", **env).stdout
    assert (
        tried == f"open marker-pem marker-script <{env['DB_PW']}><marker-key><other><marker-zone>"
    )
    plain = {p for p in Path().rglob("*") if p.is_file() and b"marker" in p.read_bytes()}
    assert {str(path): mode(path) for path in plain} == {
        "private/work/pem": 0o600,
        "private/work/own.sh": 0o700,
    }
    assert not re.search("passthrough|/pem.*\n.*sha256", Path("trial/app.manifest").read_text())

    encrypt = "make -s variables KEY=trial/files.key ENCRYPTED=trial/encrypted FROM_FILE=new"
    assert "<new>" in shell(f"{encrypt}; gramine-direct trial/app", **env).stdout
    sealed = Path("trial/encrypted/variables.env")
    changed = bytearray(sealed.read_bytes())
    changed[200] ^= 1
    sealed.write_bytes(changed)
    assert "not started" in shell("gramine-direct trial/app", code=125).stdout


def start(content, **signed):
    if content is not None:
        Path("variables").write_bytes(content)
    own = {"EXITCOST_PROGRAM": "/usr/bin/env", "EXITCOST_VARIABLES": "variables"}
    return subprocess.run([starter(), "-0"], env=own | signed, capture_output=True, timeout=60)


def test_starter_builds_without_warnings():
    assert compiled(ROOT / "harness/c/enclave/starter", "starter", ["-Werror"]).is_file()


def test_starter_gives_the_program_its_variables_and_none_of_its_own():
    done = start(b"A=1\n=\xff\0B=file\0C=\0\0", B="signed", SECRET_PROVISION_SERVERS="x")
    assert done.stdout == b"B=signed\0A=1\n=\xff\0C=\0"


@pytest.mark.parametrize("content", [None, b"", b"A=marker", b"A=marker\0", b"marker\0\0"])
def test_starter_runs_nothing_without_the_whole_file(content):
    done = start(content, B="signed")
    assert (done.returncode, done.stdout) == (125, b"") and b"marker" not in done.stderr


@pytest.mark.parametrize(
    ("name", "modes", "private"),
    [
        ("etc/key", {".": 0o700}, False),
        ("etc/key", {"etc/key": 0o600}, True),
        ("etc/key", {"etc/key": 0o640}, True),
        ("etc/key", {"etc": 0o710}, True),
        ("etc/a.py", {"etc": 0o700, "etc/a.py": 0o640}, False),
        ("etc/a.py", {"etc/a.py": 0o600}, True),
        ("venv/table", {"venv": 0o700}, False),
        ("venv/table", {"venv": 0o700, "venv/table": 0o600}, True),
        ("venv/table", {"venv/pyvenv.cfg": 0o600, "venv/table": 0o600}, False),
        ("opt/a.py", {"opt/bin": 0o700, "opt/a.py": 0o600}, False),
        ("opt/key", {"opt/bin": 0o700, "opt/key": 0o600}, True),
    ],
)
def test_permissions_decide_what_is_private(tmp_path, name, modes, private):
    shell_words = "umask 22; mkdir -p work etc venv opt/bin; touch venv/pyvenv.cfg"
    subprocess.run(["sh", "-ec", f"{shell_words} {name}"], check=True)
    for path, permissions in modes.items():
        Path(path).chmod(permissions)
    privacy = Privacy(f"{tmp_path}/work", (f"{tmp_path}/opt",))
    assert privacy.is_private(f"{tmp_path}/{name}") == private


@pytest.mark.gramine
def test_plain_encrypted_template_never_reads_an_old_input(cache):
    workload = write("w.toml", 'command = "sort in -o out"\ngenerate = ["echo old > in"]')
    exitcost("manifest", workload, "--storage", "encrypted", "--sgx", "estimate")
    text = Path("w.manifest.template").read_text()
    *encrypt, decrypt = re.findall(r"^#   ([a-z].*)", text, re.MULTILINE)
    write("w-files/in", "b\na\n")
    with without(cache):
        shell("gramine-manifest w.manifest.template w.manifest; ! gramine-direct w")
        shell("\n".join([*encrypt, "gramine-direct w", decrypt]))
    assert Path("NEW-FOLDER/out").read_text() == "a\nb\n" and str(cache) not in text


def test_the_record_of_a_manifest_does_not_name_the_cache(cache):
    store = Store(Path("results"))
    store.keep_manifest("ab", f'uri = "file:{cache}/exitcost-encrypted/1"\n')
    assert (
        store.manifest_path("ab").read_text().endswith('"file:{{ cache }}/exitcost-encrypted/1"\n')
    )


def test_folder_is_written_without_gramine_and_replaces_nothing(no_gramine):
    Path("ship").mkdir()
    write("ship/notes", "mine")
    command = ("manifest", "--production", "-o", "ship", "--", "sort", "-o", "out", "in")
    write("in", "a\n")
    write("out", "of an earlier run\n")
    assert "not confirmed" in exitcost(*command, env=no_gramine).stderr
    assert os.listdir("ship/input") == ["in"] and Path("ship/notes").read_text() == "mine"
    assert "not yet run on SGX hardware" in Path("ship/README.md").read_text()
    before = contents("ship")
    assert "exists already" in refusal(*command, env=no_gramine)
    assert contents("ship") == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("manifest --production -o taken", "taken/trial exists already"),
        ("manifest --production -o file/below", "not a folder"),
        ("manifest --production --storage allowed", "no allowed files"),
        ("manifest --production --rpc-threads 4", "CVE-2022-21233"),
        ("tune --production --allow-insecure", "exclude each other"),
        ("tune -o folder", "give --out"),
    ],
)
def test_what_cannot_be_shipped_is_refused_before_the_program_runs(arguments, message):
    Path("taken/trial").mkdir(parents=True)
    write("file", "")
    assert message in refusal(*arguments.split(), "--", "touch", "ran")
    assert not Path("ran").exists()


def laid_out(forks=False, **paths):
    nothing = Needs("/w", *[frozenset()] * 8, forks)
    sets = {name: frozenset(text.split()) for name, text in ({"spare": "/tmp"} | paths).items()}
    return lay_out(replace(nothing, **sets))


@pytest.mark.parametrize(
    ("paths", "mounts"),
    [
        ({"code": "/w/a.py", "passing": "/tmp"}, {"/tmp": TMPFS, "/w": HOST}),
        ({"passing": "/tmp", "forks": True}, {"/tmp": ENCRYPTED, "/w": HOST}),
        (
            {"code": "/w/a.py /tmp/x/lib.so", "checked": "/w/in"},
            {"/tmp": TMPFS, "/tmp/x": HOST, "/w": INPUT, "/w/a.py": HOST},
        ),
        (
            {"code": "/w/env/a/b.py /w/d/c.py", "secret": "/w/d/out", "checked": "/w/big/1"},
            {
                "/tmp": ENCRYPTED,
                "/w": ENCRYPTED,
                "/w/big": INPUT,
                "/w/d/c.py": HOST,
                "/w/env": HOST,
            },
        ),
        (
            {"secret": "/srv/new/out", "made": "/srv/new", "code": "/srv/bin/x"},
            {"/srv": ENCRYPTED, "/srv/bin": HOST, "/tmp": ENCRYPTED, "/w": HOST},
        ),
    ],
)
def test_each_file_gets_a_protected_place(paths, mounts):
    assert laid_out(**paths).mounts == mounts


def test_folders_of_one_name_stay_apart_on_the_host():
    layout = laid_out(secret="/w/in /a/work/x /b/work/x /c/tmp/x")
    assert len({layout.given(f"{area}/x") for area in layout.data}) == 4
    assert len(set(layout.names.values())) == 5 and layout.given("/w/in") == "work/in"
    assert laid_out(secret="/w/d/in").given("/w/d/in") == "d/in"


def test_a_package_is_trusted_whole_but_never_a_folder_with_data(tmp_path):
    package, own = tmp_path / "site-packages" / "p", tmp_path / "own"
    for folder in (package, own):
        folder.mkdir(parents=True)
    used = {str(write(folder / f"{n}.py", "")) for folder in (package, own) for n in range(6)}
    kept = {path for path in used if "/own/" in path}
    write(package / "key", "").chmod(0o600)
    code = trusted_code(used, [], Footprint(), [f"{own}/results"], Privacy("/work", ()), "")
    assert (code.files, code.folders) == (kept, {str(package): ("key",)})
    assert package_home(f"{package}/table.json", str(tmp_path)) == str(package.parent)
    assert not package_home(f"{package}/table.json", str(package))
