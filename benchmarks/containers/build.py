"""Builds the benchmark's images from Debian's packages. It needs root, and pulls no image."""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.common import scratch
from exitcost.support.process import check_output

NAMES = ("python", "node", "nginx", "redis", "musl")
PORT = 18080
_MUSL_LOADER = "lib/ld-musl-x86_64.so.1"
# Debian's own slim images leave these out too.
_LEFT_OUT = ("doc", "info", "lintian", "locale", "man")


def _run(*argv: object) -> None:
    check_output(list(map(str, argv)), f"{argv[0]} failed: {{}}.", timeout=1800)


def _debian(root: Path) -> None:
    """Make a minimal Debian that keeps its lists of packages."""
    slim = [f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in _LEFT_OUT]
    options = [
        "--variant=minbase",
        "--skip=cleanup/apt/lists,output/dev",
        "--dpkgopt=force-unsafe-io",
    ]
    _run("mmdebstrap", *options, *slim, "bookworm", root)


def _musl(root: Path) -> None:
    """Make a root that holds only musl and a server that is linked with it."""
    for folder in ("bin", "lib"):
        (root / folder).mkdir(parents=True)
    shutil.copy(f"/{_MUSL_LOADER}", root / _MUSL_LOADER)
    _run("musl-gcc", "-O2", root.parent / "server.c", "-o", root / "bin/server")


def build_images(folder: Path, names: Sequence[str] = NAMES) -> None:
    """Write NAME.tar into the folder for each image that it lacks, as `docker save` would."""
    missing = [name for name in names if not (folder / f"{name}.tar").exists()]
    folder.mkdir(parents=True, exist_ok=True)
    with scratch() as work:
        context = Path(shutil.copytree(Path(__file__).parent, work / "context"))
        if "musl" in missing:
            _musl(context / "musl")
        if set(missing) - {"musl"}:
            _debian(context / "base")
        buildah = [
            "buildah",
            "--storage-driver=vfs",
            f"--root={work}/store",
            f"--runroot={work}/run",
        ]
        for name in missing:
            image, draft = f"localhost/exitcost-{name}:latest", folder / f"{name}.part"
            options = ["--isolation=chroot", "--pull-never", "--layers", "--format=docker"]
            _run(*buildah, "bud", *options, f"--target={name}", f"--tag={image}", context)
            draft.unlink(missing_ok=True)
            _run(*buildah, "push", image, f"docker-archive:{draft}:{image}")
            draft.rename(folder / f"{name}.tar")


if __name__ == "__main__":
    build_images(Path(sys.argv[1]), sys.argv[2:] or NAMES)
