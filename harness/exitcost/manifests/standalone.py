"""This module exports a manifest for the user to keep, which works when our cache is gone."""

import os
import shlex
import shutil
import stat
from pathlib import Path

from exitcost.core.settings import Settings
from exitcost.manifests import fast_load
from exitcost.manifests.additions import copied_to
from exitcost.manifests.encrypted import PUBLIC_KEY, EncryptedFiles
from exitcost.manifests.render import comment, toml_value
from exitcost.manifests.source import ManifestSource
from exitcost.support.elf import first_bytes
from exitcost.support.files import unused_path
from exitcost.support.roots import on_host
from exitcost.support.sizes import MIB
from exitcost.support.tree import copy_missing, walk
from exitcost.workloads.staging import StagedWorkload


def _rename_within(file: str | Path, scratch: str, moved_to: str) -> None:
    """A configuration file that was made in a scratch folder may name that folder."""
    text, old = first_bytes(file, MIB), os.fsencode(scratch)
    if old in text and b"\0" not in text and len(text) < MIB:
        Path(file).write_bytes(text.replace(old, os.fsencode(moved_to)))


def copy_scratch_file(source: str, target: str | Path, scratch: str, moved_to: str) -> None:
    """Copy a file out of a scratch folder. Where it names that folder, it then names `moved_to`."""
    shutil.copy(source, target)
    _rename_within(target, scratch, moved_to)


def _steps(files: EncryptedFiles, store: Path, moved: dict[str, str]) -> list[str]:
    key = shlex.quote(f"{store}.key")

    def stored(path: str) -> str:
        return shlex.quote(str(store / files.twin(path).relative_to(files.folder)))

    def plain(path: str) -> str:
        for old, new in moved.items():
            path = path.replace(old, new, 1)
        return shlex.quote(path)

    folders = sorted({*files.folders, *map(os.path.dirname, files.paths)})
    return [
        "Encrypted files are in a folder that you fill. For each new input, from an empty one:",
        f"  printf '{PUBLIC_KEY.decode()}' > {key}",
        *(f"  mkdir -p {stored(folder)}" for folder in folders if os.path.isdir(folder)),
        *(
            f"  gramine-sgx-pf-crypt encrypt -w {key} -i {plain(path)} -o {stored(path)}"
            for path in files.paths
            if os.path.isfile(path)
        ),
        "To read the results:",
        f"  gramine-sgx-pf-crypt decrypt -w {key} -i {shlex.quote(str(store))} -o NEW-FOLDER",
    ]


class Exporter:
    """Exports manifests that share one copy of a scratch folder, which no run may have changed."""

    @on_host()
    def __init__(
        self, source: ManifestSource, staged: StagedWorkload, folder: Path, stem: str
    ) -> None:
        self._source, self._staged, self._folder = source, staged, folder
        self._work = unused_path(folder.resolve(), f"{stem}-files")
        self._store = unused_path(folder.resolve(), f"{stem}-encrypted")

    def _copy_scratch(self, scratch: str) -> None:
        if self._work.exists():
            return
        self._work.parent.mkdir(parents=True, exist_ok=True)
        copy_missing(Path(scratch), self._work)
        for path, status in walk(self._work):
            if stat.S_ISREG(status.st_mode):
                _rename_within(path, scratch, str(self._work))

    def text(self, settings: Settings, *, for_production: bool = False) -> str:
        """Return the manifest, with the steps that encrypt its input in comments at the end.

        exitcost encrypts no input itself, or the program would go on reading that one unnoticed.
        """
        text, moved = self._source.export(settings, self._folder), {}
        scratch = str(self._staged.directory)
        if self._staged.inputs and toml_value(scratch)[1:-1] in text:
            self._copy_scratch(scratch)
            moved[scratch] = str(self._work)
        files = self._source.encrypted_files(settings)
        if files and toml_value(str(files.folder))[1:-1] in text:
            steps = _steps(files, self._store, moved)
            text += "\n" + "".join(f"# {comment(line)}\n" for line in steps)
            moved[str(files.folder)] = str(self._store)
        for old, new in moved.items():
            text = text.replace(toml_value(old)[1:-1], toml_value(new)[1:-1])
        if fast_load.HELPER in text and not for_production:  # whose Makefile takes these steps
            script = copied_to(self._folder)(fast_load.SCRIPT)
            steps = fast_load.export_steps(text, script, f"{self._store}.key")
            text += "\n" + "".join(f"# {comment(line)}\n" for line in steps)
        return text
