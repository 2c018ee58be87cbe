"""The script that starts a command, adopts its orphans, and kills them all when its socket closes.

It reads the request from the socket and sends back three numbers, each when it is known: the
command's id, its exit code, and the seconds by which the last descendant outlived it.
It runs for every command, so it imports as little as it can.
"""

import _signal as signal  # type: ignore[import-not-found]
import _thread
import ctypes
import marshal
import os
import struct
import sys
import time

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_PATIENCE_S = 10
_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _become(
    argv: list[bytes], cwd: bytes, env: dict[bytes, bytes], cpus: list[int], namespaces: list[int]
) -> None:
    """Turn into the command, or exit as a shell would."""
    code, subject = 126, b"cannot enter the private view"
    try:
        os.setsid()
        for namespace in namespaces:
            _check(_libc.setns(namespace, 0))
            os.close(namespace)
        subject = cwd
        os.chdir(cwd)
        if cpus:
            subject = b"cannot use the CPUs %a" % cpus
            os.sched_setaffinity(0, cpus)
        subject = argv[0]
        _libc.clearenv()
        for name, value in env.items():
            os.putenv(name, value)
        _libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        try:
            # Unlike Python's, libc's execvp runs a script that has no #! line.
            _check(_libc.execvp(argv[0], (ctypes.c_char_p * (len(argv) + 1))(*argv)))
        except FileNotFoundError:
            code = 127
            raise
    except (OSError, ValueError) as error:
        os.write(2, b"%s: %s\n" % (subject, os.fsencode(error.args[-1])))
    finally:
        os._exit(code)


def _send(channel: int, number: float) -> None:
    _libc.write(channel, struct.pack("d", number), 8)  # it fails only if nobody listens


def _children_left() -> bool:
    """Reap the children that have ended, and tell whether any is still running."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _reap(channel: int, command: int, done: _thread.LockType) -> None:
    while (child := os.wait())[0] != command:
        pass
    ended = last = time.monotonic()
    code = os.waitstatus_to_exitcode(child[1])
    _send(channel, code if code >= 0 else 128 - code)
    while _children_left():
        os.wait()
        last = time.monotonic()
    done.release()
    _send(channel, last - ended)


def _kill_all(done: _thread.LockType, packages: str) -> None:
    """Kill whole process groups, which no fork can outrun.

    All the groups are ours, because the command leads a session of its own.
    """
    sys.path.append(packages)
    import contextlib

    import psutil

    give_up = time.monotonic() + _PATIENCE_S
    while not done.acquire(timeout=0.002) and time.monotonic() < give_up:
        for member in psutil.Process().children(recursive=True):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(os.getpgid(member.pid), signal.SIGKILL)


def _main(channel: int, packages: str) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals())
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    _check(_libc.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1)))
    os.set_inheritable(channel, False)
    with open(channel, "rb", closefd=False) as stream:
        try:
            request = marshal.load(stream)
        except EOFError:
            return
    started, closed_by_exec = os.pipe()
    if not (command := os.fork()):
        _become(**request)
    # A pipe to or from the command must close when the command closes it.
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2, closed_by_exec, *request["namespaces"]):
        os.dup2(null, descriptor)
    os.read(started, 1)
    _send(channel, command)
    done = _thread.allocate_lock()
    done.acquire()
    _thread.start_new_thread(_reap, (channel, command, done))
    try:
        os.read(channel, 1)
    finally:  # a socket that is closed with unread numbers gives an error
        if not done.acquire(timeout=0.002):
            _kill_all(done, packages)
        os._exit(0)


if __name__ == "__main__":
    _main(int(sys.argv[1]), sys.argv[2])
