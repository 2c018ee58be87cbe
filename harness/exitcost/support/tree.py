"""Walking, copying and describing trees of folders, without recursion and so at any depth."""

import errno
import os
import shutil
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from exitcost.errors import ExitcostError

FILE, FOLDER, LINK, NOTHING = "a file", "a folder", "a symbolic link", "nothing"
_KINDS = {
    stat.S_IFREG: FILE,
    stat.S_IFDIR: FOLDER,
    stat.S_IFLNK: LINK,
    stat.S_IFIFO: "a named pipe",
    stat.S_IFSOCK: "a socket",
    stat.S_IFCHR: "a character device",
    stat.S_IFBLK: "a block device",
}


class PathTooLong(ExitcostError):
    """A tree goes deeper than Linux lets one path reach."""

    def __init__(self) -> None:
        super().__init__(
            "The workload makes a path that is too long to compare. Linux allows 4,095 bytes, "
            "which must also hold the path of the cache. Have it make shorter paths."
        )


@dataclass(frozen=True)
class Entry:
    """What a run left under one name, apart from the content of a file."""

    kind: str = NOTHING
    mode: int = 0
    hard_links: int | None = None
    """How many names a file has, if that is known."""
    target: str = ""
    earlier_mode: int | None = None
    """This is set if the run changed nothing but the mode."""


def status_of(path: str | Path | None) -> os.stat_result | None:
    """Return the status of the name itself, or None if we can find no such name."""
    try:
        return os.lstat(path) if path else None
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            raise PathTooLong from None
        return None


def describe(path: str, status: os.stat_result | None, earlier_mode: int | None = None) -> Entry:
    """Return the entry for a name that has this status."""
    if status is None:
        return Entry()
    kind = _KINDS[stat.S_IFMT(status.st_mode)]
    return Entry(
        kind,
        stat.S_IMODE(status.st_mode),
        status.st_nlink if kind == FILE else None,
        os.readlink(path) if kind == LINK else "",
        None if earlier_mode is None else stat.S_IMODE(earlier_mode),
    )


def walk(folder: str | Path, *, unlock: bool = False) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the folder and all that is in it, parents first, and follow no link.

    With `unlock`, which is only for trees of our own, each folder gets back the rights that a run
    took from its owner. The status that is yielded is the one from before.
    """
    pending = [str(folder)]
    while pending:
        path = pending.pop()
        if (status := status_of(path)) is None:
            continue
        if stat.S_ISDIR(status.st_mode):
            if unlock and not os.access(path, os.R_OK | os.W_OK | os.X_OK):
                os.chmod(path, status.st_mode | stat.S_IRWXU)
            if os.access(path, os.R_OK | os.X_OK):
                names = sorted(os.listdir(path), reverse=True)
                pending += [os.path.join(path, name) for name in names]
        yield path, status


class RealPaths:
    """This works like `os.path.realpath` on many paths, but looks at each folder once."""

    def __init__(self) -> None:
        self._known: dict[str, str] = {}

    def __call__(self, path: str) -> str:
        unknown = []
        while path not in self._known and (parent := os.path.dirname(path)) != path:
            unknown.append(path)
            path = parent
        real = self._known.get(path) or os.path.realpath(path)
        for step in reversed(unknown):
            real = os.path.normpath(os.path.join(real, os.path.basename(step)))
            if os.path.islink(real):
                real = os.path.realpath(real)
            self._known[step] = real
        return real


def copy_missing(source: Path, target: Path) -> None:
    """Copy what `target` lacks, and give its folders the modes and times of those in `source`."""
    folders = []
    for original, status in walk(source):
        copy = str(target) + original.removeprefix(str(source))
        missing = status_of(copy) is None
        if stat.S_ISDIR(status.st_mode):
            folders.append((original, copy))
            if missing:
                os.mkdir(copy)
        elif missing:
            shutil.copy2(original, copy, follow_symlinks=False)
    for original, copy in reversed(folders):
        shutil.copystat(original, copy)
