"""This module has each program in the enclave load the libraries that it loaded natively."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass

LINKER_CACHE = "/etc/ld.so.cache"
SPARE_LINKERS = "/exitcost/linkers"


@dataclass(frozen=True)
class LibrarySearch:
    """Says where the dynamic linker finds libraries, after it has looked in Gramine's libc.

    Gramine's linker does not know the host's folders, so LD_LIBRARY_PATH names them. But that
    variable overrides the RUNPATH in a program, and would give all programs the same copy of a
    library. So a folder with one of several copies stays off it. The linker then finds each copy as
    it does natively: by the RUNPATH, or else by the host's LINKER_CACHE.
    """

    folders: list[str]
    contested: set[str]
    """These real paths of folders hold a library of which the run loaded different copies."""
    linkers: list[str]
    """These dynamic linkers lie in contested folders, and are mounted in SPARE_LINKERS."""

    def may_search(self, folder: str) -> bool:
        """Tell whether this folder on LD_LIBRARY_PATH would leave each program its own copy."""
        return os.path.realpath(folder) not in self.contested


def _is_library(path: str) -> bool:
    """A dynamic linker counts, as Gramine looks for musl's in LD_LIBRARY_PATH."""
    return bool(re.match(r"(lib|ld-).*\.so", os.path.basename(path)))


def untraced_namesakes(paths: Set[str], traced: Set[str]) -> set[str]:
    """Return the libraries that were not traced, but have the name of one that was.

    The dynamic linker tries such a file on its way to the right one, so a repair may have added it.
    If it were trusted, the linker would load it.
    """
    names = {os.path.basename(path) for path in traced if _is_library(path)}
    return {path for path in paths - traced if os.path.basename(path) in names}


def library_search(read: Set[str], chosen: Sequence[str]) -> LibrarySearch:
    """Plan the search for the libraries among `read`. `chosen` is the user's LD_LIBRARY_PATH."""
    libraries = sorted(filter(_is_library, read))
    copies = defaultdict[str, set[str]](set)
    for path in libraries:
        copies[os.path.basename(path)].add(os.path.realpath(path))
    rivals = (path for path in libraries if len(copies[os.path.basename(path)]) > 1)
    contested = {os.path.realpath(os.path.dirname(path)) for path in rivals}
    used = sorted(set(map(os.path.dirname, libraries)))
    closed = {folder for folder in used if os.path.realpath(folder) in contested}
    folders = [folder for folder in chosen if folder in used]
    folders += [folder for folder in used if folder not in closed]
    linkers = [
        path
        for path in libraries
        if os.path.basename(path).startswith("ld-") and os.path.dirname(path) in closed
    ]
    if linkers:
        folders.append(SPARE_LINKERS)
    return LibrarySearch(list(dict.fromkeys(folders)), contested, linkers)
