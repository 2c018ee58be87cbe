"""The provisional figures and the expected time, for someone who waits for a command."""

import sys
import time
from dataclasses import replace

from exitcost.analysis.summary import Summary
from exitcost.cli.console import Terminal
from exitcost.core.terms import Mode
from exitcost.experiments.durations import duration
from exitcost.options import Options, ProvisionalRows
from exitcost.reporting.tables import ratio, title_of

_MOST_ROWS = 4
_WORTH_A_PREDICTION_S, _WORTH_MORE_NEWS_S = 10, 60
_FIRST_LINE_S, _BETWEEN_LINES_S = 5, 20


def _line(row: Summary) -> str:
    if row.cause:
        return f"{row.label}: {row.status}: {row.cause}"
    if ahead := row.predicted:
        return f"{row.label}: {ratio(ahead.slowdown, ahead.range)}, {ahead.label}"
    return f"{row.label}: {ratio(row.slowdown)} native time on this host, {row.basis}"


def _answers(progress: ProvisionalRows) -> list[Summary]:
    """Pick the SGX rows, or else those of gramine-direct. If there are many, pick the fastest."""
    rows = [row for row in progress.rows if row.mode != Mode.NATIVE and (row.slowdown or row.cause)]
    rows = [row for row in rows if row.mode == Mode.SGX] or rows
    if len(rows) <= _MOST_ROWS:
        return rows
    return sorted(rows, key=lambda row: (not row.ok, row.slowdown or 0))[:1]


def provisional_lines(progress: ProvisionalRows) -> list[str]:
    """Return the lines to print: always after the warm-up, and later only if the end is far."""
    done, rounds, left = progress.done, progress.rounds, duration(progress.left_s)
    if done and progress.left_s < (_WORTH_A_PREDICTION_S if done == 1 else _WORTH_MORE_NEWS_S):
        return []
    basis = f"{done} of {rounds} rounds" if done else "the warm-up"
    lines = [f"Provisional, after {basis}: {_line(row)}." for row in _answers(progress)]
    if done:
        return [*lines[:-1], *(f"{last} About {left} left." for last in lines[-1:])]
    counted = "1 round" if rounds == 1 else f"{rounds} rounds"
    return [*lines, f"Timing {title_of(progress.rows[0])} in {counted}, about {left}."]


def with_provisional_lines(options: Options, terminal: Terminal) -> Options:
    """Return options that print the provisional lines on the terminal."""

    def tell(progress: ProvisionalRows) -> None:
        for line in provisional_lines(progress):
            terminal.tell(line)

    return replace(options, provisional=tell)


def with_progress_lines(options: Options, terminal: Terminal) -> Options:
    """Return options that print the progress now and then, where no terminal shows it."""
    if sys.stderr.isatty():
        return options
    due_at = time.monotonic() + _FIRST_LINE_S

    def tell(message: str) -> None:
        nonlocal due_at
        if time.monotonic() >= due_at:
            due_at = time.monotonic() + _BETWEEN_LINES_S
            terminal.tell(message)

    return replace(options, progress=tell)
