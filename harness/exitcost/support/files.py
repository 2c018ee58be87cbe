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

_PACKAGE = Path(__file__).resolve().parents[1]
RESOURCES = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parents[1]
"""Holds manifests/, apps/, madagascar/ and the C sources, in a wheel and in a checkout alike."""
C_SOURCES = RESOURCES / "harness" / "c"
_NEARLY_FULL = 1 << 18
_LONG_PATH = 3500


def digest(*parts: object) -> str:
    """A short, stable name for JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]


def sha256_of(path: str | Path) -> str:
    """The hash of a file's content."""
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@lru_cache(maxsize=65536)
def _remembered_sha256(path: str, _stamp: tuple[int, ...]) -> str:
    return sha256_of(path)


def sha256_of_input(path: str | Path) -> str:
    """As `sha256_of`, but a file that has not changed is read only once, under any of its names."""
    status = os.stat(path)
    version = (status.st_ino, status.st_size, status.st_ctime_ns)
    return _remembered_sha256(os.path.realpath(path), version)


def is_within(path: str, folder: str | Path) -> bool:
    """Whether `path` is `folder` or lies below it, by name alone."""
    return f"{path}/".startswith(str(folder).rstrip("/") + "/")


@contextmanager
def locked(
    path: Path, *, shared: bool = False, waiting: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """Hold a lock that ends with the process, calling `waiting` if another has it."""
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    with path.open("a") as stream:
        try:
            fcntl.flock(stream, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            waiting()
            fcntl.flock(stream, kind)
        yield


def replace_file(path: Path, content: str | bytes, *, private: bool = False) -> None:
    """Write one of our own files, so that readers see the old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as folder:
        draft = Path(folder, path.name)
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        if private:
            draft.chmod(0o600)
        draft.replace(path)


def refuse_existing(path: Path, remedy: str = "give another --output") -> None:
    """Raise if anything has this name, even a dangling link."""
    if os.path.lexists(path):
        raise ExitcostError(f"{path} exists already. Move it away, or {remedy}.")


def write_new(path: Path, content: str | bytes, *, private: bool = False) -> None:
    """Write a file for the user, unless that would replace different content."""
    data = content.encode() if isinstance(content, str) else content
    if not path.is_file() or path.read_bytes() != data:
        refuse_existing(path, "choose another name")
        replace_file(path, data, private=private)


def unused_path(folder: Path, stem: str, suffix: str = "") -> Path:
    """`folder/stem+suffix`, numbered if that is taken."""
    path, number = folder / f"{stem}{suffix}", 1
    while os.path.lexists(path):
        number += 1
        path = folder / f"{stem}-{number}{suffix}"
    return path


def stamp(path: str | Path) -> tuple[int, int, int] | None:
    """A file's size, time and mode, which a copy shares and a write changes."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_mode


def require_space(folder: str | Path) -> None:
    """Raise if its disk is full, which programs report in any words or not at all."""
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
