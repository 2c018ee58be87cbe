"""Opening and closing a private view, and saying why there can be none."""

import contextlib
import errno
import marshal
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Literal, Self

import psutil

from exitcost.errors import ExitcostError
from exitcost.isolation.layers import Changes, Layers
from exitcost.isolation.plan import MountPlan
from exitcost.support.files import discard
from exitcost.support.portable import portable
from exitcost.support.process import capture, start_script
from exitcost.support.roots import ImageRoot

_MOUNTER = Path(__file__).with_name("mounter.py")
_SETTINGS = Path("/proc/sys")
_FORBIDDING = (
    ("user.max_user_namespaces", "0", "15000"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
)


def _cause(step: str, code: int, store: Path) -> str:
    """Return why a step failed, and the remedy."""
    reason = os.strerror(code)
    if step == "namespace":
        for name, forbids, allows in _FORBIDDING:
            with contextlib.suppress(OSError):
                if (_SETTINGS / name.replace(".", "/")).read_text().strip() == forbids:
                    return (
                        f"{name} is {forbids}, which forbids user namespaces. "
                        f"Run `sudo sysctl {name}={allows}`, or run as root."
                    )
        if code == errno.ENOSPC:
            return "no more namespaces are allowed. Raise the sysctl user.max_user_namespaces."
        return (
            f"namespaces are forbidden here ({reason}), as by Docker's default seccomp filter. "
            "Start the container with `--security-opt seccomp=unconfined "
            "--security-opt apparmor=unconfined`."
        )
    if code in (errno.ENOSPC, errno.EDQUOT):
        return f"the disk that holds {store} is full. Free some space on it."
    if step == "overlay":
        release = os.uname().release
        if code == errno.EPERM and [*map(int, re.findall(r"\d+", release)[:2])] < [5, 11]:
            return f"Linux {release} lets only root mount overlays. Use 5.11 or later, or root."
        if code == errno.ENODEV:
            return "the kernel has no overlayfs. Run `sudo modprobe overlay`."
        return (
            f"{store} cannot hold an overlay's upper layer ({reason}). Use a folder on a local "
            "file system such as ext4 or XFS, not on NFS or a container's own overlay."
        )
    return f"setting it up in {store} failed ({reason}). Try a folder on another local disk."


def _refusal(step: str, code: int | None, store: Path) -> ExitcostError:
    cause = _cause(step, code or errno.EIO, store)
    return ExitcostError(f"Runs cannot have a private view of the files: {cause}")


def namespace_problem(code: int | None) -> str:
    """Return why no namespace could be made, and the remedy."""
    return _cause("namespace", code or errno.EPERM, Path())


def open_namespace(pid: int, kind: str) -> int:
    """Return a descriptor that keeps a namespace alive. Its mounts therefore end when we do."""
    return os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY)


@contextlib.contextmanager
def mounter_process(
    kind: Literal["view", "root"],
    request: Mapping[str, object],
    store: Path,
    within: Sequence[int] = (),
    refusal: Callable[[str, int | None], ExitcostError | None] = lambda _step, _code: None,
) -> Iterator[int]:
    """Yield the id of a process that has made the mounts. `refusal` may word a step's failure."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with start_script(_MOUNTER, kind, pass_fds=within, **pipes) as mounter:
        assert mounter.stdin and mounter.stdout
        try:
            marshal.dump(dict(request), mounter.stdin)
            mounter.stdin.flush()
            if failure := marshal.load(mounter.stdout):
                raise refusal(*failure) or _refusal(failure[0], failure[1], store)
            yield mounter.pid
        except (EOFError, BrokenPipeError):
            raise _refusal("namespace", errno.EPERM, store) from None
        finally:
            mounter.kill()


def is_privileged(store: Path) -> bool:
    """Tell whether overlays can use trusted attributes. Root in a container may be unable to.

    Raise if the store takes no user attributes either. The kernel would mount the overlay all the
    same, and then fail to remove folders in it.
    """
    try:
        os.setxattr(store, "trusted.exitcost", b"")
    except OSError:
        os.setxattr(store, "user.exitcost", b"")
        return False
    return True


class PrivateView:
    """The whole file system, copy-on-write, for commands that are given `namespaces`.

    `store` is an empty folder that takes what they write. `shared` folders are the real ones.
    `warm` files are copied beforehand. `folders` are places where they will write, which an
    ordinary user needs to name if they lie deep below folders of other owners. `hidden` paths
    are taken out of the view, unless they are in a shared folder. The names in `read` are looked
    up beforehand, as an overlay's first look at a name is slow. With a `root`, which must then be
    ours too, it is a view of that image.
    """

    def __init__(
        self,
        store: Path,
        *,
        shared: Sequence[Path],
        warm: Iterable[str] = (),
        folders: Iterable[str] = (),
        hidden: Iterable[Path] = (),
        read: Iterable[str] = (),
        root: ImageRoot | None = None,
    ) -> None:
        self._root = root
        self._store = store.resolve()
        self._shared, self._warm, self._folders = list(shared), list(warm), list(folders)
        self._hidden, self._read = list(hidden), list(read)
        self._namespaces: list[int] = []

    def _mounted(self) -> Mapping[str, str]:
        if self._root:
            return self._root.file_systems
        return {m.mountpoint: m.fstype for m in psutil.disk_partitions(all=True)}

    def __enter__(self) -> Self:
        for folder in self._shared:
            if not folder.is_dir():
                raise ExitcostError(f"The folder {folder} has gone. Run the command again.")
        step = "overlay"
        try:
            if any(self._store.iterdir()):
                raise ExitcostError(f"{self._store} is not empty. Use a new folder for each view.")
            privileged = is_privileged(self._store)
            step = "mount"
            plan = MountPlan(
                self._store,
                privileged,
                self._shared,
                self._warm,
                self._folders,
                self._mounted(),
                self._hidden,
            )
        except OSError as error:
            raise _refusal(step, error.errno, self._store) from None
        within = list(self._root.mounting) if self._root else []
        request = plan.request(self._read)
        request |= {"within": within, "rm": os.fsencode(portable("/bin/rm"))}
        with mounter_process("view", request, self._store, within) as pid:
            kinds = ["mnt"] if privileged else ["user", "mnt"]
            self._namespaces = [open_namespace(pid, kind) for kind in kinds]
        self._layers = Layers(plan.layers)
        return self

    def __exit__(self, *_error: object) -> None:
        while self._namespaces:
            os.close(self._namespaces.pop())
        self._layers.closed = True

    @property
    def namespaces(self) -> tuple[int, ...]:
        """Return descriptors for `ProcessTree`. A closed view raises, as none means real files."""
        if not self._namespaces:
            raise RuntimeError("the private view is not open")
        return (*self._namespaces, *(self._root.identity if self._root else ()))

    def changes(self) -> Changes:
        """Return how the view differs from the real files. This also works after the block."""
        return self._layers.changes()

    def locate(self, path: str) -> str:
        """Return a real path with the status and content of the view's `path`. Do not list it."""
        return self._layers.locate(path) or str(self._store / "absent")


@cache
def isolation_problem(parent: Path | None = None) -> str | None:
    """Return why no view can have its store in `parent`, and the remedy; None if one can."""
    try:
        store = Path(tempfile.mkdtemp(prefix="exitcost-view-", dir=parent))
    except OSError as error:
        return str(_refusal("mount", error.errno, parent or Path("TMPDIR")))
    try:
        with PrivateView(store, shared=()) as view:
            trial = capture(["/bin/sh", "-c", ":"], cwd=Path("/"), namespaces=view.namespaces)
        if trial.code != 0:
            raise _refusal("namespace", errno.EPERM, store)
    except ExitcostError as error:
        return str(error)
    finally:
        discard(store)
    return None
