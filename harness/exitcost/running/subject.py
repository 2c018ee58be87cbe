"""A staged workload with its native behaviour: the standard that every run is held to."""

import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from exitcost.errors import ExitcostError
from exitcost.manifests.encrypted import EncryptedFiles
from exitcost.running.diagnose import Failure, ending, exit_failure, known_failure
from exitcost.running.execute import Execution, Launch, run_command, with_stdin
from exitcost.running.outputs import ABSENT, Output, differences, fingerprints, modified_at
from exitcost.running.server import run_server
from exitcost.running.workspace import Workspace
from exitcost.support.elf import first_bytes
from exitcost.support.files import digest, is_within, sha256_of_input
from exitcost.tracing.footprint import Footprint
from exitcost.tracing.observer import read_trace
from exitcost.tracing.strace import strace_command, strace_problem
from exitcost.tracing.untraced import file_times, untraced_footprint
from exitcost.workloads.staging import Stage


@dataclass(frozen=True)
class Attempt:
    """One run, judged. `matches` is None where there was nothing steady to compare."""

    execution: Execution
    failure: Failure | None
    matches: bool | None


def _read_metrics(path: str) -> dict[str, float]:
    pairs = re.findall(
        rb"^(\S.*?) +(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)$", first_bytes(path, 1 << 20), re.M
    )
    return {name.decode(errors="replace"): float(value) for name, value in pairs}


class Subject:
    """Runs the workload natively on construction, to learn its needs and its right output."""

    def __init__(self, stage: Stage, folder: Path, known: Footprint | None = None) -> None:
        self.stage, self._folder = stage, folder
        self.varying: set[str] = set()
        """The parts of the output that differ between native runs."""
        self.workspace = Workspace(stage, Path(tempfile.mkdtemp(dir=folder)))
        self.footprint = known or Footprint()
        self._learnt_at = time.monotonic()
        self._reference: Output | None = None

    @contextmanager
    def run_folder(self) -> Iterator[Path]:
        """An empty folder for the streams and counts of one run."""
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            yield Path(folder)

    def _execute(self, launch: Launch, folder: Path) -> Execution:
        launch = replace(launch, argv=with_stdin(self.stage, launch.argv))
        if self.stage.workload.server:
            return run_server(self.stage, launch, folder)
        return run_command(launch, self.stage.directory, folder)

    def _checked_files(self) -> set[str]:
        stage, workload = self.stage, self.stage.workload
        if workload.outputs is not None or workload.server:
            return set(map(stage.path, workload.outputs or []))
        written = self.footprint.written - {stage.path(workload.metrics or "")}
        written -= {f"{path}@" for path in written if path.endswith(".rsf")}
        return {path for path in written if not (stage.tmpfs and is_within(path, stage.tmpfs))}

    def _run(
        self, launch: Launch, folder: Path, encrypted: EncryptedFiles | None = None
    ) -> tuple[Execution, Output]:
        self.workspace.reset()
        if encrypted:
            encrypted.refresh()
        checked = self._checked_files()
        before = {path: modified_at(path) for path in checked}
        execution = self._execute(launch, folder)

        def locate(path: str) -> str:
            return encrypted.decrypted(path, folder) if encrypted else path

        if self.stage.workload.metrics:
            execution.metrics |= _read_metrics(locate(self.stage.path(self.stage.workload.metrics)))
        files, broken = fingerprints(self.stage, checked, before, locate)
        return execution, Output(
            execution.exit_code, execution.stdout, execution.stderr, files, broken
        )

    def _native_launch(self, env: dict[str, str]) -> Launch:
        return Launch(self.stage.argv, env, self.stage.workload.timeout)

    def _native_output(self, env: dict[str, str]) -> tuple[Execution, Output]:
        return self._run(self._native_launch(env), Path(tempfile.mkdtemp(dir=self._folder)))

    def _require_success(self, execution: Execution, again: bool = False) -> None:
        workload, code = self.stage.workload, execution.exit_code
        wanted = self._reference.exit_code if self._reference else workload.exit_code
        acceptable = code is not None and (code == wanted or (wanted == "any" and code < 126))
        if acceptable and not execution.problem:
            return
        output = ending(execution.stdout, 4096) + ending(execution.stderr)
        what = f"no end after {workload.timeout:g} s"
        fix = "If it needs longer, raise --timeout; a server needs a workload file."
        if code is not None:
            what, fix = exit_failure(code, output).cause, "Make it work without exitcost first."
        if again:
            fix = "It worked once: give a --prepare command that undoes a run."
        raise ExitcostError(
            f"{workload.name} failed natively "
            f"({execution.problem + '; ' if execution.problem else ''}"
            f"{what}). {fix}"
        )

    def trace(self) -> None:
        """The first run: with the user's whole environment, as they would have run it."""
        stage, folder = self.stage, Path(tempfile.mkdtemp(dir=self._folder))
        stage.entry()
        self.workspace.reset()
        stdin = [stage.path(stage.workload.stdin)] if stage.workload.stdin else []
        if stdin and not os.path.isfile(stdin[0]):
            raise ExitcostError(f"The standard input {stdin[0]} is not a file. Check the path.")
        launch = self._native_launch(stage.helper_environment)
        if strace_problem():
            before = file_times(stage)
            execution = self._execute(launch, folder)
            self.footprint = untraced_footprint(stage, before)
        else:
            trace = folder / "trace"
            argv = [*strace_command(trace), *launch.argv]
            traced = replace(launch, argv=argv, probe=lambda: trace.stat().st_size)
            execution = self._execute(traced, folder)
            streams = [
                os.path.realpath(str(p)) for p in (execution.stdout, execution.stderr, *stdin)
            ]
            if trace.exists() and execution.exit_code is not None:
                self.footprint = read_trace(trace, stage.directory, streams, execution.window)
                trace.unlink()
        self._require_success(execution)
        self.workspace.remember(self.footprint)
        files, broken = fingerprints(stage, self._checked_files(), {}, str)
        self._reference = Output(
            execution.exit_code, execution.stdout, execution.stderr, files, broken
        )

    def learn_output(self) -> None:
        """Run with the small environment that all modes share, adding what it turns out to need."""
        execution, output = self._native_output(self.stage.environment)
        first = self._reference
        if first and (output.exit_code != first.exit_code or differences(first, output)):
            execution, full = self._native_output(self.stage.helper_environment)
            self._require_success(execution, again=True)
            # Files that the command changes in place differ from the first run for that reason.
            self._reference = full
            self._find_varying(self.stage.helper_environment)
            if not self._agrees(output):
                self.stage = replace(self.stage, passthrough=self._needed_variables())
                execution, output = self._native_output(self.stage.environment)
            else:
                output = full
        self._require_success(execution)
        missing = [name for name, value in output.files.items() if value == ABSENT]
        if output.broken or (self.stage.workload.outputs and missing):
            problem = output.broken or f"it wrote no {missing[0]}"
            raise ExitcostError(
                f"{self.stage.workload.name} ran natively, but {problem}. Check it."
            )
        self._reference, self._learnt_at = output, time.monotonic()

    @property
    def reference(self) -> Output:
        """The native output."""
        assert self._reference
        return self._reference

    def _agrees(self, output: Output) -> bool:
        same_code = output.exit_code == self.reference.exit_code
        return same_code and differences(self.reference, output) <= self.varying

    def _find_varying(self, env: dict[str, str]) -> None:
        """A second later, so that output which shows the time is caught."""
        time.sleep(max(0.0, self._learnt_at + 1.1 - time.monotonic()))
        execution, output = self._native_output(env)
        if execution.exit_code == self.reference.exit_code and not output.broken:
            self.varying |= differences(self.reference, output)
        shutil.rmtree(execution.stdout.parent)

    def _needed_variables(self) -> tuple[str, ...]:
        """The fewest host variables that give the native output, found by halving."""

        def enough(names: list[str]) -> bool:
            _, output = self._native_output({**self.stage.env, **{n: os.environ[n] for n in names}})
            return self._agrees(output)

        def needed(kept: list[str], candidates: list[str]) -> list[str]:
            if len(candidates) <= 1:
                return candidates
            low, high = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
            for half in (low, high):
                if enough(kept + half):
                    return needed(kept, half)
            from_low = needed(kept + high, low)
            return from_low + needed(kept + from_low, high)

        return tuple(needed([], sorted(os.environ.keys() - self.stage.env.keys())))

    def _failure(self, execution: Execution, output: Output, timeout: float) -> Failure | None:
        if not execution.problem and output.exit_code == self.reference.exit_code:
            return Failure("output", output.broken) if output.broken else None
        known = self._known_failure(execution)
        # Programs warn of missing calls and carry on, so that sign explains only a plain error.
        stopped = output.exit_code is None or output.exit_code > 128
        if known and not (known.kind == "unsupported" and stopped):
            return known
        if output.exit_code is None:
            return Failure("timeout", execution.problem or f"no end after {timeout:.0f} s")
        failure = exit_failure(
            output.exit_code, ending(output.stderr).strip() or ending(output.stdout)
        )
        return replace(failure, cause="; ".join(filter(None, [execution.problem, failure.cause])))

    def _known_failure(self, execution: Execution) -> Failure | None:
        def messages(run: Execution | Output) -> bytes:
            return ending(run.stderr) + b"\n" + ending(run.stdout)

        return known_failure(messages(execution), messages(self.reference))

    def attempt(
        self, launch: Launch, folder: Path, *, native: bool, encrypted: EncryptedFiles | None = None
    ) -> Attempt:
        """Run once and compare with the native output."""
        execution, output = self._run(launch, folder, encrypted)
        if failure := self._failure(execution, output, launch.timeout):
            return Attempt(execution, failure, False if failure.kind == "output" else None)
        merged = not native and not self.stage.workload.server
        wrong = differences(self.reference, output, merged=merged)
        if native:
            self.varying |= wrong
        elif wrong - self.varying:
            self._find_varying(self.stage.environment)
        if wrong := wrong - self.varying:
            cause = f"wrong output: {', '.join(sorted(wrong)[:3])} differs from the native run"
            known = self._known_failure(execution)
            failure = (
                Failure(known.kind, f"{cause}; {known.cause}")
                if known
                else Failure("output", cause)
            )
            return Attempt(execution, failure, False)
        # An exit code that is an error natively too could hide one of Gramine's own.
        if (self.varying or output.exit_code) and (known := self._known_failure(execution)):
            return Attempt(execution, known, None)
        return Attempt(execution, None, None if self.varying else True)

    def binary_sha256(self) -> str:
        """The hash of the program itself, rather than of a shell that only redirects it."""
        words = re.findall(r"[^\s'\"]+", " ".join(self.stage.argv))
        named = self.stage.which(words[3]) if words[1:3] == ["-c", "exec"] else None
        return sha256_of_input(named or self.stage.entry()[0])

    def identity(self) -> str:
        """Changes with the command, its environment, and any file that it reads."""

        def content(path: str) -> str:
            try:
                return sha256_of_input(path)
            except OSError:
                return "unreadable"

        stage = self.stage
        stdin = [stage.path(stage.workload.stdin)] if stage.workload.stdin else []
        files = sorted({*self.footprint.read, *self.footprint.programs, *stdin})
        files = [path for path in files if "/__pycache__/" not in path]
        return digest(stage.definition, stage.passthrough, [(f, content(f)) for f in files])
