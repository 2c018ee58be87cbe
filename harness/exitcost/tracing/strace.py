"""This module runs strace, and reads what it writes as a stream of calls."""

import re
import shutil
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from exitcost.errors import ExitcostError
from exitcost.support.portable import portable
from exitcost.support.process import capture
from exitcost.support.roots import on_host


class Call(NamedTuple):
    """Describes one system call. `result` is None until it returns, and -1 if it failed."""

    tid: int
    address: int
    name: str
    arguments: str
    result: int | None


_LINE = re.compile(
    r"(\d{1,10}) +\[([0-9a-f?]{1,16})\] (?:<\.\.\. (\w+) resumed>|(\w+)\(|--- (SIG\w+))(.*)",
    re.ASCII,
)
_RESULT = re.compile(r"0x[0-9a-f]{1,16}|-1|0[0-7]{1,21}|[1-9]\d{0,19}|0", re.ASCII)
_ENDING = re.compile(r"(.*)\) += (.*)")
_UNFINISHED = " <unfinished ...>"
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|[0-7]{1,2}|.)", re.DOTALL)
_LETTERS = {b"n": b"\n", b"t": b"\t", b"r": b"\r", b"v": b"\v", b"f": b"\f"}
_PATH = re.compile(r'(?:<((?:[^>\\]|\\.)*)>, )?"((?:[^"\\]|\\.)*)"')
FORKS = frozenset({"clone", "clone3", "fork", "vfork"})


@cache
@on_host()
def strace_problem() -> str | None:
    """Return why programs cannot be traced here, or None if they can."""
    if not (path := shutil.which("strace")):
        return "strace is not installed; install it with `apt install strace`"
    if capture([path, "-o", "/dev/null", "/bin/true"]).code != 0:
        return "this machine forbids ptrace; allow it, in a container with --cap-add SYS_PTRACE"
    return None


def strace_command(output: Path) -> list[str]:
    """Return the words that go before a command. `-s 0` keeps its data out of the trace."""
    options = ["-f", "-qq", "-i", "-y", "-s", "0", "-o", str(output)]
    return [portable("strace"), *options, "--"]


def withholding_command(output: Path, calls: Collection[str]) -> list[str]:
    """Return the words that go before a command to make `calls` fail with ENOSYS."""
    names = ",".join(f"?{call}" for call in sorted(calls))
    refusal = ["--seccomp-bpf", f"-etrace={names}", f"-einject={names}:error=ENOSYS"]
    *command, end = strace_command(output)
    return [*command, *(refusal if calls else ["-etrace=none"]), end]


def require_whole(trace: Path) -> None:
    """Refuse a trace that lacks the program's end, as strace carries on if it cannot write."""
    with trace.open("rb") as stream:
        stream.seek(max(0, trace.stat().st_size - 65536))
        ending = stream.read()
    if not ending.endswith(b"\n") or not re.search(rb"\] (exit|--- SIG|\+\+\+ )|= \?\n", ending):
        raise ExitcostError(
            f"The trace in {trace.parents[2]} was cut short, by a full disk or a limit on file "
            "size. Free some space, or set EXITCOST_CACHE to another disk."
        )


def inherited_pipes(trace: Path) -> list[str]:
    """Return the pipes that the program used but did not make, as strace names them."""
    used, made = set[bytes](), set[bytes]()
    with trace.open("rb") as lines:
        for line in (line for line in lines if b"<pipe:" in line):
            makes = re.search(rb"\bpipe2?(\(| resumed)", line)
            (made if makes else used).update(re.findall(rb"<(pipe:\[\d+\])>", line))
    return [name.decode() for name in used - made]


def _number(text: str) -> int | None:
    if not (match := _RESULT.match(text)):
        return None
    return int(match[0], 16 if "x" in match[0] else 10)


def parse_calls(lines: Iterable[str]) -> Iterator[Call]:
    """Yield whole calls in the order that they returned, and signals under their own names.

    A fork is also given when it starts, since its child may be heard from before it returns.
    """
    started: dict[int, str] = {}
    for line in lines:
        if not (match := _LINE.match(line)):
            continue
        thread, where, resumed, name, signal, rest = match.groups()
        tid, address = int(thread), 0 if "?" in where else int(where, 16)
        if signal:
            yield Call(tid, address, signal, rest, None)
        elif rest.endswith(_UNFINISHED):
            started[tid] = rest.removesuffix(_UNFINISHED)
            if name in FORKS:
                yield Call(tid, address, name, started[tid], None)
        elif ending := _ENDING.match(started.pop(tid, "") + rest if resumed else rest):
            yield Call(tid, address, resumed or name, ending[1], _number(ending[2]))


def unescape(text: str) -> str:
    """Return the path that strace quoted as `text`."""
    if "\\" not in text:
        return text

    def byte(match: re.Match[bytes]) -> bytes:
        code = match[1]
        return bytes([int(code, 8)]) if code[:1] in b"01234567" else _LETTERS.get(code, code)

    return _ESCAPE.sub(byte, text.encode(errors="replace")).decode(errors="surrogateescape")


def path_arguments(arguments: str) -> list[tuple[str | None, str]]:
    """Return each quoted path, with the folder of the descriptor before it if there is one."""
    return [(unescape(folder) or None, unescape(path)) for folder, path in _PATH.findall(arguments)]


def descriptor_target(arguments: str) -> str:
    """Return what the first descriptor stands for: a path, `pipe:[…]` or `socket:[…]`."""
    start = arguments.find("<")
    return unescape(arguments[start + 1 : arguments.find(">", start)]) if start >= 0 else ""
