"""The row that sums up the runs of one configuration."""

from collections.abc import Sequence
from statistics import median

from exitcost.core.counts import Counts, Served
from exitcost.core.failure import Failure
from exitcost.core.frozen import FrozenModel
from exitcost.core.profile_summary import ProfileSummary
from exitcost.core.terms import Evidence, Mode, Status
from exitcost.model.costs import Part
from exitcost.model.prediction import Prediction
from exitcost.results.runs import Configuration, EstimateDetails


class Service(FrozenModel):
    """What a server's client reported, round by round.

    A list is empty if the client did not report that figure.
    """

    requests: list[float] = []
    throughputs: list[float] = []
    p50s_s: list[float] = []
    p99s_s: list[float] = []
    errors: int | None = None
    """The most errors in one run."""
    eexits: list[float] = []
    """The exits for one request."""
    paced: bool = False


class PerRequest(FrozenModel):
    """The cost of one request. `added_s` is its time at this throughput, less the native time."""

    eexit: float | None
    added_s: float | None


def middle(values: Sequence[float]) -> float | None:
    """Return the median, or None if there are no values."""
    return median(values) if values else None


def service_of(runs: Sequence[tuple[Served, int | None]]) -> Service:
    """Collect each run's report and its exits. A figure counts only if every run has it."""

    def every(values: Sequence[float | None]) -> list[float]:
        known = [value for value in values if value is not None]
        return known if len(known) == len(values) else []

    reports = [served for served, _ in runs]
    return Service(
        requests=every([served.requests for served in reports]),
        throughputs=every([served.throughput for served in reports]),
        p50s_s=every([served.p50_s for served in reports]),
        p99s_s=every([served.p99_s for served in reports]),
        errors=max((s.errors for s in reports if s.errors is not None), default=None),
        eexits=[n / served.requests for served, n in runs if n is not None and served.requests],
        paced=any(served.paced for served in reports),
    )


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
    """The requests of the run that `counts` come from."""
    time_limited: bool = False
    client_limited: bool = False
    """Whether the client, and not the server, was the limit in most runs."""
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
        counts = f"counts {self.counts_evidence}" if self.counts_evidence else "no counts"
        if self.counts.kinds_evidence:
            counts += f", their kinds {self.counts.kinds_evidence}"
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
        if not self.facts.server:
            return None
        added_s = self.added_s if self.throughput else None
        return PerRequest(eexit=self.eexit_per_request, added_s=added_s)

    @property
    def costs_s(self) -> list[float]:
        """The time in each round: of one request if that is known, or else of the whole run."""
        return [1 / rate for rate in self.service.throughputs if rate] or self.times_s

    @property
    def cost_s(self) -> float | None:
        """The median of `costs_s`."""
        return 1 / self.throughput if self.throughput else self.median_s

    @property
    def busy_cores(self) -> float:
        """The number of cores that a run kept busy on average, and at least 1."""
        return max(1.0, self.cpu_s / self.median_s) if self.cpu_s and self.median_s else 1

    @property
    def work_s(self) -> float | None:
        """The time without start-up, which a server's never includes."""
        if self.facts.server or self.median_s is None:
            return self.median_s
        return None if self.startup_s is None else max(0.0, self.median_s - self.startup_s)
