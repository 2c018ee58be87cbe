"""Results as pandas DataFrames."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from exitcost.analysis.answers import by_workload
from exitcost.analysis.breakdown import PARTS, breakdown
from exitcost.analysis.rows import Row
from exitcost.manifests.settings import ENCLAVE_SIZE, RPC_THREADS, describe
from exitcost.results.store import stored_records
from exitcost.support.sizes import parse_size

_COUNTS = ("eenter", "eexit", "aex")
_WHOLE_NUMBERS = dict.fromkeys((*_COUNTS, "rpc_threads", "enclave_size"), "Int64")
_RUN_COLUMNS = (
    *("app", "mode", "evidence", "kind", "round", "status", "cause", "wall_s", "cpu_s"),
    *("output_matches", "counts_evidence", "time", "series", "config", "stage"),
    *("binary_sha256", "manifest_sha256"),
)
_SHARED_COLUMNS = ("knobs", "settings", "host", "tools", "profile")
_ROW_COLUMNS = (
    *("app", "mode", "evidence", "basis", "status", "cause", "runs", "rpc_threads", "enclave_size"),
    *("median_s", "slowdown", "startup_s", "work_s", "cpu_s", "output_matches", *_COUNTS),
    *("counts_evidence", "series", "stage"),
)


def _frame(lines: Iterable[dict[str, Any]]) -> pd.DataFrame:
    frame = pd.DataFrame(lines)
    return frame.astype({name: kind for name, kind in _WHOLE_NUMBERS.items() if name in frame})


def load_runs(*folders: str | Path) -> pd.DataFrame:
    """Every raw run, one to a line. Those of `kind` "run" are the timed ones."""

    def lines() -> Iterator[dict[str, Any]]:
        shared: dict[str, dict[str, Any]] = {}
        for record in stored_records(*folders):
            if record["config"] not in shared:
                settings, sgx = record["settings"], record["mode"] == "sgx"
                shared[record["config"]] = {name: record[name] for name in _SHARED_COLUMNS} | {
                    "rpc_threads": settings.get(RPC_THREADS, 0) if sgx else None,
                    "enclave_size": parse_size(settings[ENCLAVE_SIZE]) if sgx else None,
                }
            counts = {name: (record["counts"] or {}).get(name) for name in _COUNTS}
            yield (
                {name: record[name] for name in _RUN_COLUMNS}
                | counts
                | shared[record["config"]]
                | {"metrics": record["metrics"]}
            )

    return _frame(lines())


def rows_frame(rows: Iterable[Row]) -> pd.DataFrame:
    """One line for each configuration, with its breakdown in the columns `part_NAME_s`."""
    lines = []
    for group in by_workload(rows):
        for row in group:
            low, high = row.slowdown_ci or (None, None)
            parts = breakdown(row, group) or {}
            lines.append(
                {name: getattr(row, name) for name in _ROW_COLUMNS}
                | {"slowdown_low": low, "slowdown_high": high}
                | {"knobs": describe(row.knobs), "changed": describe(row.changed)}
                | {f"part_{name}_s": parts.get(name) for name in PARTS}
            )
    return _frame(lines)
