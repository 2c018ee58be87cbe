"""The runs of a folder that was made from a container image, and that builds another."""

import filecmp
import os
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from exitcost.comparison import Output
from exitcost.core import settings as keys
from exitcost.errors import ExitcostError
from exitcost.execution.command import Execution, Launch
from exitcost.images.entering import entered
from exitcost.images.image import Image, Volume
from exitcost.images.unpacking import unpack
from exitcost.manifests.checks import file_path
from exitcost.production.design import PRIVATE_FILES
from exitcost.production.record import FolderRecord
from exitcost.production.texts import ROOT
from exitcost.support.files import is_within, stamp
from exitcost.support.portable import portable
from exitcost.support.roots import image_namespaces
from exitcost.verification.folder_copy import FolderCopy
from exitcost.verification.native import files_in
from exitcost.verification.runs import ProgramRuns

_STDIN = "/.exitcost-stdin"


def require_image(record: FolderRecord) -> Image:
    """Return the image that the folder was made from, in which the native runs take place."""
    assert record.image
    try:
        image = unpack(record.image)
    except ExitcostError as error:
        raise ExitcostError(
            f"The native run needs the image that the folder was made from. {error} If it has "
            'moved, correct "image" in verify.json.'
        ) from None
    if image.digest != record.digest:
        raise ExitcostError(
            f"{record.image} has changed since the folder was made from it. Write the folder again."
        )
    return image


class ImageRuns(ProgramRuns):
    """The enclave runs from the folder, as any other does. Native runs are in the first image."""

    def _lay_out(self) -> None:
        self.program.work.mkdir(exist_ok=True)  # Only a client without a folder runs there.

    def private_variables(self) -> dict[str, str]:
        """Return the variables that `make encrypt` encrypts, and that no signed one replaces."""
        copy, variables = self._copy, {}
        if name := copy.setting("IMAGE_VARIABLES"):
            entries = os.fsdecode((copy.path / name).read_bytes()).split("\0")[:-1]
            variables = {entry.partition("=")[0]: entry.partition("=")[2] for entry in entries}
        given = {**copy.env, **copy.settings}
        variables |= {n: given[n] for n in copy.setting("VARIABLES").split() if n in given}
        return {n: v for n, v in variables.items() if f"{keys.ENV}{n}" not in self._manifest}

    def _brought(self) -> Iterator[tuple[Path, str]]:
        """Yield each plain file or folder that the enclave gets, with its path in the enclave."""
        program, root = self.program, self._copy.path / ROOT
        for area, plain in program.data.items():
            yield from ((p, f"{area}/{p.relative_to(plain)}") for p in (plain, *plain.rglob("*")))
        for mount in program.mounts():
            name = file_path(mount).partition(f"/{PRIVATE_FILES}/")[2] if "uri" in mount else ""
            if name:
                yield program.private / name, mount["path"]
        for path in program.trusted:  # Some of the code may have come from a volume.
            if is_within(path, root):
                yield Path(path), path.removeprefix(str(root))

    def natively(self, runtime: Path) -> tuple[Execution, Output]:
        """Run the program in a throwaway copy of its image, with the folder's input."""
        program, work = self.program, self.new_folder()
        env = self.private_variables() | program.signed_variables(runtime)
        volumes = [Volume(source=self._scratch, target=str(self._scratch))]
        if self._stdin:
            volumes.append(Volume(source=Path(self._stdin), target=_STDIN))
        brought, folder = list(self._brought()), self.new_folder()
        image, argv = require_image(self._record), program.enclave_argv
        with (
            self._view(folder) as clients_view,
            entered(image, volumes, work, [], is_server=False),
        ):
            for source, path in brought:
                if source.is_dir():
                    os.makedirs(path, exist_ok=True)
                elif not (os.path.isfile(path) and filecmp.cmp(source, path, shallow=False)):
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                    shutil.copy(source, path)
            before = {path: stamp(path) for area in program.data for path in files_in(Path(area))}
            if self._stdin:
                argv = [portable("/bin/sh"), "-c", 'exec "$@" <"$0"', _STDIN, *argv]
            launch = Launch(
                argv,
                env,
                self._record.timeout,
                namespaces=image_namespaces(),
                client_namespaces=clients_view.namespaces,
                directory=Path(program.enclave_work),
            )
            execution = self._run(launch, folder)
            files, kept = dict[str, Path](), self.new_folder()
            for result in {file for area in program.data for file in files_in(Path(area))}:
                if stamp(result) != before.get(result):
                    files[str(result)] = Path(shutil.copyfile(result, kept / str(len(files))))
        return execution, self._output(execution, files)

    def in_container(self, copy: FolderCopy) -> Execution:
        """Run the image that was built last. `copy` has the settings that name the engine."""
        folder = self.new_folder()
        launch = self._enclave_launch(copy.command("run-image"))
        with self._view(folder) as view:
            return self._execute(replace(launch, client_namespaces=view.namespaces), folder)
