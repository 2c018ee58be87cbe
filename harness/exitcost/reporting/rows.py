"""Rows as users get them, from Python and from `--json`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

from exitcost.advice.answers import by_workload
from exitcost.advice.rules import advise
from exitcost.analysis.breakdown import breakdown
from exitcost.analysis.summary import Summary
from exitcost.core.settings import describe


@dataclass
class Row:
    """The runs of one configuration, in plain values. A value that is not known is None."""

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
    wrong_runs: int = 0
    flaky: bool = False
    throughput: float | None = None
    p50_s: float | None = None
    p99_s: float | None = None
    errors: int | None = None
    per_request: dict[str, float | None] | None = None
    predicted: dict[str, Any] | None = None
    rehearsed: bool = False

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
            return f"{self.evidence} ({self.profile['name']}{', rehearsal' * self.rehearsed})"
        return self.evidence

    @property
    def label(self) -> str:
        """The mode and what was changed."""
        return f"{self.mode} {describe(self.changed)}".strip()

    def to_json(self) -> dict[str, Any]:
        """The row as `--json` prints it."""
        return {item.name: getattr(self, item.name) for item in fields(self) if item.repr}

    @classmethod
    def of(cls, summary: Summary) -> Self:
        """The public form of a summary."""
        derived = (
            "cause",
            "rpc_threads",
            "enclave_size",
            "work_s",
            "slowdown_ci",
            "flaky",
            "throughput",
            "p50_s",
            "p99_s",
            "errors",
        )
        values: dict[str, Any] = summary.model_dump(mode="json") | {
            **{name: getattr(summary, name) for name in derived},
            "per_request": summary.per_request and summary.per_request.to_json(),
            "status": summary.status.value,
            "counts": summary.counts.to_json(),
            "profile": summary.profile and summary.profile.numbers(),
            **{name: getattr(summary.counts, name) for name in ("eenter", "eexit", "aex")},
        }
        return cls(**{item.name: values[item.name] for item in fields(cls)})


def rows_json(rows: Sequence[Summary]) -> list[dict[str, object]]:
    """With the breakdown and the advice of each."""
    return [
        Row.of(row).to_json()
        | {"breakdown_basis": row.parts_basis}
        | {"breakdown": breakdown(row, group), "advice": list(map(asdict, advise(row, group)))}
        for group in by_workload(rows)
        for row in group
    ]
