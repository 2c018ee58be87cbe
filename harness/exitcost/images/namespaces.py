"""The namespaces that exitcost's own process enters for an image."""

import ctypes
import fcntl
import os
import re
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from exitcost.errors import ExitcostError
from exitcost.isolation.view import namespace_problem
from exitcost.support.roots import unshare

_NEWUSER, _NEWNET = 0x10000000, 0x40000000
_CAP_SYS_ADMIN = 1 << 21
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def gain_capabilities() -> None:
    """Let this process change its root. An ordinary user's enters a user namespace for good.

    The kernel allows that only while the process has one thread.
    """
    held = re.findall(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())[0]
    if int(held, 16) & _CAP_SYS_ADMIN:
        return
    if not (child := os.fork()):  # numpy's OpenBLAS ends its threads before any fork
        os._exit(0)
    os.waitpid(child, 0)
    uid, gid = os.geteuid(), os.getegid()
    maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
    try:
        unshare(_NEWUSER)
        for name, text in maps.items():
            Path("/proc/self", name).write_text(text)
    except OSError as error:
        raise ExitcostError(f"Cannot run an image: {namespace_problem(error.errno)}") from None


@contextmanager
def private_network() -> Iterator[None]:
    """Give this thread and its children a network that has only a loopback device.

    The server of an image nearly always listens on every address, and often on a low port.
    """
    with open("/proc/thread-self/ns/net", "rb") as before:
        unshare(_NEWNET)
        try:
            with socket.socket() as control:
                fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
            with suppress(OSError):  # a container has /proc/sys read-only
                Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("0")
            yield
        finally:
            # This fails for an ordinary user, whose command needs no network from here on.
            ctypes.CDLL(None).setns(before.fileno(), _NEWNET)
