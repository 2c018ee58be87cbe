"""Choosing a view's mounts, and making their folders in the store."""

import contextlib
import os
import stat
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from exitcost.isolation.layers import Layer
from exitcost.isolation.standins import copy_file, imitate, needed_folders
from exitcost.support.files import is_within

_KERNEL = ("/dev", "/proc", "/sys")


def _sockets() -> set[str]:
    """Return the bound Unix sockets. psutil would read every descriptor of every process."""
    found = set()
    for line in os.fsdecode(Path("/proc/net/unix").read_bytes()).split("\n"):
        path = "".join(line.split(maxsplit=7)[7:])
        with contextlib.suppress(OSError):
            if path.startswith("/") and stat.S_ISSOCK(os.stat(path).st_mode):
                found.add(os.path.realpath(path))
    return found


def _usual_folders() -> list[str]:
    names = ("HOME", "TMPDIR", "XDG_RUNTIME_DIR", "XDG_CACHE_HOME")
    return [".", "/tmp", "/var/tmp", *(os.environ[name] for name in names if name in os.environ)]


def _real_paths(paths: Iterable[str | Path]) -> list[str]:
    found = set()
    for path in paths:
        with contextlib.suppress(OSError):
            found.add(os.path.realpath(path, strict=True))
    return sorted(found)


class MountPlan:
    """The mounts that make a view, parents first. Making a plan fills the store."""

    def __init__(
        self,
        store: Path,
        privileged: bool,
        shared: Sequence[Path],
        warm: Iterable[str],
        folders: Iterable[str],
        file_systems: Mapping[str, str],
        hidden: Iterable[Path],
    ) -> None:
        self.layers: dict[str, Layer] = {}
        self._store = store
        self._privileged = privileged
        self._shared = [os.path.realpath(folder, strict=True) for folder in shared]
        self._memory = os.path.realpath("/dev/shm")
        self._warm = [p for p in _real_paths(warm) if os.path.isfile(p) and self._is_private(p)]
        self._folders = _real_paths([*_usual_folders(), *folders])
        self._kinds = file_systems
        self._points = sorted(filter(self._is_private, {"/", self._memory, *self._kinds}))
        self._mounts: dict[str, tuple[str | Path, str | Path]] = {}
        """Each path has a source and a layer's folder. Without a layer it is read-only, and without
        a source it is the real, shared folder.
        """
        self._copies: dict[Path, str] = {}
        # To hide what is in a shared folder would delete the real thing.
        present = (str(path.parent.resolve() / path.name) for path in hidden if path.exists())
        self._hidden = [p for p in present if not any(is_within(p, s) for s in self._shared)]
        self._sealed: list[str] = []
        """These mounts are read-only, but only once the hidden paths are out of them."""

        os.chown(store, -1, os.getegid())  # or all in it may inherit a group that is not mapped
        for name in ("stage", "empty", "trial/upper", "trial/work"):
            (store / name).mkdir(parents=True)
        for path in self._points:
            self._cover(path)
        if not self._privileged:
            self._add_standins()
        for copy, real in sorted(self._copies.items(), reverse=True):
            with contextlib.suppress(FileNotFoundError):
                imitate(real, copy, self._privileged)
        # A socket is found by its inode, and an overlay has inodes of its own.
        self._mounts |= {path: (path, "") for path in _sockets() if self._is_private(path)}
        self._mounts |= {p: ("", "") for p in (*_KERNEL, *self._shared) if os.path.exists(p)}
        self._mounts[str(store)] = (store / "empty", "")

    def request(self, read: Iterable[str]) -> dict[str, object]:
        """Return the plan in the form that the mounter reads."""
        mounts = [(path, *how) for path, how in sorted(self._mounts.items())]
        return {
            "privileged": self._privileged,
            "store": os.fsencode(self._store),
            "mounts": [tuple(map(os.fsencode, mount)) for mount in mounts],
            "warm": [os.fsencode(path) for path in self._warm if self._privileged],
            "hidden": list(map(os.fsencode, self._hidden)),
            "sealed": list(map(os.fsencode, self._sealed)),
            "read": list(map(os.fsencode, read)),
        }

    def _is_private(self, path: str) -> bool:
        real = self._shared if is_within(path, self._memory) else [*self._shared, *_KERNEL]
        return not any(is_within(path, folder) for folder in real)

    def _mount_point(self, path: str) -> str:
        return max((point for point in self._points if is_within(path, point)), key=len)

    def _cover(self, path: str) -> None:
        automatic = self._kinds.get(path) == "autofs"  # a look inside would mount it, or hang
        try:
            is_folder = automatic or stat.S_ISDIR(os.lstat(path).st_mode)
            writable = automatic or not os.statvfs(path).f_flag & os.ST_RDONLY
        except OSError:
            return
        if path in self._mounts or os.path.islink(path):
            return
        folder = self._store / str(len(self._mounts))
        self._mounts[path] = (path, "")
        if not is_folder:
            return
        if not writable and path in map(self._mount_point, self._hidden):
            self._sealed.append(path)
            writable = True
        source: str | Path = path
        # An ordinary user may not see what lies under a mount, so cannot overlay its parents.
        if automatic or (not self._privileged and self._towards(path, self._kinds)):
            source = folder / "outline"
            self._outline(path, source, listed=not automatic)
        self._mounts[path] = (source, folder if writable else "")
        if writable:
            layer = self.layers[path] = Layer(path, folder, self._privileged)
            layer.upper.mkdir(parents=True)
            (folder / "work").mkdir()
            self._copies[layer.upper] = path

    @staticmethod
    def _towards(folder: str, paths: Iterable[str]) -> set[str]:
        """Return the names in `folder` that lead to any of `paths`."""
        below = (p for p in paths if p != folder and is_within(p, folder))
        return {path[len(folder) :].lstrip("/").partition("/")[0] for path in below}

    def _outline(self, path: str, outline: Path, *, listed: bool) -> None:
        """Imitate a folder by one that holds a mount point for each of its entries."""
        outline.mkdir(parents=True)
        self._copies[outline] = path
        names = self._towards(path, [*self._kinds, *self._folders, *self._shared, str(self._store)])
        with contextlib.suppress(OSError):
            names.update(os.listdir(path) if listed else ())
        for name in sorted(names):
            entry = os.path.join(path, name)
            if os.path.islink(entry):
                (outline / name).symlink_to(os.readlink(entry))
                continue
            if self._kinds.get(entry) == "autofs" or os.path.isdir(entry):
                (outline / name).mkdir()
            elif os.path.exists(entry):
                (outline / name).touch()
            if self._is_private(entry):
                self._cover(entry)

    def _in_upper(self, path: str) -> Path | None:
        """Return where the copy of `path` belongs, or None if it is in no overlay."""
        for top in map(str, [Path(path), *Path(path).parents]):
            if top in self.layers:
                return self.layers[top].upper / os.path.relpath(path, top)
            if top in self._points:
                break
        return None

    def _add_folder(self, path: str) -> None:
        missing = []
        while (upper := self._in_upper(path)) and upper not in self._copies:
            missing.append((upper, path))
            path = os.path.dirname(path)
        for upper, real in reversed(missing):
            upper.mkdir()
            self._copies[upper] = real

    def _add_standins(self) -> None:
        points = [path for path in self._points if self._kinds.get(path) != "autofs"]
        skipped = frozenset({"/usr", *_KERNEL, *self._kinds})
        found = needed_folders((*self._folders, *points), skipped)
        for path in _real_paths([*found, *self._folders]):
            if self._is_private(path) and os.path.isdir(path):
                self._add_folder(path)
        by_inode: dict[tuple[int, int], Path] = {}
        for path in self._warm:
            if (upper := self._in_upper(path)) and os.access(path, os.R_OK | os.W_OK):
                self._add_folder(os.path.dirname(path))
                status = os.stat(path)
                first = by_inode.setdefault((status.st_dev, status.st_ino), upper)
                if first == upper:
                    copy_file(path, upper)
                else:
                    os.link(first, upper)
                self._copies[upper] = path
                self._mounts.pop(path, None)
