"""Keeping our results out of the real run's sight, where no view can hide them."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from exitcost.isolation import returner
from exitcost.support.cache import cache_root, lock_path
from exitcost.support.files import digest, locked
from exitcost.support.process import start_script


def _place_for(path: Path) -> Path:
    """Return where `path` waits. `exitcost clean` leaves this part of the cache alone."""
    return cache_root() / "set-aside" / digest(path) / path.name


def _return(path: Path) -> None:
    place = _place_for(path)
    if place.parent.exists():
        returner.put_back(place, path)
        place.parent.rmdir()


def _lock(paths: Sequence[Path]) -> Path:
    return lock_path(f"aside-{digest(paths[0].parent)}")


def recover(paths: Sequence[Path]) -> None:
    """Bring back what was set aside when the machine or the container went down."""
    if paths and any(_place_for(path).parent.exists() for path in paths):
        with locked(_lock(paths)):
            for path in paths:
                _return(path)


@contextmanager
def set_aside(paths: Sequence[Path]) -> Iterator[None]:
    """Keep these paths, which share a parent folder, in the cache until the block ends."""
    paths = [path for path in paths if os.path.lexists(path)]
    if not paths:
        yield
        return
    pairs = [str(part) for path in paths for part in (_place_for(path), path)]
    script = Path(returner.__file__)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with locked(_lock(paths)):
        try:
            with start_script(script, *pairs, stdin=subprocess.PIPE, **quiet) as helper:
                try:
                    for path in paths:
                        _place_for(path).parent.mkdir(parents=True, exist_ok=True)
                        shutil.move(path, _place_for(path))
                    yield
                finally:
                    helper.communicate()
        finally:
            for path in paths:
                _return(path)
