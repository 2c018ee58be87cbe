"""Finds the names under which a user's manifest shows the files of `fast_load`."""

import os
from pathlib import Path
from typing import Any

from exitcost.core import settings as keys
from exitcost.core.settings import Settings
from exitcost.manifests.checks import file_path
from exitcost.manifests.fast_load import FastFile, refusal, why_unfit
from exitcost.support.files import is_within
from exitcost.support.text import flatten
from exitcost.tracing.footprint import Footprint


def _without_linked_folders(path: str) -> str:
    """Resolve the links among a file's folders. A link to the file itself is a name of its own."""
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def _shown(path: str, manifest: Settings, directory: Path) -> list[FastFile]:
    """Return the host's file under each name that a mount gives it and no other mount hides."""
    root = {"path": "/", "uri": manifest.get("fs.root.uri", "file:.")}
    mounts: list[Any] = [root, *manifest.entries("fs.mounts")]
    found = []
    for number, mount in enumerate(mounts):
        source = str(directory / file_path(mount))
        resolve = os.path.realpath if os.path.isdir(source) else _without_linked_folders
        if mount.get("type", "chroot") != "chroot" or not is_within(path, resolve(source)):
            continue
        below = os.path.relpath(path, resolve(source))
        inside = os.path.normpath(os.path.join(mount["path"], below))
        if not any(is_within(inside, later.get("path", "?")) for later in mounts[number + 1 :]):
            found.append(FastFile(inside, os.path.normpath(os.path.join(file_path(mount), below))))
    return found


def fast_files(
    settings: Settings, table: dict[str, Any], directory: Path, footprint: Footprint
) -> list[FastFile]:
    """Return the files of the setting, which the manifest `table` must trust."""
    manifest, files = Settings(flatten(table)), []
    trusted = [os.path.normpath(file_path(e)) for e in manifest.entries("sgx.trusted_files")]
    for path in settings.paths(keys.FAST_LOAD, directory):
        if why := why_unfit(path, footprint):
            raise refusal(path, why)
        traced = (p for p in footprint.read if os.path.realpath(p) == os.path.realpath(path))
        names = sorted(set(map(_without_linked_folders, [path, *traced])))
        found = [
            file
            for name in names
            for file in _shown(name, manifest, directory)
            if any(is_within(str(directory / file.host), directory / entry) for entry in trusted)
            if not why_unfit(name, footprint) and ":" not in file.path
        ]
        if not found:
            raise refusal(path, "with a manifest of your own, only its trusted files are served")
        files += found
    return list(dict.fromkeys(files))
