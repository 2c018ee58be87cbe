"""These functions work out which mounts show some paths within a folder that is itself a mount."""

from collections.abc import Collection, Iterable
from pathlib import PurePosixPath

from exitcost.support.files import is_within


def innermost(path: str, folders: Iterable[str]) -> str | None:
    """Return the deepest of the folders that holds the path."""
    return max((folder for folder in folders if is_within(path, folder)), key=len, default=None)


def with_parents(paths: Iterable[str]) -> set[str]:
    """Return the paths and every folder above them."""
    return {str(p) for path in map(PurePosixPath, paths) for p in (path, *path.parents)}


def outermost(folders: Collection[str]) -> set[str]:
    """Return the folders that lie within no other."""
    return {f for f in folders if not any(f != other and is_within(f, other) for other in folders)}


def overlays(paths: Iterable[str], areas: Collection[str], others: Iterable[str]) -> set[str]:
    """Return the fewest mounts that show `paths` within `areas`, and hide none of `others`."""
    taken, found = with_parents([*others, *areas]), set()
    for path in paths:
        if innermost(path, areas):
            downwards = [*map(str, reversed(PurePosixPath(path).parents)), path]
            if highest := next((step for step in downwards if step not in taken), None):
                found.add(highest)
    return found
