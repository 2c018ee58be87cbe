"""A trusted file stays checked when it lies in a folder that is allowed for temporary files."""

import os
import subprocess
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

from exitcost.core.settings import Settings
from exitcost.manifests.checks import check_files, file_path
from exitcost.manifests.derived import DerivedManifest
from exitcost.manifests.mounting import innermost
from exitcost.manifests.standalone import Exporter
from exitcost.support.files import is_within
from exitcost.support.text import flatten
from exitcost.tracing.footprint import Footprint
from exitcost.workloads.catalog import command_workload
from exitcost.workloads.staging import StagedWorkload
from helpers import exitcost, write


def treatment(text, path):
    """Return what Gramine does with a path, and the mount through which it reaches it."""
    manifest = Settings(flatten(tomllib.loads(text.replace("{{ gramine.runtimedir() }}", "/g"))))
    check_files(manifest)
    mounts = {"/": file_path(manifest["fs.root.uri"])}
    mounts |= {mount["path"]: file_path(mount) for mount in manifest.entries("fs.mounts")}
    mount = innermost(str(path), mounts)
    host = os.path.normpath(os.path.join(mounts[mount], os.path.relpath(path, mount)))
    assert os.path.realpath(host) == os.path.realpath(path)
    for kind in ("allowed", "trusted"):
        if any(is_within(host, file_path(e)) for e in manifest.entries(f"sgx.{kind}_files")):
            return kind, mount
    return "refused", mount


@pytest.fixture
def work(tmp_path):
    (folder := tmp_path / "work/data").mkdir(parents=True)
    write(folder / "in", "x")
    write(folder.parent / "run.sh", "x")
    return folder.parent


def derived(work, *temporary):
    footprint = Footprint(
        read={f"{work}/data/in", f"{work}/run.sh"},
        written={f"{work}/data/out"},
        temporary_folders={os.path.normpath(work / folder) for folder in temporary},
    )
    staged = StagedWorkload(command_workload(["/bin/true"]), work, {"PATH": "/bin"})
    return DerivedManifest(staged, footprint, None)


@pytest.mark.parametrize("temporary", [[".."], ["."], ["data"], ["/"], ["..", "data"]])
def test_inputs_and_code_stay_trusted_and_results_can_be_renamed_into_place(work, temporary):
    source = derived(work, *temporary)
    text = source.text(source.defaults())
    assert treatment(text, work / "data/in")[0] == treatment(text, work / "run.sh")[0] == "trusted"
    result = treatment(text, work / "data/out")
    assert result[0] == "allowed"
    for folder in source.footprint.temporary_folders:
        assert treatment(text, Path(folder, "tmp1234")) == result
    assert f"{work}/data/in" in source.protection(source.defaults(), source.footprint).data


def test_a_folder_without_trusted_files_needs_no_mount(work):
    source = derived(work, "../spare")
    assert treatment(source.text(source.defaults()), work.parent / "spare/x") == ("allowed", "/")


def test_a_whole_folder_that_the_user_trusts_stays_trusted(work):
    source, untraced = derived(work, ".."), write(work / "data/other", "x")
    text = source.text(source.defaults() | {"sgx.trusted_files": [f"file:{work}/data/"]})
    assert treatment(text, untraced)[0] == "trusted"


@pytest.mark.parametrize("target", ["out", "out/deeper"])
def test_a_scratch_folder_stays_trusted_when_exported_into_an_allowed_one(work, tmp_path, target):
    source = derived(work, "../out")
    staged = replace(source.staged, inputs=work)
    source = replace(source, staged=staged)
    text = Exporter(source, staged, tmp_path / target, "app").text(source.defaults())
    assert treatment(text, tmp_path / target / "app-files/data/in")[0] == "trusted"
    assert treatment(text, tmp_path / target / "app-files/data/out")[0] == "allowed"
    assert treatment(text, tmp_path / "out/tmp1234")[0] == "allowed"


@pytest.mark.gramine
@pytest.mark.needs("strace")
def test_gramine_refuses_a_changed_input_beside_temporary_files():
    write("in", "good\n")
    script = 'use File::Temp "tempfile"; tempfile(DIR => ".", UNLINK => 1); print <>'
    command = ["perl", "-e", script, "in"]
    exitcost("manifest", "--sgx", "estimate", "-o", "app.manifest.template", "--", *command)
    subprocess.run(["gramine-manifest", "app.manifest.template", "app.manifest"], check=True)

    def printed():
        return subprocess.run(["gramine-direct", "app"], capture_output=True, timeout=60).stdout

    assert printed() == b"good\n"
    write("in", "evil\n")
    assert b"evil" not in printed()
