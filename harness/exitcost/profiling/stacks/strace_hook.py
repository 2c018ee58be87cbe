"""Tracing with the stack of each call, which harness/c/tools/tracer notes from within strace."""

import struct
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from exitcost.core.attribution import Frame
from exitcost.profiling.stacks.python import interpreters
from exitcost.profiling.stacks.table import Modules, StackTable, stack_walker
from exitcost.support.portable import portable
from exitcost.tracing.strace import Call, parse_calls, strace_command

_NOTE, _TABLE_START = struct.Struct("<QII"), 16
_FOLDER = "EXITCOST_STACKS"
# By descriptor, as LD_PRELOAD has no quoting for a path.
_START = f'export LD_PRELOAD=/proc/self/fd/9 {_FOLDER}="$1"; shift; exec "$@" 9<"$0"'


class StackedCall(NamedTuple):
    """`stack` is a key of `StackTrace.stacks`, and `command` is that of an execve that worked."""

    call: Call
    position: int
    stack: int
    command: str | None


def hooked_strace(folder: Path, env: Mapping[str, str], files: Iterable[str]) -> list[str]:
    """Return the words that trace a command into folder/trace. It may load `files`."""
    hook = stack_walker("tracer", "libexitcost-hook.so")
    for name, content in {"pythons": interpreters(files)[0], "notes": b"", "table": b""}.items():
        (folder / name).write_bytes(content)
    preload = f"LD_PRELOAD={env['LD_PRELOAD']}" if "LD_PRELOAD" in env else "LD_PRELOAD"
    strace, *options = strace_command(folder / "trace")
    ours = [portable("/bin/sh"), "-c", _START, str(hook), str(folder)]
    return [*ours, strace, "-E", preload, "-E", _FOLDER, *options]


class StackTrace:
    """This reads the trace in `folder`. If the hook was not loaded, every stack is empty."""

    def __init__(self, folder: Path, modules: Modules) -> None:
        self._folder = folder
        data = (folder / "table").read_bytes() if (folder / "table").exists() else b""
        table = StackTable(data.ljust(_TABLE_START, b"\0"), _TABLE_START)
        found, self.is_cut_short = table.stacks(modules), bool(table.full)
        self.stacks: dict[int, tuple[Frame, ...]] = {n: s.frames for n, s in found.items()}
        self._commands = {n: stack.command for n, stack in found.items() if stack.command}

    def _notes(self) -> Iterator[tuple[int, int, int]]:
        if self.stacks.keys() - {0}:
            with (self._folder / "notes").open("rb") as stream:
                while len(note := stream.read(_NOTE.size)) == _NOTE.size:
                    yield _NOTE.unpack(note)

    def calls(self) -> Iterator[StackedCall]:
        """Yield each call with its stack, and the position of its last line in the log."""
        latest: dict[int, int] = {}
        position = 0

        def lines() -> Iterator[str]:
            nonlocal position
            notes, end = self._notes(), 0
            note = next(notes, None)
            with (self._folder / "trace").open(encoding="latin-1", newline="\n") as stream:
                for line in stream:
                    position, end = end, end + len(line)
                    while note and note[0] <= end:
                        latest[note[1]], note = note[2], next(notes, None)
                    yield line

        for call in parse_calls(lines()):
            entry = latest.get(call.tid, 0)
            yield StackedCall(call, position, entry, self._commands.get(entry))
