"""The `fast_load` setting has a helper in the enclave check large files in place of Gramine.

This module chooses the files and writes their part of a manifest. The helper is in
harness/c/enclave/fastload, and docs/fast-load.md describes both.
"""

import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeVar

from pydantic import JsonValue

from exitcost.core import settings as keys
from exitcost.core.failure import Refused
from exitcost.core.settings import Settings, Storage
from exitcost.errors import ExitcostError
from exitcost.host.compiler import compiled, find_compiler
from exitcost.host.gramine import Gramine
from exitcost.manifests import fast_load_pack
from exitcost.manifests.additions import HELPERS, Additions, HelperPath
from exitcost.manifests.checks import file_path
from exitcost.manifests.files import is_glibc
from exitcost.support.cache import cached_folder
from exitcost.support.elf import dynamic_linker
from exitcost.support.files import C_SOURCES, digest, is_within, sha256_of_input
from exitcost.support.process import capture
from exitcost.support.roots import on_host
from exitcost.support.text import flatten, parse_toml
from exitcost.tracing.footprint import Footprint

MOST_FILES = 100
OLDEST_GRAMINE = (1, 9)
HELPER = f"{HELPERS}/libfastload.so"
SCRIPT = Path(fast_load_pack.__file__)
FILES_VARIABLE = "FAST_LOAD_FILES"
INHERITED = ("LD_AUDIT", "GLIBC_TUNABLES")
"""We add to these variables, whose values the manifest may have already."""
_MOUNTS = f"{HELPERS}/fast_load"
_HOST_COPY = re.compile(rf"({_MOUNTS}/(\d\d))\.host")
_STATIC_TLS = "glibc.rtld.optional_static_tls=8192"
"""With LD_AUDIT, glibc sizes static TLS before it has seen libraries such as jemalloc."""
_FLAGS = (
    "-shared -fPIC -nostdlib -ffreestanding -fno-builtin -U_FORTIFY_SOURCE -fvisibility=hidden "
    "-Wl,-z,defs,-z,now,--exclude-libs,ALL,--gc-sections,--as-needed"
)
_Entry = TypeVar("_Entry")


@dataclass(frozen=True)
class FastFile:
    """The program opens this file as `path`, and the manifest names the host's file `host`."""

    path: str
    host: str
    secret: bool = False


@dataclass(frozen=True)
class FastMounts:
    """These are the mounts of one file in a finished manifest, by their paths on the host."""

    number: int
    host_copy: str
    index: str
    secret: bool


@cache
@on_host()
def _has_libcrypto() -> bool:
    if not (compiler := find_compiler()):
        return False
    return capture([*compiler, "-print-file-name=libcrypto.a"]).stdout.startswith(b"/")


def obstacle(gramine: Gramine | None) -> str | None:
    """Say why the setting cannot work on this machine, or return None if it can."""
    if gramine and gramine.version < OLDEST_GRAMINE:
        return f"{keys.FAST_LOAD} needs Gramine 1.9. Upgrade it, or leave the setting out."
    if not _has_libcrypto():
        return f"{keys.FAST_LOAD} needs a C compiler and libcrypto.a. Install gcc and libssl-dev."
    return None


def is_possible(footprint: Footprint, gramine: Gramine | None) -> bool:
    """Tell whether the helper can be built, and whether any program of the trace would load it."""
    linkers = filter(None, map(dynamic_linker, footprint.programs))
    return any(map(is_glibc, linkers)) and not obstacle(gramine)


def helper(gramine: Gramine | None) -> Path:
    """Build the helper into the cache."""
    if problem := obstacle(gramine):
        raise ExitcostError(problem)
    sources, name = C_SOURCES / "enclave/fastload", os.path.basename(HELPER)
    return compiled(sources, name, _FLAGS.split(), libraries=["-l:libcrypto.a"])


def why_unfit(path: str, footprint: Footprint) -> str | None:
    """Say why the helper cannot serve a file of the trace, or return None if it can."""
    real = os.path.realpath(path)
    if ":" in path or not path.isprintable():
        return "its path has a colon or a control character"
    if not os.path.isfile(real):
        return "it is not a regular file"
    if real in map(os.path.realpath, footprint.written | footprint.removed):
        return "the program changes it"
    if is_glibc(path) or real in map(os.path.realpath, footprint.programs):
        return "Gramine loads programs and glibc itself"
    return None


def refusal(path: str, why: str) -> ExitcostError:
    """Return the error for a file that the setting names and cannot serve."""
    return ExitcostError(
        f"{keys.FAST_LOAD} cannot take {path}: {why}. Name a trusted or encrypted file that the "
        "program only reads."
    )


def chosen(
    settings: Settings,
    directory: Path,
    footprint: Footprint,
    trusted: Collection[str],
    encrypted: Collection[str],
) -> list[FastFile]:
    """Return the files of the setting, under each name by which the program opens them.

    With allowed storage, data is not checked at all, so the helper has nothing to do for it.
    """
    wanted = settings.paths(keys.FAST_LOAD, directory)
    if not wanted:
        return []
    real = {path: os.path.realpath(path) for path in sorted({*trusted, *encrypted})}
    names: list[str] = []
    for path in wanted:
        if why := why_unfit(path, footprint):
            raise refusal(path, why)
        target = os.path.realpath(path)
        found = [name for name in real if real[name] == target and not why_unfit(name, footprint)]
        if not found and settings.storage != Storage.ALLOWED:
            raise refusal(path, "the program does not read it, or nothing protects it")
        names += found
    return [FastFile(name, name, name in encrypted) for name in dict.fromkeys(names)]


def index_bytes(path: str) -> int:
    """Return the enclave memory that the index of a file takes."""
    return os.path.getsize(path) // fast_load_pack.CHUNK * 32 + 2 * fast_load_pack.CHUNK


def cached_index(path: str | Path) -> Path:
    """Return the index of a file that is not secret."""
    name = f"{os.path.basename(path)[:200]}.index"

    def write(folder: Path) -> None:
        (folder / name).write_bytes(fast_load_pack.plain_index(Path(path)))

    return cached_folder("inputs", digest(sha256_of_input(path), path), write) / name


def secret_store(encrypted: str | Path) -> str:
    """Return the folder for secret files' copies. Within `encrypted`, the program would see it."""
    return f"{encrypted}-fast"


def secret_stem(encrypted: str | Path, path: str) -> str:
    """Return the path of a secret file's copy and index, without their suffixes."""
    return f"{secret_store(encrypted)}/{digest(path)}"


def variables(paths: Sequence[str], env: Mapping[str, object]) -> dict[str, str]:
    """Return the variables that load the helper for these paths, on top of those in `env`."""
    if len(paths) > MOST_FILES:
        raise ExitcostError(f"{keys.FAST_LOAD} takes at most {MOST_FILES} files. Name fewer.")
    added = {FILES_VARIABLE: ":".join(paths)}
    for name, ours in zip(INHERITED, (HELPER, _STATIC_TLS), strict=True):
        theirs = env.get(name)
        added[name] = f"{ours}:{theirs}" if theirs and isinstance(theirs, str) else ours
    return added


def mounts(number: int, host_copy: str, index: str, *, secret: bool) -> list[dict[str, JsonValue]]:
    """Return the three mounts of a file. `host_copy` and `index` are whole URIs."""
    path = f"{_MOUNTS}/{number:02}"
    return [
        {"type": "tmpfs", "path": path},
        {"type": "untrusted_shm", "path": f"{path}.host", "uri": host_copy},
        {"type": "encrypted" if secret else "chroot", "path": f"{path}.index", "uri": index},
    ]


def fast_additions(
    files: Sequence[FastFile],
    directory: Path,
    encrypted: Path | None,
    gramine: Gramine | None,
    env: Mapping[str, object],
    place: HelperPath,
) -> Additions:
    """Return what the files add to a manifest. Its host paths are relative to `directory`."""
    if not files:
        return Additions({}, [], [])
    trusted = [place(helper(gramine))]
    added: list[JsonValue] = [{"path": HELPER, "uri": f"file:{trusted[0]}"}]
    for number, file in enumerate(files):
        if file.secret:
            assert encrypted
            stem = secret_stem(encrypted, file.path)
            added += mounts(number, f"dev:{stem}.data", f"file:{stem}.index", secret=True)
        else:
            trusted.append(index := place(cached_index(directory / file.host)))
            added += mounts(number, f"dev:{file.host}", f"file:{index}", secret=False)
    return Additions(variables([file.path for file in files], env), added, trusted)


def without_trust(
    entries: Sequence[_Entry], directory: Path, files: Collection[FastFile]
) -> list[_Entry | str]:
    """Take files out of a list of trusted files, or Gramine would still hash them.

    A folder that holds one is replaced by the rest of its content. An entry keeps its form, which
    is a path or a URI.
    """
    hosts = {os.path.normpath(file.host) for file in files}

    def rest(entry: _Entry | str) -> Iterator[_Entry | str]:
        path = os.path.normpath(file_path(entry))
        if path in hosts:
            return
        if not any(is_within(str(directory / host), directory / path) for host in hosts):
            yield entry
            return
        scheme = "" if entry == file_path(entry) else "file:"
        for child in sorted((directory / path).iterdir()):
            name = f"{scheme}{os.path.normpath(f'{path}/{child.name}')}"
            if child.is_file():
                yield from rest(name)
            elif child.is_dir() and not child.is_symlink():
                yield from rest(f"{name}/")

    return [kept for entry in entries for kept in rest(entry)] if hosts else list(entries)


def served_mounts(manifest: Settings) -> dict[str, FastMounts]:
    """Find the mounts of shared memory that the helper checks, and return them by their paths.

    Such a mount has the helper's path, and an index that is trusted or encrypted.
    """
    by_path = {str(m.get("path")): m for m in manifest.entries("fs.mounts") if isinstance(m, dict)}
    audit = manifest.get(f"{keys.ENV}LD_AUDIT", "")
    if HELPER not in by_path or HELPER not in str(audit).split(":"):
        return {}
    trusted, found = set(map(file_path, manifest.entries("sgx.trusted_files"))), {}
    for path, mount in by_path.items():
        match = _HOST_COPY.fullmatch(path)
        if match and (index := by_path.get(f"{match[1]}.index")):
            secret = index.get("type") == "encrypted"
            if secret or file_path(index) in trusted:
                host_copy = file_path(mount).removeprefix("dev:")
                found[path] = FastMounts(int(match[2]), host_copy, file_path(index), secret)
    return found


def export_steps(text: str, script: str, key: str) -> list[str]:
    """Return the commands that prepare the files of an exported manifest, under a heading."""
    manifest = Settings(flatten(parse_toml(text, "The manifest")))
    paths = str(manifest.get(keys.ENV + FILES_VARIABLE)).split(":")
    steps = [f"For {keys.FAST_LOAD}, run a file's command whenever it is new:"]
    for served in served_mounts(manifest).values():
        if served.secret:
            words = ["encrypt", paths[served.number], served.index.removesuffix(".index"), key]
        else:
            words = ["index", served.host_copy, served.index]
        steps.append(f"  {shlex.join(['python3', script, *words])}")
    return steps


def check_hidden(manifest: Settings) -> None:
    """Refuse a manifest under which Gramine would open a served file without any check."""
    allowed = [os.path.normpath(file_path(e)) for e in manifest.entries("sgx.allowed_files")]
    allows_all = manifest.get("sgx.file_check_policy", "strict") != "strict"
    for served in served_mounts(manifest).values():
        path = os.path.normpath(served.host_copy)
        if not served.secret and (allows_all or any(is_within(path, a) for a in allowed)):
            raise Refused(
                f"the manifest allows {path}, so a program could read it round {keys.FAST_LOAD} "
                "unchecked; keep it out of sgx.allowed_files, and sgx.file_check_policy strict"
            )
