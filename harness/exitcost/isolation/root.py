"""Mounting the root that a container image runs in. Private views are then made of that root."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from exitcost.errors import ExitcostError
from exitcost.isolation.view import is_privileged, mounter_process, open_namespace
from exitcost.support.roots import ImageRoot

_KERNEL = ("/dev", "/proc", "/sys")
_NETWORK_FILES = ("/etc/hosts", "/etc/resolv.conf")
"""A container gets these from its host."""


class Bind(NamedTuple):
    """A path of the host, and where the root has it."""

    source: Path
    target: str
    read_only: bool


def _file_systems(pid: int) -> dict[str, str]:
    found = {}
    for line in Path(f"/proc/{pid}/mounts").read_bytes().splitlines():
        _, escaped, kind, *_ = line.split(b" ")
        point = re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), escaped)
        found[os.fsdecode(point)] = kind.decode()
    return found


def _network_files() -> dict[bytes, bytes]:
    contents = {}
    for path in _NETWORK_FILES:
        with suppress(OSError):
            contents[path.encode()] = Path(path).read_bytes()
    return contents


@contextmanager
def mounted_root(
    store: Path, lower: Path, binds: Sequence[Bind], folder: Path, user: tuple[int, int]
) -> Iterator[ImageRoot]:
    """Mount `lower` copy-on-write, with what is written going to the empty folder `store`.

    The root also gets the `binds`, the kernel's file systems and the working `folder`. A command in
    it has the uid and gid of `user`, which stand for our own on the host.
    """
    os.chown(store, -1, os.getegid())  # or all in it may inherit a group that is not mapped
    for name in ("stage", "upper", "work"):
        (store / name).mkdir()
    (store / "upper").chmod(0o755)
    privileged = is_privileged(store)
    binds = [*(Bind(Path(path), path, read_only=False) for path in _KERNEL), *binds]
    parents_first = sorted(binds, key=lambda bind: Path(bind.target).parts)
    request: dict[str, object] = {
        "privileged": privileged,
        "store": os.fsencode(store),
        "lower": os.fsencode(lower),
        "files": _network_files(),
        "binds": [
            (os.fsencode(b.source), os.fsencode(b.target), b.read_only) for b in parents_first
        ],
        "folder": os.fsencode(folder),
        "user": user,
    }

    def refusal(step: str, code: int | None) -> ExitcostError | None:
        if not step.startswith("/"):
            return None
        if code is None:
            return ExitcostError(
                f"The image needs {step}, but a volume covers that place and lacks it. Mount the "
                "volume elsewhere, or make that path in it."
            )
        return ExitcostError(
            f"Cannot put {step} into the image: {os.strerror(code)}. Check that a volume is a "
            "folder where the image has a folder, and a file where it has a file."
        )

    with ExitStack() as opened:
        with mounter_process("root", request, store, refusal=refusal) as pid:
            mounts, users = open_namespace(pid, "mnt"), open_namespace(pid, "user")
            top = os.open(f"/proc/{pid}/root", os.O_RDONLY)
            for descriptor in (mounts, users, top):
                opened.callback(os.close, descriptor)
            file_systems = _file_systems(pid)
        if not privileged:
            yield ImageRoot(top, (users, mounts), (), file_systems)
        else:
            yield ImageRoot(top, (mounts,), () if user == (0, 0) else (users,), file_systems)
