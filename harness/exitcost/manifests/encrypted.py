"""Runs use encrypted copies of a workload's data, so the user's own files stay as they are."""

import fcntl
import os
import stat
import weakref
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO

from exitcost.host.gramine import Gramine
from exitcost.manifests import fast_load, fast_load_pack
from exitcost.support.cache import cache_path, lock_path
from exitcost.support.files import digest, discard, is_within, replace_file, stamp
from exitcost.support.portable import portable
from exitcost.support.process import capture, check_output
from exitcost.support.roots import image_namespaces
from exitcost.support.tree import walk
from exitcost.workloads.staging import StagedWorkload

PUBLIC_KEY = b"exitcost-no-key!"
VARIABLES_FILE = "variables.env"
"""This file lies in the encrypted folder. harness/c/enclave/starter defines its format."""


def encrypted_folder(staged: StagedWorkload) -> Path:
    """Return the host folder that the enclave sees in place of the workload's.

    Its key is public, so what is in it counts as plain text. It lies among the runs, which the
    cache removes even after a command that was killed.
    """
    return cache_path("runs", f"encrypted-{digest(staged.directory)}")


def _remove_unless_used(folder: Path, lock: IO[str]) -> None:
    with lock, suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        discard(folder)
        discard(Path(fast_load.secret_store(folder)))


def _make_folder(folder: Path) -> None:
    """Make a folder and its parents. Path.mkdir does that by recursion, which Python limits."""
    if not folder.is_dir():
        for step in (*reversed(folder.parents), folder):
            step.mkdir(exist_ok=True)


class EncryptedFiles:
    """Keeps the encrypted folder equal to the workload's before a run, and reads it after.

    `areas` maps other plain folders to the names of their parts in the encrypted one. `folders` are
    made even if they hold no file. `variables` go into a file of their own for each run.
    The files in `fast` get a second encrypted copy, for the helper of `fast_load`.

    The folder is removed with the last object that uses it, at the latest when the command ends.
    """

    def __init__(
        self,
        staged: StagedWorkload,
        gramine: Gramine,
        paths: Iterable[str],
        areas: Mapping[str, str] | None = None,
        folders: Iterable[str] = (),
        variables: Mapping[str, str] | None = None,
        fast: Iterable[str] = (),
    ) -> None:
        self.paths, self.folders, self.fast = list(paths), list(folders), list(fast)
        self._areas, self.folder = areas or {str(staged.directory): "."}, encrypted_folder(staged)
        self._variables = variables
        lock = lock_path(self.folder.name).open("a")
        fcntl.flock(lock, fcntl.LOCK_SH)
        weakref.finalize(self, _remove_unless_used, self.folder, lock)
        self.host_folders = [self.folder]
        if self.fast:
            self.host_folders.append(Path(fast_load.secret_store(self.folder)))
        for folder in self.host_folders:
            folder.mkdir(mode=0o700, exist_ok=True)
        key = cache_path("keys", "files.key")
        replace_file(key, PUBLIC_KEY)
        self._tool, self._key = gramine.tool("sgx-pf-crypt"), str(key)
        self._stamps: dict[Path, tuple[object, object]] = {}

    def twin(self, path: str) -> Path:
        """Return where the encrypted copy of a file is."""
        area = max((area for area in self._areas if is_within(path, area)), key=len)
        return self.folder / self._areas[area] / os.path.relpath(path, area)

    def plain(self, twin: str | Path) -> str | None:
        """Return the path that an encrypted copy stands for, or None if it is in no mount."""
        for area, name in self._areas.items():
            if is_within(str(twin), place := self.folder / name):
                below = os.path.relpath(twin, place)
                return os.path.normpath(os.path.join(os.path.realpath(area), below))
        return None

    def _twins(self) -> list[tuple[Path, os.stat_result]]:
        """Return all that is within the encrypted folder, parents first."""
        return [(Path(path), status) for path, status in walk(self.folder)][1:]

    def _command(self, action: str, source: object, target: object) -> list[str]:
        return [portable(self._tool), action, "-w", self._key, "-i", str(source), "-o", str(target)]

    def _encrypt_bytes(self, content: bytes, target: Path, what: str) -> None:
        """The plain text goes to Gramine's tool through memory, and never to a disk."""
        with open(os.memfd_create("plain"), "wb") as plain:
            plain.write(content)
            plain.flush()
            check_output(
                self._command("encrypt", "/proc/self/fd/0", target),
                f"Cannot encrypt {what}: {{}}. Check the Gramine installation.",
                stdin=plain,
            )

    def _encrypt_variables(self, variables: Mapping[str, str]) -> None:
        entries = "".join(f"{name}={value}\0" for name, value in variables.items())
        content, target = os.fsencode(f"{entries}\0"), self.folder / VARIABLES_FILE
        self._encrypt_bytes(content, target, "the program's variables")

    def _encrypt_for_fast_load(self, plain: Path) -> None:
        stem = fast_load.secret_stem(self.folder, str(plain))
        copy = Path(f"{stem}.data")
        if not copy.exists() or self._stamps.get(copy) != (stamp(plain), stamp(copy)):
            index = fast_load_pack.encrypt_copy(plain, copy)
            self._encrypt_bytes(index, Path(f"{stem}.index"), "an index for fast_load")
            self._stamps[copy] = (stamp(plain), stamp(copy))

    def refresh(self) -> None:
        """Encrypt what changed. A file's host path is sealed into it, so that is done in place."""
        wanted = {self.twin(path): Path(path) for path in self.paths}
        for twin, status in reversed(self._twins()):
            if stat.S_ISDIR(status.st_mode):
                if not os.listdir(twin):
                    twin.rmdir()
            elif twin not in wanted or self._stamps.get(twin) != (stamp(wanted[twin]), stamp(twin)):
                twin.unlink()
        for folder in self.folders:
            _make_folder(self.twin(folder))
        for twin, plain in wanted.items():
            if plain.parent.is_dir():
                _make_folder(twin.parent)
            if plain.is_file() and not twin.exists():
                check_output(
                    self._command("encrypt", plain, twin),
                    f"Cannot encrypt {plain}: {{}}. Choose another --storage.",
                    namespaces=image_namespaces(),
                )
                if os.access(plain, os.X_OK):
                    twin.chmod(0o700)
                self._stamps[twin] = (stamp(plain), stamp(twin))
        for path in self.fast:
            self._encrypt_for_fast_load(Path(path))
        if self._variables is not None:
            self._encrypt_variables(self._variables)

    def written(self, into: Path) -> dict[str, Path]:
        """Decrypt each file that the run wrote into a folder, and return them by plain path."""
        if self._variables is not None:
            (self.folder / VARIABLES_FILE).unlink(missing_ok=True)
        files = {}
        for twin, status in self._twins():
            _, stamp_before = self._stamps.get(twin, (None, None))
            if twin.is_file() and stamp_before != stamp(twin) and (path := self.plain(twin)):
                files[path] = into / f"plain-{digest(path)}"
                files[path].touch()
                if status.st_size:
                    capture(self._command("decrypt", twin, files[path]))
        return files
