"""Starting a command once, to its end or its deadline."""

import os
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from exitcost.core.counts import Served
from exitcost.core.usage import Cpu
from exitcost.execution.stalls import Stall
from exitcost.host.hyperfine import Hyperfine, Timing, parse_export
from exitcost.host.quota import throttled_seconds
from exitcost.support.process import Members, ProcessTree, Stream
from exitcost.workloads.staging import StagedWorkload

Watch = Callable[[Members], AbstractContextManager[object]]


@dataclass(frozen=True)
class Launch:
    """How to start a workload in one mode."""

    argv: Sequence[str]
    env: Mapping[str, str]
    timeout: float
    timer: Hyperfine | None = None
    probe: Callable[[], Counter[str]] = Counter
    """Read just before and just after a server's load phase."""
    dumps_stats: bool = False
    """Whether Gramine is asked for its own statistics then, in place of `probe`."""
    namespaces: Sequence[int] = ()
    native: bool = True
    traced: bool = False
    exitless: bool = False
    heeds_sigterm: bool = True
    directory: Path | None = None
    """Where a manifest of the user's own starts, if not in the workload's folder."""
    cpus: frozenset[int] | None = None
    watch: Watch = nullcontext
    """Given the program's processes, for as long as it is timed."""
    patience_s: float | None = None
    """It hangs if all its threads sleep for this long, and all those `beside` it."""
    beside: Members = list

    def start(self, argv: Sequence[str], cwd: Path, stdout: Stream, stderr: Stream) -> ProcessTree:
        """With its environment, its view of the files and its CPUs."""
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
    """What happened. `exit_code` is None after a timeout."""

    stdout: Path
    stderr: Path
    timeout: float
    exit_code: int | None = None
    timing: Timing | None = None
    cpu: Cpu = field(default_factory=Cpu)
    """Of all its processes, to a hundredth of a second; for a server, during the load."""
    client_cpu: Cpu = field(default_factory=Cpu)
    sleeps: int = 0
    throttled_s: float = 0
    elapsed_s: float = 0
    """By our own clock, with all that it left in the background."""
    outlived_s: float = 0
    """How long its last process ran on after it."""
    problem: str | None = None
    """What went wrong around a server, in our own words. The server's output is in `stderr`."""
    still_running: str | None = None
    """After a timeout, the names of its processes."""
    slept_s: float | None = None
    """For how long nothing moved, if it was ended for that."""
    startup_s: float | None = None
    window: tuple[Counter[str], Counter[str]] | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    served: Served | None = None
    client_limited: bool = False
    warnings: list[str] = field(default_factory=list)

    def stream_names(self) -> dict[str, str]:
        """What a profile calls the files that hold its streams, by their real paths."""
        errors = "standard output and error" if self.window else "standard error"
        names = {self.stdout: "standard output", self.stderr: errors}
        return {os.path.realpath(path): name for path, name in names.items()}


def with_stdin(staged: StagedWorkload, argv: Sequence[str]) -> list[str]:
    """hyperfine 1.15 cannot redirect standard input, so a shell does, the same in every mode."""
    if not staged.stdin:
        return list(argv)
    script = '/bin/cat "$0" | "$@"' if staged.piped else 'exec "$@" <"$0"'
    return ["/bin/sh", "-c", script, staged.stdin, *argv]


def run_command(launch: Launch, directory: Path, folder: Path, name: str = "program") -> Execution:
    """Run in `directory`, keeping the streams in `folder`, until its last process ends."""
    execution = Execution(folder / f"{name}.out", folder / f"{name}.err", launch.timeout)
    export = folder / f"{name}.json"
    argv = launch.timer.command(launch.argv, export) if launch.timer else launch.argv
    with (
        execution.stdout.open("wb") as stdout,
        execution.stderr.open("wb") as stderr,
        launch.start(argv, directory, stdout, stderr) as tree,
    ):
        began, throttled_s = time.monotonic(), throttled_seconds()
        stall = Stall(lambda: tree.members() + launch.beside(), launch.patience_s)
        with launch.watch(tree.members):
            outlived_s = stall.wait_for_all(tree, launch.timeout)
        execution.slept_s, execution.throttled_s = stall.slept_s, throttled_seconds() - throttled_s
        execution.elapsed_s, execution.outlived_s = time.monotonic() - began, outlived_s or 0
        execution.cpu = Cpu.of(*tree.cpu_times())
        if outlived_s is not None:
            execution.exit_code = tree.wait(launch.timeout)
        elif left := sorted(set(tree.running()) - {"strace", "hyperfine", "stopwatch"}):
            execution.still_running = ", ".join(left[:3])
    if launch.timer and execution.exit_code == 0:
        execution.timing = parse_export(export.read_text())
        execution.exit_code = execution.timing.exit_code if execution.timing else 127
    return execution
