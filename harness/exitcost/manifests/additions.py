"""What our own settings add to a manifest of any kind: variables, mounts and trusted helpers."""

import filecmp
import os
import shutil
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
from exitcost.support.files import C_SOURCES, is_within, unused_path
from exitcost.support.sizes import KIB, PAGE, parse_size, power_of_two
from exitcost.tracing.footprint import Footprint

HELPERS = "/exitcost"
"""Where the enclave sees them, wherever the host has them."""
SPARE_TMPFS = f"{HELPERS}/tmp"
"""For temporary files whose usual folder holds other files too."""
_COPIES = f"{HELPERS}/copies"
LIBGOMP = "libgomp.so.1"

HelperPath = Callable[[Path], str]
"""Given a helper in our cache, the host path by which the manifest names it."""


@dataclass(frozen=True)
class Additions:
    """`trusted` are host paths, of which a folder's ends in a slash. Mounts go after all others."""

    env: dict[str, str]
    mounts: list[JsonValue]
    trusted: list[str]


def _files(path: Path) -> list[Path]:
    return sorted(file.relative_to(path) for file in [path, *path.rglob("*")] if file.is_file())


def _same(helper: Path, copy: Path) -> bool:
    names = _files(helper)
    return names == _files(copy) and all(
        filecmp.cmp(helper / name, copy / name, shallow=False) for name in names
    )


def copied_to(folder: Path | None) -> HelperPath:
    """Copies for the user to keep, which replace nothing. Without a folder, the cache's own."""

    def place(helper: Path) -> str:
        if not folder:
            return str(helper)
        copy = folder.resolve() / helper.name
        if os.path.lexists(copy) and _same(helper, copy):
            return str(copy)
        copy = unused_path(copy.parent, helper.stem, helper.suffix)
        copy.parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if helper.is_dir() else shutil.copyfile)(helper, copy)
        return str(copy)

    return place


def memory_for_copies(paths: Iterable[str]) -> int:
    """Of these files and folders. Gramine's tmpfs holds each file in a power of two."""
    files = (Path(path, name) for path in paths for name in _files(Path(path)))
    return sum(power_of_two(max(PAGE, file.stat().st_size)) for file in files)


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
        "KEEPFILES_PATHS": ":".join(path + "/" * os.path.isdir(path) for path in paths),
        "KEEPFILES_STORE": _COPIES,
        "KEEPFILES_BYTES": str(memory_for_copies(paths)),
    }


def has_patched_libgomp(gramine: Gramine | None) -> bool:
    """Only a Gramine that was built with -Dlibgomp=enabled."""
    return bool(gramine and (gramine.runtime / LIBGOMP).is_file())


def additions(
    settings: Settings,
    directory: Path,
    footprint: Footprint,
    gramine: Gramine | None,
    env: Mapping[str, object],
    place: HelperPath,
) -> Additions:
    """Paths in `settings` are relative to `directory`. `env` is the manifest's so far."""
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
    mounts: list[JsonValue] = [
        {"path": f"{HELPERS}/{helper.name}", "uri": f"file:{path}"}
        for helper, path in places.items()
    ]
    for path in tmpfs:
        mounts.append({"type": "tmpfs", "path": path})
    return Additions(added, mounts, [path + "/" * (h in folders) for h, path in places.items()])
