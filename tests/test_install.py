"""Installing exitcost, and Gramine's package."""

import json
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import threading
from contextlib import contextmanager
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

import exitcost as api
from helpers import ROOT, exitcost, refusal, write


def sh(command, **options):
    done = subprocess.run(
        command, shell=True, capture_output=True, text=True, timeout=600, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_wheel_holds_all_that_a_run_needs(tmp_path):
    sh(
        f"'{sys.executable}' -m build --no-isolation --wheel --outdir . '{ROOT}' && "
        f"'{sys.executable}' -m zipfile -e *.whl site"
    )
    # Without `site`, the checkout is not on the path; only the wheel and its dependencies are.
    env = os.environ | {"PYTHONPATH": f"{tmp_path}/site:{sysconfig.get_path('purelib')}"}
    command = f"'{sys.executable}' -S -m exitcost"
    rows = json.loads(sh(f"{command} run probe --set n=50 --runs 1 --json --out o", env=env))[
        "results"
    ]
    assert rows[2]["status"] == "ok"
    assert "built; it gives no security" in sh(f"{command} doctor", env=env)
    assert "sfslice" in sh(f"{command} list", env=env) and "report.html" in sh(
        f"{command} report o", env=env
    )
    assert Path("site/exitcost/data/harness/c/enclave/stdio/bigbuffers.c").exists()


def test_help_imports_nothing_heavy():
    script = (
        "import sys, exitcost.cli; print(*{'numpy', 'pydantic', 'rich', 'jinja2'} & "
        "set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "\n"
    assert api.__version__ in exitcost("--version").stdout


def test_completion_offers_apps():
    assert "_EXITCOST_COMPLETE" in exitcost("completion", "bash").stdout
    env = {
        "_EXITCOST_COMPLETE": "bash_complete",
        "COMP_WORDS": "exitcost run sfsl",
        "COMP_CWORD": "2",
    }
    assert exitcost(env=env).stdout.split() == ["plain,sfslice"]


@pytest.mark.needs("script")
def test_colour_only_on_a_terminal_and_not_with_no_color():
    command = f"'{sys.executable}' -m exitcost run --mode native --runs 1 -- false"
    env = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {
        "TERM": "xterm"
    }
    on_terminal = f'script -qec "{command}" /dev/null < /dev/null'
    assert "\x1b[33m" in sh(on_terminal, env=env)
    assert "\x1b[33m" not in sh(on_terminal, env=env | {"NO_COLOR": "1"})
    assert "\x1b" not in sh(f"{command} 2>&1", env=env)


def test_makefile_passes_its_variables_on():
    line = sh(
        f"make -n -C '{ROOT}' run APP=redis SGX=1 RPC_THREADS=8 ENCLAVE_SIZE=1G RUNS=3"
    ).splitlines()[-2]
    assert all(
        part in line
        for part in (
            "run 'redis'",
            "native,direct,sgx",
            "--rpc-threads '8'",
            "--enclave-size '1G'",
            "--runs '3'",
        )
    )
    assert "--mode native,direct " in sh(f"make -n -C '{ROOT}' run APP=redis")


@pytest.fixture
def repository():
    """A signed apt repository. Gramine's package cannot be had offline, so it holds a stand-in."""
    codename = platform.freedesktop_os_release()["VERSION_CODENAME"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        for path in (
            "package/DEBIAN",
            "package/usr/bin",
            f"repo/dists/{codename}/main/binary-amd64",
        ):
            (folder / path).mkdir(parents=True)
        write(
            folder / "package/DEBIAN/control",
            "Package: gramine\nVersion: 1.9\nArchitecture: amd64\nMaintainer: "
            "tests\nDescription: stand-in\n",
        )
        write(folder / "package/usr/bin/gramine-sgx", "#!/bin/sh\n", 0o755)
        sh(
            f"""set -e; export GNUPGHOME=$PWD/gpg; mkdir -m 700 gpg; trap 'gpgconf --kill all' EXIT
            gpg --batch --passphrase '' --quick-generate-key tests ed25519 sign
            dpkg-deb --build package repo/gramine.deb; cd repo
            gpg --export > gramine-keyring-{codename}.gpg
            apt-ftparchive packages . > dists/{codename}/main/binary-amd64/Packages
            cd dists/{codename}
            apt-ftparchive -o APT::FTPArchive::Release::Codename={codename} release . > ../../plain
            mv ../../plain Release; gpg --clearsign < Release > InRelease""",
            cwd=folder,
        )
        yield folder


@contextmanager
def serving_files(folder):
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.needs("apt-get", "apt-ftparchive", "gpg")
@pytest.mark.skipif(os.geteuid() != 0, reason="apt needs root")
def test_gramine_is_installed_from_a_signed_repository(repository, no_gramine):
    root = repository / "root"
    for path in (
        "etc/apt/apt.conf.d",
        "var/lib/apt/lists/partial",
        "var/cache/apt/archives/partial",
        "var/lib/dpkg",
        "var/log/apt",
    ):
        (root / path).mkdir(parents=True)
    (root / "var/lib/dpkg/status").touch()
    config = write(
        repository / "apt.conf",
        f'Dir "{root}/"; Dir::State::status "{root}/var/lib/dpkg/status"; '
        f'DPkg::Options:: "--root={root}"; APT::Sandbox::User "root";',
    )
    env = no_gramine | {"APT_CONFIG": str(config)}
    assert "Install it by hand" in refusal(
        "install-gramine", "--repository", f"file://{repository}/none", env=env
    )
    (repository / "repo/dists").rename(repository / "dists")
    with serving_files(repository / "repo") as url:
        assert "has no package for" in refusal("install-gramine", "--repository", url, env=env)
    assert not (root / "etc/apt/sources.list.d").exists()
    (repository / "dists").rename(repository / "repo/dists")
    done = exitcost("install-gramine", "--repository", f"file://{repository}/repo", env=env)
    assert "apt-get install" in done.stderr and shutil.which("gramine-sgx", path=root / "usr/bin")
