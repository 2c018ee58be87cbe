"""A run on the emulator that also records who causes its exits and time."""

import os
import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path

from exitcost.core.attribution import Attribution
from exitcost.core.terms import Evidence
from exitcost.execution.command import Launch
from exitcost.host.gramine import Gramine
from exitcost.manifests.encrypted import encrypted_folder
from exitcost.profiling.stacks.emulator_records import Recording
from exitcost.profiling.stacks.names import Symbols
from exitcost.results.runs import Outcome
from exitcost.running.executor import Run
from exitcost.running.program import Program
from exitcost.running.runner import MakeSampler, Runner
from exitcost.support.files import is_within

_EXITLESS = (
    "Exitless calls make no exits, so files and processes are mostly not told apart. "
    "Profile without it to see them."
)


class RecordedRun:
    """Start `launch`, and then read the `attribution`."""

    def __init__(self, program: Program, gramine: Gramine, launch: Launch, folder: Path) -> None:
        self._staged, self._libc = program.staged, str(gramine.runtime / "libc.so.6")
        own = [gramine.lib / "libsysdb.so", gramine.lib / "sgx" / "libpal.so"]
        footprint, whole = program.footprint, not program.is_server
        files = [
            *own,
            *sorted(gramine.runtime.glob("*")),
            *sorted(footprint.programs | footprint.read),
        ]
        self._recording = Recording(folder, list(map(str, files)), on=whole)
        self.launch = launch if whole else replace(launch, watch=self._recording.window)

    def attribution(self, run: Run, outcome: Outcome) -> Attribution:
        """Of a run that went well."""
        assert outcome.usage
        execution = run.execution
        staged, twins = self._staged, encrypted_folder(self._staged)
        names = execution.stream_names()

        def rename(path: str) -> str:
            if path in ("pipe", "anon_inode"):
                return f"the host's {path}"
            whole = os.path.realpath((self.launch.directory or staged.directory) / path)
            if is_within(whole, twins):
                return os.path.normpath(staged.directory / os.path.relpath(whole, twins))
            return names.get(whole, whole.removesuffix(" (deleted)"))

        found = self._recording.read(shlex.join(staged.argv), Symbols(self._libc), rename)
        return Attribution(
            Evidence.EMULATED,
            found.sites,
            outcome.usage.wall_s - found.overhead_s,
            outcome.counts.eexit if outcome.counts else None,
            execution.served.requests if execution.served else None,
            {} if execution.window else found.lifetimes,
            found.notes + [_EXITLESS] * self.launch.exitless,
            outcome.cpu_s and outcome.cpu_s - found.overhead_s,
        )


def emulator_sampler(runner: Runner) -> MakeSampler:
    """Have the emulator record a run of this runner's."""
    gramine = runner.launcher.toolchain.gramine
    assert gramine
    return partial(RecordedRun, runner.program, gramine)
