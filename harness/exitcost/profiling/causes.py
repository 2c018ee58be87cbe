"""Dividing the activity of a trace among the calls, stacks and files that cause it."""

import os
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from exitcost.core.attribution import PIPE, CallSite, Work
from exitcost.profiling.stacks.strace_hook import StackedCall, StackTrace
from exitcost.tracing.footprint import Activity, Footprint
from exitcost.tracing.observer import Observer
from exitcost.tracing.paths import PATH_CALLS, is_virtual
from exitcost.tracing.strace import FORKS, Call, descriptor_target, path_arguments

_ON_A_DESCRIPTOR = re.compile(r"\d+<")
_SOCKETS = "sockets on any port"


@dataclass(eq=False)
class _TracedProgram:
    """A process while it runs one program. A child has its parent's name until an exec."""

    command: str
    is_inherited: bool = False


class _CallPlace(NamedTuple):
    life: _TracedProgram
    stack: int
    syscall: str
    file: str | None


class Cause(NamedTuple):
    """A cause is what one call site did. The `site` has no exits or time yet."""

    site: CallSite
    activity: Activity


class _Divider:
    def __init__(self, observer: Observer, command: str, streams: Mapping[str, str]) -> None:
        self._observer, self._streams = observer, streams
        self._first = _TracedProgram(command, is_inherited=True)
        self._lives: dict[int, _TracedProgram] = {}
        self._forking: dict[int, StackedCall] = {}
        self.places: dict[_CallPlace, Activity] = defaultdict(Activity)

    def _file(self, call: Call) -> str | None:
        target = ""
        if call.name in PATH_CALLS or call.name == "execve":
            for folder, name in path_arguments(call.arguments)[:1]:
                whole = os.path.join(folder or self._observer.folder_of(call.tid), name)
                target = self._observer.tally.real(whole) if name and "\0" not in whole else ""
        if not target and (call.name == "mmap" or _ON_A_DESCRIPTOR.match(call.arguments)):
            target = descriptor_target(call.arguments).removesuffix(" (deleted)")
        if target in self._streams:
            return self._streams[target]
        if target.startswith("pipe:") or call.name in ("pipe", "pipe2", "socketpair"):
            return PIPE
        if target.startswith("socket:"):
            return _SOCKETS if self._observer.tally.online else PIPE
        return target if target.startswith("/") and not is_virtual(target) else None

    def _count(self, timed: Sequence[Activity], place: _CallPlace) -> None:
        whole = self._observer.footprint.whole
        self._observer.tally.activities = [whole]
        if timed:
            others = [activity for activity in timed if activity is not whole]
            self._observer.tally.activities += [*others, self.places[place]]

    def _meet(self, tid: int, fork: StackedCall, timed: Sequence[Activity]) -> None:
        """Charge a new process's enclave to that process, under the stack that forked it."""
        life = self._lives[fork.call.tid]
        if "CLONE_THREAD" not in fork.call.arguments:
            life = _TracedProgram(life.command, is_inherited=True)
        self._lives[tid] = life
        self._count(timed, _CallPlace(life, fork.stack, fork.call.name, None))
        self._observer.adopt(tid, fork.call)

    def _on_exec(self, each: StackedCall) -> None:
        call, life = each.call, self._lives[each.call.tid]
        named = (path for _, path in path_arguments(call.arguments))
        command = each.command or shlex.quote(next(named, life.command))
        if life is self._first and life.is_inherited:
            life.is_inherited = False
        elif life.is_inherited:
            life.command, life.is_inherited = command, False
        else:
            self._lives[call.tid] = _TracedProgram(command)

    def feed(self, each: StackedCall, timed: Sequence[Activity]) -> None:
        call = each.call
        if call.tid not in self._lives and self._forking:
            self._meet(call.tid, self._forking.pop(next(iter(self._forking))), timed)
        self._lives.setdefault(call.tid, self._first)
        if call.name in FORKS and call.result is None:
            self._forking[call.tid] = each
        elif call.name in FORKS and call.result:
            self._forking.pop(call.tid, None)
            if call.result > 0 and call.result not in self._lives:
                self._meet(call.result, each, timed)
        elif call.name.startswith("execve") and call.result == 0:
            self._on_exec(each)
        self._count(
            timed, _CallPlace(self._lives[call.tid], each.stack, call.name, self._file(call))
        )
        self._observer.feed(call)


def _by_file(site: CallSite, activity: Activity, locate: Callable[[str], str]) -> Iterator[Cause]:
    """Yield a cause for each file, as a call such as a listing meets files it does not name."""
    files = {path: use for path, use in activity.files.items() if not os.path.isdir(locate(path))}
    own = {site.file: files.pop(site.file)} if site.file in files else {}
    yield Cause(site, Activity(calls=activity.calls, events=Counter(+activity.events), files=own))
    for path, use in files.items():
        yield Cause(site._replace(file=path, calls=0), Activity(files={path: use}))


def read_causes(
    trace: StackTrace,
    command: str,
    cwd: Path,
    streams: Mapping[str, str],
    window: Sequence[int],
    locate: Callable[[str], str],
) -> tuple[Footprint, list[Cause]]:
    """Return a trace's footprint and the causes of its timed part.

    `streams` names the standard streams. `window` gives the positions in the trace between which a
    server was under load, and is empty for a command.
    """
    observer = Observer(str(cwd), streams)
    observer.footprint.load = Activity() if window else None
    divider, timed = _Divider(observer, command, streams), [observer.footprint.timed]
    for each in trace.calls():
        divider.feed(each, timed if not window or window[0] <= each.position < window[1] else ())
    causes: list[Cause] = []
    for (life, stack, syscall, file), activity in divider.places.items():
        calls = activity.calls.total()
        site = CallSite(life.command, trace.stacks[stack], Work.PROGRAM, syscall, file, calls)
        causes += _by_file(site, activity, locate)
    return observer.finish(locate), causes
