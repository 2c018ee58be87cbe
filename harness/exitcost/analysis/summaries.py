"""Turns stored runs into one row for each configuration."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from exitcost.analysis.pooling import Pool, with_prediction
from exitcost.analysis.sampled import with_sampled_parts
from exitcost.analysis.slowdown import against, looks_time_limited
from exitcost.analysis.summary import Summary
from exitcost.core.terms import Mode
from exitcost.results.runs import RunRecord, stage_name
from exitcost.results.store import stores_in
from exitcost.results.tunings import stored_tunings


def summarise(runs: Iterable[RunRecord]) -> list[Summary]:
    """Return the rows. Runs are pooled only if their configuration's `key` agrees."""
    pools: dict[tuple[str, str], Pool] = {}
    for run in runs:
        if (key := run.configuration.key) not in pools:
            pools[key] = Pool(run.configuration)
        pools[key].add(run)
    rows = [pool.summary() for pool in pools.values()]
    natives = {row.baseline_key: row for row in rows if row.mode == Mode.NATIVE}
    groups = defaultdict(list)
    for row in rows:
        groups[row.baseline_key].append(row)
    limited = {key for key, native in natives.items() if looks_time_limited(groups[key], native)}

    def completed(row: Summary) -> Summary:
        native = natives.get(row.baseline_key)
        row = against(row, native, row.baseline_key in limited)
        if not native:
            return row
        own, observed = pools[row.key].observations, pools[native.key].observations
        row = with_sampled_parts(row, [*own.runs.values()], native, [*observed.runs.values()])
        return with_prediction(row, own, observed)

    return list(map(completed, rows))


def pick_rows(runs: Iterable[RunRecord], keys: Sequence[tuple[str, str]]) -> list[Summary]:
    """Return the rows of these configurations and stages, in this order."""
    rows = {row.key: row for row in summarise(runs)}
    return [rows[key] for key in keys]


def siblings(row: Summary, rows: Iterable[Summary], mode: Mode) -> list[Summary]:
    """Return the good rows of `mode` that share a workload and a machine with `row`."""
    same = (other for other in rows if other.baseline_key == row.baseline_key)
    return [other for other in same if other.mode == mode and other.ok]


SEARCH_STAGE = "search"
"""The stage of the tuner's short trials, whose runs are too few to report."""
CONFIRM_STAGE = "confirm-"
"""The stages in which the tuner confirms a gain start with this. Only one is shown."""


def _without_remeasured(rows: Sequence[Summary]) -> list[Summary]:
    """Keep the last attempt at each row, and any earlier native row that is still a baseline."""
    last = Counter[tuple[str, str]]()
    for row in rows:
        last[row.config, row.first_stage] = max(last[row.config, row.first_stage], row.attempt)
    standing = {row.key for row in rows if row.attempt == last[row.config, row.first_stage]}
    baselines = {row.baseline_key for row in rows if row.key in standing}
    return [
        row
        for row in rows
        if row.key in standing or (row.mode == Mode.NATIVE and row.baseline_key in baselines)
    ]


def presentable(rows: Iterable[Summary]) -> list[Summary]:
    """Return the rows worth showing, with each workload's native, direct and SGX rows together."""
    shown = _without_remeasured([row for row in rows if row.first_stage != SEARCH_STAGE])
    last = {
        (row.series, row.basis): row.stage
        for row in shown
        if row.mode == Mode.SGX and row.stage.startswith(CONFIRM_STAGE)
    }
    final = {(series, stage) for (series, _), stage in last.items()}
    shown = [
        row for row in shown if not row.stage.startswith(CONFIRM_STAGE) or row.baseline_key in final
    ]
    groups = {key: n for n, key in enumerate(dict.fromkeys(r.baseline_key for r in shown))}

    def order(row: Summary) -> tuple[object, ...]:
        sizes = row.rpc_threads or 0, row.enclave_size or 0
        return groups[row.baseline_key], list(Mode).index(row.mode), sizes, row.label

    return sorted(shown, key=order)


def _without_unused_proofs(rows: Sequence[Summary], folder: Path) -> list[Summary]:
    """Keep the stage that a tuning rests on. That is not its last one if time ran out there."""
    used = {tuning.baseline: tuning.stage for tuning in stored_tunings(folder)}
    unused = {
        row.baseline_key
        for row in rows
        if row.mode == Mode.SGX
        and row.stage.startswith(CONFIRM_STAGE)
        and (stage := used.get(row.config))
        and stage not in (row.first_stage, SEARCH_STAGE)
    }
    return [row for row in rows if row.baseline_key not in unused]


def load_summaries(*folders: str | Path) -> list[Summary]:
    """Return the presentable rows of these results folders.

    Nothing has shown that the native runs of two folders agree. So where they hold the same
    workload, the later folder counts as a further attempt, and keeps its own baseline.
    """
    rows: list[Summary] = []
    attempts = Counter[tuple[str, str]]()
    for store in stores_in(*folders):
        earlier = attempts.copy()
        for row in _without_unused_proofs(summarise(store.records()), store.folder):
            key = row.series, row.first_stage
            attempt = earlier[key] + row.attempt
            attempts[key] = max(attempts[key], attempt)
            rows.append(row.model_copy(update={"stage": stage_name(row.first_stage, attempt)}))
    return presentable(rows)
