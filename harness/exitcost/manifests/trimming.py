"""The `trim_trusted` setting cuts a manifest's folders of code down to the files that were used.

Gramine parses an entry for every file in every process, and hashes each trusted file that a
listing of its folder comes across.
"""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from pydantic import JsonValue

from exitcost.manifests.checks import file_path
from exitcost.manifests.files import python_sources
from exitcost.support.files import is_within
from exitcost.support.tree import walk
from exitcost.tracing.footprint import Footprint

FEW_FILES = 64
"""A folder with no more files than this stays whole, as Gramine's libc does."""
_SYSTEM = re.compile(r"(/usr(/local)?)?/(s?bin|lib[^/]*)(/.*)?|/usr(/local)?")
_PACKAGES = re.compile(r".*/(site-packages|dist-packages|node_modules|lib/python[\d.]+)(/.*)?")
_CODE = re.compile(r"\.(pyc?|jar|class|so(\.[\d.]+)?)$")
_UNWINDER = "libgcc_s.so.1"  # glibc loads it only once a thread is cancelled or exits early


def _names(folder: str) -> Iterator[str]:
    return (os.path.basename(path) for path, _ in walk(f"{folder}/") if not os.path.isdir(path))


@cache
def _is_large_and_code(folder: str) -> bool:
    """A folder of data stays whole, as the next request may ask for any file in it."""
    names = list(itertools.islice(_names(folder), 20 * FEW_FILES))
    known = _SYSTEM.fullmatch(folder) or _PACKAGES.fullmatch(folder)
    code = sum(bool(_CODE.search(name)) for name in names)
    return len(names) > FEW_FILES and bool(known or 2 * code > len(names))


def large_folders(entries: Sequence[object], directory: Path) -> list[str]:
    """Return the trusted folders that are worth cutting, as the manifest names them."""
    folders = dict.fromkeys(name for name in map(file_path, entries) if name.endswith("/"))
    return [name for name in folders if _is_large_and_code(os.path.realpath(directory / name))]


def _used(footprint: Footprint) -> set[str]:
    """Return the files used, by a link's name and by its target's, as Gramine sees two files."""
    named = footprint.read | footprint.programs | python_sources(footprint)
    named |= {os.path.join(os.path.dirname(p), _UNWINDER) for p in named if "/libc.so" in p}
    links = (os.path.join(os.path.realpath(os.path.dirname(p)), os.path.basename(p)) for p in named)
    return {path for link in links for path in (link, os.path.realpath(link))}


def trimmed(entries: Sequence[JsonValue], directory: Path, footprint: Footprint) -> list[JsonValue]:
    """Return the entries in their order, with the used files in place of each large folder."""
    large, used = large_folders(entries, directory), sorted(_used(footprint))
    result: list[JsonValue] = []
    for entry in entries:
        if (name := file_path(entry)) not in large:
            result.append(entry)
            continue
        real = os.path.realpath(directory / name)
        inside = (p for p in used if is_within(p, real) and os.path.isfile(p))
        result += [
            uri for p in inside if (uri := f"file:{name}{os.path.relpath(p, real)}") not in result
        ]
    return result
