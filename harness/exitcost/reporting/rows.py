"""The public form of a summary, which `--json` prints and the Python functions return."""

from collections.abc import Sequence
from dataclasses import asdict
from types import SimpleNamespace
from typing import Any, Self

from exitcost.advice.answers import by_workload
from exitcost.advice.rules import advise
from exitcost.analysis.breakdown import breakdown
from exitcost.analysis.summary import Summary

# Users rely on these names, which docs/results.md explains. To publish another field or property
# of Summary, add its name here.
_JSON_KEYS = (
    *("app", "mode", "evidence", "status", "cause", "runs", "rpc_threads", "enclave_size"),
    *("median_s", "slowdown", "slowdown_ci", "output_matches", "eenter", "eexit", "aex"),
    *("counts_evidence", "cpu_s", "startup_s", "work_s", "output_varies", "metrics", "counts"),
    *("estimate", "warnings", "knobs", "changed", "settings", "profile", "facts", "host", "tools"),
    *("series", "config", "stage", "wrong_runs", "flaky", "throughput", "p50_s", "p99_s"),
    *("errors", "per_request", "predicted", "rehearsed"),
)
_PYTHON_ONLY = ("times_s", "eexits", "startups_s", "ok", "is_failure", "basis", "label")


class Row(SimpleNamespace):
    """The runs of one configuration, in plain values. A value that is not known is None.

    Each key of a row in `--json` is an attribute. So are `ok`, `is_failure`, `basis` and `label`,
    and the figures of the single runs: `times_s`, `eexits` and `startups_s`.
    """

    @classmethod
    def of(cls, summary: Summary) -> Self:
        """Copy the public fields and properties of a summary."""
        plain = summary.model_dump(mode="json") | {
            "status": summary.status.value,
            "slowdown_ci": summary.slowdown_ci,
            "eenter": summary.counts.eenter,
            "eexit": summary.counts.eexit,
            "aex": summary.counts.aex,
            "counts": summary.counts.to_json(),
            "profile": summary.profile.numbers() if summary.profile else None,
            "per_request": summary.per_request.to_json() if summary.per_request else None,
        }
        names = (*_JSON_KEYS, *_PYTHON_ONLY)
        return cls(**{n: plain[n] if n in plain else getattr(summary, n) for n in names})

    def to_json(self) -> dict[str, Any]:
        """Return the row as `--json` prints it."""
        return {key: getattr(self, key) for key in _JSON_KEYS}


def rows_json(rows: Sequence[Summary]) -> list[dict[str, object]]:
    """Return the rows as `--json` prints them, each with its breakdown and its advice."""
    return [
        Row.of(row).to_json()
        | {"breakdown_basis": row.parts_basis}
        | {"breakdown": breakdown(row, group), "advice": list(map(asdict, advise(row, group)))}
        for group in by_workload(rows)
        for row in group
    ]
