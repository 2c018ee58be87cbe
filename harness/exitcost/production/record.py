"""What `exitcost verify` must know of a program, and cannot read from its manifest."""

from pathlib import Path
from typing import Self

from pydantic import ValidationError

from exitcost.core.frozen import FrozenModel
from exitcost.errors import ExitcostError
from exitcost.workloads.model import Knob, Server, Workload

RECORD = "verify.json"


class FolderRecord(FrozenModel):
    """The content of a production folder's verify.json. It holds no value of a variable."""

    name: str
    areas: dict[str, str]
    """For each encrypted folder that holds data, its place among the inputs and results."""
    scratch: bool
    """Whether the program was traced in a scratch folder, which is gone."""
    directory: Path
    """The folder that the workload came from, where its client and its `files` are."""
    files: list[str]
    reads_stdin: bool
    stdin: Path | None
    """The file that it read from, if that outlasts the trace."""
    outputs: list[str] | None
    metrics: str | None
    exit_code: int
    timeout: float
    knobs: dict[str, Knob]
    server: Server | None
    image: str | None = None
    """The container image that the program came from, as --image takes it."""
    digest: str | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read the record of a production folder, or say why the folder is none."""
        path = folder / RECORD
        if not path.is_file():
            raise ExitcostError(
                f"{folder} has no {RECORD}, so it is no production folder or an older one. "
                "Write one with `exitcost manifest --production`."
            )
        try:
            return cls.model_validate_json(path.read_text(encoding="utf-8-sig"))
        except (ValidationError, UnicodeError):
            raise ExitcostError(
                f"{path} is damaged. Write the folder again with `exitcost manifest --production`."
            ) from None

    def workload(self, argv: list[str]) -> Workload:
        """Return a workload that runs `argv` under the recorded client."""
        return Workload(
            name=self.name, command=argv, timeout=self.timeout, knobs=self.knobs, server=self.server
        )
