"""Child processes that have a deadline and never outlive us."""

import contextlib
import ctypes
import marshal
import os
import re
import signal
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

import psutil

from exitcost.errors import ExitcostError
from exitcost.support.roots import on_host
from exitcost.support.time_limit import OutOfTime, time_left_s

Stream = IO[Any] | int
Members = Callable[[], list[psutil.Process]]
"""A function that lists the living processes of a run."""

_SUPERVISOR = Path(__file__).with_name("supervisor.py")
_PID, _CODE, _OUTLIVED = range(3)  # what the supervisor reports, in order
_DAY_S = 86400
_MFD_CLOEXEC = 1
_SLEEPS = re.compile(rb"^voluntary_ctxt_switches:\s+(\d+)", re.MULTILINE)


@on_host()
def start_script(script: Path, *arguments: str, **options: Any) -> subprocess.Popen[bytes]:
    """Start one of our scripts in a bare Python, out of reach of the terminal's signals."""
    needed = {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
    argv = [sys.executable, "-I", "-S", str(script), *arguments]
    return subprocess.Popen(argv, env=needed, start_new_session=True, **options)


class ProcessTree:
    """A command and all that it starts. They end with the `with` block, or when exitcost dies.

    The command joins `namespaces`, which are open descriptors such as those of a private view.
    Without any it runs on the host, even while an image is our root.
    Any wait for it raises OutOfTime once a `time_limit` has passed.
    """

    def __init__(
        self,
        argv: Sequence[str],
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        stdin: Stream = subprocess.DEVNULL,
        stdout: Stream = subprocess.DEVNULL,
        stderr: Stream = subprocess.DEVNULL,
        cpus: frozenset[int] | None = None,
        namespaces: Sequence[int] = (),
    ) -> None:
        variables = os.environ if env is None else env
        folder = cwd or Path()
        request = {
            "argv": [os.fsencode(word) for word in argv],
            # Entering a mount namespace leaves the current folder.
            "cwd": os.fsencode(folder.absolute() if namespaces else folder),
            "env": {os.fsencode(name): os.fsencode(value) for name, value in variables.items()},
            "cpus": sorted(cpus or ()),
            "namespaces": list(namespaces),
        }
        if any(b"\0" in os.fsencode(word) for word in argv):
            raise ExitcostError(f"An argument of {argv[0]!r} holds a NUL byte. Remove it.")
        self._name = argv[0]
        self._reports: list[float] = []
        self._channel, theirs = socket.socketpair()
        with contextlib.ExitStack() as undo, theirs:
            undo.enter_context(self._channel)
            self._child = start_script(
                _SUPERVISOR,
                str(theirs.fileno()),
                str(Path(psutil.__file__).parents[1]),
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                pass_fds=[theirs.fileno(), *namespaces],
            )
            undo.push(self)
            theirs.close()
            self._supervisor = psutil.Process(self._child.pid)
            self._channel.sendall(marshal.dumps(request))
            self.pid = int(self._report(_PID, float("inf")) or 0)
            undo.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        with self._channel, contextlib.suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)  # a fork of ours may hold a copy
        self._child.wait()

    def _report(self, index: int, timeout: float) -> float | None:
        deadline = time.monotonic() + timeout
        while len(self._reports) <= index:
            wait_s = min(deadline - time.monotonic(), time_left_s(), _DAY_S)
            self._channel.settimeout(max(0.0, wait_s))
            try:
                self._reports += struct.unpack("d", self._channel.recv(8))
            except (TimeoutError, BlockingIOError):
                if time_left_s() <= 0:
                    raise OutOfTime from None
                if time.monotonic() >= deadline:
                    return None
            except (struct.error, ConnectionError):
                raise ExitcostError(
                    f"The process that watched over {self._name} was killed. Look for programs "
                    "left running, and run the command again."
                ) from None
        return self._reports[index]

    def members(self) -> list[psutil.Process]:
        """Return the command and its descendants."""
        if self._child.returncode is not None:
            return []
        return self._supervisor.children(recursive=True)

    def wait(self, timeout: float) -> int | None:
        """Return the exit code as a shell reports it, or None if the command is still running."""
        code = self._report(_CODE, timeout)
        return None if code is None else int(code)

    def wait_for_all(self, timeout: float) -> float | None:
        """Return the seconds by which the last member outlived the command; None if one runs."""
        return self._report(_OUTLIVED, timeout)

    def running(self) -> list[str]:
        """Return the names of the members that are alive."""
        names = []
        for member in self.members():
            with contextlib.suppress(psutil.Error):
                # A dead leader with live threads shows as a zombie too.
                if member.status() != psutil.STATUS_ZOMBIE or member.num_threads() > 1:
                    names.append(member.name())
        return names

    def terminate(self) -> None:
        """Ask every member to stop, once."""
        groups = set()
        for member in self.members():
            with contextlib.suppress(ProcessLookupError):
                groups.add(os.getpgid(member.pid))
        for group in groups:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(group, signal.SIGTERM)

    def cpu_times(self) -> tuple[float, float]:
        """Return the user and kernel time of all members, live or ended, while the tree is open."""
        for _ in range(5):  # a member that is reaped meanwhile moves its time to its parent
            members = self.members()
            user, kernel = self._supervisor.cpu_times()[2:4]
            for member in members:
                with contextlib.suppress(psutil.Error):
                    times = member.cpu_times()
                    user += times.user + times.children_user
                    kernel += times.system + times.children_system
            if all(member.is_running() for member in members):
                break
        return user, kernel

    def cpu_seconds(self) -> float:
        return sum(self.cpu_times())

    def sleeps(self) -> int:
        """Return how often the threads that are still alive have gone to sleep."""
        total = 0
        for member in self.members():
            for status in Path(f"/proc/{member.pid}/task").glob("*/status"):
                with contextlib.suppress(OSError):
                    if found := _SLEEPS.search(status.read_bytes()):
                        total += int(found[1])
        return total


@dataclass(frozen=True)
class Captured:
    """The output and exit code of a helper program. `code` is None after a timeout."""

    code: int | None
    stdout: bytes
    stderr: bytes

    @property
    def last_words(self) -> str:
        """Return the last line that the program printed, for an error message."""
        if self.code is None:
            return "it did not finish in time"
        return last_line(self.stderr) or last_line(self.stdout) or f"exit code {self.code}"


def last_text_line(output: bytes) -> bytes:
    """Return the last line that is not blank, however long it is."""
    return output.rstrip().rpartition(b"\n")[2].strip()


def last_line(output: bytes) -> str:
    """Return a tool's last line, shortened for a message. Never use it on a user's program."""
    return last_text_line(output).decode(errors="replace")[:300].rstrip(".")


def _in_memory() -> IO[bytes]:
    """Open a file in memory, which a full disk cannot cut short."""
    libc = ctypes.CDLL(None, use_errno=True)  # conda's Python has no os.memfd_create
    if (descriptor := libc.memfd_create(b"exitcost", _MFD_CLOEXEC)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return os.fdopen(descriptor, "w+b")


def capture(
    argv: Sequence[str],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float = 600,
    namespaces: Sequence[int] = (),
    stdin: Stream = subprocess.DEVNULL,
) -> Captured:
    """Run a helper program to its end."""
    with _in_memory() as stdout, _in_memory() as stderr:
        with ProcessTree(
            argv, cwd=cwd, env=env, stdin=stdin, stdout=stdout, stderr=stderr, namespaces=namespaces
        ) as tree:
            code = tree.wait(timeout)
        stdout.seek(0)
        stderr.seek(0)
        return Captured(code, stdout.read(), stderr.read())


def check_output(
    argv: Sequence[str],
    failure: str,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float = 600,
    namespaces: Sequence[int] = (),
    stdin: Stream = subprocess.DEVNULL,
) -> str:
    """Return a helper's output. If it fails, raise `failure` with its last line for the `{}`."""
    captured = capture(argv, cwd=cwd, env=env, timeout=timeout, namespaces=namespaces, stdin=stdin)
    if captured.code != 0:
        before, _, after = failure.rpartition("{}")
        raise ExitcostError(before + captured.last_words + after)
    return captured.stdout.decode(errors="surrogateescape")
