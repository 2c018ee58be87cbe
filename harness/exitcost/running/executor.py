"""Running a workload once, and collecting what it produced."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from exitcost.clients import UnreadableReport, parse_metrics
from exitcost.comparison import Output
from exitcost.execution.command import Execution, Launch, with_stdin
from exitcost.manifests.encrypted import EncryptedFiles
from exitcost.running.loads import load_of
from exitcost.running.starting import RunLocation, StartingState
from exitcost.running.twins import FORCED_MODE, Twins
from exitcost.support.elf import first_bytes
from exitcost.support.files import digest, is_within, require_space
from exitcost.support.sizes import MIB
from exitcost.support.tree import FOLDER, NOTHING, Entry
from exitcost.workloads.staging import StagedWorkload

SGX_PERF_DATA = re.compile(r"/sgx-perf-\d+(-\d+)?\.data$")
"""What Gramine's sgx.profile writes beside the program's own files."""


@dataclass(frozen=True)
class Run:
    """`written` are all the files that it wrote, and `locate` finds any path as it left it."""

    execution: Execution
    output: Output
    written: Mapping[str, Path]
    locate: Callable[[str], str]


def _without_contents_of_removed(entries: Mapping[str, Entry]) -> dict[str, Entry]:
    """A folder that is gone stands for all that was in it."""
    gone = {path for path, entry in entries.items() if entry.kind != FOLDER}
    return {
        path: entry
        for path, entry in entries.items()
        if entry.kind != NOTHING or os.path.dirname(path) not in gone
    }


class Executor:
    """The same for native runs and those under Gramine. Files in `unseen` are not compared."""

    def __init__(
        self, staged: StagedWorkload, start: StartingState, note: Callable[[str], None]
    ) -> None:
        self.note = note
        self.staged, self.start, self.load = staged, start, load_of(staged)
        self.unseen = [str(staged.tmpfs)] if staged.tmpfs else []
        self.owes_real_run = True
        self.changes_users_files = False
        self.native_exit_code: int | None = None

    def new_folder(self) -> Path:
        """An empty one, for the streams, counts and files of one run."""
        return Path(tempfile.mkdtemp(dir=self.start.folder))

    def _compared(self, changed: Iterable[str]) -> dict[str, str]:
        """The name to show for those that the workload names, or else for all of a command's."""
        staged, workload = self.staged, self.staged.workload
        paths = {
            p for p in changed if "/__pycache__/" not in f"{p}/" and not SGX_PERF_DATA.search(p)
        }
        if workload.metrics:
            paths -= {staged.path(workload.metrics)}
        if workload.outputs is not None or not self.load.ends_by_itself:
            named = [staged.path(name) for name in workload.outputs or []]
            paths &= {*named, *map(os.path.realpath, named)}
        seen = (path for path in paths if not any(is_within(path, f) for f in self.unseen))
        return {path: os.path.relpath(path, staged.directory) for path in seen}

    def _execute(self, launch: Launch, folder: Path, site: RunLocation) -> Execution:
        argv = with_stdin(self.staged, launch.argv)
        return self.load.run(replace(launch, argv=argv, namespaces=site.namespaces), folder)

    def run(self, launch: Launch, folder: Path, encrypted: EncryptedFiles | None = None) -> Run:
        """What it wrote stays in `folder`. With `encrypted`, files are read back through that."""
        staged = self.staged
        with self.start.site(folder, [encrypted.folder] if encrypted else []) as site:
            twins = Twins(encrypted) if encrypted else None
            execution = self._execute(launch, folder, site)
            changes = site.changes()
        written, entries = dict(changes.written), dict(changes.entries)
        for place in (folder, staged.directory)[: 1 + bool(staged.inputs)]:
            require_space(place)  # or a run that was cut short would count
        if launch.native:
            self.changes_users_files |= changes.needs_real_run
            self.native_exit_code = execution.exit_code
        for path in [path for path, place in written.items() if path == str(place)]:
            written[path] = Path(shutil.move(path, folder / f"file-{digest(path)}"))
        if encrypted and twins:
            entries |= twins.finish()
            written |= encrypted.written(folder)

        def locate(name: str) -> str:
            path = os.path.normpath(staged.directory / name)
            return str(written.get(path) or site.locate(path))

        if staged.workload.metrics and (
            metrics := written.get(staged.path(staged.workload.metrics))
        ):
            try:
                execution.metrics |= parse_metrics(first_bytes(metrics, MIB))
            except UnreadableReport as error:
                execution.problem = execution.problem or str(error)
        self.load.interpret(execution, launch)
        # A server's log is no result.
        stderr = execution.stderr if self.load.ends_by_itself else folder / "nothing"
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
        """Not through hyperfine."""
        return self.run(self._native(env), self.new_folder())

    def run_for_real(self) -> Execution:
        """Among the user's own files, with their whole environment."""
        launch = self._native(self.staged.helper_environment)
        with self.start.without_results():
            return self._execute(launch, self.new_folder(), self.start.real_site())
