"""What the report says of a tuning: its gain, what it changed, and the manifest to take away."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from exitcost.analysis.summary import Summary
from exitcost.core.settings import describe, shown
from exitcost.reporting.floor import floor_lines
from exitcost.reporting.tables import Table, ratio, recommendations_table, timed_ratio
from exitcost.results.shared_manifests import SharedManifests
from exitcost.results.tunings import TuningRecord

_MOST_LINES = 80
"""A longer difference is cut. Trimming the trusted files can take out thousands of lines."""


@dataclass(frozen=True)
class TunedResult:
    """`row` is that of the tuned manifest. `manifest` is empty if there is none to offer."""

    gain: str
    row: Summary | None
    limits: list[str]
    """The caveats of the changes that were applied."""
    floor: list[str]
    """A sentence on the floor, and one for each cost in it."""
    trials: Table
    difference: list[str]
    manifest: str


def _gain(tuning: TuningRecord, start: Summary, end: Summary | None) -> str:
    """State the gain on the base of the answer above it, in three figures that agree."""
    applied = [item for item in tuning.recommendations if item.applied]
    before, after = (start.slowdown, end.slowdown) if end else tuning.slowdown
    basis = f"{tuning.basis} on this host"
    if start.predicted and end and end.predicted:
        before, after = start.predicted.slowdown, end.predicted.slowdown
        basis = end.predicted.label
    sentences = []
    if before and after and any(item.gain_in == "run" for item in applied):
        sentences.append(
            f"Tuning took it from {ratio(before)} to {ratio(after)} native time, "
            f"{basis}. That is {ratio(before / after)} as fast."
        )
    if at_startup := [item for item in applied if item.gain_in == "startup"]:
        faster = timed_ratio(at_startup[0].gain, at_startup[0].gain_ci, start.runs)
        if tuning.startup_speedup:
            faster = timed_ratio(tuning.startup_speedup, tuning.startup_speedup_ci, start.runs)
        sentences.append(f"Tuned, it starts {faster} as fast, {tuning.basis} on this host.")
        if at_startup == applied:
            sentences.append("Under load, no safe change beat the noise.")
    if tuning.untried and not sentences:
        return "No safe change was proven within the budget."
    return " ".join(sentences) or "Leave the manifest as it is: no safe change beat the noise."


def _changed_lines(shared: SharedManifests) -> list[str]:
    before, after = (
        [line for line in text.splitlines() if line and not line.startswith("#")] for text in shared
    )
    changed = list(difflib.unified_diff(before, after, n=1, lineterm=""))[3:]
    lines = [" \u2026" if line.startswith("@@") else line for line in changed]
    if len(lines) > _MOST_LINES:
        return [*lines[:_MOST_LINES], f" \u2026 and {len(lines) - _MOST_LINES:,} more lines"]
    return lines


def _changed_settings(tuning: TuningRecord, start: Summary) -> list[str]:
    """Show the stored settings, which are public in every format, where no manifest may be."""
    lines = []
    for item in tuning.recommendations:
        if item.applied:
            for key, value in item.settings.items():
                if key in start.settings:
                    lines.append(f"-{key} = {shown(start.settings[key])}")
                lines.append(f"+{key} = {shown(value)}")
    return lines


def _nearest(rows: Iterable[Summary], slowdown: float | None) -> Summary | None:
    return min(rows, key=lambda row: abs((row.slowdown or 0) - (slowdown or 0)), default=None)


def _tuned_row(tuning: TuningRecord, rows: Sequence[Summary]) -> Summary | None:
    """Find the row with the tuned settings. Trials that were not applied add to those settings."""
    changes = [item.settings for item in tuning.recommendations if item.applied]
    wanted = [pair for settings in (tuning.settings, *changes) for pair in settings.items()]
    # Two changes may set one key, so either of their values will do.
    fitting = [
        row for row in rows if all((key, row.settings.get(key)) in wanted for key, _ in wanted)
    ]
    fewest = min((len(row.changed) for row in fitting), default=0)
    return _nearest((row for row in fitting if len(row.changed) == fewest), tuning.slowdown[1])


def tuned_result(
    tuning: TuningRecord, shared: SharedManifests | None, start: Summary, rows: Sequence[Summary]
) -> TunedResult:
    """Describe a tuning that began at the row `start`, and whose other rows are among `rows`."""
    rows = [row for row in rows if row.basis == start.basis and row.slowdown]
    if not tuning.baseline:  # The earliest releases did not name the starting row.
        start = _nearest(rows, tuning.slowdown[0]) or start
    applied = [item for item in tuning.recommendations if item.applied]
    end = _tuned_row(tuning, rows) if applied else None
    return TunedResult(
        _gain(tuning, start, end),
        end,
        [f"{describe(item.settings)}: {item.caveat}." for item in applied if item.caveat],
        floor_lines(tuning),
        recommendations_table(tuning, start.runs),
        _changed_lines(shared) if shared else _changed_settings(tuning, start),
        shared.tuned if shared else "",
    )
