"""Mounting an image with its volumes, and making it our root while its program is measured."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import get_args

from exitcost.errors import ExitcostError
from exitcost.images.image import Image, Volume
from exitcost.images.namespaces import gain_capabilities, private_network
from exitcost.images.unpacking import unpack
from exitcost.isolation.root import Bind, mounted_root
from exitcost.support.cache import Area, cache_in_use, cache_path, cache_root
from exitcost.support.files import is_within
from exitcost.support.process import check_output
from exitcost.support.roots import in_image

_AESM = Path("/var/run/aesmd")
"""Gramine's loader asks Intel's service for quotes through a socket in this folder."""


def get_ready(reference: str) -> None:
    """Do now what a process can do only while it has one thread. Others need not call this."""
    with cache_in_use():
        unpack(reference)  # first, as podman's storage cannot be read from our user namespace
    gain_capabilities()


def _volume_bind(volume: Volume) -> Bind:
    source = volume.source
    if not (source.is_dir() or source.is_file()):
        raise ExitcostError(f"The volume {source} is no folder or file. Check its path.")
    # A private view cannot keep the writes to a single mounted file.
    return Bind(source, volume.target, volume.read_only or source.is_file())


def _own_binds(work: Path, tools: Iterable[Path]) -> list[Bind]:
    """Return our own folders, which keep their paths. The unpacked images are not among them."""
    folders = [cache_path(area, "") for area in get_args(Area) if area != "images"]
    folders.append(cache_root() / "locks")
    if not is_within(str(work), cache_path("runs", "")):
        folders.append(work)
    binds = [Bind(folder, str(folder), read_only=False) for folder in folders]
    installed = (folder for folder in (*tools, _AESM) if folder.is_dir())
    return binds + [Bind(folder, str(folder), read_only=True) for folder in installed]


def _lower_layer(image: Image, work: Path) -> Path:
    """Return the image's files on the disk of `work`.

    The cache may be on a container's own overlay, and the kernel stacks at most two.
    """
    if image.root.stat().st_dev == work.stat().st_dev:
        return image.root
    check_output(
        ["cp", "-a", str(image.root), str(work / "image-files")],
        f"Cannot copy the image to {work}: {{}}. Set EXITCOST_CACHE to a folder on a local disk.",
    )
    return work / "image-files"


@contextmanager
def _temporary_files_in(folder: Path) -> Iterator[None]:
    before, tempfile.tempdir = tempfile.tempdir, str(folder)
    try:
        yield
    finally:
        tempfile.tempdir = before


@contextmanager
def entered(
    image: Image, volumes: Sequence[Volume], work: Path, tools: Iterable[Path], *, is_server: bool
) -> Iterator[None]:
    """Make the image our root. What is written to its own files is gone after the block.

    `work` is a folder that can hold an overlay's upper layer, and `tools` are Gramine's folders.
    """
    binds = [*map(_volume_bind, volumes), *_own_binds(work, tools)]
    targets = [os.path.normpath(volume.target) for volume in volumes]
    if twice := next((target for target in targets if targets.count(target) > 1), None):
        raise ExitcostError(f"Two volumes are mounted at {twice}. Give each a place of its own.")
    lower = _lower_layer(image, work)
    gain_capabilities()
    (store := work / "image").mkdir()
    with ExitStack() as stack:
        if is_server:
            stack.enter_context(private_network())
        mounting = mounted_root(store, lower, binds, image.working_folder, (image.uid, image.gid))
        stack.enter_context(in_image(stack.enter_context(mounting)))
        stack.enter_context(_temporary_files_in(work))
        yield
