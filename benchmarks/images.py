"""How soon a shipped image answers, against the same image with every file trusted.

Run it as root: `python -m benchmarks.images FOLDER [NAME...]`. The images and the signed enclaves
are made in FOLDER and kept there, so a second run only times them. The variable ROUNDS says how
often, and may be 0. docs/methods/images.md has the method.
"""

import os
import re
import shutil
import socket
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import geometric_mean, median

import tomli_w

from benchmarks.common import scratch, show
from benchmarks.containers.build import NAMES, PORT, build_images
from exitcost.analysis.statistics import Ratio
from exitcost.emulation.emulator import emulated_environment
from exitcost.host.gramine import find_gramine
from exitcost.images.entering import entered
from exitcost.images.image import Volume
from exitcost.images.namespaces import private_network
from exitcost.images.unpacking import unpack
from exitcost.options import Options
from exitcost.reporting.tables import ratio, significant
from exitcost.running.starting import work_folder
from exitcost.support.cache import cache_in_use
from exitcost.support.files import discard, sha256_of
from exitcost.support.process import ProcessTree, check_output
from exitcost.verification.folder_copy import FolderCopy
from exitcost.verification.key_server import key_server

ROUNDS = int(os.environ.get("ROUNDS", "3"))
_KEY_SERVERS = {"traced": "127.0.0.1:18443", "whole": "127.0.0.1:18444"}
_PATIENCE_S = 300
# gsc trusts every other file, and follows links to folders.
_NOT_IN_GSC = re.compile(
    r"/(boot|dev|proc|sys|var|etc/security|etc/rc.\.d)/.*|/etc/(g?shadow.*|mtab|\.pwd\.lock)"
)


def _client(name: str) -> str:
    if name == "redis":
        return f"redis-benchmark -h 127.0.0.1 -p {PORT} -t set,get -n 200 -c 2 --csv"
    return f"curl -fsS --noproxy '*' http://127.0.0.1:{PORT}/"


def _folder(work: Path, name: str, kind: str) -> FolderCopy:
    gramine = find_gramine()
    assert gramine
    settings = {
        "SIGNING_KEY": str(work / "signing.pem"),
        "KEY": "files.key",
        "SERVER_KEY": "server.key",
        "KEY_SERVERS": _KEY_SERVERS[kind],
    }
    return FolderCopy(work / f"{name}-{kind}", settings, gramine.tool_environment())


def _as_gsc_lists() -> Iterator[str]:
    for parent, folders, names in os.walk("/", followlinks=True):
        paths = (os.path.join(parent, name) for name in names)
        yield from (p for p in paths if os.path.isfile(p) and not _NOT_IN_GSC.fullmatch(p))
        for name in list(folders):
            # exitcost mounts its own folders into an image.
            if _NOT_IN_GSC.fullmatch(path := os.path.join(parent, name, "")) or os.path.ismount(
                path
            ):
                folders.remove(name)


def _trust_every_file(copy: FolderCopy, archive: Path) -> None:
    """Put the whole image into the folder, and add its files to the manifest."""
    trusted, volume = {}, Volume(source=copy.path / "root", target="/copy")
    with (
        cache_in_use(),
        work_folder() as (work, _),
        entered(unpack(str(archive)), [volume], work, [], is_server=False),
    ):
        for path in _as_gsc_lists():
            os.makedirs(os.path.dirname(target := volume.target + path), exist_ok=True)
            shutil.copy(path, target)
            trusted[f"file:root{path}"] = sha256_of(path)
    copy.make("manifest")
    manifest = tomllib.loads((copy.path / "app.manifest").read_text())
    trusted |= {entry["uri"]: entry["sha256"] for entry in manifest["sgx"]["trusted_files"]}
    manifest["sgx"]["trusted_files"] = [{"uri": u, "sha256": h} for u, h in trusted.items()]
    (copy.path / "app.manifest").write_text(tomli_w.dumps(manifest))


def _prepare(work: Path, archive: Path, *, edmm: bool) -> None:
    """Sign the enclave that exitcost ships, and one that differs only in its trusted files."""
    name = archive.stem
    traced, whole = _folder(work, name, "traced"), _folder(work, name, "whole")
    if (whole.path / "app.sig").exists():
        return
    if not (work / "signing.pem").exists():
        check_output(["gramine-sgx-gen-private-key", str(work / "signing.pem")], "{}")
    discard(traced.path)
    discard(whole.path)
    command = [sys.executable, "-m", "exitcost", "manifest", "--production", "--sgx", "emulator"]
    command += ["--image", str(archive), "--client", _client(name), "-o", str(traced.path)]
    if not edmm:
        command += ["--set", "sgx.edmm_enable=false"]
    check_output(command, f"exitcost cannot ship {name}: {{}}.", cwd=work)
    traced.make("key", "certificate")
    shutil.copytree(traced.path, whole.path)
    traced.make("all")
    _trust_every_file(whole, archive)
    whole.make("sign")


def _answers(name: str) -> bool:
    request, answer = b"GET / HTTP/1.0\r\n\r\n", b" 200 "
    if name == "redis":
        request, answer = b"PING\r\n", b"+PONG"
    with suppress(OSError), socket.create_connection(("127.0.0.1", PORT), _PATIENCE_S) as server:
        server.sendall(request)
        return answer in server.recv(100)
    return False


def _time_until_ready(name: str, copy: FolderCopy, options: Options) -> float:
    discard(copy.path / "encrypted")
    copy.make("encrypt")
    with scratch() as counts:
        env = emulated_environment(copy.env, options.profile, counts)
        with ProcessTree(["gramine-sgx", "app"], cwd=copy.path, env=env) as tree:
            began = time.monotonic()
            while not _answers(name):
                if tree.wait(0.005) is not None or time.monotonic() > began + _PATIENCE_S:
                    raise SystemExit(f"The enclave in {copy.path} never answered.")
            return time.monotonic() - began


def _measure(work: Path, name: str) -> tuple[list[str], float]:
    """Start both enclaves in turn, and return the table's row and the ratio of their times."""
    copies, options = [_folder(work, name, kind) for kind in _KEY_SERVERS], Options(work)
    with private_network(), scratch() as logs, ExitStack() as servers:
        for copy in copies:
            folder = Path(tempfile.mkdtemp(dir=logs))
            env = emulated_environment(copy.env, options.profile, folder, test_verifier=True)
            servers.enter_context(key_server(copy, env, folder / "log"))
        rounds = [
            [_time_until_ready(name, copy, options) for copy in copies] for _ in range(ROUNDS)
        ]
    traced, whole = zip(*rounds, strict=True)
    share = Ratio.of(traced, whole)
    assert share
    counts = [f"{len(copy.manifest().entries('sgx.trusted_files')):,}" for copy in copies]
    times = [significant(median(each)) for each in (traced, whole)]
    print(f"{work.name}: {name} took {' s and '.join(times)} s.", file=sys.stderr)
    return [name, *counts, *times, ratio(share.value, share.interval)], share.value


def main() -> None:
    images, names = Path(sys.argv[1]).resolve(), sys.argv[2:] or NAMES
    build_images(images, names)
    headings = ["Image", "files, traced>", "files, whole>"]
    headings += ["traced (s), emulated>", "whole (s), emulated>", "ratio [95%]>"]
    for work, edmm in ((images / "without-edmm", False), (images / "with-edmm", True)):
        work.mkdir(exist_ok=True)
        for name in names:
            _prepare(work, images / f"{name}.tar", edmm=edmm)
        if ROUNDS:
            rows, shares = zip(*(_measure(work, name) for name in names), strict=True)
            mean = f"the geometric mean of the ratios is {geometric_mean(shares):.2f}."
            show(headings, rows, f"{'With' if edmm else 'Without'} EDMM, {mean}")


if __name__ == "__main__":
    main()
