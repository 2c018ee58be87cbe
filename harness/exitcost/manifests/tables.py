"""These functions edit a manifest that was parsed into nested tables."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from exitcost.manifests.checks import file_path
from exitcost.support.files import is_within

TomlTable = dict[str, Any]


def put(table: TomlTable, key: str, value: object) -> None:
    """Set a dotted key."""
    *parents, last = key.split(".")
    for name in parents:
        table = table.setdefault(name, {})
    table[last] = value


def take(table: TomlTable, key: str) -> Any:
    """Remove a dotted key, and return its value or None."""
    *parents, last = key.split(".")
    for name in parents:
        table = table.get(name, {})
    return table.pop(last, None)


def add(table: TomlTable, key: str, *entries: object) -> None:
    """Append entries to a list, which need not exist yet."""
    section, _, name = key.partition(".")
    table.setdefault(section, {}).setdefault(name, []).extend(entries)


def views(
    table: TomlTable, directory: Path, host: str, resolve: Callable[[Path], str] = os.path.normpath
) -> dict[str, str]:
    """Map each path at which a plain mount shows a host file to its URI, closest mount first."""
    root = {"uri": "file:.", **table.get("fs", {}).get("root", {}), "path": "/"}
    mounts, host = [root, *table.get("fs", {}).get("mounts", [])], resolve(directory / host)
    found = []
    for number, mount in enumerate(mounts):
        source = resolve(directory / file_path(mount))
        if mount.get("type", "chroot") == "chroot" and is_within(host, source):
            below = os.path.relpath(host, source)
            path, uri = (
                os.path.normpath(Path(top, below)) for top in (mount["path"], file_path(mount))
            )
            if not any(is_within(path, os.path.normpath(m["path"])) for m in mounts[number + 1 :]):
                found.append((-len(source), path, f"file:{uri}"))
    return {path: uri for _, path, uri in sorted(found)}
