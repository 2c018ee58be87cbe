"""Picking figures out of what a client printed, without ever quoting it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from exitcost.errors import ExitcostError

# No known client groups digits. A Lua script of wrk or sysbench can turn on a decimal comma.
NUMBER = r"(\d{1,15}(?:[.,]\d{1,15})?)"
_WHOLE_NUMBER = r"(\d{1,15})"
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class UnreadableReport(ExitcostError):
    """The message is shared, so it names a figure in our words and says where the line is."""


class Line(NamedTuple):
    """In `text`, each run of blanks is one space, and there is none at either end."""

    source: str
    number: int
    text: str

    def unreadable(self, key: str, why: str = "it is not in a form that we know") -> Exception:
        """Return the error for a line that should have given the figure called `key`."""
        return UnreadableReport(f"cannot read {key} in line {self.number} of {self.source}: {why}")


def lines_of(source: str, content: bytes) -> list[Line]:
    """Split output into lines. Those that overwrite each other on a terminal share a number."""
    text = _COLOUR.sub("", content.decode("utf-8-sig", errors="replace"))
    return [
        Line(source, number, " ".join(words))
        for number, line in enumerate(text.split("\n"), start=1)
        for part in line.split("\r")
        if (words := part.split())
    ]


def to_float(figure: str) -> float:
    """Convert a match of NUMBER."""
    return float(figure.replace(",", "."))


@dataclass(frozen=True)
class Printed:
    """A client's lines. Every pattern is a regular expression for the start of a line.

    In a `form`, `{}` stands for the figure. A line that starts as the form does, up to the figure,
    must have the whole form, or it is an error. If that start says too little, give a `cue`.
    """

    lines: Sequence[Line]

    @classmethod
    def of(cls, stdout: bytes, stderr: bytes = b"") -> Self:
        """Join both streams, with standard output first."""
        return cls(
            lines_of("the client's standard output", stdout)
            + lines_of("the client's standard error", stderr)
        )

    def _positions(self, pattern: str) -> list[int]:
        starts = re.compile(pattern).match
        return [position for position, line in enumerate(self.lines) if starts(line.text)]

    def matching(self, pattern: str) -> list[Line]:
        """Return the lines that start with `pattern`."""
        return [self.lines[position] for position in self._positions(pattern)]

    def since(self, heading: str) -> "Printed":
        """Drop what precedes the last `heading`, such as the report of a warm-up."""
        return Printed(self.lines[max(self._positions(heading), default=0) :])

    def until(self, heading: str) -> "Printed":
        """Drop the first `heading` and all that follows it."""
        return Printed(self.lines[: min(self._positions(heading), default=None)])

    def _figures(self, key: str, form: str, cue: str | None, figure: str) -> list[str]:
        whole = re.compile(form.replace("{}", figure) + r"(?!\S)", re.ASCII)
        figures = []
        for line in self.matching(cue or form.partition("{}")[0].rstrip() + r"(?!\w)"):
            if not (match := whole.match(line.text)):
                raise line.unreadable(key)
            figures.append(match[1])
        return figures

    def numbers(self, key: str, form: str, cue: str | None = None) -> list[float]:
        """Return the figure of each such line. `key` is our word for it."""
        return [to_float(figure) for figure in self._figures(key, form, cue, NUMBER)]

    def counts(self, key: str, form: str, cue: str | None = None) -> list[int]:
        """Return the figure of each such line, which must be a whole number."""
        return [int(figure) for figure in self._figures(key, form, cue, _WHOLE_NUMBER)]

    def number(self, key: str, form: str, cue: str | None = None) -> float | None:
        """Return the last of `numbers`, if there is one."""
        return next(reversed(self.numbers(key, form, cue)), None)

    def count(self, key: str, form: str, cue: str | None = None) -> int | None:
        """Return the last of `counts`, if there is one."""
        return next(reversed(self.counts(key, form, cue)), None)
