"""Running a command once, until it ends or its deadline passes."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from exitcost.core.counts import Served
from exitcost.core.failure_log import FailureLog, Quote, read_ends
from exitcost.core.usage import Cpu, Waits
from exitcost.execution.exitless import RpcLimit, RpcWatch
from exitcost.execution.stalls import Stall
from exitcost.host.core_times import CoreTime, core_times, core_times_since
from exitcost.host.hyperfine import Hyperfine, Timing, parse_export
from exitcost.host.quota import throttled_seconds
from exitcost.support.masking import Mask
from exitcost.support.process import Members, ProcessTree, Stream

_OUR_TOOLS = {"strace", "hyperfine", "stopwatch"}
Watch = Callable[[Members], AbstractContextManager[object]]


@dataclass(frozen=True)
class Launch:
    """How to start a workload in one mode."""

    argv: Sequence[str]
    env: Mapping[str, str]
    timeout: float
    timer: Hyperfine | None = None
    probe: Callable[[], Counter[str]] = Counter
    """Reads the counters, just before and just after a server's load."""
    dumps_stats: bool = False
    """Whether we ask Gramine for its own statistics at those moments, in place of `probe`."""
    namespaces: Sequence[int] = ()
    client_namespaces: Sequence[int] | None = None
    """A server's client joins these, if it must not share the server's view of the files."""
    native: bool = True
    traced: bool = False
    exitless: bool = False
    heeds_sigterm: bool = True
    directory: Path | None = None
    """Where the user's own manifest starts, if that is not the workload's folder."""
    cpus: frozenset[int] | None = None
    watch: Watch = nullcontext
    """Is given the program's processes, and stays open for as long as the program is timed."""
    client_watch: Watch = nullcontext
    """Does the same for the processes of a server's client."""
    patience_s: float | None = None
    """The run hangs if all its threads, and all those `beside` it, sleep for this long."""
    beside: Members = list
    rpc_limit: RpcLimit | None = None

    @property
    def for_clients(self) -> Sequence[int]:
        """The namespaces of a server's client, and of its other helpers."""
        return self.namespaces if self.client_namespaces is None else self.client_namespaces

    def start(self, argv: Sequence[str], cwd: Path, stdout: Stream, stderr: Stream) -> ProcessTree:
        """Start a command with this environment, view of the files and set of CPUs."""
        return ProcessTree(
            argv,
            cwd=cwd,
            env=self.env,
            stdout=stdout,
            stderr=stderr,
            cpus=self.cpus,
            namespaces=self.namespaces,
        )


@dataclass
class Execution:
    """What happened in one run. `exit_code` is None after a timeout."""

    stdout: Path
    stderr: Path
    timeout: float
    exit_code: int | None = None
    timing: Timing | None = None
    cpu: Cpu = field(default_factory=Cpu)
    """The CPU time of all its processes, to 0.01 s. For a server, it covers only the load."""
    client_cpu: Cpu = field(default_factory=Cpu)
    sleeps: int = 0
    core_times: Mapping[int, CoreTime] = field(default_factory=dict)
    """How each core of the machine spent `elapsed_s`."""
    waits: Waits | None = None
    throttled_s: float = 0
    elapsed_s: float = 0
    """The time by our own clock, which includes all that it left in the background."""
    outlived_s: float = 0
    """How long its last process ran on after the command itself had ended."""
    problem: str | None = None
    """What went wrong around a server, in our own words. The server's output is in `stderr`."""
    still_running: Sequence[str] = ()
    """After a timeout, the names of its processes."""
    slept_s: float | None = None
    """How long all its threads had slept, if we ended it for that."""
    spun: bool = False
    """Whether we ended it because its RPC threads had no call to make for too long."""
    startup_s: float | None = None
    when_ready: Counter[str] = field(default_factory=Counter)
    """The launch's probe gave this reading when the server became ready."""
    window: tuple[Counter[str], Counter[str]] | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    served: Served | None = None
    client_limited: bool = False
    warnings: list[str] = field(default_factory=list)

    def stream_names(self) -> dict[str, str]:
        """Map the real path of each stream's file to the name that a profile gives it."""
        errors = "standard output and error" if self.window else "standard error"
        names = {self.stdout: "standard output", self.stderr: errors}
        return {os.path.realpath(path): name for path, name in names.items()}


def _streams(execution: Execution, prefix: str) -> Iterator[tuple[str, bytes]]:
    for path in sorted(execution.stdout.parent.iterdir()):
        if path.suffix in (".out", ".err", ".log"):
            yield prefix + path.name, read_ends(path)


def failure_log(
    execution: Execution, quotes: Sequence[Quote], mask: Mask, native: Execution | None = None
) -> FailureLog:
    """Collect the streams of the program and any client, and of a `native` run to compare with."""
    streams = list(_streams(execution, ""))
    if native:
        streams += _streams(native, "native ")
    return FailureLog.of(quotes, streams, mask)


def run_command(launch: Launch, directory: Path, folder: Path, name: str = "program") -> Execution:
    """Run in `directory` until the last process ends, and keep the streams in `folder`."""
    execution = Execution(folder / f"{name}.out", folder / f"{name}.err", launch.timeout)
    export = folder / f"{name}.json"
    argv = launch.timer.command(launch.argv, export) if launch.timer else launch.argv
    with (
        execution.stdout.open("wb") as stdout,
        execution.stderr.open("wb") as stderr,
        launch.start(argv, directory, stdout, stderr) as tree,
    ):
        began, throttled_s, cores = time.monotonic(), throttled_seconds(), core_times()
        rpc = RpcWatch(tree.members, launch.rpc_limit) if launch.rpc_limit else None
        stall = Stall(lambda: tree.members() + launch.beside(), launch.patience_s, rpc)
        with launch.watch(tree.members):
            outlived_s = stall.wait_for_all(tree, launch.timeout)
        execution.slept_s, execution.throttled_s = stall.slept_s, throttled_seconds() - throttled_s
        execution.elapsed_s, execution.outlived_s = time.monotonic() - began, outlived_s or 0
        execution.core_times = core_times_since(cores)
        execution.spun = stall.spun and not stall.slept_s
        execution.cpu = Cpu.of(*tree.cpu_times())
        if outlived_s is not None:
            execution.exit_code = tree.wait(launch.timeout)
        else:
            execution.still_running = sorted(set(tree.running()) - _OUR_TOOLS)
    if launch.timer and execution.exit_code == 0:
        execution.timing = parse_export(export.read_text())
        execution.exit_code = execution.timing.exit_code if execution.timing else 127
    return execution
