"""A package's whole folder is trusted, since other input takes other paths through its code."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cache
from pathlib import PurePosixPath

from exitcost.support.files import is_within
from exitcost.support.tree import walk

_INSTALLED = {"site-packages", "dist-packages", "node_modules"}
_SHARED = {"bin", "sbin", "lib", "lib64", "share", "x86_64-linux-gnu", *_INSTALLED}
_FEWEST_USED = 6
_MOST_FILES = 3000
"""This limits all folders together, as Gramine parses every entry at each start and fork."""


@cache
def _is_environment(folder: PurePosixPath) -> bool:
    return os.path.isfile(folder / "pyvenv.cfg") or os.path.isdir(folder / "conda-meta")


def package_home(path: str, work: str) -> str | None:
    """Return the innermost environment or folder of packages that holds a file, if one does.

    Such a file came with installed code, and so is no input whatever its kind.
    """
    parents = (p for p in PurePosixPath(path).parents if not is_within(work, str(p)))
    return next((str(p) for p in parents if p.name in _INSTALLED or _is_environment(p)), None)


def install_prefixes(programs: Iterable[str], work: str) -> list[str]:
    """Return where the programs are installed that lie outside the system and `work`."""
    folders = {PurePosixPath(path).parent for path in programs}
    prefixes = {str(folder.parent) for folder in folders if folder.name in ("bin", "sbin")}
    general = {"/", "/usr", "/usr/local", os.path.expanduser("~")}
    return sorted(
        p for p in prefixes - general if not is_within(p, work) and not is_within(work, p)
    )


@cache
def _files_in(folder: str) -> frozenset[str] | None:
    """Return the files that gramine-manifest would list, or None if too many or it would fail."""
    files: set[str] = set()
    for path, _ in walk(f"{folder}/"):
        if not os.path.isdir(path):
            files.add(path)
        if len(files) > _MOST_FILES or not path.isprintable():
            return None
    return frozenset(files)


def whole_packages(
    files: Collection[str], apart: Collection[str], is_private: Callable[[str], bool]
) -> set[str]:
    """Return `files`, with a folder in place of its files wherever many of them were used.

    No such folder holds any of `apart`, or a private file.
    """
    used = defaultdict[PurePosixPath, set[str]](set)
    for path in files:
        for folder in PurePosixPath(path).parents:
            used[folder].add(path)
    left, folders, room = set(files), list[str](), _MOST_FILES
    for folder in sorted(used, key=lambda folder: (-len(used[folder]), folder)):
        general = len(folder.parts) < 4 or folder.name in _SHARED or _is_environment(folder)
        if general or len(used[folder] & left) < _FEWEST_USED:
            continue
        if any(is_within(path, str(folder)) for path in apart):
            continue
        content = _files_in(str(folder))
        if (
            content
            and len(content) <= room
            and content & left
            and not any(map(is_private, content))
        ):
            folders.append(f"{folder}/")
            left, room = left - content, room - len(content)
    return {*left, *folders}
