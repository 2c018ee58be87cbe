"""Manifests that people bring: Graphene's, and those that are unsafe."""

import re
import subprocess
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from exitcost.core.failure import Refused
from exitcost.core.settings import Settings
from exitcost.emulation.emulator import emulated_environment
from exitcost.host.gramine import Gramine, find_gramine
from exitcost.manifests.checks import check_version
from exitcost.manifests.risks import risks
from exitcost.manifests.signing import build_enclave
from exitcost.model.machine_profile import load_machine_profile
from exitcost.support.text import flatten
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
