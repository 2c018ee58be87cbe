"""Finds, for each row of one set of results, the row of another set that it continues."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher

from exitcost.analysis.summary import Summary
from exitcost.support.files import digest

Pair = tuple[Summary | None, Summary | None]
"""The old row and the new one. A row that has no partner is paired with None."""

_WHAT_MUST_AGREE = (
    ("config", "stage"),
    ("command", "knobs", "changed", "basis", "stage", "workload", "host"),
    ("command", "knobs", "changed", "basis", "stage"),
    ("command", "knobs", "changed", "basis"),
    ("command", "knobs", "changed"),
)
"""What two rows must share beside the app and the mode, from the surest rule to the loosest."""
_WHAT_AN_ONLY_ROW_KEEPS = (("command", "knobs"), ("command",))
"""A changed setting can be compared, but not a point of a sweep with some other point."""


def current_rows(rows: Sequence[Summary]) -> tuple[list[Summary], list[Summary]]:
    """Split the rows into those that stand, and those of a workload's earlier versions."""
    newest = {(r.workload, r.host.id): r.series for r in sorted(rows, key=lambda r: r.last_run)}
    standing, outdated = {}, []
    for row in sorted(rows, key=lambda row: row.attempt):
        if row.workload and row.series != newest[row.workload, row.host.id]:
            outdated.append(row)
        else:
            standing[row.config, row.first_stage] = row
    return list(standing.values()), outdated


def _alike(first: str, second: str) -> bool:
    """Return whether most of the words of two commands are the same."""
    before, after = (re.split(r"[\s/]+", command) for command in (first, second))
    return SequenceMatcher(a=before, b=after).ratio() > 0.5


def _commands(rows: Sequence[Summary], app: str) -> set[str]:
    return {row.command for row in rows if row.app == app}


def _edited_commands(old: Sequence[Summary], new: Sequence[Summary]) -> dict[tuple[str, str], str]:
    """Map each app and command that only the old side has to the command that it became."""
    edited = {}
    for app in {row.app for row in old}:
        before, after = _commands(old, app), _commands(new, app)
        only_one = len(before) == len(after) == 1
        similar = [
            (gone, come)
            for gone in before - after
            for come in after - before
            if only_one or _alike(gone, come)
        ]
        for gone, come in similar:
            if len([pair for pair in similar if pair[0] == gone or pair[1] == come]) == 1:
                edited[app, gone] = come
    return edited


def _grouped(
    rows: Sequence[Summary], names: Sequence[str], edited: Mapping[tuple[str, str], str]
) -> dict[str, list[Summary]]:
    groups = defaultdict(list)
    for row in rows:
        traits = {
            "config": row.config,
            "stage": row.first_stage,
            "command": edited.get((row.app, row.command), row.command),
            "workload": row.workload,
            "host": row.host.id,
            "knobs": row.knobs,
            "changed": dict(row.changed),
            "basis": row.basis,
        }
        groups[digest(row.app, row.mode, [traits[name] for name in names])].append(row)
    return groups


def _sure_pairs(
    old: Sequence[Summary],
    new: Sequence[Summary],
    names: Sequence[str],
    edited: Mapping[tuple[str, str], str],
) -> Iterator[tuple[Summary, Summary]]:
    """Yield the pairs that agree in these traits, where that leaves no choice."""
    before, after = _grouped(old, names, edited), _grouped(new, names, {})
    for key in before.keys() & after.keys():
        if len(before[key]) == len(after[key]) == 1:
            yield before[key][0], after[key][0]


def pair_rows(old: Sequence[Summary], new: Sequence[Summary]) -> list[Pair]:
    """Pair the rows. Every row of both sides is in exactly one pair."""
    edited, partners = _edited_commands(old, new), dict[tuple[str, str], Summary]()
    free_old, free_new = ({row.key: row for row in rows} for rows in (old, new))
    for names in (*_WHAT_MUST_AGREE, *_WHAT_AN_ONLY_ROW_KEEPS):
        if names in _WHAT_MUST_AGREE:
            pairs = _sure_pairs([*free_old.values()], [*free_new.values()], names, edited)
        else:
            pairs = _sure_pairs(old, new, names, edited)
        for first, second in pairs:
            if first.key in free_old and second.key in free_new:
                partners[second.key] = free_old.pop(first.key)
                del free_new[second.key]
    absent = [(row, None) for row in free_old.values()]
    return [*((partners.get(row.key), row) for row in new), *absent]
