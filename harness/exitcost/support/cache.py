"""The cache of everything that can be made again: inputs, manifests, compiled helpers."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, get_args

from exitcost.errors import ExitcostError
from exitcost.support.files import locked

Area = Literal["builds", "enclaves", "inputs", "fits", "keys", "encrypted"]


def cache_root() -> Path:
    """The cache folder, created for this user alone."""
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
    """Where `name` is kept. The prefix keeps `clean` off other files in a shared folder."""
    folder = cache_root() / f"exitcost-{area}"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder / name


def lock_path(name: str) -> Path:
    """A lock file that `clean` leaves alone."""
    return cache_root() / "locks" / name


def cached_folder(area: Area, name: str, fill: Callable[[Path], None]) -> Path:
    """A folder that `fill` has finished, now or earlier. An interrupted one is started again."""
    folder = cache_path(area, name)
    finished = cache_path(area, f"{name}.done")
    with locked(lock_path(f"{area}-{name}")):
        if not (finished.exists() and folder.is_dir()):
            finished.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            finished.touch()
    return folder


@contextmanager
def cache_in_use() -> Iterator[None]:
    """Keep `clean` waiting."""
    with locked(lock_path("cache"), shared=True):
        yield


def clean(waiting: Callable[[], None]) -> int:
    """Empty the cache once no run uses it, and return the bytes freed."""
    freed = 0
    with locked(lock_path("cache"), waiting=waiting):
        for area in get_args(Area):
            folder = cache_path(area, "")
            freed += sum(path.lstat().st_size for path in folder.rglob("*") if path.is_file())
            shutil.rmtree(folder)
    return freed
