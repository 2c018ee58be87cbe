"""Running a workload once, and collecting what it produced."""

import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from exitcost.clients import UnreadableReport, parse_metrics
from exitcost.comparison import Output
from exitcost.execution.command import Execution, Launch, run_command
from exitcost.manifests.encrypted import EncryptedFiles
from exitcost.running.starting import RunLocation, StartingState
from exitcost.running.twins import FORCED_MODE, Twins
from exitcost.services.server import ServerLoad
from exitcost.support.elf import first_bytes
from exitcost.support.files import digest, is_within, require_space
from exitcost.support.portable import portable
from exitcost.support.sizes import MIB
from exitcost.support.tree import FOLDER, NOTHING, Entry
from exitcost.user_manifests.source import UserManifest
from exitcost.workloads.staging import StagedWorkload

SGX_PERF_DATA = re.compile(r"/sgx-perf-\d+(-\d+)?\.data$")
"""Matches the files that Gramine's sgx.profile writes beside the program's own."""


@dataclass(frozen=True)
class Run:
    """One finished run. `written` has all files that it wrote, and `locate` finds any path."""

    execution: Execution
    output: Output
    written: Mapping[str, Path]
    locate: Callable[[str], str]


def _without_contents_of_removed(entries: Mapping[str, Entry]) -> dict[str, Entry]:
    """Leave out what was in a removed folder, as the folder's entry says that already."""
    gone = {path for path, entry in entries.items() if entry.kind != FOLDER}
    return {
        path: entry
        for path, entry in entries.items()
        if entry.kind != NOTHING or os.path.dirname(path) not in gone
    }


def _with_stdin(staged: StagedWorkload, argv: Sequence[str]) -> list[str]:
    """hyperfine 1.15 cannot redirect standard input, so a shell does, the same in every mode."""
    if not staged.stdin:
        return list(argv)
    script = 'exec "$@" <"$0"'
    if staged.piped:
        script = f'{shlex.quote(portable("/bin/cat"))} "$0" | "$@"'
    return [portable("/bin/sh"), "-c", script, staged.stdin, *argv]


class Executor:
    """Runs a workload, natively or under Gramine, from the same starting state every time.

    It owns the staged workload, and adds to it what the first native runs reveal.
    """

    def __init__(
        self,
        staged: StagedWorkload,
        start: StartingState,
        note: Callable[[str], None],
        *,
        for_real: bool = True,
    ) -> None:
        self._staged, self.start, self.note = staged, start, note
        server = staged.workload.server
        self._server = ServerLoad(staged, server) if server else None
        self._not_compared = [str(staged.tmpfs)] if staged.tmpfs else []
        self._for_real = for_real
        self._changes_users_files = False
        self.native_exit_code: int | None = None

    @property
    def staged(self) -> StagedWorkload:
        """The workload with all that is known of it so far."""
        return self._staged

    @property
    def owes_real_run(self) -> bool:
        """Whether the program has yet to run once on the user's own files."""
        return self._for_real and self._changes_users_files and self._staged.can_change_files

    def feed(self, piped: Path | None) -> None:
        """Pipe this file into every later run, or give those runs no input if it is None."""
        workload = self._staged.workload
        if not piped:
            workload = workload.model_copy(update={"stdin": None})
        self._staged = replace(self._staged, workload=workload, piped=piped)

    def pass_through(self, names: Iterable[str]) -> None:
        """Give every later run these variables of the host as well."""
        self._staged = self._staged.passing(names)

    def use_manifest(self, manifest: UserManifest) -> None:
        """Take account of the variables and the mounts of the user's own manifest."""
        self._staged = replace(self._staged, manifest_variables=manifest.variables)
        self._not_compared += manifest.sealed_folders()
        if manifest.encrypts:  # a native run would put plain text among the encrypted files
            self._for_real = False

    def new_folder(self) -> Path:
        """Make an empty folder for the streams, counts and files of one run."""
        return Path(tempfile.mkdtemp(dir=self.start.folder))

    def _compared(self, changed: Iterable[str]) -> dict[str, str]:
        """Map each path to compare to its name. A workload's `outputs` narrow the choice."""
        staged, workload = self.staged, self.staged.workload
        paths = {
            p for p in changed if "/__pycache__/" not in f"{p}/" and not SGX_PERF_DATA.search(p)
        }
        if workload.metrics:
            paths -= {staged.path(workload.metrics)}
        if workload.outputs is not None or self._server:
            named = [staged.path(name) for name in workload.outputs or []]
            paths &= {*named, *map(os.path.realpath, named)}
        seen = (path for path in paths if not any(is_within(path, f) for f in self._not_compared))
        return {path: os.path.relpath(path, staged.directory) for path in seen}

    def _execute(self, launch: Launch, folder: Path, location: RunLocation) -> Execution:
        argv = _with_stdin(self.staged, launch.argv)
        launch = replace(
            launch,
            argv=argv,
            namespaces=location.namespaces,
            client_namespaces=location.client_namespaces,
        )
        if self._server:
            return self._server.run(launch, folder)
        return run_command(launch, launch.directory or self.staged.directory, folder)

    def run(self, launch: Launch, folder: Path, encrypted: EncryptedFiles | None = None) -> Run:
        """Run once, and keep what it wrote in `folder`. Any `encrypted` files are decrypted."""
        staged = self.staged
        with self.start.location(folder, encrypted.host_folders if encrypted else []) as location:
            twins = Twins(encrypted) if encrypted else None
            execution = self._execute(launch, folder, location)
            changes = location.changes()
        written, entries = dict(changes.written), dict(changes.entries)
        require_space(folder)  # or a run that a full disk cut short would count
        if staged.inputs:
            require_space(staged.directory)
        if launch.native:
            self._changes_users_files |= changes.needs_real_run
            self.native_exit_code = execution.exit_code
        for path in [path for path, place in written.items() if path == str(place)]:
            written[path] = Path(shutil.move(path, folder / f"file-{digest(path)}"))
        if encrypted and twins:
            entries |= twins.finish()
            written |= encrypted.written(folder)

        def locate(name: str) -> str:
            path = os.path.normpath(staged.directory / name)
            return str(written.get(path) or location.locate(path))

        metrics = staged.workload.metrics and written.get(staged.path(staged.workload.metrics))
        if metrics:
            try:
                execution.metrics |= parse_metrics(first_bytes(metrics, MIB))
            except UnreadableReport as error:
                execution.problem = execution.problem or str(error)
        stderr = execution.stderr
        if self._server:
            self._server.interpret(execution, launch)
            stderr = folder / "nothing"  # a server's log is no result
            stderr.touch()
        entries = _without_contents_of_removed(entries)
        names = self._compared({*written, *entries} - self.start.temporary_homes())
        output = Output(
            execution.stdout,
            stderr,
            {name: written[path] for path, name in names.items() if path in written},
            locate,
            {name: entries[path] for path, name in names.items() if path in entries},
            FORCED_MODE if encrypted else 0,
        )
        return Run(execution, output, written, locate)

    def _native(self, env: Mapping[str, str]) -> Launch:
        return Launch(self.staged.argv, env, self.staged.workload.timeout)

    def run_natively(self, env: Mapping[str, str]) -> Run:
        """Run the native command with this environment, without timing it with hyperfine."""
        return self.run(self._native(env), self.new_folder())

    def run_for_real(self) -> Execution:
        """Run the command on the user's own files, with the user's whole environment."""
        launch = self._native(self.staged.helper_environment)
        with self.start.without_results() as in_sight:
            if in_sight:
                self.note(
                    f"The one run on your own files can see {in_sight[0]}, which could be moved "
                    "only by copying it. An --out outside this folder avoids that."
                )
            return self._execute(launch, self.new_folder(), self.start.real_location())
