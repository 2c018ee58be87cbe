"""Compares a row with its native baseline."""

import math
from collections.abc import Sequence

from exitcost.analysis.statistics import Ratio
from exitcost.analysis.summary import Summary

_UNMOVED = 0.05
_TICK_S = 0.15
"""A client may stop a tick late, as wrk does, which looks at the clock ten times a second."""
_EXIT_S, _TRACED_CALL_S = 5e-6, 20e-6  # the least that each adds
_TOO_FAST = 2 / 3
_TIME_LIMITED = (
    "The client looks time-limited: it takes as long whatever the server does, so there is no "
    "slowdown. Let it print `requests N`, or give it a fixed number of requests."
)
_FASTER = (
    "{} is far faster than native, which Gramine seldom is. Check that it does the same work: "
    "it may have stopped early, or skipped a flush to disk."
)


def looks_time_limited(rows: Sequence[Summary], native: Summary) -> bool:
    """Return whether every mode took the native time, though exits or a trace slow a server."""
    native_s, facts = native.median_s, native.facts
    if native.throughput or native.format == 1 or not (facts.server and native_s):
        return False

    def unmoved(seconds: float | None, added_s: float = math.inf) -> bool:
        allowed_s = max(_UNMOVED * native_s, _TICK_S)
        return abs((seconds or 0) - native_s) < min(allowed_s, added_s / 2)

    timed = [row for row in rows if row.ok and not row.estimate]
    despite_exits = any(unmoved(r.median_s, (r.counts.eexit or 0) * _EXIT_S) for r in timed)
    despite_tracer = unmoved(facts.load_s, facts.syscalls * _TRACED_CALL_S)
    return all(unmoved(row.median_s) for row in timed) and (despite_exits or despite_tracer)


def against(row: Summary, native: Summary | None, time_limited: bool) -> Summary:
    """Return the row with its slowdown, if it can have one."""
    if not (native and row.cost_s and native.cost_s) or native.service.paced:
        return row
    if time_limited:
        warnings = [*row.warnings, _TIME_LIMITED]
        return row.model_copy(update={"time_limited": True, "warnings": warnings})
    if bool(row.throughput) != bool(native.throughput):
        return row
    slowdown, ratio = row.cost_s / native.cost_s, Ratio.of(row.costs_s, native.costs_s)
    interval: tuple[float, ...] | None = (1.0, 1.0)
    if row.estimate:
        native_s = (row.median_s or 0) / slowdown if row.throughput else native.cost_s
        interval = tuple(end / native_s for end in row.estimate.range_s)
    elif row is not native and row.format == 1:
        from exitcost.analysis.unpaired import ratio_interval  # numpy is slow to import

        interval = ratio_interval(row.times_s, native.times_s)
    elif row is not native and ratio:
        slowdown, interval = ratio.value, ratio.interval
    warnings = list(row.warnings)
    if slowdown < _TOO_FAST and max(interval or [0]) < 1:
        warnings.append(_FASTER.format(row.label))
    return row.model_copy(
        update={
            "slowdown": slowdown,
            "slowdown_ci": interval,
            "added_s": row.cost_s - native.cost_s,
            "warnings": warnings,
        }
    )
