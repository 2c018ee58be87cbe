"""The runner needs these things from any kind of manifest."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

from exitcost.core.settings import Settings
from exitcost.manifests.encrypted import EncryptedFiles
from exitcost.support.portable import portable
from exitcost.tracing.footprint import Footprint

IDLE_PROGRAM = "/bin/true"
"""exitcost runs this in a workload's enclave to time start-up alone."""


def idle_program() -> str:
    """Return the path of IDLE_PROGRAM among the program's files, as an image may have none."""
    return portable(IDLE_PROGRAM)


@dataclass(frozen=True)
class Protection:
    """Lists real paths by what Gramine does with them. `data` is `trusted` without the code."""

    trusted: frozenset[str] = frozenset()
    encrypted: frozenset[str] = frozenset()
    data: frozenset[str] = frozenset()

    @classmethod
    def of(cls, trusted: Iterable[str], encrypted: Iterable[str], data: Iterable[str]) -> Self:
        """Build one from paths that may go through symbolic links."""
        return cls(
            *(frozenset(map(os.path.realpath, paths)) for paths in (trusted, encrypted, data))
        )

    def without(self, paths: Iterable[str]) -> Self:
        """Leave out files that something other than Gramine checks."""
        real = set(map(os.path.realpath, paths))
        return type(self)(self.trusted - real, self.encrypted - real, self.data - real)


class ManifestSource(Protocol):
    """Gives the text of one manifest under any settings."""

    @property
    def arguments(self) -> list[str]:
        """These words follow the manifest's name on Gramine's command line."""

    @property
    def directory(self) -> Path | None:
        """The manifest's paths are relative to this folder, if it has one of its own."""

    @property
    def files_key(self) -> str | None:
        """This key changes with any trusted file that the manifest names beyond the trace."""

    def defaults(self) -> Settings:
        """Return the settings that hold unless they are overridden."""

    def protection(self, settings: Settings, footprint: Footprint) -> Protection:
        """Return which of the traced files Gramine hashes, and which it encrypts."""

    def encrypted_files(self, settings: Settings) -> EncryptedFiles | None:
        """Return the encrypted copies of the workload's data, if these settings call for any."""

    def text(self, settings: Settings, *, idle: bool = False) -> str:
        """Return input for gramine-manifest. If `idle`, the same enclave runs IDLE_PROGRAM."""

    def export(self, settings: Settings, folder: Path) -> str:
        """Return the manifest for the user to keep, and put the helpers it loads in `folder`."""
