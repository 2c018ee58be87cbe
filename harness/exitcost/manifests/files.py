"""This module decides how the enclave gets each file that the program used."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from exitcost.core.settings import ENCRYPT, TMPFS, Settings, Storage
from exitcost.errors import ExitcostError
from exitcost.manifests.libraries import (
    LINKER_CACHE,
    LibrarySearch,
    library_search,
    untraced_namesakes,
)
from exitcost.support.elf import first_bytes
from exitcost.support.files import is_within
from exitcost.tracing.footprint import Footprint
from exitcost.tracing.paths import source_of
from exitcost.workloads.staging import StagedWorkload

_GLIBC = re.compile(
    r"ld-linux-x86-64\.so\.2|lib(c|m)\.so\.6|lib(dl|resolv|nss_(files|dns|compat|db))\.so\.2"
    r"|libpthread\.so\.0|lib(rt|util|nsl|anl|mvec|thread_db)\.so\.1"
)
_CODE = re.compile(r".+\.(pyc?|sh|pl|pm|rb|js|jar|class|java|lua|tcl)", re.DOTALL)
_SYSTEM = ("/usr", "/lib", "/lib64", "/bin", "/sbin", "/etc")


@dataclass(frozen=True)
class FilePlan:
    """Lists host paths by how they are protected. `runtime` holds names in Gramine's libc."""

    runtime: list[str]
    libraries: LibrarySearch
    code: list[str]
    trusted_data: list[str]
    allowed: list[str]
    encrypted: list[str]


def python_sources(footprint: Footprint) -> set[str]:
    """Return the sources of the .pyc files that were read.

    Gramine gives files no times, so Python finds each .pyc stale and compiles its source.
    """
    return set(filter(None, map(source_of, footprint.read))) & footprint.inspected


def is_glibc(path: str) -> bool:
    """Return whether a file is a part of glibc, for which Gramine has its own."""
    return _GLIBC.fullmatch(os.path.basename(path)) is not None


def is_code(path: str) -> bool:
    """Return whether a file's suffix or first bytes show a program, a library or a script."""
    by_name = _CODE.fullmatch(os.path.basename(path)) is not None
    return by_name or first_bytes(path, 4).startswith((b"\x7fELF", b"#!"))


def _is_data(path: str, argv: Sequence[str], programs: set[str]) -> bool:
    if path in programs or is_code(path):
        return False
    named = any(path in word for word in argv)
    return named or not any(is_within(path, folder) for folder in _SYSTEM)


def _chosen_to_encrypt(settings: Settings, directory: Path, inputs: set[str]) -> set[str]:
    chosen = set(settings.paths(ENCRYPT, directory))
    for path in sorted(chosen):
        if path not in inputs or not is_within(path, directory):
            raise ExitcostError(
                f"{ENCRYPT} cannot take {path}. Name data in the workload's folder that the "
                "program only reads, or give --storage encrypted."
            )
    return chosen


def plan_files(staged: StagedWorkload, footprint: Footprint, settings: Settings) -> FilePlan:
    """Trust all code. `storage` decides how data is protected, and `encrypt` for one file."""
    storage = settings.storage
    in_tmpfs = settings.paths(TMPFS, staged.directory)
    if staged.tmpfs:
        in_tmpfs.append(str(staged.tmpfs))

    def kept(paths: set[str]) -> set[str]:
        return {path for path in paths if not any(is_within(path, folder) for folder in in_tmpfs)}

    written, folders = kept(footprint.written), kept(footprint.temporary_folders)
    read = kept(footprint.read | footprint.programs | python_sources(footprint)) - written
    read = (read | {staged.entry()[0]}) - {LINKER_CACHE}
    if any(re.search("[\ud800-\udfff]", path) for path in read | written):
        raise ExitcostError("The program uses a file whose name is not UTF-8. Rename that file.")
    glibc = set(filter(is_glibc, read))
    read -= glibc | untraced_namesakes(read, footprint.opened_by.keys())
    chosen = [staged.path(f) for f in staged.env.get("LD_LIBRARY_PATH", "").split(":") if f]
    libraries = library_search(read, chosen)
    repaired = f"file:{LINKER_CACHE}" in settings.entries("sgx.trusted_files")
    if (libraries.contested or repaired) and LINKER_CACHE in footprint.read:
        read.add(LINKER_CACHE)
    data = {path for path in read if _is_data(path, staged.argv, footprint.programs)}
    encrypted = _chosen_to_encrypt(settings, staged.directory, data)
    if storage == Storage.ENCRYPTED:
        if staged.directory == Path("/"):
            fix = "Name the data's folder with --workdir" if staged.image else "Do not run it in /"
            raise ExitcostError(f"Encrypted storage covers the current folder. {fix}.")
        mine = data | written | kept(footprint.inspected - read)
        encrypted = {path for path in mine if is_within(path, staged.directory)}
        folders = {folder for folder in folders if not is_within(folder, staged.directory)}
    allowed = (written | (data if storage == Storage.ALLOWED else set())) - encrypted
    return FilePlan(
        runtime=sorted({os.path.basename(path) for path in glibc}),
        libraries=libraries,
        code=sorted(read - data),
        trusted_data=sorted(data - allowed - encrypted),
        allowed=sorted(allowed | {folder.rstrip("/") + "/" for folder in folders}),
        encrypted=sorted(encrypted),
    )
