"""The published rows, and how each is run again."""

import tomllib
from pathlib import Path
from typing import Literal

from pydantic import ConfigDict

from exitcost.core.frozen import FrozenModel
from exitcost.core.settings import Value
from exitcost.model.machine_profile import MachineProfile, load_machine_profile
from exitcost.model.setup import Setup
from exitcost.support.sizes import parse_size
from exitcost.workloads.catalog import load_workload
from exitcost.workloads.model import Knob, Workload

_FOLDER = Path(__file__).parent


class PublishedRun(FrozenModel):
    """One entry of rows.toml."""

    model_config = ConfigDict(extra="forbid")

    name: str
    title: str
    use: Literal["fit", "check"]
    machine: str
    source: str
    measured: float
    unit: Literal["x", "s", "us"] = "x"
    program: str | None = None
    """A file in programs/ or a built-in app. Without one, the row needs a ready-made workload."""
    knobs: dict[str, Knob] = {}
    settings: dict[str, Value] = {}
    epc: str | None = None
    setup: Setup = Setup()
    """The published cores, client and network. A rerun has one worker and one client thread."""
    unknown: str = ""
    """What the source leaves open about its set-up."""
    less: dict[str, Knob] | None = None
    """If only the work was published: the knobs of a run that does all but the work."""
    runs: int = 3

    def workload(self) -> Workload:
        """Without the knobs."""
        path = _FOLDER / "programs" / f"{self.program}.toml"
        return load_workload(path if path.exists() else str(self.program))

    def profile(self) -> MachineProfile:
        """As it is today, with the EPC and the set-up of the published machine."""
        profile = load_machine_profile(self.machine)
        epc_size = parse_size(self.epc or profile.epc_size)
        return profile.model_copy(update={"epc_size": epc_size, "setup": self.setup})


def load_cases() -> list[PublishedRun]:
    """In the file's order."""
    table = tomllib.loads((_FOLDER / "rows.toml").read_text())
    return [PublishedRun(name=name, **values) for name, values in table.items()]
