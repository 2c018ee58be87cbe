"""Opening and closing a private view, and saying why there can be none."""

import contextlib
import errno
import marshal
import os
import re
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Self

from exitcost.errors import ExitcostError
from exitcost.isolation.layers import Changes, Layers
from exitcost.isolation.plan import MountPlan
from exitcost.support.files import discard
from exitcost.support.process import capture, start_script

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


def _is_privileged(store: Path) -> bool:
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
    up beforehand, as an overlay's first look at a name is slow.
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
    ) -> None:
        self._store = store.resolve()
        self._shared, self._warm, self._folders = list(shared), list(warm), list(folders)
        self._hidden, self._read = list(hidden), list(read)
        self._namespaces: list[int] = []

    def __enter__(self) -> Self:
        for folder in self._shared:
            if not folder.is_dir():
                raise ExitcostError(f"The folder {folder} has gone. Run the command again.")
        step = "overlay"
        try:
            if any(self._store.iterdir()):
                raise ExitcostError(f"{self._store} is not empty. Use a new folder for each view.")
            privileged = _is_privileged(self._store)
            step = "mount"
            plan = MountPlan(self._store, privileged, self._shared, self._warm, self._folders)
        except OSError as error:
            raise _refusal(step, error.errno, self._store) from None
        with start_script(
            _MOUNTER, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as mounter:
            assert mounter.stdin and mounter.stdout
            try:
                marshal.dump(plan.request(self._hidden, self._read), mounter.stdin)
                mounter.stdin.flush()
                if failure := marshal.load(mounter.stdout):
                    raise _refusal(failure[0], failure[1], self._store)
                # These descriptors alone keep the mounts, which therefore end when we do.
                self._namespaces = [
                    os.open(f"/proc/{mounter.pid}/ns/{kind}", os.O_RDONLY)
                    for kind in (["mnt"] if privileged else ["user", "mnt"])
                ]
            except (EOFError, BrokenPipeError):
                raise _refusal("namespace", errno.EPERM, self._store) from None
            finally:
                mounter.kill()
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
        return tuple(self._namespaces)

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
