"""The script that makes the namespaces and mounts of a view, or of an image's root.

Its argument is `view` or `root`. It reads a plan from standard input and answers with None, or the
step that failed and its errno.
It then waits for the end of its input, so that its parent can take hold of the namespaces.
"""

import contextlib
import ctypes
import errno
import marshal
import os
import sys
from collections.abc import Iterator

_NEWNS, _NEWUSER = 0x20000, 0x10000000
_RDONLY, _REMOUNT, _BIND, _REC = 1, 0x20, 0x1000, 0x4000
_UNBINDABLE, _PRIVATE, _DETACH = 1 << 17, 1 << 18, 2
_RESTRICTIONS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC  # the same bits as for mount
_PR_SET_PDEATHSIG, _SIGKILL = 1, 9
_REMOVAL_DEADLINE_S = 600
_O_PATH = 0o10000000  # older builds of conda's Python lack the name
_EXHAUSTED = (errno.ENOSPC, errno.EDQUOT, errno.ENOMEM)
_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _mount(source: bytes, target: bytes, flags: int, kind: bytes = b"", data: bytes = b"") -> None:
    _check(_libc.mount(source, target, kind, ctypes.c_ulong(flags), data))


def _become_user(uid: int, gid: int) -> None:
    """Enter a user namespace in which our own user and group have these numbers."""
    maps = {
        "setgroups": "deny",
        "uid_map": f"{uid} {os.geteuid()} 1",
        "gid_map": f"{gid} {os.getegid()} 1",
    }
    _check(_libc.unshare(_NEWUSER))
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "wb") as stream:
            stream.write(text.encode())


def _unshare(privileged: bool, user: tuple[int, int], stage: bytes) -> None:
    """Enter a mount namespace, which has an empty `stage` to build the new root in."""
    if not privileged:
        _become_user(*user)
    _check(_libc.unshare(_NEWNS))
    _mount(b"", b"/", _REC | _PRIVATE)
    _mount(b"tmpfs", stage, 0, b"tmpfs")
    _mount(b"", stage, _UNBINDABLE)  # a shared folder may hold the store


def _pivot(root: bytes) -> None:
    os.chdir(root)
    _check(_libc.pivot_root(b".", b"."))
    _check(_libc.umount2(b".", _DETACH))


def _overlay_options(privileged: bool) -> bytes:
    options = b"index=on,redirect_dir=on,metacopy=off" if privileged else b"userxattr"
    return options + b",xino=auto"  # one device number, even with the store on another disk


def _overlay(lower: bytes, layer: bytes, target: bytes, flags: int, options: bytes) -> None:
    """Mount an overlay. Its options name folders by descriptor, as a name may hold a comma."""
    folders = [os.open(path, _O_PATH) for path in (lower, layer + b"/upper", layer + b"/work")]
    names = b"lowerdir=/proc/self/fd/%d,upperdir=/proc/self/fd/%d,workdir=/proc/self/fd/%d,"
    try:
        _mount(b"overlay", target, flags, b"overlay", names % tuple(folders) + options)
    finally:
        for folder in folders:
            os.close(folder)
    if os.statvfs(target).f_flag & os.ST_RDONLY:  # the kernel could not fill the work folder
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _make_read_only(point: bytes) -> None:
    flags = os.statvfs(point).f_flag & _RESTRICTIONS
    _mount(b"", point, _REMOUNT | _BIND | _RDONLY | flags)


def _show(source: bytes, layer: bytes, target: bytes, options: bytes) -> None:
    """Mount `source` as an overlay if there is a layer and the kernel agrees, else read-only."""
    try:
        flags = os.statvfs(source).f_flag & _RESTRICTIONS
        if layer:
            try:
                return _overlay(source, layer, target, flags, options)
            except OSError as error:
                if error.errno in _EXHAUSTED:
                    raise
        _mount(source, target, _BIND)
    except OSError as error:
        # Only /dev/shm has the real folder beneath it, as part of /dev.
        if error.errno in _EXHAUSTED or target.endswith(b"/dev/shm"):
            raise
        return None  # it has gone, or is closed to us: its mount point stays empty
    return _mount(b"", target, _REMOUNT | _BIND | _RDONLY | flags)


def _copy_up(path: bytes) -> None:
    try:
        os.close(os.open(path, os.O_WRONLY))
    except OSError as error:
        if error.errno in _EXHAUSTED:
            raise


def _die_with_parent() -> None:
    _libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(_SIGKILL))


def _remove(rm: bytes, paths: list[bytes]) -> None:
    """Delete these paths. Call it only once the view is our root, or it would delete real files."""
    if not (child := os.fork()):
        try:
            _die_with_parent()
            _libc.alarm(_REMOVAL_DEADLINE_S)
            os.execv(rm, [b"rm", b"-rf", b"--", *paths])
        finally:
            os._exit(127)
    os.waitpid(child, 0)


def _build_view(
    within: list[int],
    rm: bytes,
    privileged: bool,
    store: bytes,
    mounts: list[tuple[bytes, bytes, bytes]],
    warm: list[bytes],
    hidden: list[bytes],
    read: list[bytes],
    sealed: list[bytes],
) -> tuple[str, int | None] | None:
    options = _overlay_options(privileged)
    stage, root = store + b"/stage", store + b"/stage/root"
    step = "namespace"
    try:
        for namespace in within:
            _check(_libc.setns(namespace, 0))
        _unshare(privileged, (os.geteuid(), os.getegid()), stage)
        step = "overlay"
        os.mkdir(root)
        _overlay(store + b"/empty", store + b"/trial", root, 0, options)
        step = "mount"
        for path, source, layer in mounts:
            if source:
                _show(source, layer, root + path, options)
            else:
                _mount(path, root + path, _BIND | _REC)
        _pivot(root)
        for path in warm:
            _copy_up(path)
        if hidden:
            _remove(rm, hidden)
        for path in sealed:
            _make_read_only(path)
        for path in read:
            os.path.exists(path)
    except OSError as error:
        return step, error.errno
    return None


@contextlib.contextmanager
def _inside(root: bytes) -> Iterator[None]:
    """Have the kernel keep every path and link within `root`."""
    host = os.open("/", _O_PATH)
    os.chroot(root)
    os.chdir("/")
    try:
        yield
    finally:
        os.fchdir(host)
        os.chroot(".")
        os.close(host)


def _make_place(path: bytes, is_folder: bool, mounted: list[bytes]) -> bytes | None:
    """Return the real path, which we make unless that would write to a `mounted` folder."""
    real = os.path.realpath(path)
    if os.path.exists(real):
        return real
    if any(real.startswith(point + b"/") for point in mounted):
        return None
    os.makedirs(real if is_folder else os.path.dirname(real), exist_ok=True)
    if not is_folder:
        os.close(os.open(real, os.O_CREAT, 0o644))
    return real


def _replace(path: bytes, content: bytes) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if os.path.lexists(path):
        os.unlink(path)
    with open(path, "wb") as stream:
        stream.write(content)


def _build_root(
    privileged: bool,
    store: bytes,
    lower: bytes,
    files: dict[bytes, bytes],
    binds: list[tuple[bytes, bytes, bool]],
    folder: bytes,
    user: tuple[int, int],
) -> tuple[str, int | None] | None:
    """A step that concerns one path has that path as its name."""
    stage, root = store + b"/stage", store + b"/stage/root"
    mounted: list[bytes] = []
    step = "namespace"
    os.umask(0o022)
    try:
        _unshare(privileged, user, stage)
        step = "overlay"
        os.mkdir(root)
        _overlay(lower, store, root, os.ST_NOSUID, _overlay_options(privileged))
        for path, content in files.items():
            with _inside(root), contextlib.suppress(OSError):
                _replace(path, content)
        for source, target, read_only in binds:
            step, is_folder = os.fsdecode(target), os.path.isdir(source)
            with _inside(root):
                if not (point := _make_place(target, is_folder, mounted)):
                    return step, None
            _mount(source, root + point, _BIND | _REC)
            if read_only:
                _make_read_only(root + point)
            mounted.append(point)
        step = "mount"
        _pivot(root)
        step = os.fsdecode(folder)
        if not _make_place(folder, True, mounted):
            return step, None
        step = "namespace"
        if privileged and user != (0, 0):
            _become_user(*user)
    except OSError as error:
        return step, error.errno
    return None


if __name__ == "__main__":
    _die_with_parent()
    plan = marshal.load(sys.stdin.buffer)
    failure = _build_root(**plan) if sys.argv[1] == "root" else _build_view(**plan)
    os.write(1, marshal.dumps(failure))
    os.read(0, 1)
