"""Running a few instructions of a stopped process, with ptrace."""

import ctypes
import os
import signal
from pathlib import Path

import psutil

_PEEK_TEXT, _PEEK_USER, _STEP, _DETACH, _SEIZE = 1, 3, 9, 17, 0x4206
_RIP, _SYSCALL, _ALL_THREADS = 16 * 8, 0x050F, 0x40000000
_libc = ctypes.CDLL(None)
_libc.ptrace.argtypes, _libc.ptrace.restype = [ctypes.c_long] * 4, ctypes.c_long


def _computing_thread(process: psutil.Process) -> int | None:
    for thread in process.threads():
        if Path(f"/proc/{process.pid}/task/{thread.id}/syscall").read_text().startswith("-1"):
            return thread.id
    return None


def step(process: psutil.Process, instructions: int) -> list[int]:
    """Return the address of each instruction run. A system call or a signal ends it early."""
    thread = _computing_thread(process) if os.uname().machine == "x86_64" else None
    if not thread or _libc.ptrace(_SEIZE, thread, 0, 0):
        return []
    os.waitpid(thread, _ALL_THREADS)
    done: list[int] = []
    pending = 0
    while len(done) < instructions and not pending:
        address = _libc.ptrace(_PEEK_USER, thread, _RIP, 0)
        if _libc.ptrace(_PEEK_TEXT, thread, address, 0) & 0xFFFF == _SYSCALL:
            break
        _libc.ptrace(_STEP, thread, 0, 0)
        status = os.waitpid(thread, _ALL_THREADS)[1]
        if not os.WIFSTOPPED(status):
            break
        if os.WSTOPSIG(status) != signal.SIGTRAP and not status >> 16:
            pending = os.WSTOPSIG(status)
        done.append(address)
    _libc.ptrace(_DETACH, thread, 0, pending)
    return done
