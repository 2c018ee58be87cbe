"""The two roots that exitcost sees while it measures a container image.

Many modules read the program's files by the paths that the program used. Rather than have each of
them translate paths, exitcost makes the image its own root, so that the kernel resolves every link
inside the image. What belongs to the host, such as results and compilers, is reached with
`on_host`. Child processes start on the host, unless they are given namespaces to join.

Without an image, nothing here has any effect.
"""

import ctypes
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from types import ModuleType

_CLONE_FS = 0x200
_O_PATH = 0o10000000  # older builds of conda's Python lack the name
_libc = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class ImageRoot:
    """The mounted root of an image. The numbers are open descriptors."""

    folder: int
    mounting: tuple[int, ...]
    """A process that joins these namespaces has this root."""
    identity: tuple[int, ...]
    """If it then joins this user namespace, where one is needed, it is the image's user."""
    file_systems: Mapping[str, str]
    """Maps each mount point to the type of its file system."""


@dataclass(frozen=True)
class _Sides:
    image: ImageRoot
    host_root: int
    host_folder: int


_open_sides: list[_Sides] = []


def unshare(flags: int) -> None:
    """Call unshare(2), which Python has only from 3.12 on."""
    if _libc.unshare(flags):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def image_root() -> ImageRoot | None:
    """Return the root of the image that is being measured, if there is one."""
    return _open_sides[-1].image if _open_sides else None


def image_namespaces() -> tuple[int, ...]:
    """Return the namespaces that put a command among the program's files, as the program's user."""
    root = image_root()
    return (*root.mounting, *root.identity) if root else ()


@contextmanager
def _present_place() -> Iterator[tuple[int, int]]:
    """Yield descriptors of this thread's root and current folder."""
    root, folder = os.open("/", _O_PATH), os.open(".", _O_PATH)
    try:
        yield root, folder
    finally:
        os.close(root)
        os.close(folder)


def _move(root: int, folder: int) -> None:
    unshare(_CLONE_FS)  # or the other threads would move too
    os.fchdir(root)
    os.chroot(".")
    os.fchdir(folder)


@contextmanager
def _visiting(root: int, folder: int) -> Iterator[None]:
    with _present_place() as before:
        try:
            _move(root, folder)
            yield
        finally:
            _move(*before)


@contextmanager
def on_host() -> Iterator[None]:
    """Give this thread the host's root and the user's current folder. It is also a decorator."""
    with ExitStack() as back:
        if _open_sides:
            back.enter_context(_visiting(_open_sides[-1].host_root, _open_sides[-1].host_folder))
        yield


class _HostImporter:
    """Makes Python find and load modules on the host, as we import many only when we need them."""

    @on_host()
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.has_location:
            for step in ("create_module", "exec_module"):
                setattr(spec.loader, step, on_host()(getattr(spec.loader, step)))
        return spec


@contextmanager
def in_image(image: ImageRoot) -> Iterator[None]:
    """Make the image the root of this thread, and of the threads that it starts."""
    with _present_place() as host, ExitStack() as undo:
        _open_sides.append(_Sides(image, *host))
        undo.callback(_open_sides.pop)
        sys.meta_path.insert(0, importer := _HostImporter())
        undo.callback(sys.meta_path.remove, importer)
        with _visiting(image.folder, image.folder):
            yield
