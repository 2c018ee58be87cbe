"""Manifests that people bring: Graphene's, and those that are unsafe."""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from exitcost.core.failure import Refused
from exitcost.core.settings import Settings
from exitcost.emulation.emulator import emulated_environment
from exitcost.errors import ExitcostError
from exitcost.host.gramine import Gramine, find_gramine
from exitcost.manifests.checks import check_version
from exitcost.manifests.risks import risks
from exitcost.manifests.signing import build_enclave
from exitcost.model.machine_profile import load_machine_profile
from exitcost.support.text import flatten
from exitcost.user_manifests.audit import audit
from exitcost.user_manifests.graphene import parse_manifest
from exitcost.user_manifests.source import UserManifest
from helpers import exitcost, refusal, write

GRAPHENE = """
loader.exec = file:$(PROGRAM)   # not $(THIS)
loader.preload = file:$(GRAPHENEDIR)/Runtime/libsysdb.so
loader.debug_type = $(GRAPHENEDEBUG)
loader.env.LD_LIBRARY_PATH = /lib
loader.env.WIDTH = 80
loader.env.PADDED = " # "
fs.mount.deep.path = /usr/bin
fs.mount.deep.uri = file:/usr/bin
fs.mount.lib.type = chroot
fs.mount.lib.path = /lib
fs.mount.lib.uri = file:$(GRAPHENEDIR)/Runtime
net.allow_bind.a = :80
sgx.enclave_size = 64M
sgx.thread_num = 4
sgx.enable_stats = 1
sgx.require_avx = 0
sgx.static_address = 1
sgx.trusted_children.a = file:a.sig
sgx.trusted_files.ld = file:$(GRAPHENEDIR)/Runtime/ld-linux-x86-64.so.2
sgx.trusted_files.libc = file:$(GRAPHENEDIR)/Runtime/libc.so.6
sgx.trusted_files.lost = file:/usr/lib/libof2018.so.1
sgx.allowed_files.in = file:in
sgx.allowed_files.out = file:out
"""


def translated(text, minor=9, **defines):
    gramine = Gramine(Path("/g"), Path("/g/lib"), (1, minor))
    manifest = UserManifest.load(write("a.manifest", text), defines, [], gramine)
    return flatten(tomllib.loads(manifest.text(manifest.defaults())))


def test_a_whole_graphene_manifest_is_translated():
    assert translated(GRAPHENE.replace("\n", "\r\n"), PROGRAM="/usr/bin/dd") == {
        "libos.entrypoint": "/usr/bin/dd",
        "loader.log_level": "error",
        "loader.insecure__use_cmdline_argv": True,
        "loader.env.LD_LIBRARY_PATH": "/lib",
        "loader.env.WIDTH": "80",
        "loader.env.PADDED": " # ",
        "fs.mounts": [
            {"type": "chroot", "path": "/lib", "uri": "file:/g/lib/runtime/glibc"},
            {"path": "/usr/bin", "uri": "file:/usr/bin"},
        ],
        "sgx.enclave_size": "64M",
        "sgx.max_threads": 4,
        "sgx.cpu_features.avx": "unspecified",
        "sgx.trusted_files": ["file:/g/lib/runtime/glibc/", "file:/usr/bin/dd"],
        "sgx.allowed_files": ["file:in", "file:out"],
    }


@pytest.mark.parametrize(
    ("minor", "old", "new"),
    [
        (7, "sgx.enable_stats = 1", {"sgx.enable_stats": True, "sgx.debug": True}),
        (9, "sgx.enable_stats = 1", {}),
        (9, "sys.enable_sigterm_injection = 1", {"sys.enable_sigterm_injection": True}),
        (9, 'loader.argv0_override = "ls"', {"loader.argv": ["ls"]}),
        (
            9,
            'sgx.remote_attestation = "epid"\nsgx.ra_client_spid = "A"',
            {"sgx.remote_attestation": "dcap"},
        ),
        (
            8,
            'sgx.remote_attestation = 1\nsgx.ra_client_spid = "A"',
            {"sgx.remote_attestation": "epid", "sgx.ra_client_spid": "A"},
        ),
        (
            9,
            'sgx.protected_files.a = "file:d/a"\nsgx.protected_files_key = "00"',
            {
                "fs.mounts": [{"type": "encrypted", "path": "/d/a", "uri": "file:d/a"}],
                "fs.insecure__keys.default": "00",
            },
        ),
    ],
)
def test_old_keys_become_those_of_the_version(minor, old, new):
    rest = {"libos.entrypoint": "/x", "fs.mounts": []}
    assert translated(f'libos.entrypoint = "/x"\n{old}', minor) == rest | new


@given(st.text(st.characters(categories=["L", "N", "P", "S", "Zs"], exclude_characters='"$\\')))
def test_a_quoted_value_of_graphenes_stays_as_it_is(value):
    table = parse_manifest(f'loader.exec = file:a\nloader.env.A = "{value}" # b', Path(), {})
    assert table["loader"]["env"] == {"A": value}


def test_a_makefiles_variable_is_asked_for():
    assert "-D PROGRAM=VALUE" in refusal("run", "--manifest", write("a.manifest", GRAPHENE))


@pytest.mark.parametrize(
    ("key", "value", "works", "refused"),
    [
        ("sys.debug__mock_syscalls", [{"name": "flock"}], (1, 8), (1, 7)),
        ("sgx.remote_attestation", "epid", (1, 8), (1, 9)),
    ],
)
def test_a_key_is_refused_where_gramine_lacks_it(key, value, works, refused):
    check_version(Settings({key: value}), works)
    with pytest.raises(Refused, match=r"Gramine 1\.[89]"):
        check_version(Settings({key: value}), refused)


@pytest.mark.gramine
def test_a_graphene_manifest_runs_and_is_priced_with_its_files_protected():
    write("in", "text\n" * 1000)
    own = ("--manifest", write("a.manifest", GRAPHENE), "-D", "PROGRAM=/usr/bin/dd")
    options = ("--runs", "1", "--sgx", "emulator", "--out", "runs", "-o", "new.manifest")
    done = exitcost("manifest", *own, *options, "--", "dd", "if=in", "of=out", "status=none")
    assert re.search(r"sgx.allowed_files +yes +[\d.]+x, emulated", done.stdout)
    assert re.search(r"use_cmdline_argv +yes +not timed", done.stdout)
    timed = [path.read_text() for path in Path("runs/manifests").iterdir()]
    assert {("allowed_files" in t, "encrypted" in t) for t in timed} == {
        (True, False),
        (False, True),
    }
    assert "max_threads = 4" in Path("new.manifest").read_text() and not Path("out").exists()


EVERY_RISK = """
libos.entrypoint = "/bin/true"
loader.log_level = "warning"
loader.insecure__use_cmdline_argv = true
loader.insecure__use_host_env = true
loader.insecure__disable_aslr = true
fs.mounts = [{ path = "/host", uri = "file:/proc" }]
fs.insecure__keys.a = "00112233445566778899aabbccddeeff"
sys.insecure__allow_eventfd = true
sys.experimental__enable_flock = true
sgx.debug = true
sgx.enclave_size = "32M"
sgx.allowed_files = []
sgx.file_check_policy = "allow_all_but_log"
sgx.insecure__allow_memfaults_without_exinfo = true
"""


@pytest.mark.gramine
def test_our_list_of_risks_has_all_of_gramines_banner():
    if (gramine := find_gramine()).version < (1, 9):
        pytest.skip("the list is that of Gramine 1.9")
    enclave = build_enclave(EVERY_RISK, Path.cwd(), gramine, Path.cwd(), sign=True)
    env = emulated_environment({"PATH": "/usr/bin"}, load_machine_profile("none"), Path.cwd())
    done = subprocess.run(
        [gramine.tool("sgx"), enclave], env=env, capture_output=True, text=True, timeout=120
    )
    found = risks(Settings(flatten(tomllib.loads(EVERY_RISK))))
    banner = re.findall(r"^  - ([\w.]+?)(?:\.\*)? ", done.stderr, re.MULTILINE)
    assert sorted(banner) == sorted(risk.key for risk in found if risk.in_banner)
    assert [risk.key for risk in found if not risk.in_banner] == ["fs.mounts"]


def audited(text, **defines):
    return audit(write("a.manifest.template", text), defines, Settings())


def unsafe(text, **defines):
    """Map the key of each unsafe setting to the open variables that it depends on."""
    return {each.risk.key: each.depends_on for each in audited(text, **defines).unsafe}


LOG = "loader.log_level"
OUTDATED = "loader.env.RA_TLS_ALLOW_OUTDATED_TCB_INSECURE"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", {}),
        (f'{OUTDATED} = "1"', {OUTDATED: []}),
        (f'{OUTDATED} = {{ value = "1" }}', {OUTDATED: []}),
        (f"{OUTDATED} = {{ passthrough = true }}", {OUTDATED: []}),
        (f"{OUTDATED} = {{ passthrough = false }}", {}),
        (f'{OUTDATED} = "0"', {}),
        (OUTDATED + ' = "{{ lax }}"\nsgx.max_threads = {{ n }}', {OUTDATED: ["lax"]}),
        ('loader.env.RA_TLS_MRSIGNER = "any"\nloader.env.RA_TLS_MRENCLAVE = "ab"', {}),
        (
            'loader.env.RA_TLS_MRSIGNER = "any"\nloader.env.RA_TLS_MRENCLAVE = "any"',
            {"loader.env.RA_TLS_MRENCLAVE": []},
        ),
        ("loader.env.LD_PRELOAD.passthrough = true", {"loader.env.LD_PRELOAD": []}),
        ('loader.env.PWD = "/"\nloader.env.SECRET_PROVISION_SET_KEY = "default"', {}),
        ('sgx.seal_key.flags_mask = "0xfffffffffffffffd"', {"sgx.seal_key.flags_mask": []}),
        ('sgx.seal_key.flags_mask = "0xffffffffffffffff"', {}),
        ("""loader.log_level = "{{ log_level | default('debug') }}" """, {LOG: []}),
        ("""loader.log_level = "{{ env.get('NOT_SET', 'debug') }}" """, {LOG: []}),
        ("""loader.log_level = "{{ log_level | default('error') }}" """, {}),
        ("""loader.log_level = "{{ log_level or 'debug' }}" """, {LOG: []}),
        ('loader.log_level = "{{ log_level }}"', {LOG: ["log_level"]}),
        ('loader.log_level = "{{ env.NOT_SET }}"', {LOG: ["env.NOT_SET"]}),
        ("sgx.debug = {{ debug | tojson }}", {"sgx.debug": ["debug"]}),
        ("sgx.debug = {{ 'true' if n | int > 0 else 'false' }}", {"sgx.debug": ["n"]}),
        ("{% if a %}{% elif b == 1 %}sgx.debug = true{% endif %}", {"sgx.debug": ["b"]}),
        ("{% if a %}{% if b %}sgx.debug = true{% endif %}{% endif %}", {"sgx.debug": ["a", "b"]}),
        ("{% if a %}sgx.debug = true{% else %}sgx.debug = 1{% endif %}", {"sgx.debug": []}),
        ('fs.insecure__keys.a = "{{ key }}"', {"fs.insecure__keys": []}),
        ('{{ more }}\nsgx.enclave_size = "{{ n * 2 }}M"\nsgx.debug = true', {"sgx.debug": []}),
        (
            "loader.exec = file:$(A)\n$(LIBS)\nloader.debug_type = $(B)",
            {LOG: ["B"], "loader.insecure__use_cmdline_argv": []},
        ),
    ],
)
def test_the_audit_finds_what_is_unsafe_and_what_it_depends_on(text, expected):
    assert unsafe(text) == expected


def test_a_given_variable_overrides_the_default_and_is_not_open():
    text = """loader.log_level = "{{ log_level | default('debug') }}"
    sgx.trusted_files = [{% for p in python.get_sys_path(program) %}"file:{{ p }}",{% endfor %}
    "file:{{ gramine.runtimedir() }}/", "file:{{ data.folder }}"]"""
    found = audited(text, log_level="error")
    assert not found.unsafe and found.open_variables == ["data", "program"]


def test_a_template_that_extends_another_is_read_with_it():
    write("base", "{% block a %}{% endblock %}\nsgx.debug = true\n{% include 'lost' %}")
    found = audited("{% extends 'base' %}{% block a %}loader.log_level = 'all'{% endblock %}")
    assert [each.risk.key for each in found.unsafe] == ["sgx.debug", LOG]
    assert found.missing_files == ["lost"]


def test_the_audit_says_when_it_left_branches_unread():
    assert not audited("".join(f"{{% if v{n} %}}{{% endif %}}" for n in range(40))).every_branch


@pytest.mark.parametrize(
    "text", ["{% if %}", "a = {{ 1 / 0 }}", "a = {{ b }} c", "sgx = 1", "{{ ''.__class__() }} ="]
)
def test_a_broken_manifest_is_refused_by_name(text):
    with pytest.raises(ExitcostError, match=r"a\.manifest\.template"):
        audited(text)


ABSENT = """
libos.entrypoint = "/not/installed"
loader.log_level = "{{ log_level | default('debug') }}"
loader.env.DB_PASSWORD = "hunter2"
loader.env.API_TOKEN = "{{ token }}"
fs.insecure__keys.a = "00112233445566778899aabbccddeeff"
"""


@pytest.mark.parametrize("path", [{}, {"PATH": "/nowhere"}])
def test_the_audit_needs_no_program_and_no_gramine_and_quotes_no_value(path):
    own = ("manifest", "--manifest", write("a.manifest", ABSENT), "-D", "token=t0ken")
    words, as_json = (
        exitcost(*own, *more, env={"COLUMNS": "80"} | path) for more in ([], ["--json"])
    )
    assert words.stdout.startswith("a.manifest has 4 unsafe settings.")
    assert "The fixes were not timed." in words.stdout
    assert all(len(line) <= 80 or " " not in line for line in words.stdout.splitlines())
    result = json.loads(as_json.stdout)
    assert result["unsafe"][0]["key"] == LOG and result["not_timed"]
    printed = words.stdout + words.stderr + as_json.stdout + as_json.stderr
    assert not re.search("hunter2|t0ken|00112233", printed)


def test_a_named_program_that_is_missing_is_an_error_after_the_audit():
    own = ("--manifest", write("a.manifest", ABSENT), "-D", "token=a")
    done = exitcost("manifest", *own, "--", "not-installed", code=2)
    assert done.stdout.startswith("a.manifest has 4") and "not-installed" in done.stderr


def test_a_fragment_is_translated_without_a_program():
    own = ("--manifest", write("a.manifest", "sgx.thread_num = 8\nsgx.allowed_files = []"))
    result = json.loads(exitcost("manifest", *own, "--json", "-o", "new").stdout)
    assert result["fragment"] and [each["key"] for each in result["unsafe"]] == [
        "sgx.allowed_files"
    ]
    assert tomllib.loads(Path("new").read_text())["sgx"]["max_threads"] == 8


def test_the_audit_does_not_wait_for_a_server_and_leaves_none_behind():
    server = write("server.py", "import socket\nsocket.create_server(('127.0.0.1', 0)).accept()")
    argv = [sys.executable, str(server.resolve())]
    text = f"libos.entrypoint = '{argv[0]}'\nloader.argv = {argv}\nfs.root.uri = 'file:/'\n"
    done = exitcost("manifest", "--manifest", write("a.manifest", text + "sgx.allowed_files = []"))
    assert done.stdout.startswith("a.manifest has 1") and "--client" in done.stdout
    assert not [p for p in psutil.process_iter(["cmdline"]) if argv[1] in (p.info["cmdline"] or [])]
