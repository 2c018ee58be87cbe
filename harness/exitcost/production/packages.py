"""This module finds the places where packages and programs are installed."""

import os
from collections.abc import Iterable
from functools import cache
from pathlib import PurePosixPath

from exitcost.support.files import is_within

INSTALLED = {"site-packages", "dist-packages", "node_modules"}


@cache
def is_environment(folder: PurePosixPath) -> bool:
    """Return whether a folder is a virtual environment or a conda environment."""
    return os.path.isfile(folder / "pyvenv.cfg") or os.path.isdir(folder / "conda-meta")


def package_home(path: str, work: str) -> str | None:
    """Return the innermost environment or folder of packages that holds a file, if one does.

    Such a file came with installed code, and so is no input whatever its kind.
    """
    parents = (p for p in PurePosixPath(path).parents if not is_within(work, str(p)))
    return next((str(p) for p in parents if p.name in INSTALLED or is_environment(p)), None)


def install_prefixes(programs: Iterable[str], work: str) -> list[str]:
    """Return where the programs are installed that lie outside the system and `work`."""
    folders = {PurePosixPath(path).parent for path in programs}
    prefixes = {str(folder.parent) for folder in folders if folder.name in ("bin", "sbin")}
    general = {"/", "/usr", "/usr/local", os.path.expanduser("~")}
    return sorted(
        p for p in prefixes - general if not is_within(p, work) and not is_within(work, p)
    )
