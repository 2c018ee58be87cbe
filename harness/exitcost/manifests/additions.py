"""Our own settings add variables, mounts and trusted helpers to a manifest of any kind."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import JsonValue

from exitcost.core import settings as keys
from exitcost.core.settings import Settings
from exitcost.errors import ExitcostError
from exitcost.host.compiler import shared_library
from exitcost.host.gramine import Gramine
from exitcost.manifests.bytecode import bytecode_folder
from exitcost.support.files import C_SOURCES, is_within, sha256_of, unused_path
from exitcost.support.roots import on_host
from exitcost.support.sizes import KIB, PAGE, parse_size, power_of_two
from exitcost.support.tree import copy_missing, walk
from exitcost.tracing.footprint import Footprint

HELPERS = "/exitcost"
"""The enclave sees our helpers in this folder, wherever the host has them."""
SPARE_TMPFS = f"{HELPERS}/tmp"
"""Temporary files can go here if their usual folder holds other files too."""
_COPIES = f"{HELPERS}/copies"
LIBGOMP = "libgomp.so.1"

HelperPath = Callable[[Path], str]
"""Takes a helper in our cache, and returns the host path by which the manifest names it."""


@dataclass(frozen=True)
class Additions:
    """`trusted` holds host paths, and a folder ends in a slash. `mounts` go after all others."""

    env: dict[str, str]
    mounts: list[JsonValue]
    trusted: list[str]

    def plus(self, other: "Additions") -> "Additions":
        """Return these additions together with the others."""
        return Additions(
            self.env | other.env, self.mounts + other.mounts, self.trusted + other.trusted
        )


def _files(path: str | Path) -> list[str]:
    return [file for file, _ in walk(os.path.realpath(path)) if os.path.isfile(file)]


def _content(path: Path) -> dict[str, str]:
    return {os.path.relpath(file, path.resolve()): sha256_of(file) for file in _files(path)}


def copied_to(folder: Path | None) -> HelperPath:
    """Return a function that copies a helper into `folder`, and replaces nothing there.

    If there is no folder, the function leaves the helper in the cache.
    """

    @on_host()
    def place(helper: Path) -> str:
        if not folder:
            return str(helper)
        copy = folder.resolve() / helper.name
        if os.path.lexists(copy) and _content(helper) == _content(copy):
            return str(copy)
        copy = unused_path(copy.parent, helper.stem, helper.suffix)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy_missing(helper, copy)
        return str(copy)

    return place


def memory_for_copies(paths: Iterable[str]) -> int:
    """Return the bytes that these paths take in tmpfs, which rounds files up to a power of two."""
    sizes = (os.path.getsize(file) for path in paths for file in _files(path))
    return sum(power_of_two(max(PAGE, size)) for size in sizes)


def _with_slash_if_folder(path: str) -> str:
    return f"{path}/" if os.path.isdir(path) else path


def _kept_in_memory(settings: Settings, directory: Path, footprint: Footprint) -> dict[str, str]:
    paths = settings.paths(keys.IN_MEMORY, directory)
    for path in paths:
        changes = (p for p in footprint.written | footprint.temporary_folders if is_within(p, path))
        if not os.path.exists(path) or ":" in path or any(changes):
            raise ExitcostError(
                f"{keys.IN_MEMORY} cannot hold {path}. Name inputs that exist, that the program "
                "does not write, and that have no colon in their path."
            )
    return {
        "KEEPFILES_PATHS": ":".join(map(_with_slash_if_folder, paths)),
        "KEEPFILES_STORE": _COPIES,
        "KEEPFILES_BYTES": str(memory_for_copies(paths)),
    }


def has_patched_libgomp(gramine: Gramine | None) -> bool:
    """Return whether Gramine was built with -Dlibgomp=enabled."""
    return bool(gramine and (gramine.runtime / LIBGOMP).is_file())


def additions(
    settings: Settings,
    directory: Path,
    footprint: Footprint,
    gramine: Gramine | None,
    env: Mapping[str, object],
    place: HelperPath,
) -> Additions:
    """Return what `settings` add to a manifest whose variables so far are `env`.

    Paths in the settings are relative to `directory`.
    """
    added: dict[str, str] = {}
    libraries, folders, tmpfs = [], [], settings.paths(keys.TMPFS, directory)
    if settings.paths(keys.IN_MEMORY, directory):
        added |= _kept_in_memory(settings, directory, footprint)
        libraries.append(shared_library(C_SOURCES / "enclave/keepfiles", "libkeepfiles.so"))
        tmpfs.append(_COPIES)
    if settings.stdio_buffer:
        added["BIGBUFFERS_SIZE"] = str(settings.stdio_buffer)
        libraries.append(shared_library(C_SOURCES / "enclave/stdio", "libbigbuffers.so"))
    if cache := parse_size(settings.get(keys.SQLITE_CACHE, 0)) // KIB:
        added["SQLITECACHE_KIB"] = str(cache)
        libraries.append(shared_library(C_SOURCES / "enclave/sqlite", "libsqlitecache.so"))
    if settings.get(keys.READ_AHEAD):
        libraries.append(shared_library(C_SOURCES / "enclave/sockets", "libreadahead.so"))
    if settings.get(keys.PATCHED_LIBGOMP):
        if not (gramine and has_patched_libgomp(gramine)):
            raise ExitcostError(
                f"This Gramine has no {LIBGOMP}. Build it with -Dlibgomp=enabled, or leave out "
                f"{keys.PATCHED_LIBGOMP}."
            )
        libraries.append(gramine.runtime / LIBGOMP)
    if libraries:
        theirs = [name] if isinstance(name := env.get("LD_PRELOAD"), str) and name else []
        added["LD_PRELOAD"] = ":".join([*theirs, *(f"{HELPERS}/{p.name}" for p in libraries)])
    if settings.get(keys.PYTHON_BYTECODE):
        folders.append(bytecode := bytecode_folder(footprint))
        added["PYTHONPYCACHEPREFIX"] = f"{HELPERS}/{bytecode.name}"
        added["PYTHONDONTWRITEBYTECODE"] = "1"
    places = {helper: place(helper) for helper in libraries + folders}
    mounts: list[JsonValue] = []
    for helper, path in places.items():
        mounts.append({"path": f"{HELPERS}/{helper.name}", "uri": f"file:{path}"})
    for path in tmpfs:
        mounts.append({"type": "tmpfs", "path": path})
    return Additions(added, mounts, list(map(_with_slash_if_folder, places.values())))
