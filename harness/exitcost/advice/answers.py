"""Picks the row that answers for each workload: how much slower, why, and what to change."""

from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass

from exitcost.advice.remedies import Advice
from exitcost.advice.rules import advise
from exitcost.analysis.breakdown import breakdown
from exitcost.analysis.summaries import presentable
from exitcost.analysis.summary import Summary
from exitcost.core.settings import Storage
from exitcost.core.terms import Mode, Status
from exitcost.model.costs import Parts


@dataclass(frozen=True)
class Answer:
    """The answer for one workload.

    `row` is the SGX row with the fewest changes among `rows`, or the first that failed if none ran.
    """

    row: Summary
    rows: list[Summary]
    parts: Parts | None
    advice: list[Advice]


def by_workload(rows: Iterable[Summary]) -> list[list[Summary]]:
    """Return the presentable rows, in groups that share a native baseline."""
    groups = defaultdict(list)
    for row in presentable(rows):
        groups[row.baseline_key].append(row)
    return list(groups.values())


def by_basis(rows: Iterable[Summary]) -> list[list[Summary]]:
    """Return the SGX rows, in groups that share a workload and rest on the same evidence."""
    groups = defaultdict(list)
    for row in presentable(rows):
        if row.mode == Mode.SGX and row.status != Status.SKIPPED:
            groups[row.series, row.stage, row.basis].append(row)
    return list(groups.values())


def answers(rows: Iterable[Summary], asked: Container[str | None] = ()) -> list[Answer]:
    """Return one answer for each workload and kind of evidence.

    `asked` holds the `config` of each row that a tuning started from. Those rows are preferred.
    """

    def alteration(pair: tuple[Summary, list[Summary]]) -> tuple[int, ...]:
        row = pair[0]
        weaker = bool(row.rpc_threads), row.changed.storage == Storage.ALLOWED
        return row.config not in asked, not row.ok, *weaker, len(row.changed)

    candidates = defaultdict(list)
    for group in by_workload(rows):
        for row in group:
            if row.mode == Mode.SGX and row.status != Status.SKIPPED:
                candidates[row.series, row.basis].append((row, group))
    chosen = (min(pairs, key=alteration) for pairs in candidates.values())
    return [Answer(row, group, breakdown(row, group), advise(row, group)) for row, group in chosen]
