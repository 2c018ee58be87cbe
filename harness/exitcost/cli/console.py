"""Printing: results on stdout, notes and progress on stderr."""

import json
import os
import sys
import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING, Self

from rich import box
from rich.console import Console
from rich.status import Status
from rich.table import Table as RichTable
from rich.text import Text

if TYPE_CHECKING:
    from exitcost.advice.remedies import Advice
    from exitcost.reporting.tables import Table

_ALARMS = {"WRONG", "FLAKY", "failed", "timeout", "REGRESSION", "BROKE", "missed"}
_UNLIMITED = 10_000


def _printable(text: str) -> Text:
    """A program's own words must not steer the terminal."""
    return Text("".join(c if c.isprintable() or c == "\n" else " " for c in text))


class Terminal:
    """Progress shows only on a terminal, while in a `with` block."""

    def __init__(self) -> None:
        self._out = Console(highlight=False, soft_wrap=True)
        self._err = Console(stderr=True, highlight=False, soft_wrap=True)
        self._status: Status | None = None
        self._noted: set[str] = set()

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            # Drawn between runs only: an animation would take CPU time from them.
            self._status = self._err.status("", refresh_per_second=0.01)
            self._status.start()
        return self

    def __exit__(self, *_error: object) -> None:
        if self._status:
            self._status.stop()
        self._status = None

    def progress(self, message: str) -> None:
        """Say what is happening now."""
        if self._status:
            self._status.update(_printable(message), spinner="dots")

    def note(self, message: str) -> None:
        """Say something once."""
        if message not in self._noted:
            self._noted.add(message)
            self._err.print(_printable(message), style="yellow")

    def excerpt(self, run: str, lines: str) -> None:
        """Show what a failed run printed to someone at a terminal, but never to a pipe or to CI."""
        if lines and sys.stderr.isatty() and not os.environ.get("CI"):
            self.note(f"From the run of {run}:\n{textwrap.indent(lines, '  ')}")

    def tell(self, message: str) -> None:
        """A line for someone who waits, which is no part of the result."""
        self._err.print(_printable(message))

    def say(self, text: str = "", style: str | None = None) -> None:
        """A line of the result."""
        self._out.print(_printable(text), style=style)

    def json(self, value: object) -> None:
        """The whole of stdout under --json."""
        print(json.dumps(value, indent=2))

    def table(self, table: "Table | None") -> None:
        """Cells wrap on a narrow terminal, and are never cut short."""
        if not table:
            return
        drawn = RichTable(
            box=box.SIMPLE_HEAD,
            show_edge=False,
            pad_edge=False,
            padding=(0, 0, 0, 1),
            header_style="bold",
        )
        for heading, right in table.columns:
            drawn.add_column(Text(heading), justify="right" if right else "left", overflow="fold")
        for line in table.cells:
            drawn.add_row(*map(_printable, line), style="red" if _ALARMS & set(line) else None)
        self.say(table.title, "bold")
        if sys.stdout.isatty():
            self._out.print(drawn, soft_wrap=False)
        else:
            for pieces in Console(width=_UNLIMITED).render_lines(drawn, pad=False):
                self.say("".join(piece.text for piece in pieces).rstrip())
        for note in table.notes:
            self.say(note)
        self.say()

    def advice(self, items: Iterable["Advice"]) -> None:
        """Each piece with the sign that called for it."""
        for item in items:
            self.say(f"{item.title}: {item.sign}, {item.evidence}.", "bold")
            self.say(f"  {item.action}")
