"""Reading a view from its upper layers, as overlayfs would, with no need for the mounts."""

import contextlib
import ctypes
import filecmp
import os
import stat
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from exitcost.support.tree import Entry, describe, status_of, walk

_AT_FDCWD, _HANDLE_BYTES, _MOST_LINKS = -100, 128, 40


@dataclass(frozen=True)
class Changes:
    """How the files after a run differ from those that it started with."""

    written: Mapping[str, Path]
    """Each regular file that was made, moved or written, and where its content can be read."""
    entries: Mapping[str, Entry]
    """What is left under each name that was made, written, removed or given another mode."""
    needs_real_run: bool
    """Whether any of the user's files would differ, if only in a time, an owner or an attribute."""


@dataclass(frozen=True)
class Layer:
    """An overlay on the real folder `path`, with its own folders in `folder`."""

    path: str
    folder: Path
    privileged: bool

    @property
    def upper(self) -> Path:
        return self.folder / "upper"

    def mark(self, upper: str, name: str) -> str:
        """Return an attribute that overlayfs has set on an upper folder, such as `opaque`."""
        key = f"{'trusted' if self.privileged else 'user'}.overlay.{name}"
        with _readable(upper):
            return os.fsdecode(os.getxattr(upper, key)) if key in os.listxattr(upper) else ""

    def linked_copy(self, lower: str) -> str | None:
        """Return the copy of a file that was written under another of its hard links."""
        handle = ctypes.create_string_buffer(struct.pack("I", _HANDLE_BYTES), 8 + _HANDLE_BYTES)
        mount = ctypes.byref(ctypes.c_int())
        if ctypes.CDLL(None).name_to_handle_at(_AT_FDCWD, os.fsencode(lower), handle, mount, 0):
            return None
        ending = handle.raw[8 : 8 + struct.unpack_from("I", handle)[0]].hex()
        return next(map(str, self.folder.glob(f"work/index/*{ending}")), None)


@dataclass(frozen=True)
class _Node:
    """A name in the view. Only a folder has both parts."""

    layer: Layer | None
    upper: str | None
    lower: str | None
    status: os.stat_result

    @property
    def place(self) -> str:
        return self.upper or self.lower or ""


def _is_folder(status: os.stat_result | None) -> bool:
    return status is not None and stat.S_ISDIR(status.st_mode)


def _names(folder: str | None) -> list[str]:
    try:
        return os.listdir(folder) if folder else []
    except OSError:
        return []


def _extended_attributes(path: str) -> dict[str, bytes]:
    """Return the attributes that we can read, except those that overlayfs sets."""
    found = {}
    with contextlib.suppress(OSError):
        for key in os.listxattr(path, follow_symlinks=False):
            if not key.startswith(("trusted.overlay.", "user.overlay.")):
                found[key] = os.getxattr(path, key, follow_symlinks=False)
    return found


def _attributes(status: os.stat_result) -> tuple[int, int, int, int]:
    return status.st_mode, status.st_uid, status.st_gid, status.st_mtime_ns


@contextlib.contextmanager
def _readable(upper: str | None) -> Iterator[None]:
    """Open a folder of the store for a moment, if the run took our rights to it away."""
    with contextlib.ExitStack() as undo:
        if upper and not os.access(upper, os.R_OK | os.X_OK) and (status := status_of(upper)):
            os.chmod(upper, status.st_mode | stat.S_IRUSR | stat.S_IXUSR)
            undo.callback(os.chmod, upper, status.st_mode)
        yield


class Layers:
    """All the overlays of a view."""

    def __init__(self, layers: Mapping[str, Layer]) -> None:
        self._layers = layers
        self._nodes: dict[str, _Node | None] = {}
        self.closed = False
        """Once no run can change the view, `locate` keeps what it has found."""
        # What the upper layers hold now is our own work, and no change.
        paths = [path for layer in self._layers.values() for path, _ in walk(layer.upper)]
        # The walk itself moves the access times of folders, so the status is taken after it.
        self._prepared = {path: os.lstat(path) for path in paths}
        self._prepared_attributes = {path: _extended_attributes(path) for path in self._prepared}

    def _top(self, path: str) -> _Node:
        layer = self._layers.get(path)
        upper = str(layer.upper) if layer else None
        return _Node(layer, upper, path, os.lstat(upper or path))

    def _child(self, parent: _Node, name: str) -> _Node | None:
        layer = parent.layer
        upper, lower = (part and os.path.join(part, name) for part in (parent.upper, parent.lower))
        if not (layer and upper and (status := status_of(upper))):
            if not (lower and (status := status_of(lower))):
                return None
            linked = stat.S_ISREG(status.st_mode) and status.st_nlink > 1
            if linked and layer and layer.privileged and (copy := layer.linked_copy(lower)):
                return _Node(layer, copy, None, os.lstat(copy))
            return _Node(layer, None, lower, status)
        if stat.S_ISCHR(status.st_mode) and not status.st_rdev:  # a whiteout
            return None
        if not _is_folder(status) or layer.mark(upper, "opaque") == "y":
            lower = None
        elif origin := layer.mark(upper, "redirect"):
            base = layer.path if origin.startswith("/") else parent.lower
            lower = base and os.path.join(base, origin.lstrip("/"))
        return _Node(layer, upper, lower if _is_folder(status_of(lower)) else None, status)

    def locate(self, path: str) -> str | None:
        """Return where the view keeps `path`, after following its symbolic links."""
        nodes = self._nodes if self.closed else {}
        trail = [("/", self._top("/"))]
        names, links = str(Path(path).absolute()).split("/")[::-1], 0
        while names:
            name, (folder, parent) = names.pop(), trail[-1]
            if not _is_folder(parent.status):
                return None
            if name in ("", ".", ".."):
                if name == ".." and len(trail) > 1:
                    trail.pop()
                continue
            here = os.path.join(folder, name)
            if here not in nodes:
                nodes[here] = self._top(here) if here in self._layers else self._child(parent, name)
            node = nodes[here]
            if node is None or links > _MOST_LINKS:
                return None
            if stat.S_ISLNK(node.status.st_mode):
                target, links = os.readlink(node.place), links + 1
                names += target.split("/")[::-1]
                if target.startswith("/"):
                    del trail[1:]
            else:
                trail.append((here, node))
        return trail[-1][1].place

    def _same_content(self, path: str, real: os.stat_result, node: _Node) -> bool:
        """Compare contents, as overlayfs also copies a file that is only opened for writing."""
        now = node.status
        if stat.S_IFMT(real.st_mode) != stat.S_IFMT(now.st_mode):
            return False
        if stat.S_ISLNK(now.st_mode):
            return os.readlink(path) == os.readlink(node.place)
        if not stat.S_ISREG(now.st_mode):
            return True
        if (real.st_size, real.st_mtime_ns) != (now.st_size, now.st_mtime_ns):
            return False
        start = self._prepared.get(node.place)
        if start and (start.st_ino, start.st_ctime_ns) == (now.st_ino, now.st_ctime_ns):
            return True
        with contextlib.suppress(PermissionError):
            return filecmp.cmp(path, node.place, shallow=False)
        return False

    def _same_attributes(self, path: str, real: os.stat_result, node: _Node) -> bool:
        start, now = self._prepared.get(node.place, real), node.status
        if start.st_ctime_ns == now.st_ctime_ns:  # so a read alone has moved the access time
            return True
        if _attributes(start) != _attributes(now) or start.st_atime_ns != now.st_atime_ns:
            return False
        if node.place in self._prepared:
            return self._prepared_attributes[node.place] == _extended_attributes(node.place)
        return _extended_attributes(path) == _extended_attributes(node.place)

    def _pairs(
        self, opened: contextlib.ExitStack
    ) -> Iterator[tuple[str, os.stat_result | None, _Node | None]]:
        """Yield each name that the run may have changed, with its real status and its node.

        Those are what the upper layers name, and what is in folders that were moved or removed.
        """
        pending: list[tuple[str, os.stat_result | None, _Node | None]] = [
            (path, real, self._top(path)) for path in self._layers if (real := status_of(path))
        ]
        while pending:
            path, real, node = pending.pop()
            yield path, real, node
            folder = node if node and _is_folder(node.status) else None
            upper, lower = (folder.upper, folder.lower) if folder else (None, None)
            opened.enter_context(_readable(upper))
            names = set(_names(upper))
            if lower != path:
                names.update(_names(lower), _names(path if _is_folder(real) else None))
            for name in names:
                inner = os.path.join(path, name)
                child = folder and self._child(folder, name)
                ours = self._prepared.get(os.path.join(upper, name)) if upper else None
                if child is None and ours and stat.S_ISCHR(ours.st_mode):
                    continue  # the whiteout of something that we hid
                pending.append((inner, status_of(inner if _is_folder(real) else None), child))

    def changes(self) -> Changes:
        """Compare the view with the real files."""
        written: dict[str, Path] = {}
        entries: dict[str, Entry] = {}
        touched = False
        filecmp.clear_cache()
        with contextlib.ExitStack() as opened:
            for path, real, node in self._pairs(opened):
                if node is None:
                    if real:
                        entries[path] = Entry()
                elif real is None or not self._same_content(path, real, node):
                    entries[path] = describe(node.place, node.status)
                    if stat.S_ISREG(node.status.st_mode):
                        written[path] = Path(node.place)
                elif not self._same_attributes(path, real, node):
                    touched = True
                    earlier_mode = self._prepared.get(node.place, real).st_mode
                    if node.status.st_mode != earlier_mode:
                        entries[path] = describe(node.place, node.status, earlier_mode)
        return Changes(written, entries, touched or bool(entries))
