"""Quotes, the quoting service and the test verifier, alone and under the real Gramine."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import socket
import stat
import subprocess
import sys
import threading
from datetime import datetime
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils
from cryptography.hazmat.primitives.hashes import SHA256

import enclave
from exitcost.emulation import quotes
from exitcost.emulation.emulator import emulated_environment
from exitcost.emulation.quotes import is_test_quote, make_quote
from exitcost.emulation.quoting import start_quoting_service
from exitcost.host.gramine import find_gramine
from exitcost.model.machine_profile import load_machine_profile
from helpers import EXITCOST, ROOT, answer, eventually, exitcost, write

REPORT = hashlib.shake_128(b"a report").digest(432)
NOTE = "the time of a real quote is not modelled"


def test_independent_parser_reads_the_quote_and_its_signatures_hold():
    parser = pytest.importorskip(
        "intel_sgx_ra.quote", reason="needs `pip install --no-deps intel-sgx-ra`"
    )
    quote = parser.Quote.from_bytes(make_quote(REPORT))
    assert (quote.header.version, quote.header.sign_type) == (3, 2)
    assert bytes(quote.report_body) == REPORT[:384]
    auth, chain = quote.auth_data, [x509.load_pem_x509_certificate(pem) for pem in quote.certs()]
    assert auth.qe_report.report_data[:32] == hashlib.sha256(auth.public_key).digest()
    key = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), b"\4" + auth.public_key)
    for signer, signature, signed in [
        (key, auth.signature, bytes(quote.header) + bytes(quote.report_body)),
        (chain[0].public_key(), auth.qe_report_signature, bytes(auth.qe_report)),
    ]:
        r, s = int.from_bytes(signature[:32]), int.from_bytes(signature[32:])
        signer.verify(utils.encode_dss_signature(r, s), signed, ec.ECDSA(SHA256()))
    assert [link.subject.rfc4514_string() for link in chain] == [
        f"CN=exitcost emulator TEST {role} (no security)" for role in ("PCK", "platform CA", "root")
    ]


def changed(quote, offset):
    return quote[:offset] + bytes([quote[offset] ^ 1]) + quote[offset + 1 :]


@pytest.mark.filterwarnings("ignore")  # cryptography warns of some of the damaged certificates.
def test_quote_fails_if_any_byte_is_changed_added_or_lost():
    quote = make_quote(REPORT)
    assert is_test_quote(quote)
    assert [n for n in range(len(quote)) if is_test_quote(changed(quote, n))] == []
    assert not any(map(is_test_quote, [b"", quote[:432], quote[:-1], quote + b"\0"]))


def test_quote_under_another_root_of_the_same_name_fails(monkeypatch):
    with monkeypatch.context() as patch:
        key = quotes._key
        patch.setattr(quotes, "_key", lambda role: key(f"another {role}"))
        patch.setattr(quotes, "_chain", quotes._chain.__wrapped__)
        foreign = make_quote(REPORT)
        assert is_test_quote(foreign)
    assert not is_test_quote(foreign)


def test_service_is_private_survives_bad_requests_and_ends_with_its_folder(tmp_path):
    def ask(request):
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(os.path.relpath(path))
            client.sendall(len(request).to_bytes(4, "little") + request)
            return client.makefile("rb").read()[4:]

    (folder := tmp_path / "run").mkdir()
    before = set(threading.enumerate())
    path = start_quoting_service(folder)
    (thread,) = set(threading.enumerate()) - before
    assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700
    assert [ask(request) for request in (b"", b"\x0a\0", b"\0short")] == [b"", b"", b"n"]
    assert is_test_quote(ask(b"\x8a\x01\xb3\x03\x0a\xb0\x03" + REPORT)[9:])
    shutil.rmtree(folder)
    eventually(lambda: not thread.is_alive())


VERIFY = """
import ctypes, os, sys
library = ctypes.CDLL("libsgx_dcap_quoteverify.so.1")
def verify(quote):
    expired, verdict = ctypes.pointer(ctypes.c_int()), ctypes.pointer(ctypes.c_int())
    error = library.sgx_qv_verify_quote(quote, len(quote), None, 0, expired, verdict, None, 0, None)
    print(f"{error:x}:{verdict[0]:x}")
good, bad = map(bytes.fromhex, sys.argv[1:])
verify(good), verify(bad)
del os.environ["EXITCOST_EMULATOR_QUOTING"]
verify(good)
"""


def test_verifier_accepts_another_runs_quote_and_only_under_emulate(tmp_path):
    quote = make_quote(REPORT)
    arguments = [quote.hex(), changed(quote, 112).hex()]
    done = exitcost("emulate", "--", sys.executable, "-c", VERIFY, *arguments)
    assert done.stdout.split() == ["0:0", "0:a004", "e001:a006"]
    assert done.stderr.count("anyone can forge") == 1
    assert (
        "verifier"
        not in emulated_environment({}, load_machine_profile("none"), tmp_path)["LD_PRELOAD"]
    )


MANIFEST = """
libos.entrypoint = "/attester"
loader.env.LD_LIBRARY_PATH = "/lib"
fs.mounts = [
  { path = "/lib", uri = "file:{{ gramine.runtimedir() }}" },
  { path = "/attester", uri = "file:attester" },
  { type = "encrypted", path = "/data", uri = "file:data" },
  { type = "encrypted", path = "/own", uri = "file:own", key_name = "_sgx_mrenclave" },
  { type = "encrypted", path = "/kin", uri = "file:kin", key_name = "_sgx_mrsigner" },
]
sgx.remote_attestation = "dcap"
sgx.enclave_size = "64M"
sgx.isvprodid = 7
sgx.isvsvn = 3
sgx.trusted_files = ["file:attester", "file:server.crt", "file:{{ gramine.runtimedir() }}/"]
"""
ARGUMENTS = "loader.insecure__use_cmdline_argv = true\n"
QUOTE = "</dev/attestation/quote"


def save_key(path, key):
    form = serialization.PrivateFormat.TraditionalOpenSSL
    Path(path).write_bytes(
        key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption())
    )


@pytest.fixture
def project():
    """Fills the test's folder with the program, a signing key and a key server's certificate."""
    subprocess.run(["cc", ROOT / "tests/programs/attester.c", "-o", "attester"], check=True)
    for folder in ("data", "own", "kin"):
        os.mkdir(folder)
    save_key("signer.pem", enclave.new_key())
    save_key("server.key", key := ec.generate_private_key(ec.SECP256R1()))
    name = x509.Name.from_rfc4514_string("CN=127.0.0.1")
    validity = datetime(2020, 1, 1), datetime(2120, 1, 1)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *validity)
    pem = certificate.sign(key, SHA256()).public_bytes(serialization.Encoding.PEM)
    Path("server.crt").write_bytes(pem)


def sign(name, settings="", key="signer.pem"):
    """Builds an enclave with Gramine's own tools, and returns its MRENCLAVE and MRSIGNER."""
    gramine, manifest = find_gramine(), f"{name}.manifest"
    write("template", ARGUMENTS + settings + MANIFEST)
    for tool, *arguments in [
        ["manifest", "template", manifest],
        ["sgx-sign", "--key", key, "--manifest", manifest, "--output", f"{manifest}.sgx"],
    ]:
        command = [gramine.tool(tool), *arguments]
        subprocess.run(command, env=gramine.tool_environment(), check=True, capture_output=True)
    sigstruct = Path(f"{name}.sig").read_bytes()
    return sigstruct[960:992], hashlib.sha256(sigstruct[128:512]).digest()


def run(name, *steps, **options):
    """Returns what the program read from each file."""
    command = ["emulate", "--profile", "none", "--", find_gramine().tool("sgx"), name, *steps]
    output = exitcost(*command, **options).stdout  # Gramine's libraries write their errors here.
    return [bytes.fromhex(line) for line in re.findall(r"^[0-9a-f]+$", output, re.MULTILINE)]


@pytest.mark.gramine
@pytest.mark.parametrize(
    ("settings", "flags"),
    [("", 0b101), ("sgx.debug = true\n", 0b111)],
    ids=["plain", "debug"],
)
def test_quotes_and_reports_carry_the_enclaves_identity(project, settings, flags):
    mrenclave, mrsigner = sign("app", settings)
    steps = [">/dev/attestation/user_report_data=hello", "@", "</dev/attestation/report", QUOTE]
    report, quote, childs = run("app", *steps, "fork", QUOTE)
    assert is_test_quote(quote) and is_test_quote(childs)
    assert quote[48:432] == report[:384] and childs[48:368] == report[:320]
    assert (report[48], report[64:96], report[128:160]) == (flags, mrenclave, mrsigner)
    assert (report[256:260], report[320:384]) == (b"\7\0\3\0", b"hello".ljust(64, b"\0"))


@pytest.mark.gramine
def test_sealed_file_opens_only_for_the_same_measurement_or_signer(project):
    save_key("stranger.pem", enclave.new_key())
    sign("app"), sign("resigned", key="stranger.pem"), sign("other", 'loader.env.A = "b"\n')
    run("app", ">/own/file=one", ">/kin/file=two")
    assert run("resigned", "</own/file", "</kin/file", code=3) == [b"one"]
    assert run("other", "</kin/file", "</own/file", code=3) == [b"two"]


PROVISIONED = """
loader.env.LD_PRELOAD = "libsecret_prov_attest.so"
loader.env.SECRET_PROVISION_CONSTRUCTOR = "1"
loader.env.SECRET_PROVISION_SET_KEY = "default"
loader.env.SECRET_PROVISION_CA_CHAIN_PATH = "/server.crt"
loader.env.SECRET_PROVISION_SERVERS = { passthrough = true }
"""


@contextlib.contextmanager
def key_server(mrenclave):
    """Runs Gramine's verifier under an `exitcost emulate` of its own, and yields its address."""
    library = find_gramine().lib.parent / "libsecret_prov_verify_dcap.so"
    if not library.exists():
        pytest.skip("this Gramine was built without DCAP")
    source, unresolved = ROOT / "tests/programs/key_server.c", "-Wl,--allow-shlib-undefined"
    build = ["cc", source, library, unresolved, f"-Wl,-rpath,{library.parent}", "-o", "key_server"]
    subprocess.run(build, check=True)
    expected = {f"RA_TLS_{name}": "any" for name in ("MRSIGNER", "ISV_PROD_ID", "ISV_SVN")}
    env = os.environ | expected | {"RA_TLS_MRENCLAVE": mrenclave.hex()}
    command = [*EXITCOST, "emulate", "--", "./key_server"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as server:
        try:
            yield {"SECRET_PROVISION_SERVERS": f"127.0.0.1:{int(server.stdout.readline())}"}
        finally:
            server.terminate()


@pytest.mark.gramine
def test_gramines_key_server_provisions_only_the_expected_enclave(project):
    mrenclave, _ = sign("app", PROVISIONED)
    sign("other", PROVISIONED + 'loader.env.A = "b"\n')
    with key_server(mrenclave) as address:
        assert run("app", "</dev/attestation/keys/default", env=address) == [b"0123456789abcdef"]
        assert run("other", "</dev/attestation/keys/default", env=address, code=1) == []


@pytest.mark.gramine
def test_manifest_with_attestation_is_measured_as_it_is(project):
    arguments = json.dumps(["attester", "~/dev/attestation/quote"])
    manifest = write("app.manifest.template", f"loader.argv = {arguments}\n{MANIFEST}")
    options = ["--manifest", manifest, "--mode", "sgx", "--sgx", "emulator", "--runs", "1"]
    assert NOTE in json.dumps(answer("run", *options)["results"])
