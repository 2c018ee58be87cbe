"""Predictions for several machines, side by side."""

from collections.abc import Sequence

from exitcost.analysis.breakdown import PREDICTED_PARTS, largest_cost
from exitcost.analysis.summary import Summary
from exitcost.core.settings import describe
from exitcost.core.terms import Mode
from exitcost.reporting.tables import UNKNOWN, Table, ratio, seconds, significant, title_of
from exitcost.support.sizes import format_size


def machine_lines(rows: Sequence[Summary]) -> list[str]:
    """Describe each host that ran these rows, with its tools, in one line."""
    described = (
        f"{row.host.cpu}, {row.host.cores} cores, {row.host.memory_gib} GiB, Linux "
        f"{row.host.kernel}; "
        + ", ".join(f"{name} {version}" for name, version in row.tools if isinstance(version, str))
        for row in [row for row in rows if row.mode == Mode.SGX] or rows
    )
    return list(dict.fromkeys(described))


def _size(row: Summary) -> str:
    if not (row.predicted and row.profile and row.profile.sizes):
        return UNKNOWN
    name = row.predicted.smallest_size
    return f"{name} ({format_size(row.profile.sizes[name])} EPC)" if name else "none holds it"


def _line(row: Summary) -> list[str]:
    assert row.profile
    names, ahead = [row.profile.name, describe(row.changed)], row.predicted
    if not ahead:
        return [*names, UNKNOWN if row.ok else row.status, *[UNKNOWN] * 5]
    return [
        *names,
        ratio(ahead.slowdown, ahead.range),
        UNKNOWN if row.throughput else seconds(ahead.time_s),
        significant(1 / ahead.time_s) if row.throughput else UNKNOWN,
        PREDICTED_PARTS[largest_cost(ahead.parts)],
        _size(row),
        f"predicted from {ahead.basis}",
    ]


def machines_table(rows: Sequence[Summary]) -> Table | None:
    """Tabulate the predictions for one workload, if there is a choice of machines or sizes."""
    profiles = {row.profile.name: row.profile for row in rows if row.profile}
    choice = len(profiles) > 1 or any(profile.sizes for profile in profiles.values())
    if not (choice and any(row.predicted for row in rows)):
        return None
    headings = ["machine", "settings", "slowdown [range]>", "time>", "requests/s>", "largest cost"]
    return Table(
        f"Machines for {title_of(rows[0])}",
        [*headings, "smallest size by EPC", "evidence"],
        [_line(row) for row in rows if row.profile],
    ).without_empty_columns()
