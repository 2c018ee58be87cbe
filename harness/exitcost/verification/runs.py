"""Runs a folder's program natively and in its enclave, each time in a private view of the files."""

import filecmp
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from exitcost.comparison import Expectation, Output
from exitcost.core.failure_log import FailureLog, Quote
from exitcost.diagnosis.signs import failure_of, telling_lines
from exitcost.execution.command import Execution, Launch, failure_log, run_command
from exitcost.isolation import PrivateView
from exitcost.manifests.checks import file_path
from exitcost.production.record import FolderRecord
from exitcost.running.device import Device
from exitcost.services.server import ServerLoad
from exitcost.support.files import is_within
from exitcost.support.process import capture
from exitcost.verification.folder_copy import CheckFailed, FolderCopy
from exitcost.verification.native import NativeProgram, files_in, move_path_in_file
from exitcost.workloads.commands import fill
from exitcost.workloads.staging import StagedWorkload

_REPLACED = "exitcost: a file was replaced for this run"


@dataclass(frozen=True)
class Replacement:
    """A file that the host shows in place of another."""

    original: str
    changed: Path

    def around(self, argv: Sequence[str]) -> list[str]:
        """Wrap a command so that it sees the replacement. A bind mount writes to no file."""
        unshare = ["unshare", "--mount"]
        if os.geteuid() != 0:
            unshare.append("--map-root-user")
        script = 'mount --bind "$0" "$1" && echo "$2" >&2 && shift 2 && exec "$@"'
        return [*unshare, "sh", "-c", script, str(self.changed), self.original, _REPLACED, *argv]


class ProgramRuns:
    """The runs of one verification. `scratch` is the folder that holds `copy` and their files."""

    def __init__(
        self,
        copy: FolderCopy,
        record: FolderRecord,
        device: Device,
        scratch: Path,
        stdin: Path | None,
    ) -> None:
        self._copy, self._record, self._device, self._scratch = copy, record, device, scratch
        self._manifest = copy.manifest()
        private = copy.path / copy.setting("PRIVATE")
        self.program = NativeProgram(
            self._manifest, copy.path, private, self._decrypted(), self.new_folder() / "work"
        )
        self._stdin = str(stdin.absolute()) if stdin else None
        has_client_files = record.directory.is_dir() and not record.scratch
        self._staged = StagedWorkload(
            record.workload(self.program.argv),
            record.directory if has_client_files else self.program.work,
            {"PATH": os.environ["PATH"]},
        )
        self._lay_out()

    def new_folder(self) -> Path:
        """Make an empty folder for the files of one step."""
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def _decrypted(self) -> dict[str, Path]:
        """Run `make decrypt`, and return the plain folder of each data mount by its path."""
        if not self._record.areas:
            return {}
        output = self.new_folder() / "plain"
        self._copy.having(OUTPUT=str(output)).make("decrypt")
        places = {f"encrypted/{name}": place for name, place in self._record.areas.items()}
        return {
            str(mount["path"]): output / places[file_path(mount)]
            for mount in self._manifest.entries("fs.mounts")
            if isinstance(mount, Mapping) and file_path(mount) in places
        }

    def _lay_out(self) -> None:
        program, record = self.program, self._record
        program.lay_out()
        if record.scratch:
            for source in (record.directory / name for name in record.files):
                if source.is_file() and not os.path.lexists(program.work / source.name):
                    shutil.copy(source, program.work)
            for path in files_in(program.work):
                move_path_in_file(path, program.enclave_work, str(program.work))

    @contextmanager
    def _view(self, folder: Path) -> Iterator[PrivateView]:
        (store := folder / "view").mkdir()
        places = [str(self._staged.directory), *filter(os.path.isdir, self.program.data)]
        with PrivateView(store, shared=[self._scratch], folders=places) as view:
            yield view

    def _execute(self, launch: Launch, folder: Path) -> Execution:
        if self._stdin:
            redirected = ["/bin/sh", "-c", 'exec "$@" <"$0"', self._stdin, *launch.argv]
            launch = replace(launch, argv=redirected)
        return self._run(launch, folder)

    def _run(self, launch: Launch, folder: Path) -> Execution:
        if not self._record.server:
            return run_command(launch, launch.directory or self._staged.directory, folder)
        server = ServerLoad(self._staged, self._record.server)
        execution = server.run(launch, folder)
        server.interpret(execution, launch)
        return execution

    def _is_result(self, path: str, content: Path) -> bool:
        """Tell whether a file, named by its path in the enclave, is one to compare."""
        record, program = self._record, self.program

        def full(name: str) -> str:
            return os.path.normpath(os.path.join(program.enclave_work, fill(name, record.knobs)))

        if "/__pycache__/" in path or path == full(record.metrics or ""):
            return False
        only_named = record.outputs is not None or record.server
        if only_named and path not in map(full, record.outputs or []):
            return False
        area = program.mount_of(path)
        if area not in program.data:
            return False
        start = program.data[area] / os.path.relpath(path, area)
        return not (start.is_file() and filecmp.cmp(start, content, shallow=False))

    def _output(self, execution: Execution, files: Mapping[str, Path]) -> Output:
        work = self.program.enclave_work
        results = {
            os.path.relpath(path, work): content
            for path, content in files.items()
            if self._is_result(path, content)
        }

        def locate(name: str) -> str:
            return str(files.get(os.path.normpath(os.path.join(work, name)), os.devnull))

        stderr = Path(os.devnull) if self._record.server else execution.stderr
        return Output(execution.stdout, stderr, results, locate)

    def natively(self, runtime: Path) -> tuple[Execution, Output]:
        """Run the program without Gramine on the same input."""
        program, folder = self.program, self.new_folder()
        self._lay_out()
        with self._view(folder) as view:
            for area, plain in program.data.items():
                if not is_within(area, program.enclave_work):
                    capture(["cp", "-R", f"{plain}/.", area], namespaces=view.namespaces)
            launch = Launch(
                program.argv,
                program.environment(runtime),
                self._record.timeout,
                namespaces=view.namespaces,
                directory=program.work,
            )
            execution = self._execute(launch, folder)
        kept = program.work.rename(folder / "work")
        self._lay_out()  # The client of a later run may need it.
        files = {
            os.path.join(program.enclave_work, path.relative_to(kept)): path
            for path in files_in(kept)
        }
        for path in (execution.stdout, execution.stderr, *files.values()):
            move_path_in_file(path, str(program.work), program.enclave_work)
        return execution, self._output(execution, files | dict(view.changes().written))

    def _enclave_launch(self, argv: list[str]) -> Launch:
        return Launch(
            argv,
            self._device.environment(self._copy.env, self.new_folder()),
            self._record.timeout,
            native=False,
            heeds_sigterm=bool(self._manifest.get("sys.enable_sigterm_injection")),
            directory=self._copy.path,
        )

    def in_enclave(self, replacement: Replacement | None = None) -> Execution:
        """Run the enclave that is signed in the copy."""
        folder, argv = self.new_folder(), ["gramine-sgx", "app"]
        launch = self._enclave_launch(replacement.around(argv) if replacement else argv)
        with self._view(folder) as view:
            execution = self._execute(replace(launch, namespaces=view.namespaces), folder)
        if replacement and not execution.stderr.read_bytes().startswith(_REPLACED.encode()):
            message = "Cannot show a changed file to the enclave, which needs unshare and mount."
            raise CheckFailed(message, self.log(execution))
        return execution

    def results(self, execution: Execution) -> Output:
        """Decrypt what the last run of the enclave left."""
        files = {}
        if self._record.outputs or not self._record.server:  # A server may leave files unclosed.
            for area, plain in self._decrypted().items():
                for path in files_in(plain):
                    files[os.path.join(area, path.relative_to(plain))] = path
        return self._output(execution, files)

    def log(self, execution: Execution, quotes: Sequence[Quote] = ()) -> FailureLog:
        """Collect what a failed run printed."""
        return failure_log(execution, quotes or telling_lines(execution), self._staged.helper_mask)

    def failure(self, what: str, execution: Execution) -> CheckFailed:
        """Describe a run that failed."""
        return CheckFailed(f"{what}: {failure_of(execution, None).cause}", self.log(execution))

    def _public_name(self, name: str) -> str:
        """Hide the name of a result, which may come from the data, unless the user gave it."""
        if name in (*self.program.enclave_argv, *(self._record.outputs or [])):
            return name
        return "a written file"

    def compare(self, execution: Execution, runtime: Path) -> str:
        """Hold a run of the enclave to native runs, and say what was the same."""
        native, first = self.natively(runtime)
        began = time.monotonic()
        if native.problem or native.exit_code not in (0, self._record.exit_code):
            raise self.failure("The program fails without Gramine", native)
        if execution.problem or execution.exit_code != native.exit_code:
            raise self.failure("The program fails in the enclave", execution)
        expectation, output = Expectation(first, self._public_name), self.results(execution)
        merged = not self._record.server  # Gramine sends standard error to standard output.
        verdict = expectation.check(output, merged=merged)
        for _ in range(2):  # A difference stands only if later native runs do not excuse it.
            if verdict.difference:
                time.sleep(max(0.0, began + 1.1 - time.monotonic()))
                again, later = self.natively(runtime)
                if again.exit_code == native.exit_code:
                    expectation.learn(later)
                verdict = expectation.check(output, merged=merged)
        if verdict.difference:
            log = self.log(execution, verdict.quotes)
            raise CheckFailed(f"The output differs from a native run's: {verdict.difference}", log)
        return self._sameness(verdict.compared, len(output.files), expectation.varying)

    def _sameness(self, compared: bool, files: int, varying: Sequence[str]) -> str:
        if self._record.server and not compared:
            return "The server takes its client's load. There is no --check output to compare."
        if not compared:
            return "The exit code is that of a native run. There is no steady output to compare."
        what = "The exit code and the output"
        if self._record.server:
            what = "The server takes its client's load, and the answers to the check"
        if files:
            what += f", with {files} written {'file' if files == 1 else 'files'},"
        apart = ", apart from what varies natively too" if varying else ""
        return f"{what} are the same as in a native run{apart}."
