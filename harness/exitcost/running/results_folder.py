"""Keeping our results out of the program's sight, without ever putting them at risk.

A private view simply lacks them. The real run has no view, so there they are renamed for its
length. A rename is atomic and needs no space. We never copy them, and never take a user's file.
"""

import os
import re
import stat
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from exitcost.errors import ExitcostError
from exitcost.isolation import returner
from exitcost.results.store import Store
from exitcost.support.cache import cache_root, lock_path
from exitcost.support.files import digest, locked
from exitcost.support.process import start_script
from exitcost.support.roots import on_host
from exitcost.support.search import has_word

_MARK = ".made-by-exitcost"
_OUR_NAMES = {
    "manifests": re.compile(r"[0-9a-f]{16}\.manifest\.template"),
    "failures": re.compile(r"\.gitignore|.*\.log"),
}


@on_host()
def make_parents(out: Path) -> None:
    """Make the folders above a results folder, and mark them, so that later commands know them."""
    for folder in reversed(Store(out).folder.resolve().parents):
        if not folder.exists():
            folder.mkdir(exist_ok=True)
            (folder / _MARK).touch()


def _has_users_files(path: Path) -> bool:
    """Tell whether a folder only shares its name with one of ours, as `manifests` well may."""
    if path.is_symlink():
        return True
    if not (path.name in _OUR_NAMES and path.is_dir()):
        return False
    names = os.listdir(path)
    if path.name == "failures" and names and ".gitignore" not in names:
        return True
    return not all(map(_OUR_NAMES[path.name].fullmatch, names))


def _paths_of(out: Path, work: Path) -> list[Path]:
    paths = Store(out).own_paths(work)
    parts = [Store(out).folder.resolve() / name for name in ("runs.jsonl", *_OUR_NAMES)]
    if any(map(_has_users_files, parts)):
        return [part for part in parts if not _has_users_files(part)]
    return paths


def _holds_only_results(path: Path, work: Path) -> bool:
    if path.is_symlink() or work.is_relative_to(path):
        return False
    if (path / _MARK).exists():
        inside = (child for child in path.iterdir() if child.name != _MARK)
        return all(_holds_only_results(child, work) for child in inside)
    if not path.is_dir():
        return False
    if set(os.listdir(path)) in ({"failures"}, {"profiles"}):  # its command stored no run
        return not _has_users_files(path / "failures")
    return _paths_of(path, work) == [path]


@on_host()
def paths_to_hide(out: Path, work: Path, described: str) -> list[Path]:
    """Return the paths that runs must not see. They share a parent, and need not exist yet.

    A folder that we made above `out` is hidden whole, with the results of earlier commands, unless
    it holds anything else or its name is in `described`, the text of the workload.
    """
    paths = _paths_of(out, work)
    for folder in Store(out).folder.resolve().parents:
        if (folder / _MARK).exists():
            if has_word(os.fsencode(described), folder.name) or not _holds_only_results(
                folder, work
            ):
                break
            paths = [folder]
    return paths


def _shelters(path: Path, beside: Path | None) -> list[Path]:
    """Return the folders where `path` may wait. Neither `clean` nor trimming touches them."""
    in_cache = cache_root() / "set-aside" / digest(path)
    return [beside / f"exitcost-results-{digest(path)}", in_cache] if beside else [in_cache]


def _is_our_folder(path: Path) -> bool:
    """In a folder such as /tmp, another user may have taken the name."""
    with suppress(OSError):
        status = path.lstat()
        return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()
    return False


def _bring_back(path: Path, beside: Path | None) -> None:
    for shelter in filter(_is_our_folder, _shelters(path, beside)):
        try:
            returner.put_back(shelter / path.name, path)
        except OSError as error:
            raise ExitcostError(
                f"Cannot move the results back to {path}: {error.strerror}. They are safe in "
                f"{shelter}, and the next run with this --out tries again."
            ) from None
        with suppress(OSError):
            shelter.rmdir()


@on_host()
def recover(out: Path, beside: Path | None) -> None:
    """Bring back what was set aside when the machine or the container went down."""
    folder = Store(out).folder.resolve()
    parts = [folder / name for name in ("runs.jsonl", *_OUR_NAMES)]
    for path in (*reversed(folder.parents), folder, *parts):
        if any(map(_is_our_folder, _shelters(path, beside))):
            with locked(lock_path(f"aside-{digest(path.parent)}")):
                _bring_back(path, beside)


def _rename_away(path: Path, beside: Path | None) -> bool:
    for shelter in _shelters(path, beside):
        with suppress(OSError):  # as on another file system
            shelter.mkdir(mode=0o700, parents=True)
            try:
                os.rename(path, shelter / path.name)
                return True
            except OSError:
                shelter.rmdir()
    return False


@contextmanager
def set_aside(paths: Sequence[Path], beside: Path | None) -> Iterator[list[Path]]:
    """Keep these paths in the folder `beside`, or else in the cache, until the block ends.

    Yield those that stay in place, because no rename can take them to either.
    """
    paths = [path for path in paths if os.path.lexists(path)]
    if not paths:
        yield []
        return
    pairs = []
    for path in paths:
        for shelter in _shelters(path, beside):
            if not os.path.lexists(shelter):
                pairs += [str(shelter / path.name), str(path)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with locked(lock_path(f"aside-{digest(paths[0].parent)}")):
        # This helper moves them back if we are killed.
        helper = start_script(Path(returner.__file__), *pairs, stdin=subprocess.PIPE, **quiet)
        try:
            yield [path for path in paths if not _rename_away(path, beside)]
        finally:
            helper.communicate()
            for path in paths:
                _bring_back(path, beside)
