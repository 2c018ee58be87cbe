"""The cache of everything that can be made again: inputs, manifests, helpers, images."""

import fcntl
import json
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, get_args

from exitcost.errors import ExitcostError
from exitcost.support.files import discard, locked, require_space, stamp
from exitcost.support.roots import on_host
from exitcost.support.sizes import parse_size
from exitcost.support.tree import PathTooLong, walk

Area = Literal["builds", "enclaves", "inputs", "fits", "keys", "encrypted", "images", "runs"]
DEFAULT_SIZE = "10G"


@on_host()
def cache_root() -> Path:
    """Return the cache folder. If it is missing, create it for this user alone."""
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    root = Path(os.environ.get("EXITCOST_CACHE") or Path(home, "exitcost")).resolve()
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        (root / "locks").mkdir(exist_ok=True)
    except OSError as error:
        raise ExitcostError(
            f"Cannot use the cache {root}: {error.strerror}. Set EXITCOST_CACHE to another folder."
        ) from None
    return root


def cache_path(area: Area, name: str) -> Path:
    """Return where `name` is kept. The prefix protects other files in a shared cache folder."""
    folder = cache_root() / f"exitcost-{area}"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder / name


def cache_prefix() -> str:
    """Return the start that all paths in the areas of the cache have in common."""
    return str(cache_root() / "exitcost-")


def lock_path(name: str) -> Path:
    """Return the path of a lock file, which `clean` never removes."""
    return cache_root() / "locks" / name


def _listing(folder: Path) -> str:
    """List the files with their stamps. An image's links must not be followed from the host."""
    paths = sorted(Path(path) for path, status in walk(folder) if stat.S_ISREG(status.st_mode))
    return json.dumps([(str(path), stamp(path)) for path in paths])


def cached_folder(area: Area, name: str, fill: Callable[[Path], None]) -> Path:
    """Return a folder that `fill` has filled, now or earlier. Fill a damaged one again."""
    folder, finished = cache_path(area, name), cache_path(area, f"{name}.done")
    with locked(lock_path(f"{area}-{name[:2]}")):
        exists = finished.is_file() and folder.is_dir()
        if not exists or finished.read_bytes() != _listing(folder).encode():
            finished.unlink(missing_ok=True)
            _remove(folder)
            folder.mkdir()
            try:
                fill(folder)
            finally:
                require_space(folder)
            finished.write_text(_listing(folder))
        os.utime(folder)  # `_trim` removes the oldest first
    return folder


def _remove(path: Path) -> None:
    if path.is_dir():
        discard(path)
    else:
        path.unlink(missing_ok=True)


def _size(path: Path) -> int:
    """Return the bytes in the files of a tree, except those too deep for a path to reach."""
    total = 0
    with suppress(PathTooLong):
        for _, status in walk(path):
            if not stat.S_ISDIR(status.st_mode):
                total += status.st_size
    return total


def _trim(limit: int) -> None:
    """Remove what killed runs left, and then what was used longest ago."""
    _remove(cache_path("runs", ""))
    entries = [path for area in get_args(Area) for path in cache_path(area, "").iterdir()]
    kept = 0
    for path in sorted(entries, key=lambda path: -path.lstat().st_mtime_ns):
        if (size := _size(path)) + kept > limit:
            _remove(path)
        else:
            kept += size


@contextmanager
def cache_in_use() -> Iterator[None]:
    """Make `clean` wait for the block. The last process to leave trims the cache to its limit."""
    limit = parse_size(os.environ.get("EXITCOST_CACHE_SIZE") or DEFAULT_SIZE)
    try:
        with locked(lock_path("cache"), shared=True):
            yield
    finally:
        with suppress(OSError), lock_path("cache").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _trim(limit)


def clean(waiting: Callable[[], None]) -> int:
    """Empty the cache once no run uses it, and return the bytes freed."""
    freed = 0
    with locked(lock_path("cache"), waiting=waiting):
        for area in get_args(Area):
            folder = cache_path(area, "")
            freed += _size(folder)
            discard(folder)
    return freed
