"""What the runner needs from any kind of manifest."""

from pathlib import Path
from typing import Protocol

from exitcost.manifests.settings import Settings

IDLE_PROGRAM = "/bin/true"
"""Run in a workload's enclave to time start-up alone."""


class ManifestSource(Protocol):
    """A manifest whose settings can be changed."""

    @property
    def arguments(self) -> list[str]:
        """What follows the manifest's name on Gramine's command line."""

    def defaults(self) -> Settings:
        """The settings that hold unless they are overridden."""

    def text(self, settings: Settings, *, idle: bool = False) -> str:
        """Input for gramine-manifest; if `idle`, for the same enclave running IDLE_PROGRAM."""

    def export(self, settings: Settings, folder: Path) -> str:
        """The manifest for the user to keep. Any helper that it loads is put in `folder`."""
