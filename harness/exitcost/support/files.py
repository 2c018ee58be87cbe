"""Hashing, locking and writing files without losing any."""

import errno
import fcntl
import hashlib
import json
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from exitcost.errors import ExitcostError
from exitcost.support.roots import on_host

_PACKAGE = Path(__file__).resolve().parents[1]
RESOURCES = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parents[1]
"""This folder holds manifests/, apps/, madagascar/ and the C sources, also in a wheel."""
C_SOURCES = RESOURCES / "harness" / "c"
_NEARLY_FULL = 1 << 18
_LONG_PATH = 3500


def digest(*parts: object) -> str:
    """Return a short, stable hash of values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]


def sha256_of(path: str | Path) -> str:
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@lru_cache(maxsize=65536)
def _remembered_sha256(path: str, _stamp: tuple[int, ...]) -> str:
    return sha256_of(path)


def sha256_of_input(path: str | Path) -> str:
    """Hash a file, but read it only once while it is unchanged, under whichever name."""
    status = os.stat(path)
    version = (status.st_ino, status.st_size, status.st_ctime_ns)
    return _remembered_sha256(os.path.realpath(path), version)


def is_within(path: str, folder: str | Path) -> bool:
    """Tell from the names alone whether `path` is `folder` or lies below it."""
    return f"{path}/".startswith(str(folder).rstrip("/") + "/")


@contextmanager
def locked(
    path: Path, *, shared: bool = False, waiting: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """Hold a lock that ends with the process. Call `waiting` first if another process has it."""
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    with path.open("a") as stream:
        try:
            fcntl.flock(stream, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            waiting()
            fcntl.flock(stream, kind)
        yield


@on_host()
def replace_file(path: Path, content: str | bytes, *, private: bool = False) -> None:
    """Write one of our own files, so that readers see the old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as folder:
        draft = Path(folder, path.name)
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        if private:
            draft.chmod(0o600)
        draft.replace(path)


@on_host()
def refuse_existing(path: Path, remedy: str = "give another --output") -> None:
    """Raise if anything has this name, even a dangling link."""
    if os.path.lexists(path):
        raise ExitcostError(f"{path} exists already. Move it away, or {remedy}.")


@on_host()
def write_new(path: Path, content: str | bytes, *, private: bool = False) -> None:
    """Write a file for the user, unless that would replace different content."""
    data = content.encode() if isinstance(content, str) else content
    if not path.is_file() or path.read_bytes() != data:
        refuse_existing(path, "choose another name")
        replace_file(path, data, private=private)


@on_host()
def unused_path(folder: Path, stem: str, suffix: str = "") -> Path:
    """Return `folder/stem+suffix`, with a number after the stem if that name is taken."""
    path, number = folder / f"{stem}{suffix}", 1
    while os.path.lexists(path):
        number += 1
        path = folder / f"{stem}-{number}{suffix}"
    return path


def stamp(path: str | Path) -> tuple[int, int, int] | None:
    """Return a file's size, time and mode. A copy has the same stamp, and a write changes it."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_mode


def require_space(folder: str | Path) -> None:
    """Raise if the disk is full. Programs report that in words of their own, or not at all."""
    if shutil.disk_usage(folder).free < _NEARLY_FULL:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))


def discard(folder: Path) -> None:
    """Remove a folder of ours, however deep it goes and whatever modes a run left in it."""
    folders = [str(folder)] if os.path.lexists(folder) else []
    for index, path in enumerate(folders):
        os.chmod(path, stat.S_IRWXU)
        if len(os.fsencode(path)) > _LONG_PATH:  # what is in it may be out of a path's reach
            nearer = tempfile.mkdtemp(dir=folder)
            os.rename(path, nearer)
            path = folders[index] = nearer
        for entry in list(os.scandir(path)):
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            else:
                os.unlink(entry.path)
    for path in reversed(folders):
        os.rmdir(path)
