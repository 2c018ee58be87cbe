"""Input that was piped or redirected to exitcost, which every run has to get."""

import os
import select
import shutil
import stat
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO

from exitcost.errors import ExitcostError
from exitcost.support.sizes import GIB, MIB

PIPED = "/dev/stdin"
MAX_PIPED = GIB


def given_input() -> str | None:
    """Return the file that our standard input is, PIPED if it can be read only once, or None."""
    with suppress(OSError):
        status, path = os.fstat(0), os.path.realpath("/proc/self/fd/0")
        if (
            stat.S_ISREG(status.st_mode)
            and os.path.isfile(path)
            and not os.lseek(0, 0, os.SEEK_CUR)
        ):
            return path
        if not stat.S_ISCHR(status.st_mode):
            return PIPED
    return None


def has_arrived(seconds: float = 1) -> bool:
    """Tell whether input or its end has arrived. A pipe that we merely inherited stays silent."""
    return bool(select.select([0], [], [], max(0.0, seconds))[0])


@cache
def _all_input(timeout: float) -> IO[bytes]:
    """Read the input into a file without a name, once for all the jobs of a command."""
    kept, deadline = tempfile.TemporaryFile(), time.monotonic() + timeout  # noqa: SIM115
    while kept.tell() <= MAX_PIPED and has_arrived(deadline - time.monotonic()):
        if not kept.write(os.read(0, MIB)):
            return kept
    problem = "is over 1G" if kept.tell() > MAX_PIPED else f"did not end in {timeout:g} s"
    raise ExitcostError(
        f"The program reads its standard input, which {problem}. Give a file with --stdin, or "
        "add </dev/null."
    )


def copy_piped_input(target: Path, timeout: float) -> None:
    """Wait until the input ends, and copy it to `target`."""
    (kept := _all_input(timeout)).seek(0)
    with target.open("wb") as stream:
        shutil.copyfileobj(kept, stream)
