"""The script that makes a view's namespaces and mounts.

It reads a plan from standard input and answers with None, or the step that failed and its errno.
It then waits for the end of its input, so that its parent can take hold of the namespaces.
"""

import ctypes
import errno
import marshal
import os
import sys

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


def _unshare(privileged: bool) -> None:
    uid, gid = os.geteuid(), os.getegid()
    _check(_libc.unshare(_NEWNS if privileged else _NEWNS | _NEWUSER))
    if not privileged:
        maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "wb") as stream:
                stream.write(text.encode())
    _mount(b"", b"/", _REC | _PRIVATE)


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


def _remove(paths: list[bytes]) -> None:
    """Delete these paths. Call it only once the view is our root, or it would delete real files."""
    if not (child := os.fork()):
        try:
            _die_with_parent()
            _libc.alarm(_REMOVAL_DEADLINE_S)
            os.execv(b"/bin/rm", [b"rm", b"-rf", b"--", *paths])
        finally:
            os._exit(127)
    os.waitpid(child, 0)


def _build(
    privileged: bool,
    store: bytes,
    mounts: list[tuple[bytes, bytes, bytes]],
    warm: list[bytes],
    hidden: list[bytes],
    read: list[bytes],
) -> tuple[str, int | None] | None:
    options = b"index=on,redirect_dir=on,metacopy=off" if privileged else b"userxattr"
    options += b",xino=auto"  # one device number, even with the store on another disk
    stage, root = store + b"/stage", store + b"/stage/root"
    step = "namespace"
    try:
        _unshare(privileged)
        _mount(b"tmpfs", stage, 0, b"tmpfs")
        _mount(b"", stage, _UNBINDABLE)  # a shared folder may hold the store
        step = "overlay"
        os.mkdir(root)
        _overlay(store + b"/empty", store + b"/trial", root, 0, options)
        step = "mount"
        for path, source, layer in mounts:
            if source:
                _show(source, layer, root + path, options)
            else:
                _mount(path, root + path, _BIND | _REC)
        os.chdir(root)
        _check(_libc.pivot_root(b".", b"."))
        _check(_libc.umount2(b".", _DETACH))
        for path in warm:
            _copy_up(path)
        if hidden:
            _remove(hidden)
        for path in read:
            os.path.exists(path)
    except OSError as error:
        return step, error.errno
    return None


if __name__ == "__main__":
    _die_with_parent()
    os.write(1, marshal.dumps(_build(**marshal.load(sys.stdin.buffer))))
    os.read(0, 1)
