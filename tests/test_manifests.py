"""Rendering and checking manifests, which needs no Gramine."""

import os
import tomllib
from pathlib import Path

import jinja2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from exitcost.core.failure import Refused
from exitcost.core.setting_values import checked_value
from exitcost.core.settings import Settings
from exitcost.errors import ExitcostError
from exitcost.host.gramine import Gramine
from exitcost.manifests.additions import memory_for_copies
from exitcost.manifests.checks import check_enclave, check_files
from exitcost.manifests.derived import DerivedManifest
from exitcost.manifests.render import render, toml_value
from exitcost.support.files import discard
from exitcost.support.text import flatten
from exitcost.tracing.footprint import Footprint
from exitcost.user_manifests.source import UserManifest
from exitcost.workloads.catalog import command_workload
from exitcost.workloads.staging import StagedWorkload
from helpers import exitcost, refusal, write


@given(
    st.text()
    | st.lists(st.sampled_from(["{", "}", "%", "#", "\\", '"', "\n", "\x7f"])).map("".join)
)
def test_any_text_survives_jinja_and_toml(text):
    assert tomllib.loads(jinja2.Template(f"a = {toml_value([text])}").render()) == {"a": [text]}


def test_an_undefined_variable_is_an_error():
    with pytest.raises(jinja2.UndefinedError):
        render("base")


def derived(version, footprint=None, **settings):
    stage = StagedWorkload(command_workload(["/bin/true"]), Path.cwd(), {"PATH": "/bin"})
    source = DerivedManifest(
        stage, footprint or Footprint(), Gramine(Path("/g"), Path("/g/lib"), version)
    )
    return flatten(tomllib.loads(source.text(source.defaults() | settings)))


@pytest.mark.parametrize(
    ("minor", "present", "absent"),
    [
        (4, {"loader.entrypoint", "sgx.require_exinfo", "sgx.nonpie_binary"}, {"sgx.use_exinfo"}),
        (5, {"loader.entrypoint", "sgx.require_exinfo"}, {"sgx.nonpie_binary"}),
        (7, {"loader.entrypoint", "sgx.use_exinfo"}, {"sgx.require_exinfo"}),
        (9, {"sgx.use_exinfo"}, {"loader.entrypoint", "sgx.nonpie_binary"}),
    ],
)
def test_keys_are_named_for_the_version(minor, present, absent):
    manifest = derived((1, minor), **{"sgx.edmm_enable": True})
    assert present | {"sgx.max_threads", "sgx.insecure__rpc_thread_num"} <= manifest.keys()
    assert not absent & manifest.keys()
    assert ("file:/g/lib/libsysdb.so" in manifest["sgx.trusted_files"]) == (minor < 8)


@pytest.mark.parametrize(
    ("storage", "trusted", "allowed"),
    [("trusted", "in run.sh", "out"), ("allowed", "run.sh", "in out"), ("encrypted", "run.sh", "")],
)
def test_storage_decides_for_data_but_never_for_code(storage, trusted, allowed, tmp_path):
    read = {str(write(tmp_path / name, "x")) for name in ("in", "run.sh")}
    manifest = derived((1, 9), Footprint(read=read, written={f"{tmp_path}/out"}), storage=storage)
    listed = [
        {Path(uri).name for uri in manifest[f"sgx.{kind}_files"]} - {"true"}
        for kind in ("trusted", "allowed")
    ]
    assert listed == [set(trusted.split()), set(allowed.split())]
    check_files(Settings(manifest))


@pytest.mark.parametrize("allowed", ["file:/data/", "file:/data", "file:/data/a/../in", "file:/"])
def test_an_allowed_entry_may_not_cancel_a_trusted_file(allowed):
    check_files(
        Settings(
            {
                "sgx.trusted_files": ["file:/data/in"],
                "sgx.allowed_files": ["file:/data/i", "file:/dat"],
            }
        )
    )
    with pytest.raises(Refused, match="silently cancel"):
        check_files(
            Settings(
                {"sgx.trusted_files": [{"uri": "file:/data/in"}], "sgx.allowed_files": [allowed]}
            )
        )


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ({"sgx.enclave_size": "300M"}, "power of two"),
        ({"sgx.enclave_size": "1M"}, "too small"),
        ({"sgx.max_threads": 0}, "1 to 4096"),
        ({"sgx.insecure__rpc_thread_num": 2}, "hangs"),
        ({"sgx.insecure__rpc_thread_num": 257}, "at most 256"),
        (
            {"sgx.insecure__rpc_thread_num": 8, "sgx.max_threads": 2000, "sgx.enclave_size": "4G"},
            "1024",
        ),
        ({"sgx.edmm_enable": True, "sgx.preheat_enclave": True}, "exclude each other"),
        ({"sgx.edmm_enable": True, "sgx.enclave_size": "64M"}, "under 128M"),
        ({"sgx.enable_stats": True, "sgx.debug": True}, "release builds"),
        ({"sgx.profile.enable": "main"}, "debug enclave"),
    ],
)
def test_what_gramine_refuses_at_launch_is_refused_first(manifest, message):
    check_enclave(Settings(), (1, 9), stats=False)
    with pytest.raises(Refused, match=message):
        check_enclave(Settings(manifest), (1, 9), stats=False)


OLD = """
loader.entrypoint = "file:{{ gramine.libos }}"
libos.entrypoint = "/app/cat"
loader.argv = ["cat", "-n", "/data/in"]
loader.env.NOTE = "{{ note }}"
fs.mount.app = { path = "/app", uri = "file:/bin" }
fs.mount.data = { path = "/data", uri = "file:files" }
sgx.thread_num = 6
sgx.rpc_thread_num = 8
sgx.require_avx = true
sgx.nonpie_binary = true
"""


def test_old_manifest_is_translated_and_only_swept_keys_change(tmp_path):
    Path("files").mkdir()
    manifest = UserManifest.load(write("a.manifest.template", OLD), {"note": "{{ x }}"}, [], None)
    assert any("sgx.thread_num is now sgx.max_threads" in note for note in manifest.notes)
    assert manifest.workload().command == ["/bin/cat", "-n", f"{tmp_path}/files/in"]
    before, after = (
        flatten(
            tomllib.loads(jinja2.Template(manifest.text(manifest.defaults() | change)).render())
        )
        for change in ({}, {"sgx.enclave_size": "1G"})
    )
    assert after == before | {"sgx.enclave_size": "1G"}
    assert (before["sgx.max_threads"], before["sgx.insecure__rpc_thread_num"]) == (6, 8)
    assert (before["sgx.cpu_features.avx"], before["loader.env.NOTE"]) == ("required", "{{ x }}")
    assert not {"sgx.nonpie_binary", "loader.entrypoint"} & before.keys()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (OLD, "-D note=VALUE"),
        ("\n{% if %}", "line 2"),
        ("sgx = 3", "wants a table"),
        ("a = 1", "libos.entrypoint"),
    ],
)
def test_bad_manifest_is_explained(text, message):
    assert message in refusal("run", "--manifest", write("a.manifest.template", text))


def test_template_is_written_without_gramine_and_never_over_a_file(no_gramine):
    done = exitcost("manifest", "--", "sort", "-o", "out", write("in", "a\n"), env=no_gramine)
    assert "not confirmed" in done.stderr and "allowed files are unprotected" in done.stderr
    assert "{{ gramine.runtimedir() }}/libc.so.6" in Path("sort.manifest.template").read_text()
    assert "exists already" in refusal("manifest", "--", "sort", "in", env=no_gramine)


def test_folders_deeper_than_pythons_recursion_limit_are_walked(tmp_path):
    folder = str(tmp_path)
    for _ in range(1100):
        os.mkdir(folder := f"{folder}/d")
    write(f"{folder}/file", "x")
    try:
        assert memory_for_copies([f"{tmp_path}/d"]) == 4096
    finally:
        discard(tmp_path / "d")


def test_encrypted_storage_does_not_cover_a_gramine_below_the_folder(tmp_path):
    gramine = Gramine(tmp_path / "g", tmp_path / "g/lib", (1, 9))
    staged = StagedWorkload(command_workload(["/bin/true"]), tmp_path, {"PATH": "/bin"})
    source = DerivedManifest(staged, Footprint(), gramine)
    manifest = tomllib.loads(source.text(source.defaults() | {"storage": "encrypted"}))
    paths = [mount["path"] for mount in manifest["fs"]["mounts"]]
    assert paths.index(str(gramine.runtime)) > paths.index(str(tmp_path))


def test_a_list_can_be_typed_as_toml():
    assert checked_value("sgx.trusted_files", '["file:/A"]') == ["file:/A"]
    with pytest.raises(ExitcostError, match="not valid TOML"):
        checked_value("sgx.trusted_files", "[file:/A]")
