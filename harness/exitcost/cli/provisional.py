"""What someone who waits for a command is told."""

from dataclasses import replace

from exitcost.analysis.summary import Summary
from exitcost.cli.console import Terminal
from exitcost.core.terms import Mode
from exitcost.experiments.durations import duration
from exitcost.options import Options, ProvisionalRows
from exitcost.reporting.tables import ratio, title_of

_MOST_ROWS = 4
_WORTH_A_PREDICTION_S, _WORTH_MORE_NEWS_S = 10, 60


def _line(row: Summary) -> str:
    if row.cause:
        return f"{row.label}: {row.status}: {row.cause}"
    if ahead := row.predicted:
        return f"{row.label}: {ratio(ahead.slowdown, ahead.range)}, {ahead.label}"
    return f"{row.label}: {ratio(row.slowdown)} native time on this host, {row.basis}"


def _answers(outlook: ProvisionalRows) -> list[Summary]:
    """Those in SGX, or else under gramine-direct. Of many, the fastest."""
    rows = [row for row in outlook.rows if row.mode != Mode.NATIVE and (row.slowdown or row.cause)]
    rows = [row for row in rows if row.mode == Mode.SGX] or rows
    if len(rows) <= _MOST_ROWS:
        return rows
    return sorted(rows, key=lambda row: (not row.ok, row.slowdown or 0))[:1]


def outlook_lines(outlook: ProvisionalRows) -> list[str]:
    """After the warm-up always, and later only if the end is still far."""
    done, rounds, left = outlook.done, outlook.rounds, duration(outlook.left_s)
    if done and outlook.left_s < (_WORTH_A_PREDICTION_S if done == 1 else _WORTH_MORE_NEWS_S):
        return []
    basis = f"{done} of {rounds} rounds" if done else "the warm-up"
    lines = [f"Provisional, after {basis}: {_line(row)}." for row in _answers(outlook)]
    if done:
        return [*lines[:-1], *(f"{last} About {left} left." for last in lines[-1:])]
    counted = f"{rounds} round{'s' * (rounds != 1)}"
    return [*lines, f"Timing {title_of(outlook.rows[0])} in {counted}, about {left}."]


def with_outlook(options: Options, terminal: Terminal) -> Options:
    """The options, with all this going to the terminal."""

    def tell(outlook: ProvisionalRows) -> None:
        for line in outlook_lines(outlook):
            terminal.tell(line)

    return replace(options, provisional=tell)
