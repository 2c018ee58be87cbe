"""A stored run: what was run, and what came of it."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, InstanceOf, StrictInt

from exitcost.core.attribution import Attribution
from exitcost.core.counts import Counts, Facts, Served
from exitcost.core.failure import Failure
from exitcost.core.failure_log import FailureLog
from exitcost.core.frozen import FrozenModel
from exitcost.core.profile_summary import ProfileSummary
from exitcost.core.settings import Settings, describe
from exitcost.core.terms import Evidence, Mode, RunKind, Status
from exitcost.core.usage import HostSpeed, MemorySample, Usage
from exitcost.host.machine import Host
from exitcost.model.machine_profile import MachineProfile

FORMAT = 3
Seconds = Annotated[float, Field(strict=True, ge=0, allow_inf_nan=False)]


def stage_name(first_stage: str, attempt: int) -> str:
    """Name an attempt at a stage. Each has its own name, so that their runs are never pooled."""
    return first_stage if attempt == 1 else f"{first_stage}+{attempt}"


class Tools(FrozenModel):
    """The versions of the tools that took part in a run."""

    exitcost: str
    hyperfine: str
    gramine: str | None
    gramine_debug: bool | None

    @property
    def direct_hashes_files(self) -> bool:
        """Whether gramine-direct checks trusted files, as it does from Gramine 1.8 on."""
        return not self.gramine or tuple(map(int, self.gramine.split("."))) >= (1, 8)


class Configuration(FrozenModel):
    """What all the runs of one row share. core/identity.py says what its keys cover."""

    app: str
    mode: Mode
    evidence: Evidence
    series: str
    config: str
    stage: str
    knobs: dict[str, StrictInt | float | str]
    changed: Settings
    settings: Settings
    host: Host
    tools: Tools
    binary_sha256: str
    manifest_sha256: str | None
    profile: MachineProfile | None
    facts: Facts
    format: int = FORMAT
    rehearsed: bool = False
    """Whether it ran on the emulator as if on hardware, with nothing read from the emulator."""
    command: str = ""
    """The program and its arguments, with each knob still a `{name}`. Format 2 did not store it."""
    workload: str = ""
    """A hash of how the program was started. Unlike `series`, it stays when its files change."""
    image: str | None = None
    """The digest of the container image that the program ran in."""
    native_exit_code: int | None = None
    accepts_any_exit_code: bool = False

    @property
    def may_have_crashed(self) -> bool:
        """Whether it ended natively with an error code that its workload does not name."""
        return self.accepts_any_exit_code and bool(self.native_exit_code)

    @property
    def first_stage(self) -> str:
        """The name of its stage, without the number of the attempt."""
        return self.stage.partition("+")[0]

    @property
    def attempt(self) -> int:
        """This is 2 or more if the stage was measured afresh."""
        number = self.stage.partition("+")[2]
        return int(number) if number.isdecimal() else 1

    @property
    def as_on_hardware(self) -> bool:
        """Whether it is an SGX row whose own runs tell nothing but their time."""
        return self.mode == Mode.SGX and (self.evidence == Evidence.MEASURED or self.rehearsed)

    @property
    def key(self) -> tuple[str, str]:
        """Runs are pooled only if this agrees."""
        return self.config, self.stage

    @property
    def baseline_key(self) -> tuple[str, str]:
        """Equal for rows that share a native baseline."""
        return self.series, self.stage

    @property
    def basis(self) -> str:
        """What the figures rest on, in words that cannot pass for SGX hardware by mistake."""
        if self.mode != Mode.SGX:
            return "no SGX"
        if self.profile and self.evidence != Evidence.MEASURED:
            rehearsal = ", rehearsal" if self.rehearsed else ""
            return f"{self.evidence} ({self.profile.name}{rehearsal})"
        return self.evidence.value

    @property
    def label(self) -> str:
        """The mode and what was changed."""
        return f"{self.mode} {describe(self.changed)}".strip()


class EstimateDetails(FrozenModel):
    """What only an estimated row has."""

    range_s: tuple[float, float]
    min_enclave_size: int
    min_threads: int
    unsupported_syscalls: list[str]
    dispensable_syscalls: list[str]
    startup_range_s: tuple[float, float] | None = None
    """This is the range of the time until a server is ready."""


class Outcome(FrozenModel):
    """The result of one run."""

    failure: Failure | None = None
    output_matches: bool | None = None
    output_varies: list[str] = []
    counts_evidence: Evidence | None = None
    wall_s: Seconds | None = None
    cpu_s: Seconds | None = None
    startup_s: Seconds | None = None
    counts: Counts | None = None
    metrics: dict[str, float] = {}
    warnings: list[str] = []
    estimate: EstimateDetails | None = None
    served: Served | None = None
    client_limited: bool = False
    usage: Usage | None = None
    speed: HostSpeed | None = None
    memory: list[MemorySample] | None = None
    digest: ProfileSummary | None = None
    busy: float = 0
    """The share of the CPUs that other programs took meanwhile."""
    chosen_rounds: Annotated[int, Field(ge=1)] | None = None
    """The count of rounds, if it was chosen from the warm-up."""
    attribution: InstanceOf[Attribution] | None = Field(default=None, exclude=True)
    """The whole profile of a run. It is too large to store, so `digest` keeps its summary."""
    log: FailureLog | None = Field(default=None, exclude=True)
    """What a failed run printed. It goes to a private file, and never into the store."""

    @property
    def status(self) -> Status:
        return self.failure.status if self.failure else Status.OK


@dataclass(frozen=True)
class RunRecord:
    """One line of the store."""

    configuration: Configuration
    kind: RunKind
    round: int
    time: str
    outcome: Outcome
