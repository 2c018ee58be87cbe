"""The script that runs a command and logs how long each program in it lived, and its CPU time.

ptrace stops a process only when it forks, starts a program, gets a signal or ends. Each line of the
log is JSON: the arguments, the wall time and the CPU time. A process counts, from its fork on,
under the last program that it started.
"""

import ctypes
import json
import os
import signal
import sys
import time
from contextlib import suppress
from typing import TextIO

_CONTINUE, _SEIZE, _LISTEN = 7, 0x4206, 0x4208
_FORK, _VFORK, _CLONE, _EXEC, _STOP = 1, 2, 3, 4, 128
_OPTIONS = sum(1 << event for event in (_FORK, _VFORK, _CLONE, _EXEC))
_ALL_THREADS = 0x40000000
_libc = ctypes.CDLL(None)
_libc.ptrace.argtypes, _libc.ptrace.restype = [ctypes.c_long] * 4, ctypes.c_long


def _arguments(pid: int) -> list[str]:
    with open(f"/proc/{pid}/cmdline", "rb") as stream:
        return [os.fsdecode(word) for word in stream.read().split(b"\0")[:-1]]


def _cpu_s(pid: int) -> float:
    """Return the CPU time of all its threads. This fails for the id of a single thread."""
    return time.clock_gettime(~pid << 3 | 2)


def _resume(pid: int, status: int) -> None:
    event, number = status >> 16, os.WSTOPSIG(status)
    stays_stopped = event == _STOP and number != signal.SIGTRAP
    _libc.ptrace(_LISTEN if stays_stopped else _CONTINUE, pid, 0, 0 if event else number)


def _follow(command: int, log: TextIO) -> int:
    """Log each process until all have ended, and return the command's exit code."""
    live: dict[int, tuple[float, list[str]]] = {}
    code = 0
    while True:
        try:  # an ended process keeps its clock only until it is reaped
            news = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT | _ALL_THREADS)
        except ChildProcessError:
            return code if code >= 0 else 128 - code
        assert news
        pid, now = news.si_pid, time.monotonic()
        with suppress(OSError):
            cpu_s = _cpu_s(pid)
            if news.si_code != os.CLD_TRAPPED and pid in live:
                began, arguments = live.pop(pid)
                print(json.dumps([arguments, now - began, cpu_s]), file=log, flush=True)
            elif news.si_code == os.CLD_TRAPPED and pid not in live:
                live[pid] = now, _arguments(pid)
        status = os.waitpid(pid, _ALL_THREADS)[1]
        if os.WIFSTOPPED(status):
            if status >> 16 == _EXEC and pid in live:
                with suppress(OSError):
                    live[pid] = live[pid][0], _arguments(pid)
            _resume(pid, status)
        elif pid == command:
            code = os.waitstatus_to_exitcode(status)


def _main(path: str, argv: list[str]) -> int:
    with open("/proc/self/environ", "rb") as stream:  # as it was before Python added a locale
        variables = [entry for entry in stream.read().split(b"\0") if entry]
    wait, go = os.pipe()
    if not (command := os.fork()):
        os.close(go)
        os.read(wait, 1)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        words = (ctypes.c_char_p * (len(argv) + 1))(*map(os.fsencode, argv))
        _libc.execvpe(words[0], words, (ctypes.c_char_p * (len(variables) + 1))(*variables))
        os._exit(127)
    _libc.ptrace(_SEIZE, command, 0, _OPTIONS)
    os.close(go)
    with open(path, "w") as log:
        return _follow(command, log)


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1], sys.argv[2:]))
