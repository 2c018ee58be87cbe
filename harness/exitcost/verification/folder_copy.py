"""A private copy of a production folder, and running its Makefile."""

import os
import re
import shutil
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from exitcost.core.failure_log import FailureLog
from exitcost.core.settings import Settings
from exitcost.production.folder import BUILT
from exitcost.production.texts import CODE
from exitcost.support.process import capture, last_line
from exitcost.support.text import flatten

_LEFT_BEHIND = {*BUILT, "encrypted", "output", ".git"}
_MAKES_OWN_LINE = re.compile(
    rb"^(make(\[\d+\])?: \*\*\* \[|.*building at STEP \"RUN |(error running )?subprocess).*",
    re.MULTILINE,
)
"""make and buildah print such lines after the one that names the cause of a failure."""


class CheckFailed(Exception):
    """A check did not pass. `log` is private, while the message is fit to share."""

    def __init__(self, message: str, log: FailureLog | None = None) -> None:
        super().__init__(message)
        self.log = log


def read_measurement(signature: Path) -> str:
    """Return the MRENCLAVE in a signature file."""
    return signature.read_bytes()[960:992].hex()


@dataclass(frozen=True)
class FolderCopy:
    """The copy at `path`. make gets `settings` on its command line, and the variables in `env`."""

    path: Path
    settings: Mapping[str, str]
    env: Mapping[str, str]

    @classmethod
    def of(
        cls, folder: Path, path: Path, settings: Mapping[str, str], env: Mapping[str, str]
    ) -> Self:
        """Copy all of the folder but what its Makefile made."""

        def left_out(parent: str, names: list[str]) -> set[str]:
            if Path(parent) == folder:
                return _LEFT_BEHIND & set(names)
            if Path(parent).is_relative_to(folder / CODE):  # make links these again.
                return {name for name in names if Path(parent, name).is_symlink()}
            return set()

        try:
            shutil.copytree(folder, path, ignore=left_out, ignore_dangling_symlinks=True)
        except shutil.Error as error:
            name, _, why = error.args[0][0]
            raise CheckFailed(f"Cannot copy {name}: {why}.") from None
        path.chmod(0o700)
        copy = cls(path, settings, env)
        # A path that leads out of the folder must lead to the same file from the copy.
        outside = {
            name: os.path.realpath(folder / value)
            for name in ("CA_CERT", "INPUT", "PRIVATE", "APP_DIR")
            if (value := copy.setting(name)).startswith("..")
        }
        return copy.having(**outside)

    def having(self, **settings: str) -> Self:
        """Return the same copy with some other settings for make."""
        return replace(self, settings={**self.settings, **settings})

    def command(self, *targets: str) -> list[str]:
        """Return the command that makes these targets."""
        return ["make", "-s", *targets, *(f"{n}={value}" for n, value in self.settings.items())]

    def make(self, *targets: str) -> str:
        """Make the targets and return what that printed, or fail with the Makefile's own words."""
        done = capture(self.command(*targets), cwd=self.path, env=self.env, timeout=3600)
        if done.code != 0:
            cause = last_line(_MAKES_OWN_LINE.sub(b"", done.stderr)) or done.last_words
            raise CheckFailed(f"`make {targets[-1]}` failed: {cause}.")
        return os.fsdecode(done.stdout)

    def setting(self, name: str) -> str:
        """Return the value of one of the Makefile's settings, or "" if it has no such setting."""
        script = f"--eval=setting: ; @$(if $(filter {name},$(SETTINGS)),printenv {name},:)"
        return self.make(script, "setting").removesuffix("\n")

    def measure(self) -> str:
        """Build the manifest, and return its MRENCLAVE."""
        return self.make("manifest").split()[-1]

    def manifest(self) -> Settings:
        """Read the manifest that was built last."""
        return Settings(flatten(tomllib.loads((self.path / "app.manifest").read_text("utf-8"))))
