"""What happened in a run, in numbers: as Gramine counted it, and as a native trace shows it."""

from exitcost.core.frozen import FrozenModel
from exitcost.core.terms import Evidence


class Counts(FrozenModel):
    """Events summed over all processes. Gramine gives totals, and the emulator also their kinds."""

    eenter: int | None = None
    eexit: int | None = None
    aex: int | None = None
    sync_signals: int | None = None
    async_signals: int | None = None
    aex_by_cause: dict[str, int] = {}
    ocalls: dict[str, int] = {}
    exitless_calls: int = 0
    pages_added: int | None = None
    pages_measured: int = 0
    pages_evicted: int = 0
    pages_swapped: int = 0
    edmm_added: int = 0
    edmm_changed: int = 0
    processes: int | None = None
    load_time_s: float | None = None
    threads: int = 0
    startup: "Counts | None" = None
    """What a server had counted before its load began."""
    kinds_evidence: Evidence | None = None
    """This is set if the totals are Gramine's own, but kinds and pages come from another run."""

    def scaled(self, factor: float) -> "Counts":
        """Return the counts for a load of `factor` times as many requests."""
        grown: dict[str, object] = {}
        for name, value in self:
            if isinstance(value, dict):
                grown[name] = {kind: round(count * factor) for kind, count in value.items()}
            elif type(value) is int and name not in ("processes", "threads"):
                grown[name] = round(value * factor)
        return self.model_copy(update=grown)


class Facts(FrozenModel):
    """What a native trace shows of the timed part of a run. For a server, that is its load."""

    server: bool = False
    traced: bool = True
    threads: int = 1
    threads_started: int = 0
    processes: int = 0
    """The most processes at once in the whole run, or 0 if that is not known."""
    forks: int = 0
    fork_bytes: int = 0
    memory: int = 0
    reserved: int = 0
    safe_size: int = 0
    """An enclave of this size has room for all that a derived manifest lets the program map."""
    mapped_bytes: int = 0
    peak_bytes: int = 0
    """The sum of each process's peak of mapped memory."""
    syscalls: int = 0
    raw_syscalls: int = 0
    raw_syscalls_from: list[str] = []
    io_calls: int = 0
    io_bytes: int = 0
    pipes: int = 0
    pipe_bytes: int = 0
    opens_again: int = 0
    """This counts the opens for which Gramine maps and unmaps a page of the host's."""
    compiled_bytes: int = 0
    hashed_bytes: int = 0
    hashed_in_threads: int = 0
    """Threads other than a process's first hash this many of `hashed_bytes`, as they read."""
    trusted_reads: int = 0
    hashed_data_bytes: int = 0
    encrypted_bytes: int = 0
    reads_cpu_count: bool = False
    libraries: list[str] = []
    tuning_variables: dict[str, str] = {}
    host_slowness: float = 1.0
    refitted: bool = False
    """Whether these figures go with the second column of prices in model/costs.py."""
    hashing_refitted: bool = False
    """Whether they go with the later price of hashing there."""
    requests: int | None = None
    """The requests that a server completed under the trace, if its client reports them."""
    load_s: float | None = None
    """How long a server's load took under the trace."""

    def for_requests(self, requests: float | None) -> "Facts":
        """Scale the facts to another load, as a client with a time limit does less if traced."""
        if not (requests and self.requests):
            return self
        growing = (n for n, value in self if type(value) is int and n not in _WHOLE_RUN)
        scaled = {name: round(getattr(self, name) * requests / self.requests) for name in growing}
        return self.model_copy(update=scaled)


# These facts do not grow with the number of requests.
_WHOLE_RUN = (
    "threads",
    "threads_started",
    "processes",
    "forks",
    "fork_bytes",
    "memory",
    "reserved",
    "peak_bytes",
)


class Served(FrozenModel):
    """What a server's client reported of one load. A figure that it does not report is None."""

    requests: int | None = None
    throughput: float | None = None
    p50_s: float | None = None
    p99_s: float | None = None
    errors: int | None = None
    paced: bool = False
    """Whether the client sent at a set rate, which its throughput then only repeats."""
