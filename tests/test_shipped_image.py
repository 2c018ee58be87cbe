"""A production folder that is made from a container image, and the image that it builds."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from exitcost.host.gramine import find_gramine
from exitcost.verification.folder_copy import CheckFailed
from exitcost.verification.layers import Forbidden, search_image
from helpers import answer, exitcost, refusal, write
from image_archives import docker_archive, entry, link, oci_layout, sha256, with_libraries

TOKEN, GIVEN = "tangerine-7431-walrus", "marmalade-2208-heron"
PASSWORD, UNUSED, ROWS, SETTING = "pw-5521-otter", "id-9034-lynx", "rows-7-ibis", "conf-3-newt"
# The subshell makes Gramine's loader start a second enclave.
JOB = b"""
for file in /etc/password /etc/release /etc/hosts /data/rows /etc/app.conf; do
    read -r line < $file
    test -n "$line" || exit 1
    echo "$line ${TOKEN?} ${GIVEN?}"
done > /data/log
(echo child) && echo parent
"""
FORBIDDEN = Forbidden(
    pieces={b"KEY-BYTES": "The signing key"},
    files={sha256(b"salaries"): "A plain copy from input/"},
    variables={"TOKEN": TOKEN, "SHORT": "true", "SITE": "site-packages"},
)


@pytest.mark.parametrize(
    ("layers", "how_to_run", "message"),
    [
        (
            [[entry("tmp/key", b"a KEY-BYTES b")], [entry("tmp/.wh.key")]],
            {},
            "The signing key is in the image's file /tmp/key",
        ),
        ([[]], {"Cmd": ["KEY-BYTES"]}, "The signing key is in the image's configuration"),
        (
            [[entry("enclave/root/x", b"salaries")]],
            {},
            "input/ is in the image, as /enclave/root/x",
        ),
        ([[]], {"Env": [f"TOKEN={TOKEN}"]}, "value of TOKEN is in the image's configuration"),
        ([[entry("./enclave/app.manifest.sgx", TOKEN.encode())]], {}, "value of TOKEN is in"),
    ],
)
def test_a_secret_is_found_in_any_layer_and_is_not_quoted(layers, how_to_run, message):
    with pytest.raises(CheckFailed, match=message) as failure:
        search_image(oci_layout("image", *layers, **how_to_run), FORBIDDEN)
    assert TOKEN not in str(failure.value)


def test_a_value_may_be_short_or_a_path_and_gets_a_note_in_the_programs_own_file():
    files = [
        entry("enclave/app.manifest.sgx", b'edmm = true\nuri = "file:root/site-packages/a.py"'),
        entry("enclave/root/site-packages/a.py", TOKEN.encode()),
    ]
    (note,) = search_image(oci_layout("image", files), FORBIDDEN)
    assert note.startswith("The value of TOKEN also stands in the image's file /enclave/root/site-")


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    """A program that starts in /, with a secret of each kind."""
    work = tmp_path_factory.mktemp("work")
    (work / "data").mkdir()
    write(work / "data/rows", ROWS)
    write(work / "app.conf", SETTING)
    files = [
        entry("etc/password", PASSWORD.encode(), mode=0o600),
        entry("etc/os-release", b"public", mode=0o644),
        link("etc/release", "/etc/os-release"),
        entry("opt/job.sh", JOB),
        entry("home/app/id", UNUSED.encode(), mode=0o644),
    ]
    layer, command = with_libraries("/bin/sh", "bin/sh"), ["/bin/sh", "/opt/job.sh"]
    docker_archive(work / "app.tar", layer, files, Cmd=command, Env=[f"TOKEN={TOKEN}"])
    options = ["--image", "app.tar", "--env", f"GIVEN={GIVEN}", "--sgx", "estimate", "-o", "ship"]
    options += ["--volume", "./data:/data", "--volume", "./app.conf:/etc/app.conf"]
    exitcost("manifest", "--production", *options, cwd=work)
    return work / "ship"


def holders(folder, text):
    """The files below a folder that hold a text."""
    found = subprocess.run(["grep", "-rlF", text, "."], cwd=folder, capture_output=True, text=True)
    return {os.path.normpath(name) for name in found.stdout.splitlines()}


@pytest.mark.gramine
@pytest.mark.views
@pytest.mark.needs("skopeo", "umoci", "patchelf", "make", "openssl")
class TestWithGramine:
    def test_each_secret_is_only_in_its_plain_copy(self, shipped):
        assert holders(shipped, TOKEN) == {"private/variables"}
        assert holders(shipped, PASSWORD) == {"private/root/etc/password"}
        assert holders(shipped, SETTING) == {"private/root/etc/app.conf"}
        assert holders(shipped, ROWS) == {"input/rows"}
        assert holders(shipped, GIVEN) == holders(shipped, UNUSED) == set()
        assert (shipped / "private/variables").stat().st_mode & 0o077 == 0
        assert (shipped / "root/etc/release").read_text() == "public"
        assert (shipped / "root/etc/hosts").read_text().split()[1::2] == ["localhost", "localhost"]
        assert not any(path.is_symlink() for path in shipped.rglob("*"))

    def test_a_dockerfile_of_the_users_is_never_replaced(self, shipped):
        write("Dockerfile", "mine")
        image = shipped.with_name("app.tar")
        assert "Dockerfile" in refusal("manifest", "--production", "--image", image, "-o", ".")
        assert Path("Dockerfile").read_text() == "mine"

    @pytest.mark.needs("buildah", "podman")
    def test_verify_refuses_another_image_than_the_traced_one(self, shipped):
        record = json.loads((shipped / "verify.json").read_text())
        write("verify.json", json.dumps(record | {"digest": "sha256:0"}))
        assert "has changed since the folder was made" in refusal("verify", ".")

    @pytest.mark.needs("buildah", "podman")
    def test_verify_builds_the_image_and_runs_it(self, shipped):
        if not (find_gramine().lib.parent / "libsecret_prov_verify_dcap.so").exists():
            pytest.skip("this Gramine was built without DCAP")
        found = answer("verify", shipped, env={"GIVEN": GIVEN})
        checks = {check["name"]: check for check in found["checks"]}
        assert {check["status"] for check in checks.values()} == {"passed"}
        assert "with 1 written file" in checks["container"]["detail"]
        assert "image" in checks
