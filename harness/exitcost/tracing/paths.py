"""This module follows what a traced program does to files by name."""

import os
import re
from collections.abc import Callable

from exitcost.support.files import is_within
from exitcost.tracing.footprint import Footprint

_OPENS = {"open", "openat", "openat2", "creat"}
_LOOKS = {"stat", "lstat", "newfstatat", "statx", "access", "faccessat", "faccessat2"}
_RENAMES = {"rename", "renameat", "renameat2"}
_LINKS = {"link", "linkat", "symlink", "symlinkat"}
PATH_CALLS = frozenset(
    _OPENS | _LOOKS | _RENAMES | _LINKS
    | {"unlink", "unlinkat", "mkdir", "mkdirat", "truncate", "readlink", "readlinkat"}
)  # fmt: skip
_WRITING = re.compile(r"O_WRONLY|O_RDWR|O_CREAT|O_TRUNC")
_BYTECODE = re.compile(r"(.*)/__pycache__/([^/]+?)\.[^/]*\.pyc")


def source_of(path: str) -> str | None:
    """Return the source of a .pyc file in __pycache__, or None for any other file."""
    match = _BYTECODE.fullmatch(path)
    return f"{match[1]}/{match[2]}.py" if match else None


def is_virtual(path: str) -> bool:
    """Return whether Gramine provides this path itself."""
    return path.startswith(("/proc/", "/sys/", "/dev/")) or path in ("/proc", "/sys", "/dev")


class PathTracker:
    """Sorts the paths of successful calls into a footprint."""

    def __init__(self, footprint: Footprint) -> None:
        self._footprint = footprint
        self._found: set[str] = set()
        self._exclusive: set[str] = set()

    def _is_new(self, path: str) -> bool:
        return path in self._footprint.written or path in self._footprint.folders_made

    def _see(self, path: str) -> None:
        if not self._is_new(path):
            self._found.add(path)

    def _write(self, path: str) -> None:
        self._footprint.written.add(path)
        if path in self._found:
            self._footprint.changed.add(path)

    def _remove(self, path: str) -> None:
        if path in self._found or not self._is_new(path):
            self._footprint.removed.add(path)
        self._write(path)

    def _open(self, path: str, flags: str) -> None:
        if "O_TMPFILE" in flags:
            self._footprint.temporary_folders.add(path)
        elif "O_DIRECTORY" in flags:
            self._footprint.listed.add(path)
        else:
            if "O_CREAT" not in flags:
                self._see(path)
            if "O_EXCL" in flags:
                self._exclusive.add(path)
            if _WRITING.search(flags):
                self._write(path)
            else:
                self._footprint.read.add(path)

    def follow(self, name: str, paths: list[str], arguments: str) -> None:
        """Take in one call."""
        if name in _OPENS:
            self._open(paths[0], "O_CREAT" if name == "creat" else arguments.rpartition('"')[2])
        elif name in _LOOKS:
            self._see(paths[0])
            self._footprint.inspected.add(paths[0])
        elif name in _RENAMES:
            self._remove(paths[0])
            self._write(paths[-1])
        elif name.startswith("unlink") and "AT_REMOVEDIR" not in arguments:
            self._remove(paths[0])
        elif name.startswith("mkdir"):
            self._footprint.folders_made.add(paths[0])
        elif name in _LINKS or name == "truncate":
            self._write(paths[-1])

    def finish(self, pids: set[str], locate: Callable[[str], str]) -> None:
        """Settle what only the files after the run can tell. `locate` gives their places."""
        footprint = self._footprint
        # Python's caches are no output, and it does without them where it may not write.
        footprint.written = {path for path in footprint.written if "/__pycache__/" not in path}
        gone = {path for path in footprint.written if not os.path.lexists(locate(path))}
        self._exclusive |= {p for p in gone if pids & set(re.findall(r"\d+", os.path.basename(p)))}
        passing = {path for path in footprint.folders_made if not os.path.isdir(locate(path))}
        for path in gone & self._exclusive | passing:
            if not any(is_within(os.path.dirname(path), folder) for folder in passing):
                footprint.temporary_folders.add(os.path.dirname(path))
        footprint.written -= gone & self._exclusive
        footprint.written = {
            path
            for path in footprint.written
            if not os.path.isdir(locate(path))
            and not any(is_within(path, folder) for folder in passing)
        }
        footprint.removed &= gone
        footprint.read = set(filter(os.path.isfile, footprint.read - footprint.written))
        footprint.opened_by = {
            p: by for p, by in footprint.opened_by.items() if p in footprint.read
        }
        footprint.inspected = set(filter(os.path.isfile, footprint.inspected - footprint.read))
