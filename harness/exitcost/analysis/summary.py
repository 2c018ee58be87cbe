"""The row of one configuration."""

from exitcost.analysis.services import PerRequest, Service, middle
from exitcost.core.counts import Counts
from exitcost.core.failure import Failure
from exitcost.core.profile_summary import ProfileSummary
from exitcost.core.terms import Evidence, Mode, Status
from exitcost.model.costs import Part
from exitcost.model.prediction import Prediction
from exitcost.results.runs import Configuration, EstimateDetails


class Summary(Configuration):
    """The runs of one configuration. A value that is not known is None."""

    failure: Failure | None = None
    runs: int = 0
    wrong_runs: int = 0
    last_run: str = ""
    """When its latest run ended."""
    median_s: float | None = None
    slowdown: float | None = None
    slowdown_ci: tuple[float, float] | None = None
    output_matches: bool | None = None
    output_varies: list[str] = []
    counts: Counts = Counts()
    counts_evidence: Evidence | None = None
    cpu_s: float | None = None
    startup_s: float | None = None
    metrics: dict[str, float] = {}
    estimate: EstimateDetails | None = None
    profile_summary: ProfileSummary | None = None
    summary_scale: float | None = None
    """Converts the seconds of `profile_summary` to those of a timed run, or of one request."""
    sampled: dict[Part, float] | None = None
    """The breakdown, where a recorded run gives it."""
    predicted: Prediction | None = None
    warnings: list[str] = []
    times_s: list[float] = []
    eexits: list[float] = []
    startups_s: list[float] = []
    service: Service = Service()
    counted_requests: int | None = None
    """Those of the run that `counts` are from."""
    time_limited: bool = False
    added_s: float | None = None
    """`cost_s` less the native one."""

    @property
    def status(self) -> Status:
        return self.failure.status if self.failure else Status.OK

    @property
    def cause(self) -> str | None:
        return self.failure.cause if self.failure else None

    @property
    def ok(self) -> bool:
        """Whether every run succeeded."""
        return not self.failure

    @property
    def flaky(self) -> bool:
        """Whether its output was wrong in some runs, and right in others."""
        return bool(self.wrong_runs and self.runs)

    @property
    def is_failure(self) -> bool:
        """Whether it was tried and went wrong."""
        return self.status in (Status.FAILED, Status.TIMEOUT)

    @property
    def parts_basis(self) -> str:
        """What a breakdown and advice rest on. Hardware gives the time, but not its parts."""
        if not (self.as_on_hardware and self.profile and self.ok):
            return self.basis
        kinds = self.counts.kinds_evidence
        counts = f"counts {self.counts_evidence}" if self.counts_evidence else "no counts"
        counts += f", their kinds {kinds}" * bool(kinds)
        return f"time {self.basis}; {counts}; prices assumed from {self.profile.name}"

    @property
    def rpc_threads(self) -> int | None:
        return self.settings.rpc_threads if self.mode == Mode.SGX else None

    @property
    def enclave_size(self) -> int | None:
        return self.settings.enclave_size if self.mode == Mode.SGX else None

    @property
    def throughput(self) -> float | None:
        return middle(self.service.throughputs)

    @property
    def p50_s(self) -> float | None:
        return middle(self.service.p50s_s)

    @property
    def p99_s(self) -> float | None:
        return middle(self.service.p99s_s)

    @property
    def errors(self) -> int | None:
        return self.service.errors

    @property
    def eexit_per_request(self) -> float | None:
        return middle(self.service.eexits)

    @property
    def per_request(self) -> PerRequest | None:
        """For a server."""
        added_s = self.added_s if self.throughput else None
        return (
            PerRequest(eexit=self.eexit_per_request, added_s=added_s) if self.facts.server else None
        )

    @property
    def costs_s(self) -> list[float]:
        """What is compared, round by round: the time of one request if known, or else of a run."""
        return [1 / rate for rate in self.service.throughputs if rate] or self.times_s

    @property
    def cost_s(self) -> float | None:
        """The typical one of `costs_s`."""
        return 1 / self.throughput if self.throughput else self.median_s

    @property
    def work_s(self) -> float | None:
        """The time without start-up, which a server's never includes."""
        if self.facts.server or self.median_s is None:
            return self.median_s
        return None if self.startup_s is None else max(0.0, self.median_s - self.startup_s)
