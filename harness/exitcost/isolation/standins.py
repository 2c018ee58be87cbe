"""The stand-ins that an ordinary user's view needs in its upper layers.

In a user namespace, overlayfs cannot copy up anything that has another owner or group. It cannot
copy what lies below such a folder either, unless the upper layer already has that folder.
"""

import contextlib
import errno
import os
import stat
from collections import deque
from functools import cache
from itertools import islice
from pathlib import Path

_MOST_FOLDERS = 1000
_MOST_ENTRIES = 200
_SEEK_DATA, _SEEK_HOLE = 3, 4  # older builds of conda's Python lack the names


def is_foreign(status: os.stat_result) -> bool:
    """Tell whether the file has an owner or group that our user namespace cannot name."""
    return (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid())


@cache
def needed_folders(starts: tuple[str, ...], skipped: frozenset[str]) -> frozenset[str]:
    """Search a bounded number of foreign folders for those that we can write to or own part of."""
    found, queue, seen = set(), deque(starts), {*starts, *skipped}
    for _ in range(_MOST_FOLDERS):
        if not queue:
            break
        folder = queue.popleft()
        with contextlib.suppress(OSError):
            if not is_foreign(os.lstat(folder)):
                found.add(os.path.dirname(folder))
                continue
            if os.access(folder, os.W_OK):
                found.add(folder)
            with os.scandir(folder) as entries:
                for entry in islice(entries, _MOST_ENTRIES):
                    if entry.path in seen:
                        continue
                    if not is_foreign(entry.stat(follow_symlinks=False)):
                        found.add(folder)
                    elif entry.is_dir(follow_symlinks=False):
                        queue.append(entry.path)
    return frozenset(found)


def imitate(real: str, copy: Path, privileged: bool) -> None:
    """Give `copy` the times of `real`, and its owner or else the rights that we have to it."""
    status = os.stat(real)
    mode = stat.S_IMODE(status.st_mode)
    if privileged:
        with contextlib.suppress(PermissionError):
            os.chown(copy, status.st_uid, status.st_gid)
    elif status.st_uid != os.geteuid():
        rights = sum(right for right in (os.R_OK, os.W_OK, os.X_OK) if os.access(real, right))
        mode = mode & ~stat.S_IRWXU | rights << 6
    os.chmod(copy, mode)
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))


def copy_file(real: str, copy: Path) -> None:
    """Copy a file with its holes, and sync it so that a timed fsync has nothing left to write."""
    with open(real, "rb", buffering=0) as source, copy.open("xb", buffering=0) as target:
        position = 0
        try:
            while True:
                position = target.seek(source.seek(position, _SEEK_DATA))
                length = source.seek(position, _SEEK_HOLE) - position
                if not (sent := os.sendfile(target.fileno(), source.fileno(), position, length)):
                    break
                position += sent
        except OSError as error:
            if error.errno != errno.ENXIO:  # there is no more data
                raise
        target.truncate(os.fstat(source.fileno()).st_size)
        os.fsync(target.fileno())
