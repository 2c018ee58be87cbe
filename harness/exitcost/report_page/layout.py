"""Fits tables to the page, so that no column is cut off on a screen or on paper."""

from collections.abc import Iterator

from exitcost.reporting.tables import Table

_WIDEST = 110
"""A table of this many letters still fits a sheet of A4. report.css has a rule for each ten."""
_LONG_WORD = 20
"""A longer word may be broken."""


def _column_widths(table: Table) -> Iterator[int]:
    """Yield the letters that each column needs when its cells wrap. A number stays whole."""
    for index, (heading, is_number) in enumerate(table.columns):
        separator = " [" if is_number else " "
        pieces = [piece for line in table.cells for piece in line[index].split(separator)]
        yield 3 + min(_LONG_WORD, max(map(len, [*heading.split(), *pieces]), default=0))


def _with_columns(table: Table, kept: list[int]) -> Table:
    cells = [[line[index] for index in kept] for line in table.cells]
    return Table(table.title, [table.headings[index] for index in kept], cells)


def fitted(table: Table) -> list[tuple[Table, int]]:
    """Halve a table until each part fits, and return each part with its width.

    Every part keeps the first column, which names the row, and the last, which has its evidence.
    """
    width = sum(_column_widths(table))
    if width <= _WIDEST:
        return [(table, max(40, width + -width % 10))]
    first, *middle, last = range(len(table.headings))
    halves = middle[: len(middle) // 2], middle[len(middle) // 2 :]
    return [part for half in halves for part in fitted(_with_columns(table, [first, *half, last]))]
