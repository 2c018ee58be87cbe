"""A file's permissions tell whether the host may read it."""

import os
import stat
from dataclasses import dataclass
from pathlib import Path

from exitcost.manifests.files import is_code
from exitcost.production.packages import package_home
from exitcost.support.files import is_within


def _denies(path: str | Path, permissions: int) -> bool:
    """Return whether a file exists and grants none of these permissions."""
    return os.path.exists(path) and not os.stat(path).st_mode & permissions


@dataclass(frozen=True)
class Privacy:
    """Judges files. `work` is the working folder, and programs are installed in `prefixes`."""

    work: str
    prefixes: tuple[str, ...]
    image: str | None = None
    """The files are in the image with this digest, so cached judgements hold only for that one."""

    def is_private(self, path: str) -> bool:
        """Data is private unless everyone may read it, and code if only its owner may.

        Where an installation was made under a strict umask, all of it has such modes, so they say
        nothing about any one file.
        """
        if not os.path.isfile(path):
            return False
        home = package_home(path, self.work)
        if not _denies(path, stat.S_IROTH):
            return self._in_closed_folder(path, home) and not is_code(path)
        if home and _denies(_made_by_installer(home), stat.S_IROTH):
            return False
        if not is_code(path):
            return True
        prefixes = (prefix for prefix in self.prefixes if is_within(path, prefix))
        if any(_denies(f"{prefix}/bin", stat.S_IROTH) for prefix in prefixes):
            return False
        return _denies(path, stat.S_IRGRP)

    def _in_closed_folder(self, path: str, home: str | None) -> bool:
        """A closed folder around the user's home, work or programs singles no file out."""
        places = [self.work, str(Path.home()), *self.prefixes, home or "/"]
        return any(
            not any(is_within(os.path.realpath(place), folder) for place in places)
            for folder in Path(path).resolve().parents
            if _denies(folder, stat.S_IXOTH)
        )


def _made_by_installer(home: str) -> str:
    """Return a file whose mode shows the installer's umask, even if the folder was closed later."""
    marks = (f"{home}/pyvenv.cfg", f"{home}/conda-meta")
    return next(filter(os.path.exists, marks), home)
