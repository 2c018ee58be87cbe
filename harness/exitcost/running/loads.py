"""The two kinds of work that can be timed."""

from pathlib import Path
from typing import Protocol

from exitcost.execution.command import Execution, Launch, run_command
from exitcost.services.server import ServerLoad
from exitcost.workloads.staging import StagedWorkload


class Load(Protocol):
    """Starts a workload, times its work, and sees it end."""

    ends_by_itself: bool
    """If so, its own streams and files are its result, and start-up needs a run of its own."""

    def run(self, launch: Launch, folder: Path) -> Execution:
        """Once, keeping the streams in `folder`."""

    def interpret(self, execution: Execution, launch: Launch) -> None:
        """Add what was reported of the work, now that the workload's metrics have been read."""


class CommandLoad:
    """A command that ends."""

    ends_by_itself = True

    def __init__(self, staged: StagedWorkload) -> None:
        self._directory = staged.directory

    def run(self, launch: Launch, folder: Path) -> Execution:
        """All of it is timed."""
        return run_command(launch, launch.directory or self._directory, folder)

    def interpret(self, execution: Execution, launch: Launch) -> None:
        """Its metrics are all that it reports."""


def load_of(staged: StagedWorkload) -> Load:
    """The kind that the workload is."""
    server = staged.workload.server
    return ServerLoad(staged, server) if server else CommandLoad(staged)
