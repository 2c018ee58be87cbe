"""Fetching Gramine's package. The repositories here are local, and hold a stand-in for it."""

import os
import shutil
import socket
import subprocess
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from exitcost.errors import ExitcostError
from exitcost.host import install
from exitcost.host.gramine import find_gramine, unpacked_folder
from helpers import ROOT, exitcost, write

pytestmark = pytest.mark.needs("apt-get", "apt-ftparchive", "gpg", "cc", "patchelf")
LIB = "usr/lib/x86_64-linux-gnu"
MODULES = "usr/lib/python3/dist-packages"
WRAPPER = f"""#!/bin/sh
PAL_CMD=/{LIB}/gramine/sgx/loader
HOST_PAL_PATH=/{LIB}/gramine/sgx
exec "$PAL_CMD" # Gramine 1.9
"""
TOOL = """#!/usr/bin/env python3
import answer, graminelibos
print(graminelibos._CONFIG_PKGLIBDIR, answer.VALUE)
"""
CONTROL = "Package: {}\nVersion: 1.9\nArchitecture: amd64\nMaintainer: tests\nDescription: test\n"
FILES = {
    "gramine/DEBIAN/control": CONTROL.format("gramine") + "Depends: dpkg, libanswer (>= 1) | no\n",
    "gramine/usr/bin/gramine-sgx": WRAPPER,
    "gramine/usr/bin/gramine-manifest": TOOL,
    "gramine/usr/bin/gramine-sgx-sign": TOOL,
    f"gramine/{MODULES}/graminelibos/__init__.py": f"_CONFIG_PKGLIBDIR = '/{LIB}/gramine'\n",
    f"gramine/{LIB}/gramine/sgx/loader.c": "int answer(void); int main(void) { return answer(); }",
    "libanswer/DEBIAN/control": CONTROL.format("libanswer"),
    f"libanswer/{MODULES}/answer.py": "VALUE = 42\n",
    f"libanswer/{LIB}/answer.c": "int answer(void) { return 42; }",
}
PUBLISH = f"""
cc -shared -fPIC libanswer/{LIB}/answer.c -o libanswer/{LIB}/libanswer.so
cc gramine/{LIB}/gramine/sgx/loader.c -Llibanswer/{LIB} -lanswer -o gramine/{LIB}/gramine/sgx/loader
cp gramine/{LIB}/gramine/sgx/loader gramine/{LIB}/gramine/libsysdb.so
mkdir -p system makers/dists/bookworm/main/binary-amd64
dpkg-deb --build libanswer system
(cd system; apt-ftparchive packages . >Packages)
dpkg-deb --build gramine makers/gramine.deb
for name in makers stranger; do gpg --batch --passphrase '' --quick-gen-key $name ed25519 sign; done
gpg --export stranger >stranger.gpg
cd makers
gpg --export makers >gramine-keyring-bookworm.gpg
apt-ftparchive packages . >dists/bookworm/main/binary-amd64/Packages
apt-ftparchive -o APT::FTPArchive::Release::Codename=bookworm release dists/bookworm >Release
mv Release dists/bookworm
gpg --local-user makers --clearsign <dists/bookworm/Release >dists/bookworm/InRelease
"""


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """Make a signed repository, and one that stands for the system's and has a dependency."""
    folder = tmp_path_factory.mktemp("apt")
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write(folder / name, text, 0o755)
    script = f"mkdir -m 700 gpg; trap 'gpgconf --kill all' EXIT\n{PUBLISH}"
    env = os.environ | {"GNUPGHOME": str(folder / "gpg")}
    subprocess.run(["sh", "-ec", script], cwd=folder, env=env, check=True, timeout=300)
    return folder


@pytest.fixture
def url(published, no_gramine, tmp_path, monkeypatch):
    """Serve a copy of the signed repository, ./makers, to a user whose apt knows only ./root."""
    shutil.copytree(published / "makers", "makers")
    root = tmp_path / "root"
    for path in ("etc/apt/apt.conf.d", "var/lib/dpkg", "var/log/apt", "var/cache/apt/archives"):
        (root / path).mkdir(parents=True)
    write(root / "etc/apt/sources.list", f"deb [trusted=yes] copy:{published}/system ./\n")
    status = write(
        root / "var/lib/dpkg/status", CONTROL.format("dpkg") + "Status: install ok installed\n"
    )
    settings = f'Dir "{root}/"; Dir::State::status "{status}"; DPkg::Options:: "--root={root}";'
    write("apt.conf", f'{settings} APT::Sandbox::User "root"; Acquire::http::Proxy "DIRECT";\n')
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    monkeypatch.setenv("PATH", no_gramine["PATH"])
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "Zoë's data"))
    monkeypatch.setattr(install, "_ANSWER_S", 60)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "makers")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_package_works_from_the_users_folder_with_what_it_needs(url, published, monkeypatch):
    monkeypatch.setattr(install, "distribution", lambda: "a-later-release")
    (links := Path("bin").absolute()).mkdir()
    install.set_up(url, links, print)
    gramine = find_gramine()
    assert gramine.lib.is_relative_to(unpacked_folder()) and gramine.version == (1, 9)
    assert subprocess.call([links / "gramine-sgx"]) == 42
    said = subprocess.check_output([links / "gramine-manifest"], text=True)
    assert said == f"{gramine.lib} 42\n"
    original = published / "gramine" / LIB / "gramine/libsysdb.so"
    assert (gramine.lib / "libsysdb.so").read_bytes() == original.read_bytes()
    assert "installed already" in exitcost("install-gramine", "--repository", url).stderr


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (
            'cp "$0/stranger.gpg" gramine-keyring-bookworm.gpg',
            "does not match the repository's key",
        ),
        ("rm dists/bookworm/InRelease", "signature is missing"),
        ("printf X | dd of=gramine.deb bs=1 seek=900 conv=notrunc", "differs from what"),
        ("echo >>dists/bookworm/main/binary-amd64/Packages", "differs from what"),
        ("rm -r dists", "has no package for"),
        ("rm ../root/etc/apt/sources.list", "Cannot get the packages that Gramine needs"),
    ],
)
def test_nothing_is_left_of_a_package_that_cannot_be_used(url, published, damage, cause):
    subprocess.run(["sh", "-ec", damage, published], cwd="makers", check=True)
    with pytest.raises(ExitcostError, match=cause):
        install.install_gramine(url, print)
    assert not find_gramine() and not unpacked_folder().exists()


def test_set_up_waits_for_a_silent_repository_only_once(url, monkeypatch):
    monkeypatch.setattr(install, "_ANSWER_S", 0.5)
    said = []
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://me:s3cret@127.0.0.1:{silent.getsockname()[1]}"
        install.set_up(address, Path(), said.append)
        install.set_up(address, Path(), said.append)
    (line,) = said
    assert "did not answer" in line and "install-gramine" in line and "s3cret" not in line
    assert install.failed_before()


@pytest.mark.skipif(os.geteuid() != 0, reason="apt needs root")
def test_package_is_installed_for_everyone_on_request(url):
    install.install_gramine(url, print, system=True)
    assert Path("root/usr/bin/gramine-sgx").read_text() == WRAPPER
    assert Path("root", LIB, "libanswer.so").exists() and not unpacked_folder().exists()


@pytest.mark.parametrize(
    ("arguments", "fetches"),
    [("run redis", True), ("study", True), ("run", False), ("test", False), ("ci", False)],
)
def test_only_a_target_that_measures_asks_for_gramine(no_gramine, arguments, fetches):
    """The checkout here has the real setup.sh, and stand-ins that only note their arguments."""
    for folder in ("harness", ".venv/bin"):
        Path(folder).mkdir(parents=True)
    shutil.copy(ROOT / "harness/setup.sh", "harness")
    for program in ("harness/packages.sh", ".venv/bin/pip", ".venv/bin/exitcost"):
        write(program, '#!/bin/sh\necho "$@" >>asked\n', 0o755)
    subprocess.run(["harness/setup.sh", *arguments.split()], env=no_gramine, check=True)
    assert ("install-gramine" in Path("asked").read_text()) == fetches
