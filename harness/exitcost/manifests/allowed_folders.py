"""This module keeps an allowed folder from cancelling the check of the trusted files within it.

Gramine checks no file whose host path starts with an allowed entry, and it compares the paths only
as text. So we mount and allow such a folder by a second name, a relative path that climbs to the
root, and mount the trusted files on top of it by their usual names.
"""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from exitcost.manifests.mounting import innermost, outermost, overlays, with_parents
from exitcost.support.files import is_within
from exitcost.support.tree import walk

_FEWEST_STEPS_UP = 16
"""The root is its own parent, so spare steps let the manifest start in other folders too."""


@dataclass(frozen=True)
class AllowedFiles:
    """Holds a manifest's allowed entries, and the mounts that keep them off its trusted files."""

    entries: list[str]
    mounts: list[tuple[str, str]]
    """Each is a path in the enclave and its path on the host. Outer mounts come first."""


def _single_files(trusted: Collection[str], allowed: Collection[str]) -> list[str]:
    """Replace each trusted folder that holds something allowed with the files that it has now."""
    mixed = {f"{folder}/" for folder in with_parents(allowed)}
    paths = [path for path in trusted if path not in mixed]
    for folder in mixed.intersection(trusted):
        paths += [path for path, _ in walk(folder) if os.path.isfile(path)]
    return paths


def _kept_apart(allowed: Collection[str], trusted: Collection[str], up: str) -> AllowedFiles:
    trusted = _single_files(trusted, allowed)
    folders = {str(Path(entry)) for entry in allowed if entry.endswith("/")}
    areas = outermost(folders & with_parents(trusted))
    entries = [entry for entry in allowed if not innermost(entry, areas)]
    entries += [f"{up}{area.rstrip('/')}/" for area in sorted(areas)]
    mounts = [(area, up + area) for area in sorted(areas)]
    # These mounts cover nothing that is written, as a file cannot be renamed across mounts.
    mounts += [(path, path) for path in sorted(overlays(trusted, areas, allowed))]
    return AllowedFiles(entries, mounts)


def _way_to_root(*starts: Path) -> str:
    return "/".join([".."] * max(_FEWEST_STEPS_UP, *(len(start.parts) for start in starts)))


def apart_from_trusted(
    allowed: Collection[str], trusted: Collection[str], start: Path
) -> AllowedFiles:
    """Allow these files, and these folders that end in a slash, for Gramine started in `start`."""
    return _kept_apart(allowed, trusted, _way_to_root(start))


def apart_wherever_copied(
    allowed: Collection[str], trusted: Collection[str], scratch: Path, target: Path
) -> AllowedFiles:
    """Do the same for a manifest whose `scratch` folder will be replaced by a copy in `target`."""
    up = _way_to_root(scratch, target)
    moving = {path for path in (*allowed, *trusted) if is_within(path, scratch)}
    staying = [str(target), *(path for path in trusted if path not in moving)]
    outer = _kept_apart([path for path in allowed if path not in moving], staying, up)
    inner = _kept_apart([path for path in allowed if path in moving], moving & set(trusted), up)
    between = [(str(scratch), str(scratch))] if outer.mounts else []
    return AllowedFiles(outer.entries + inner.entries, outer.mounts + between + inner.mounts)
