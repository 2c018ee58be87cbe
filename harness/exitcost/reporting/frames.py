"""Results as pandas DataFrames."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd

from exitcost.advice.answers import by_workload
from exitcost.analysis.breakdown import PARTS, breakdown
from exitcost.analysis.summary import Summary
from exitcost.core.counts import Served
from exitcost.core.settings import describe
from exitcost.reporting.rows import Row
from exitcost.results.store import stored_records

_COUNTS = ("eenter", "eexit", "aex")
_WHOLE_NUMBERS = dict.fromkeys((*_COUNTS, "rpc_threads", "enclave_size"), "Int64")
_OUTCOME_COLUMNS = {"wall_s", "cpu_s", "output_matches", "counts_evidence", "metrics"}
_SHARED_COLUMNS = (
    *("series", "config", "stage", "knobs", "settings", "host", "tools", "profile"),
    *("rpc_threads", "enclave_size"),
)
_ROW_COLUMNS = (
    *("app", "mode", "evidence", "basis", "status", "cause", "runs", "rpc_threads", "enclave_size"),
    *("median_s", "slowdown", "startup_s", "work_s", "cpu_s", "output_matches", *_COUNTS),
    *("counts_evidence", "series", "stage", "throughput", "p50_s", "p99_s", "errors"),
)


def _frame(lines: Iterable[dict[str, object]]) -> pd.DataFrame:
    frame = pd.DataFrame(lines)
    return frame.astype({name: kind for name, kind in _WHOLE_NUMBERS.items() if name in frame})


def load_runs(*folders: str | Path) -> pd.DataFrame:
    """Return every raw run, one to a line. Those of `kind` "run" are the timed ones."""

    def lines() -> Iterator[dict[str, object]]:
        shared: dict[tuple[str, str], dict[str, object]] = {}
        for run in stored_records(*folders):
            known, outcome = run.configuration, run.outcome
            if known.key not in shared:
                row = Row.of(Summary(**dict(known)))
                shared[known.key] = {name: getattr(row, name) for name in _SHARED_COLUMNS}
            yield {
                "app": known.app,
                "mode": known.mode.value,
                "evidence": known.evidence.value,
                "kind": run.kind.value,
                "round": run.round,
                "status": outcome.status.value,
                "cause": outcome.failure.cause if outcome.failure else None,
                **outcome.model_dump(mode="json", include=_OUTCOME_COLUMNS),
                "time": run.time,
                "binary_sha256": known.binary_sha256,
                "manifest_sha256": known.manifest_sha256,
                **{name: getattr(outcome.counts, name, None) for name in _COUNTS},
                **{name: getattr(outcome.served, name, None) for name in Served.model_fields},
                **shared[known.key],
            }

    return _frame(lines())


def _predicted(row: Summary) -> dict[str, object]:
    ahead = row.predicted
    values = (ahead.machine, ahead.slowdown, *ahead.range) if ahead else (None,) * 4
    names = (f"predicted_{name}" for name in ("machine", "slowdown", "low", "high"))
    return dict(zip(names, values, strict=True))


def rows_frame(rows: Iterable[Summary]) -> pd.DataFrame:
    """Return one line for each configuration, with its breakdown in the columns `part_NAME_s`."""
    lines = []
    for group in by_workload(rows):
        for row in group:
            low, high = row.slowdown_ci or (None, None)
            parts, plain = breakdown(row, group) or {}, Row.of(row)
            lines.append(
                {name: getattr(plain, name) for name in _ROW_COLUMNS}
                | {"slowdown_low": low, "slowdown_high": high}
                | _predicted(row)
                | {"eexit_per_request": row.eexit_per_request}
                | {"knobs": describe(row.knobs), "changed": describe(row.changed)}
                | {"parts_basis": row.parts_basis}
                | {f"part_{name}_s": parts.get(name) for name in PARTS}
            )
    return _frame(lines)
