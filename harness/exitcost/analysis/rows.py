"""From raw runs to one row for each configuration."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from statistics import median
from typing import Any

from exitcost.analysis.statistics import ratio_interval
from exitcost.manifests.settings import ENCLAVE_SIZE, RPC_THREADS, describe
from exitcost.results.store import Record
from exitcost.support.sizes import parse_size

_COUNTS_KEPT = 101
_SHARED = (
    *("app", "mode", "evidence", "knobs", "changed", "settings", "profile", "facts"),
    *("host", "tools", "series", "config", "stage"),
)


@dataclass
class Row:
    """The runs of one configuration. A value that is not known is None."""

    app: str
    mode: str
    evidence: str
    status: str
    cause: str | None = None
    runs: int = 0
    rpc_threads: int | None = None
    enclave_size: int | None = None
    median_s: float | None = None
    slowdown: float | None = None
    slowdown_ci: tuple[float, float] | None = None
    output_matches: bool | None = None
    eenter: int | None = None
    eexit: int | None = None
    aex: int | None = None
    counts_evidence: str | None = None
    cpu_s: float | None = None
    startup_s: float | None = None
    work_s: float | None = None
    output_varies: list[str] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)
    counts: dict[str, Any] = field(default_factory=dict)
    estimate: dict[str, Any] | None = None
    warnings: list[str] = field(default_factory=list)
    knobs: dict[str, Any] = field(default_factory=dict)
    changed: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    profile: dict[str, Any] | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    host: dict[str, Any] = field(default_factory=dict)
    tools: dict[str, Any] = field(default_factory=dict)
    series: str = ""
    config: str = ""
    stage: str = "main"
    times_s: list[float] = field(default_factory=list, repr=False)
    eexits: list[float] = field(default_factory=list, repr=False)
    startups_s: list[float] = field(default_factory=list, repr=False)

    @property
    def ok(self) -> bool:
        """Whether every run succeeded."""
        return self.status == "ok"

    @property
    def is_failure(self) -> bool:
        """Whether it was tried and went wrong."""
        return self.status in ("failed", "timeout")

    @property
    def basis(self) -> str:
        """What the figures rest on, in words that cannot pass for SGX hardware by mistake."""
        if self.mode != "sgx":
            return "no SGX"
        if self.profile and self.evidence != "measured":
            return f"{self.evidence} ({self.profile['name']})"
        return self.evidence

    @property
    def label(self) -> str:
        """The mode and what was changed."""
        return f"{self.mode} {describe(self.changed)}".strip()

    def to_json(self) -> dict[str, Any]:
        """The row as `--json` prints it."""
        return {item.name: getattr(self, item.name) for item in fields(self) if item.repr}


def _middle(values: list[float]) -> float | None:
    return median(values) if values else None


class _Group:
    """Keeps numbers only, so that memory grows by a few floats for each run."""

    def __init__(self, first: Record) -> None:
        self.first = first
        self.values: dict[str, list[float]] = defaultdict(list)
        self.metrics: dict[str, list[float]] = defaultdict(list)
        self.counted: list[Record] = []
        self.failures: dict[int, Record] = {}
        self.apart: dict[str, Record] = {}
        self.warnings: dict[str, None] = {}
        self.varies: set[str] = set()

    def add(self, record: Record) -> None:
        kind = record["kind"]
        if record["status"] != "ok":
            self.failures[record["round"]] = record
            return
        if kind in ("run", "estimate"):
            self.failures.pop(record["round"], None)  # it was run again, and now it works
        if kind in ("counts", "estimate"):
            self.apart[kind] = record
        elif kind == "startup" and record["wall_s"] is not None:
            self.values["startup_s"].append(record["wall_s"])
        elif kind == "run":
            for name in ("wall_s", "cpu_s", "startup_s"):
                if record[name] is not None:
                    self.values[name].append(record[name])
            for name, value in record["metrics"].items():
                self.metrics[name].append(value)
            if record["counts"] and len(self.counted) < _COUNTS_KEPT:
                self.counted.append(record)
        self.warnings.update(dict.fromkeys(record["warnings"]))
        self.varies.update(record["output_varies"])

    def row(self) -> Row:
        row = Row(status="ok", **{name: self.first[name] for name in _SHARED})
        row.runs, row.warnings = len(self.values["wall_s"]), list(self.warnings)
        if row.mode == "sgx":
            row.rpc_threads = row.settings.get(RPC_THREADS, 0)
            row.enclave_size = parse_size(row.settings[ENCLAVE_SIZE])
        if self.failures:
            failure = next(iter(self.failures.values()))
            row.status, row.cause = failure["status"], failure["cause"]
            row.output_matches = failure["output_matches"]
            return row
        row.times_s, row.output_varies = self.values["wall_s"], sorted(self.varies)
        row.median_s, row.cpu_s = _middle(row.times_s), _middle(self.values["cpu_s"])
        row.startups_s = self.values["startup_s"]
        row.startup_s = _middle(row.startups_s)
        row.metrics = {name: median(values) for name, values in self.metrics.items()}
        row.output_matches = True if row.runs and not self.varies else None
        typical = sorted(self.counted, key=lambda run: run["counts"]["eexit"])[
            len(self.counted) // 2 :
        ]
        if guess := self.apart.get("estimate"):
            row.median_s, row.startup_s, row.estimate = (
                guess["wall_s"],
                guess["startup_s"],
                guess["estimate"],
            )
        if counted := guess or self.apart.get("counts") or next(iter(typical), None):
            row.counts, row.counts_evidence = counted["counts"], counted["counts_evidence"]
            row.eenter, row.eexit, row.aex = (
                row.counts[name] for name in ("eenter", "eexit", "aex")
            )
            row.eexits = [run["counts"]["eexit"] for run in self.counted or [counted]]
        if row.facts["server"]:
            row.work_s = row.median_s
        elif row.median_s is not None and row.startup_s is not None:
            row.work_s = max(0.0, row.median_s - row.startup_s)
        return row


def _compare_with_native(row: Row, native: Row) -> None:
    if not (row.median_s and native.median_s):
        return
    row.slowdown = row.median_s / native.median_s
    if row is native:
        row.slowdown_ci = (1.0, 1.0)
    elif row.estimate:
        low, high = row.estimate["range_s"]
        row.slowdown_ci = (low / native.median_s, high / native.median_s)
    else:
        row.slowdown_ci = ratio_interval(row.times_s, native.times_s)


def summarise(records: Iterable[Record]) -> list[Row]:
    """Runs are pooled only if binary, inputs, manifest, Gramine, profile and host all agree."""
    groups: dict[tuple[str, str], _Group] = {}
    for record in records:
        key = (record["config"], record["stage"])
        if key not in groups:
            groups[key] = _Group(record)
        groups[key].add(record)
    rows = [group.row() for group in groups.values()]
    natives = {(row.series, row.stage): row for row in rows if row.mode == "native"}
    for row in rows:
        if native := natives.get((row.series, row.stage)):
            _compare_with_native(row, native)
    return rows


def pick_rows(records: Iterable[Record], keys: Sequence[tuple[str, ...]]) -> list[Row]:
    """The rows of these configurations and stages, in this order."""
    rows: dict[tuple[str, ...], Row] = {(row.config, row.stage): row for row in summarise(records)}
    return [rows[key] for key in keys]


def siblings(row: Row, rows: Iterable[Row], mode: str) -> list[Row]:
    """The good rows of `mode` that were measured on the same workload and machine."""
    same = (other for other in rows if (other.series, other.stage) == (row.series, row.stage))
    return [other for other in same if other.mode == mode and other.ok]


SEARCH_STAGE = "search"
"""The tuner's short trial runs, which are too few to report."""
CONFIRM_STAGE = "confirm-"
"""Starts the name of each of its confirmations, of which the last one stands."""


def presentable(rows: Iterable[Row]) -> list[Row]:
    """The rows worth showing, with each workload's native, direct and SGX rows together."""
    shown = [row for row in rows if row.stage != SEARCH_STAGE]
    last = {
        (row.series, row.basis): row.stage
        for row in shown
        if row.mode == "sgx" and row.stage.startswith(CONFIRM_STAGE)
    }
    final = {(series, stage) for (series, _), stage in last.items()}
    shown = [
        row
        for row in shown
        if not row.stage.startswith(CONFIRM_STAGE) or (row.series, row.stage) in final
    ]
    groups = {key: n for n, key in enumerate(dict.fromkeys((r.series, r.stage) for r in shown))}

    def order(row: Row) -> tuple[object, ...]:
        mode = ("native", "direct", "sgx").index(row.mode)
        return (
            groups[row.series, row.stage],
            mode,
            row.rpc_threads or 0,
            row.enclave_size or 0,
            row.label,
        )

    return sorted(shown, key=order)
