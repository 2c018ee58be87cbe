"""A production folder's steps from signing to decrypting, and `exitcost verify`."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import tomllib
from pathlib import Path

import psutil
import pytest

from exitcost.core.settings import Settings
from exitcost.emulation import quotes
from exitcost.emulation.emulator import emulated_environment
from exitcost.host.compiler import compiled
from exitcost.host.gramine import find_gramine
from exitcost.model.machine_profile import load_machine_profile
from exitcost.support.process import ProcessTree
from exitcost.support.text import flatten
from exitcost.verification.native import NativeProgram, with_path_moved
from helpers import EXITCOST, ROOT, eventually, exitcost, refusal, write

# Several processes start after the key has arrived, and the last reads the variable.
JOB = "set -eo pipefail; sort in | tr a-z A-Z > out; pwd; printenv A_TOKEN\n"
TOKEN = {"A_TOKEN": "marker-of-a-variable"}
with_gramine = pytest.mark.gramine
with_tools = pytest.mark.needs("make", "openssl")


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    if not (find_gramine().lib.parent / "libsecret_prov_verify_dcap.so").exists():
        pytest.skip("this Gramine was built without DCAP")
    work = tmp_path_factory.mktemp("work")
    write(work / "job.sh", JOB)
    write(work / "in", "pear\napple\n")
    folder = tmp_path_factory.mktemp("shipped")
    options = ("--production", "--sgx", "estimate", "-o", folder)
    exitcost("manifest", *options, "--", "bash", "job.sh", cwd=work, env=TOKEN)
    return folder


@pytest.fixture
def folder(shipped, tmp_path, monkeypatch):
    """Enter a copy of the folder, as a user with a new home."""
    monkeypatch.chdir(shutil.copytree(shipped, tmp_path / "ship"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.setenv("A_TOKEN", TOKEN["A_TOKEN"])
    return tmp_path / "ship"


def shell(command, code=0, **variables):
    env = find_gramine().tool_environment() | variables
    done = subprocess.run(["sh", "-ec", command], capture_output=True, env=env, timeout=300)
    assert done.returncode == code, done.stderr
    return (done.stdout + done.stderr).decode()


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    write(path, text.replace(old, new, 1))


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def measurement(output):
    return re.findall(r"^MRENCLAVE ([0-9a-f]{64})$", output, re.MULTILINE)


def emulated(command, code=0):
    """Run a command on the emulator, with the quoting service in this process."""
    with tempfile.TemporaryDirectory() as folder:
        return shell(
            command, code, **emulated_environment({}, load_machine_profile("none"), Path(folder))
        )


@contextlib.contextmanager
def key_server(command, **variables):
    """Yield a function that reads the server's log, and the addresses on which it listens."""
    argv, log = [*EXITCOST, "emulate", "--", "sh", "-c", command], Path("../server.log")
    with (
        log.open("wb") as stream,
        ProcessTree(argv, env=os.environ | variables, stdout=stream, stderr=stream) as tree,
    ):
        eventually(lambda: "listening" in log.read_text() or tree.wait(0) is not None)
        sockets = [each for member in tree.members() for each in member.net_connections("tcp")]
        yield (
            log.read_text,
            [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN],
        )


@with_gramine
@with_tools
def test_the_steps_of_the_readme_give_the_key_to_our_enclave_alone(folder, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        edit("Makefile", "localhost:4433", f"localhost:{probe.getsockname()[1]}")
    steps = Path("README.md").read_text().partition("## Ship it")[2]
    keys, sign, encrypt, serve, run, decrypt = re.findall(r"```sh\n(.*?)```", steps, re.DOTALL)
    shell(keys)
    unsigned, ours = measurement(shell(sign))
    assert unsigned == ours == Path("app.sig").read_bytes()[960:992].hex()
    assert Path("../server.key").stat().st_mode & 0o777 == 0o600
    shell(encrypt)

    # The server must ignore the variables by which Gramine's library would accept any enclave.
    lax = {"RA_TLS_MRENCLAVE": "any", "RA_TLS_ALLOW_DEBUG_ENCLAVE_INSECURE": "1"}
    with key_server(serve, **lax) as (log, addresses):
        assert addresses == ["127.0.0.1"]
        printed = emulated(run)
        assert TOKEN["A_TOKEN"] in printed and "insecure" not in printed
        assert log().count("gave the key") == 1
        shell(decrypt)
        assert Path("output/out").read_text() == "APPLE\nPEAR\n"

        assert measurement(shell("make SIGNING_KEY=~/signing.pem ISV_SVN=2")) != [ours]
        emulated(run, code=2)
        assert "mr_enclave doesn't match" in log()

        def forged(report):
            quote = make_quote(report)
            return quote[:112] + bytes.fromhex(ours) + quote[144:]

        make_quote = quotes.make_quote
        with monkeypatch.context() as patch:
            patch.setattr(quotes, "make_quote", forged)
            emulated(run, code=2)
        assert "INVALID_SIGNATURE" in log() and log().count("gave the key") == 1

    edit("app.manifest", "debug = false", "debug = true")
    shell("make sign SIGNING_KEY=~/signing.pem")
    with key_server(serve, **lax) as (log, _):
        emulated(run, code=2)
        assert "DEBUG bit" in log() and "gave the key" not in log()
    with key_server(f"{serve.strip()} MRENCLAVE=any") as (log, addresses):
        assert "64 hexadecimal digits" in log() and not addresses

    # The server that was built on the emulator still needs Intel's library, and has none of ours.
    shipped_bytes = b"".join(filter(None, snapshot().values()))
    assert not re.search(rb"TEST root|test-verifier|EXITCOST_EMULATOR", shipped_bytes)
    libraries = shell("ldd key-server.bin")
    assert "libsgx_dcap_quoteverify" in libraries and "exitcost" not in libraries
    if "not found" in libraries:
        assert "Install libsgx-dcap-quote-verify" in shell(serve, code=2)


@with_gramine
@with_tools
def test_a_step_that_fails_names_its_cause_and_changes_nothing(folder):
    shell("make key certificate KEY=~/key SERVER_KEY=~/tls; cat ca.crt ../tls > ../both")
    shell("make encrypt KEY=~/key; make key KEY=~/wrong; echo short > ../short")
    assert "not signed yet" in shell("make") and not Path("app.sig").exists()
    template = Path("app.manifest.template").read_text()
    write("../lacking", template.replace("/libsecret_prov_attest", "/x/libsecret_prov_attest"))
    before = snapshot()
    for command, cause in {
        "ISV_SVN=high": "not a number",
        "CA_CERT=../both": "holds a private key",
        "SIGNING_KEY=absent": "no signing key",
        "APP_DIR=/absent": "/absent/job.sh",
        "ENCLAVE_SIZE=large": "failed: ",
        "certificate SERVER_KEY=~/other": "ca.crt exists",
        "encrypt KEY=~/short ENCRYPTED=more": "size",
        "decrypt KEY=~/wrong": "Check the key",
        "run": "make sign",
    }.items():
        said = shell(f"make {command}", code=2)
        assert cause in said and "Traceback" not in said and snapshot() == before, command
    assert "own package" in shell("mv ../lacking app.manifest.template; make", code=2)


@with_gramine
@with_tools
def test_the_trial_differs_from_the_release_only_in_how_the_key_arrives(folder):
    shell("make certificate manifest SERVER_KEY=~/tls; make try")
    trial, release = (
        flatten(tomllib.loads(Path(name).read_text().replace("trial/encrypted", "encrypted")))
        for name in ("trial/app.manifest", "app.manifest")
    )
    differing = {key for key in {*trial, *release} if trial.get(key) != release.get(key)}
    assert {key for key in differing if "SECRET_PROVISION" not in key} == {
        "fs.insecure__keys.default",
        "sgx.remote_attestation",
        "loader.env.LD_PRELOAD",
        "fs.mounts",
        "sgx.trusted_files",
    }
    mounted = {mount["uri"] for mount in release["fs.mounts"] if mount not in trial["fs.mounts"]}
    assert mounted <= {"file:app.ca.crt", "file:hosts"}
    added = (e["uri"] for e in release["sgx.trusted_files"] if e not in trial["sgx.trusted_files"])
    assert set(map(os.path.basename, added)) <= {
        "file:app.ca.crt",
        "file:hosts",
        "libsecret_prov_attest.so",
    }


@with_gramine
@with_tools
@pytest.mark.views
def test_verify_passes_a_sound_folder_and_leaves_it_alone(folder):
    shell("make certificate SERVER_KEY=~/tls CA_CERT=../server.crt")
    (built,) = measurement(shell("make CA_CERT=../server.crt"))
    before = snapshot()
    said = exitcost(
        "verify", ".", "CA_CERT=../server.crt", "--sgx", "emulator", env={"COLUMNS": "80"}
    ).stdout
    assert said.startswith("The folder ship passes every check, on the SGX emulator.\nEmulation")
    assert said.split("\n\n")[1].count("\n  - ") == 9 and measurement(said) == [built]
    assert all(words in said for words in ("1 written file", "each input", "connect to any socket"))
    assert max(map(len, said.splitlines())) <= 80 and snapshot() == before


@with_gramine
@with_tools
@pytest.mark.views
@pytest.mark.parametrize(
    ("check", "path", "old", "new", "cause"),
    [
        ("safe_manifest", "app.manifest.template", "fs.root", "sgx.debug=true\nfs.root", "memory"),
        (
            "same_measurement",
            "app.manifest.template",
            "fs.root",
            "loader.env.A='{{ env.TZ | default(0) }}'\nfs.root",
            "loader.env.A differs",
        ),
        (
            "output",
            "Makefile",
            "{ $(foreach",
            r"{ printf 'A_TOKEN=marker-2\0'; $(foreach",
            "standard output",
        ),
        ("other_enclave", "key-server.c", 'ENCLAVE", measurement', 'ENCLAVE", "any"', "gave the"),
    ],
)
def test_verify_fails_the_check_that_a_fault_belongs_to(folder, check, path, old, new, cause):
    edit(path, old, new)
    done = exitcost("verify", ".", "--json", "--sgx", "emulator", "--out", "../results", code=1)
    answer = json.loads(done.stdout)
    (failed,) = (each for each in answer["checks"] if each["status"] == "failed")
    assert (answer["passed"], answer["evidence"], failed["name"]) == (False, "emulated", check)
    assert cause in failed["detail"] and "marker" not in done.stdout + done.stderr


@with_gramine
def test_no_folder_is_written_for_a_program_that_fails_in_the_enclave():
    options = ("--production", "--sgx", "estimate", "-o", "ship")
    done = exitcost("manifest", *options, "--", "uname", "-r", code=1)
    assert "was not written" in done.stderr and "Wrote" not in done.stdout
    assert not Path("ship").exists()


def test_verify_refuses_what_is_no_production_folder():
    assert "no production folder" in refusal("verify", "absent")
    assert "NAME=VALUE" in refusal("verify", ".", "other")
    write("verify.json", "{}")
    assert "damaged" in refusal("verify", ".")


def test_key_server_compiles_without_warnings(tmp_path):
    shutil.copy(ROOT / "manifests/production/key-server.c", tmp_path)
    assert compiled(tmp_path, "key-server.o", ["-Werror", "-c"]).is_file()


def test_only_a_whole_path_is_moved():
    text = "/work /work/a --to=/work/b /workers /my/work"
    assert with_path_moved(text, "/work", r"/\1") == r"/\1 /\1/a --to=/\1/b /workers /my/work"


def test_native_folder_has_what_the_mounts_show(tmp_path):
    for name in ("code/job.py", "code/lib/a.py", "plain/in", "plain/job.py", "private/work/pem"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        write(name, name)
    mounts = [
        {"path": "/w/job.py", "uri": "file:code/job.py"},
        {"path": "/w", "uri": "file:encrypted/work", "type": "encrypted"},
        {"path": "/w/lib", "uri": "file:code/lib"},
        {"path": "/w/pem", "uri": "file:encrypted/private.files/work/pem", "type": "encrypted"},
    ]
    manifest = Settings({"fs.start_dir": "/w", "fs.mounts": mounts, "loader.argv": ["x", "/w/in"]})
    work, data = tmp_path / "native", {"/w": tmp_path / "plain"}
    program = NativeProgram(manifest, tmp_path, tmp_path / "private", data, work)
    program.lay_out()
    shown = [(work / name).read_text() for name in ("job.py", "lib/a.py", "in", "pem")]
    assert shown == ["code/job.py", "code/lib/a.py", "plain/in", "private/work/pem"]
    assert program.argv == ["x", f"{work}/in"]


def test_docker_context_has_all_that_the_wheel_includes():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = project["tool"]["hatch"]["build"]["targets"]["wheel"]["only-include"]
    kept = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert [path for path in needed if not any(map(Path(path).is_relative_to, kept))] == []
