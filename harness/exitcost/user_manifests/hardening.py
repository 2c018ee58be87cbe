"""Protects the files that a user's manifest leaves open, so that the change can be timed."""

import os
from dataclasses import dataclass
from pathlib import Path

from exitcost.manifests.checks import file_path
from exitcost.manifests.encrypted import PUBLIC_KEY
from exitcost.manifests.mounting import outermost, overlays
from exitcost.manifests.risks import ALLOWED_FILES, FILE_POLICY
from exitcost.manifests.tables import TomlTable, add, put, take, views
from exitcost.support.files import is_within
from exitcost.tracing.footprint import Footprint

_KEY_NAME = "exitcost"


def _real(path: str | Path) -> str:
    """Resolve the links among a file's folders but not the file itself, as a manifest lists it."""
    if os.path.isdir(path):
        return os.path.realpath(path)
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


@dataclass(frozen=True)
class Hardening:
    """The host paths that a manifest leaves unprotected, sorted by how to protect them."""

    read: list[str]
    written: list[str]
    areas: dict[str, str]
    """The folders that the program writes to, each with the name of its encrypted copy."""
    folders: list[str]
    seen: list[str]
    """All that the program reads or looks at, protected or not."""


def plan_hardening(table: TomlTable, directory: Path, footprint: Footprint) -> Hardening:
    """Decide how to protect each unprotected file that the native run used."""
    sgx = table.get("sgx", {})
    allowed = [_real(directory / file_path(entry)) for entry in sgx.get("allowed_files", [])]
    trusted = {_real(directory / file_path(entry)) for entry in sgx.get("trusted_files", [])}
    any_file = sgx.get("file_check_policy") == "allow_all_but_log"

    def unprotected(paths: set[str]) -> set[str]:
        return {
            path
            for path in map(_real, paths)
            if any(is_within(path, entry) for entry in allowed)
            or (any_file and not trusted & {path, *map(str, Path(path).parents)})
            if views(table, directory, path, _real)
        }

    written, made = unprotected(footprint.written), set(map(_real, footprint.folders_made))
    folders = {*map(os.path.dirname, written), *unprotected(footprint.temporary_folders)}
    folders = {next(str(f) for f in Path(p, "_").parents if str(f) not in made) for p in folders}
    read = unprotected(footprint.read | footprint.programs) | set(filter(os.path.isfile, allowed))
    seen = set(map(_real, footprint.read | footprint.programs | footprint.inspected))
    return Hardening(
        read=sorted(read - written),
        written=sorted(written),
        areas={area: str(number) for number, area in enumerate(sorted(outermost(folders)))},
        folders=sorted(folders),
        seen=sorted((seen | read) - written),
    )


def harden(table: TomlTable, directory: Path, plan: Hardening, store: Path) -> None:
    """Trust what is only read, and encrypt what is written into `store`, with a public key."""

    def shown(path: str) -> dict[str, str]:
        return views(table, directory, path, _real)

    trusted = [uri for path in plan.read for uri in shown(path).values()]
    on_top = overlays(plan.seen, plan.areas, [*plan.written, *plan.folders])
    mounts = [{"path": p, "uri": uri} for path in sorted(on_top) for p, uri in shown(path).items()]
    mounts += [
        {"path": path, "uri": f"file:{store / name}", "type": "encrypted", "key_name": _KEY_NAME}
        for area, name in plan.areas.items()
        for path in shown(area) or [area]
    ]
    by_path = {os.path.normpath(m["path"]): m for m in (*table["fs"]["mounts"], *mounts)}
    if root := by_path.pop("/", None):
        put(table, "fs.root", {key: value for key, value in root.items() if key != "path"})
    put(table, "fs.mounts", [by_path[path] for path in sorted(by_path)])
    if plan.areas:
        put(table, f"fs.insecure__keys.{_KEY_NAME}", PUBLIC_KEY.hex())
    take(table, ALLOWED_FILES)
    take(table, FILE_POLICY)
    add(table, "sgx.trusted_files", *trusted)
