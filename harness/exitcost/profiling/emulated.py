"""Profiling a run on the emulator, which records who causes its exits and time."""

import os
import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path

from exitcost.core.attribution import Attribution
from exitcost.core.terms import Evidence, Mode
from exitcost.execution.command import Launch
from exitcost.host.gramine import Gramine
from exitcost.manifests.encrypted import encrypted_folder
from exitcost.profiling.patterns import summarise_profile
from exitcost.profiling.stacks.emulator_records import Recording
from exitcost.profiling.stacks.names import Symbols
from exitcost.results.runs import Configuration, Outcome
from exitcost.running.executor import Run
from exitcost.running.launcher import Variant
from exitcost.running.program import Program
from exitcost.running.runner import MakeSampler, Runner
from exitcost.support.files import is_within

_EXITLESS = (
    "Exitless calls make no exits, so files and processes are mostly not told apart. "
    "Profile without it to see them."
)


class RecordedRun:
    """The runner starts `launch`, and then asks for the `attribution`."""

    def __init__(self, program: Program, gramine: Gramine, launch: Launch, folder: Path) -> None:
        self._staged, self._libc = program.staged, gramine.libc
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
        notes = [*found.notes, _EXITLESS] if self.launch.exitless else found.notes
        return Attribution(
            Evidence.EMULATED,
            found.sites,
            outcome.usage.wall_s - found.overhead_s,
            outcome.counts.eexit if outcome.counts else None,
            execution.served.requests if execution.served else None,
            {} if execution.window else found.lifetimes,
            notes,
            outcome.cpu_s and outcome.cpu_s - found.overhead_s,
        )


def emulator_sampler(runner: Runner) -> MakeSampler:
    """Return the sampler that has the emulator record one of this runner's runs."""
    gramine = runner.launcher.toolchain.gramine
    assert gramine
    return partial(RecordedRun, runner.program, gramine)


def can_be_recorded(known: Configuration) -> bool:
    """Only the emulator sees into an enclave."""
    emulated = known.mode == Mode.SGX and known.evidence == Evidence.EMULATED
    return emulated and not known.as_on_hardware


def record_apart(runner: Runner, variant: Variant) -> Outcome | None:
    """Profile one extra run for a row's breakdown and advice, or return None if it fails."""
    found = runner.run(variant, sampler=emulator_sampler(runner)).attribution
    files, public = runner.program.footprint.whole.files, runner.program.redactor.path
    return Outcome(digest=summarise_profile(found, files, public)) if found else None
