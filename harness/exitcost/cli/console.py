"""Printing: results on stdout, notes and progress on stderr."""

import json
import os
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Self

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from exitcost.cli.layout import command_lines, printable, table_blocks, terminal_width, wrapped

if TYPE_CHECKING:
    from exitcost.advice.remedies import Advice
    from exitcost.cli.next_step import NextStep
    from exitcost.reporting.tables import Table

_ALARMS = {"WRONG", "FLAKY", "failed", "timeout", "REGRESSION", "BROKE", "missed"}


class Terminal:
    """Prints within the terminal's width. Progress shows only while in a `with` block."""

    def __init__(self) -> None:
        self._out = Console(highlight=False, soft_wrap=True)
        self._err = Console(stderr=True, highlight=False, soft_wrap=True)
        self._status: Live | None = None
        self._noted: set[str] = set()
        self._listed: set[str] = set()

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            # Drawn between runs only: an animation would take CPU time from them.
            self._status = Live(console=self._err, auto_refresh=False, transient=True)
            self._status.start()
        return self

    def __exit__(self, *_error: object) -> None:
        if self._status:
            self._status.stop()
        self._status = None

    def progress(self, message: str) -> None:
        """Say what is happening now, if stderr is a terminal."""
        if self._status:
            spinner = Spinner("dots", Text(printable(message)), style="status.spinner")
            self._status.update(spinner, refresh=True)

    def note(self, message: str) -> None:
        """Warn on stderr, unless the same warning was given before."""
        if message not in self._noted:
            self._noted.add(message)
            self._err.print(Text(wrapped(message, terminal_width())), style="yellow")

    def excerpt(self, run: str, lines: str) -> None:
        """Show what a failed run printed to someone at a terminal, but never to a pipe or to CI."""
        if lines and sys.stderr.isatty() and not os.environ.get("CI"):
            self.note(f"From the run of {run}:\n{textwrap.indent(lines, '  ')}")

    def tell(self, message: str) -> None:
        """Print a line on stderr for someone who waits. It is no part of the result."""
        self._err.print(Text(wrapped(message, terminal_width())))

    def say(self, text: str = "", style: str | None = None) -> None:
        """Print a paragraph of the result."""
        self._out.print(Text(wrapped(text, terminal_width())), style=style)

    def points(self, sentences: Iterable[str], style: str | None = None) -> None:
        """Print a list after an empty line. A table's notes will not repeat its items."""
        if items := list(dict.fromkeys(sentences)):
            self._listed.update(items)
            self.say("".join(f"\n- {item}" for item in items), style)

    def json(self, value: object) -> None:
        """Print the one object that is all of stdout under --json."""
        print(json.dumps(value, indent=2))

    def table(self, table: "Table | None") -> None:
        """Print a table after an empty line, with the rows that went wrong in red."""
        if not (table and table.cells):
            return
        self.say(f"\n{table.title}", "bold")
        for number, (heading, *rows) in enumerate(table_blocks(table, terminal_width())):
            if number:
                self.say()
            self._out.print(Text(heading), style="bold")
            for text, cells in zip(rows, table.cells, strict=True):
                self._out.print(Text(text), style="red" if _ALARMS & set(cells) else None)
        for note in table.notes:
            if note not in self._listed:
                self.say(note)

    def advice(self, items: Sequence["Advice"], *, every: bool) -> None:
        """Print every piece of advice, or only the first and the one that it refers to."""
        if items and not every:
            named = [item for item in items[1:] if f'"{item.title}"' in items[0].action]
            named.sort(key=lambda item: item.saving_s or 0, reverse=True)
            items = [items[0], *named[:1]]
        for item in items:
            self.say(f"\n{item.title}: {item.sign}, {item.evidence}.")
            self.say(f"  {item.action}")

    def next_step(self, step: "NextStep", *, on_stderr: bool = False) -> None:
        """Print the command to run next, in a form that can be pasted."""
        console, width = self._err if on_stderr else self._out, terminal_width()
        console.print(Text(wrapped(f"Next, to {step.purpose}:", width)))
        console.print(Text("\n".join(command_lines(step.words, width))), style="bold")
        if step.remark:
            console.print(Text(wrapped(step.remark, width)))
