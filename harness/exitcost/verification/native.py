"""Sets up, without Gramine, the command and the files that a manifest gives its program."""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from exitcost.core import settings as keys
from exitcost.core.settings import Settings
from exitcost.manifests.checks import file_path
from exitcost.manifests.fast_load import served_mounts
from exitcost.production.design import PRIVATE_FILES
from exitcost.support.files import discard, is_within
from exitcost.support.sizes import MIB

_FOR_THE_ENCLAVE = ("EXITCOST_", "SECRET_PROVISION_", "LD_PRELOAD", "LD_AUDIT", "FAST_LOAD_")


def with_path_moved(text: str, old: str, new: str) -> str:
    """Replace a folder's path wherever it stands whole in a text."""
    return re.sub(rf"(?<![\w.]){re.escape(old)}(?![\w.-])", lambda _: new, text)


def move_path_in_file(path: Path, old: str, new: str) -> None:
    """Replace a folder's path in a file of ours, if that is a short text."""
    if path.stat().st_size < MIB and b"\0" not in (data := path.read_bytes()):
        moved = os.fsencode(with_path_moved(os.fsdecode(data), old, new))
        if moved != data:
            path.chmod(path.stat().st_mode | 0o200)
            path.write_bytes(moved)


def files_in(folder: Path) -> list[Path]:
    """List the regular files below a folder, following no link."""
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return sorted(path for path in paths if path.is_file() and not path.is_symlink())


@dataclass(frozen=True)
class NativeProgram:
    """The program of a manifest that was built in `folder`.

    The enclave's working folder is made of several mounts, so natively a new folder, `work`, takes
    its place. `data` has the plain content of each encrypted mount, by its path in the enclave.
    """

    manifest: Settings
    folder: Path
    private: Path
    data: Mapping[str, Path]
    work: Path

    @property
    def enclave_work(self) -> str:
        """Return the path of the working folder in the enclave."""
        return str(self.manifest["fs.start_dir"])

    @property
    def trusted(self) -> list[str]:
        """Return the host's path of every trusted file, and of those that `fast_load` checks."""
        served = (m.host_copy for m in served_mounts(self.manifest).values() if not m.secret)
        entries = [*self.manifest.entries("sgx.trusted_files"), *served]
        return [os.path.normpath(self.folder / file_path(entry)) for entry in entries]

    @property
    def enclave_argv(self) -> list[str]:
        """Return the arguments as the enclave has them."""
        if uri := self.manifest.get("loader.argv_src_file"):
            return os.fsdecode((self.folder / file_path(uri)).read_bytes()).split("\0")[:-1]
        return list(map(str, self.manifest.entries("loader.argv")))

    @property
    def argv(self) -> list[str]:
        """Return the native command."""
        return list(map(self._moved, self.enclave_argv))

    def _moved(self, text: str) -> str:
        return with_path_moved(text, self.enclave_work, str(self.work))

    def signed_variables(self, runtime: Path) -> dict[str, str]:
        """Return the program's signed variables, less Gramine's libc in `runtime`."""
        signed = {
            key.removeprefix(keys.ENV): str(value)
            for key, value in self.manifest.items()
            if key.startswith(keys.ENV)
            and not key.removeprefix(keys.ENV).startswith(_FOR_THE_ENCLAVE)
        }
        folders = signed.get("LD_LIBRARY_PATH", "").split(":")
        libraries = ":".join(path for path in folders if self.host_path(path) != str(runtime))
        return signed | {"LD_LIBRARY_PATH": libraries}

    def environment(self, runtime: Path) -> dict[str, str]:
        """Return the user's variables with the signed ones, as they are for a run in `work`."""
        signed = self.signed_variables(runtime)
        return {**os.environ, **{name: self._moved(value) for name, value in signed.items()}}

    def mounts(self) -> list[Any]:
        """Return the manifest's mounts, outer ones first."""
        mounts: list[Any] = list(self.manifest.entries("fs.mounts"))
        return sorted(mounts, key=lambda mount: len(mount["path"]))

    def mount_of(self, path: str) -> str:
        """Return the path of the innermost mount that holds a path of the enclave."""
        holding = [mount["path"] for mount in self.mounts() if is_within(path, mount["path"])]
        return str(holding[-1]) if holding else "/"

    def host_path(self, path: str) -> str:
        """Return the host's file behind a path that the enclave's program may name."""
        path = os.path.normpath(os.path.join(self.enclave_work, path))
        for mount in reversed(self.mounts()):
            if is_within(path, mount["path"]) and "uri" in mount:
                below = os.path.relpath(path, mount["path"])
                return os.path.normpath(self.folder / file_path(mount) / below)
        root = self.folder / file_path(self.manifest.get("fs.root.uri", "file:/"))
        return os.path.normpath(root / path.lstrip("/"))

    def _place(self, mount: Mapping[str, str], has_mounts_within: bool) -> None:
        """Put into `work` what one mount shows."""
        target = self.work / os.path.relpath(mount["path"], self.enclave_work)
        source = Path(self.host_path(mount["path"]))
        private_name = mount.get("uri", "").partition(f"/{PRIVATE_FILES}/")[2]
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.is_dir() and target != self.work:
            discard(target)  # The mount hides an input of the same name.
        elif target.is_file():
            target.unlink()
        if mount["path"] in self.data:
            shutil.copytree(self.data[mount["path"]], target, dirs_exist_ok=True)
        elif private_name:
            shutil.copy(self.private / private_name, target)
        elif mount.get("type") in ("tmpfs", "encrypted"):
            target.mkdir(exist_ok=True)
        elif source.is_file():
            shutil.copy(source, target)
        elif target != self.work and not has_mounts_within:
            target.symlink_to(source)  # It may be a whole virtual environment.
        else:
            for path in self.trusted:
                if is_within(path, source):
                    copy = target / os.path.relpath(path, source)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(path, copy)

    def lay_out(self) -> None:
        """Make `work` afresh."""
        discard(self.work)
        self.work.mkdir()
        mounts = [m for m in self.mounts() if is_within(m["path"], self.enclave_work)]
        for number, mount in enumerate(mounts, start=1):
            self._place(mount, any(is_within(m["path"], mount["path"]) for m in mounts[number:]))
