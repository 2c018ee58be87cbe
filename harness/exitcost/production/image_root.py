"""Copies into a production folder the part of a container image that the enclave needs.

The enclave can open only trusted files, so only those are copied. Whatever else the program looked
at gets an empty stand-in, and the image's other files stay behind with any secret that they hold.
Gramine sees no links, so the copy has a plain file or folder for each path that the program used.
"""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from exitcost.manifests.checks import file_path
from exitcost.production.design import Design
from exitcost.production.layout import Backing
from exitcost.support.files import is_within
from exitcost.tracing.footprint import Footprint

_GRAMINES_OWN = ("/dev", "/proc", "/sys")
_NETWORK_FILES = {"/etc/hosts": "127.0.0.1 localhost\n::1 localhost\n", "/etc/resolv.conf": ""}
"""A trace gets this machine's own files, whose names and addresses must not be shipped."""


def _listed(folder: str, left_out: tuple[str, ...]) -> Iterator[str]:
    """Yield the files of a folder that is trusted whole."""
    skipped = {os.path.join(folder, name) for name in left_out}
    for parent, folders, names in os.walk(folder):
        folders[:] = [
            name
            for name in folders
            if name != "__pycache__" and os.path.join(parent, name) not in skipped
        ]
        paths = (os.path.join(parent, name) for name in names)
        yield from (path for path in paths if path not in skipped and os.path.isfile(path))


def _trusted(design: Design) -> Iterator[str]:
    for path in design.trusted:
        if not any(is_within(path, helper) for helper in design.helpers):
            folder = path.rstrip("/")
            yield from _listed(folder, design.left_out.get(folder, ()))
            yield folder


def _looked_at(design: Design, footprint: Footprint) -> set[str]:
    """Return the paths whose names the program must find, and those that the manifest mounts."""
    layout = design.layout
    paths = footprint.inspected | footprint.listed | footprint.read
    for folder in filter(os.path.isdir, footprint.listed):
        paths |= {os.path.join(folder, name) for name in os.listdir(folder)}
    paths = {path for path in paths - set(design.private) if layout.backing(path) == Backing.HOST}
    paths |= {design.enclave_work, *filter(os.path.isdir, layout.mounts)}
    paths |= {path for path, backing in layout.mounts.items() if backing == Backing.HOST}
    paths |= {file_path(mount) for mount in design.other_mounts if "uri" in mount}
    elsewhere = (*_GRAMINES_OWN, *design.helpers)
    return {
        path
        for path in paths
        if "/__pycache__" not in path and not any(is_within(path, other) for other in elsewhere)
    }


def copy_root(design: Design, footprint: Footprint, root: Path) -> None:
    """Make `root` from the image that exitcost has entered."""
    trusted = set(_trusted(design))
    root.mkdir()
    # A stand-in within a folder that is trusted whole would pass for the real file.
    whole = [path for path in design.trusted if path.endswith("/")]
    looked_at = {
        path
        for path in _looked_at(design, footprint)
        if os.path.isdir(path) or not any(is_within(path, folder) for folder in whole)
    }
    for path in sorted(trusted | looked_at):
        target = root / os.path.normpath(path).lstrip("/")
        if os.path.isdir(path):
            target.mkdir(parents=True, exist_ok=True)
        elif os.path.isfile(path):
            target.parent.mkdir(parents=True, exist_ok=True)
            if path in trusted and path in _NETWORK_FILES:
                target.write_text(_NETWORK_FILES[path])
            elif path in trusted:
                shutil.copyfile(path, target)
            else:
                target.touch()
            target.chmod(0o755 if os.stat(path).st_mode & 0o111 else 0o644)
