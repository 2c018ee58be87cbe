"""Gives a timed row its breakdown from the profile of a separate run."""

from collections.abc import Mapping, Sequence
from statistics import fmean, median

from exitcost.analysis.summary import Summary
from exitcost.core.attribution import Work
from exitcost.core.usage import Usage
from exitcost.model.costs import Part, Parts

PART_OF_WORK = {
    Work.LIBRARY_OS: Part.LIBRARY_OS,
    Work.HASHING: Part.FILES,
    Work.ENCRYPTION: Part.FILES,
    Work.PIPES: Part.PIPES,
    Work.MANIFEST: Part.MANIFEST,
    Work.STARTUP: Part.STARTUP,
    Work.FORK: Part.FORK,
    Work.TRANSITIONS: Part.TRANSITIONS,
    Work.PAGING: Part.PAGING,
}
_LEAST_KEPT = 0.5
"""Overlap shrinks a command's parts to this share at most. Beyond it, the timings disagree."""


def added_parts(seconds: Mapping[Work, float]) -> Parts:
    """Sum by part the work that a native run does not have at all."""
    parts = dict.fromkeys(Part, 0.0)
    for work, part in PART_OF_WORK.items():
        parts[part] += seconds.get(work, 0)
    return parts


def _typical(runs: Sequence[Usage]) -> Sequence[Usage]:
    """Return the run with the median time, or the two whose times lie around it."""
    by_time = sorted(runs, key=lambda run: run.wall_s / run.requests)
    return by_time[(len(runs) - 1) // 2 : len(runs) // 2 + 1]


def _waits(runs: Sequence[Usage]) -> Parts | None:
    """Return a server's waits for one request in its typical run, if they were measured."""
    typical = _typical(runs)
    measured = [(run.waits, run.requests) for run in typical if run.waits]
    if len(measured) < len(typical):
        return None
    return {
        Part.WAITING: fmean(waits.asleep_s / requests for waits, requests in measured),
        Part.DISPLACED: fmean(waits.displaced_s / requests for waits, requests in measured),
    }


def longer_waits(runs: Sequence[Usage], native_runs: Sequence[Usage]) -> Parts:
    """Return by how much each kind of wait is longer in the enclave than natively."""
    inside, outside = _waits(runs), _waits(native_runs)
    if not (inside and outside):
        return {}
    return {part: max(0, inside[part] - outside[part]) for part in inside}


def with_waits(parts: Parts, waits: Parts) -> Parts:
    """Explain the rest by waits that were measured. What they do not cover stays unexplained."""
    waited_s, rest_s = sum(waits.values()), parts[Part.UNEXPLAINED]
    if not waited_s or rest_s <= 0:
        return parts
    kept = min(1, rest_s / waited_s)  # the enclave's work may have filled a wait of another kind
    explained = {part: seconds * kept for part, seconds in waits.items()}
    return parts | explained | {Part.UNEXPLAINED: max(0.0, rest_s - waited_s)}


def sampled_parts(
    seconds: Mapping[Work, float], cost_s: float, native_s: float, native: Usage
) -> Parts:
    """Turn sampled seconds into parts that add up to `cost_s`. `native` is a typical native run."""
    parts = added_parts(seconds)
    added, room = sum(parts.values()), cost_s - native_s
    if added > room:  # it filled time in which a core or the server was idle natively
        kept = max(room / (added or 1), 0 if native.requests > 1 else _LEAST_KEPT)
        parts = {part: each * kept for part, each in parts.items()}
    else:
        # The program's code and the host's system calls take time natively too.
        each = native_s / max(native.wall_s, native.program.total, 1e-9)
        program = seconds.get(Work.PROGRAM, 0) - native.program.user * each
        host = seconds.get(Work.HOST_CALLS, 0) - native.program.kernel * each
        if (more := min(program + host, room - added)) > 0:
            parts[Part.PROGRAM] = more * max(0, program) / (max(0, program) + max(0, host))
            parts[Part.LIBRARY_OS] += more - parts[Part.PROGRAM]
    parts[Part.NATIVE] = native_s
    parts[Part.UNEXPLAINED] = round(cost_s - sum(parts.values()), 12) or 0.0
    return parts


def with_sampled_parts(
    row: Summary, runs: Sequence[Usage], native: Summary, native_runs: Sequence[Usage]
) -> Summary:
    """Add the breakdown to a row. The profiled run is scaled to the CPU time of the timed ones."""
    found = row.profile_summary
    if not (found and found.cpu_s and row.cpu_s and row.cost_s and native.cost_s and native_runs):
        return row
    scale = row.cpu_s / median(run.requests for run in runs) / found.cpu_s
    seconds = {work: each * scale for work, each in found.seconds.items()}
    parts = sampled_parts(seconds, row.cost_s, native.cost_s, _typical(native_runs)[-1])
    parts = with_waits(parts, longer_waits(runs, native_runs))
    return row.model_copy(update={"sampled": parts, "summary_scale": scale})
