"""Scratch folders. Runs use them directly, and we restore their inputs between runs."""

import os
import stat
from pathlib import Path

from exitcost.isolation import Changes
from exitcost.support.tree import Entry, copy_missing, describe, status_of, walk


def _same_content(path: str, now: os.stat_result, original: str) -> bool:
    """Tell whether `path` is still a copy of `original`. A write changes the size or the time."""
    before = status_of(original)
    if before is None or stat.S_IFMT(before.st_mode) != stat.S_IFMT(now.st_mode):
        return False
    if stat.S_ISLNK(now.st_mode):
        return os.readlink(path) == os.readlink(original)
    if stat.S_ISDIR(now.st_mode):
        return True
    return (before.st_size, before.st_mtime_ns) == (now.st_size, now.st_mtime_ns)


def _counterpart(path: str, tree: Path, other: Path) -> str:
    return str(other) + path.removeprefix(str(tree))


def changes(folder: Path, inputs: Path) -> Changes:
    """Find how the folder differs from its inputs. None of that touches the user's files."""
    written, entries = {}, {}
    found = dict(walk(folder, unlock=True))
    originals = dict(walk(inputs))
    for path, status in found.items():
        original = _counterpart(path, folder, inputs)
        if original not in originals or not _same_content(path, status, original):
            entries[path] = describe(path, status)
            if stat.S_ISREG(status.st_mode):
                written[path] = Path(path)
        elif status.st_mode != originals[original].st_mode:
            entries[path] = describe(path, status, originals[original].st_mode)
    for original in originals:
        if (path := _counterpart(original, inputs, folder)) not in found:
            entries[path] = Entry()
    return Changes(written, entries, needs_real_run=False)


def reset(folder: Path, inputs: Path) -> None:
    """Restore the folder to its inputs, copying only what a run changed."""
    originals = dict(walk(inputs))
    for path, status in reversed(list(walk(folder, unlock=True))):
        original = _counterpart(path, folder, inputs)
        kept = original in originals and _same_content(path, status, original)
        if stat.S_ISDIR(status.st_mode):
            if not kept:
                os.rmdir(path)
        # Through a hard link, the next run would write to the stored output of this one.
        elif not kept or status.st_nlink > 1 or status.st_mode != originals[original].st_mode:
            os.unlink(path)
    copy_missing(inputs, folder)
