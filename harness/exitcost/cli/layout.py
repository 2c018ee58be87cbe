"""Fitting prose, commands and tables into the width of a terminal."""

import re
import shutil
import textwrap
from collections.abc import Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from exitcost.reporting.tables import Table

_NARROWEST = 40
_GAP = "  "
_TEXT_COLUMN = 24
"""A column of text is not squeezed below this width, unless all its cells are shorter."""
_NO_BREAK = "\u00a0"
_KEPT_TOGETHER = re.compile(r"`[^`\n]+`|(?<=\dx) \[[^]\n]+\]")
"""A command in backquotes, and a factor's interval."""


def terminal_width() -> int:
    """Return COLUMNS, or else the width of the terminal, or 80 in a pipe."""
    return max(_NARROWEST, shutil.get_terminal_size().columns)


def unbroken(path: object) -> str:
    """Mark a path that may hold spaces, so that `wrapped` keeps it on one line."""
    return str(path).replace(" ", _NO_BREAK)


def printable(text: str) -> str:
    """Replace control characters with spaces, so that a name cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)


def wrapped(text: str, width: int) -> str:
    """Break each line at spaces, and keep its indentation. A word that is too long stays whole."""
    lines = []
    for line in _KEPT_TOGETHER.sub(lambda match: unbroken(match[0]), text).split("\n"):
        indent = " " * (len(line) - len(line.lstrip(" ").removeprefix("- ")))
        lines += textwrap.wrap(
            line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
        ) or [""]
    return printable("\n".join(lines))


def command_lines(words: Sequence[str], width: int) -> list[str]:
    """Lay out words that are quoted already, so that a shell reads the lines as one command."""
    lines = [f"  {words[0]}"]
    for word in words[1:]:
        if len(f"{lines[-1]} {word} \\") <= width:
            lines[-1] += f" {word}"
        else:
            lines[-1] += " \\"
            lines.append(f"    {word}")
    return lines


class _Column:
    """One column of a table, with its heading as the first cell."""

    def __init__(self, cells: list[str], numeric: bool) -> None:
        self.cells, self.numeric = cells, numeric
        self.width = 0  # until `_squeeze` sets it
        heading, *body = cells
        widest = max(map(len, body), default=1)
        if not numeric:
            widest = min(widest, _TEXT_COLUMN)
        self.narrowest = max(1, widest, *map(len, heading.split()))

    def lines(self, row: int) -> list[str]:
        """Return one cell as lines that are no wider than the column."""
        lines = textwrap.wrap(self.cells[row], self.width, break_on_hyphens=False)
        return [line.rjust(self.width) if self.numeric else line for line in lines]


def _total(widths: Sequence[int]) -> int:
    return sum(widths) + len(_GAP) * (len(widths) - 1)


def _blocks(columns: list[_Column], width: int) -> list[list[_Column]]:
    """Split columns that cannot fit side by side. Each block names its rows and their evidence."""
    first, *others = columns
    evidence = [column for column in others if column.cells[0] == "evidence"]
    blocks: list[list[_Column]] = [[]]
    for column in (column for column in others if column not in evidence):
        together = [first, *blocks[-1], column, *evidence]
        if blocks[-1] and _total([each.narrowest for each in together]) > width:
            blocks.append([])
        blocks[-1].append(column)
    return [[first, *block, *evidence] for block in blocks]


def _squeeze(columns: list[_Column], width: int) -> None:
    """Narrow the columns until they fit, first those that have the most room to spare."""
    for column in columns:
        column.width = min(width, max(1, *map(len, column.cells)))
    while _total([column.width for column in columns]) > width:
        roomy = [column for column in columns if column.width > column.narrowest]
        if roomy:
            max(roomy, key=lambda column: column.width - column.narrowest).width -= 1
        else:
            max(columns, key=lambda column: column.width).width -= 1


def table_blocks(table: "Table", width: int) -> list[list[str]]:
    """Lay out a table as one block of rows, or as several if it has too many columns.

    The first text of a block is its heading, and each further one is a row of the table. Long
    cells go on over several lines, and none is cut short.
    """
    columns = [
        _Column([printable(heading), *(printable(row[n]) for row in table.cells)], numeric)
        for n, (heading, numeric) in enumerate(table.columns)
    ]
    drawn = []
    for block in _blocks(columns, width):
        _squeeze(block, width)
        heading, *rows = (_row_text(block, row) for row in range(len(table.cells) + 1))
        rule = "-" * _total([column.width for column in block])
        drawn.append([f"{heading}\n{rule}", *rows])
    return drawn


def _row_text(columns: list[_Column], row: int) -> str:
    lines = []
    for pieces in zip_longest(*(column.lines(row) for column in columns), fillvalue=""):
        padded = (piece.ljust(column.width) for piece, column in zip(pieces, columns, strict=True))
        lines.append(_GAP.join(padded).rstrip())
    return "\n".join(lines)
