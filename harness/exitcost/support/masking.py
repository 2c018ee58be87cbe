"""Replacing the values of variables by their names."""

import re
from collections.abc import Mapping

_SHORT = 4
"""A shorter value is replaced only as a whole word, or `12` would spoil `line 123`."""


class Mask:
    """A mask replaces the exact values of these variables in a text. It guesses nothing."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._names: dict[str, str] = {}
        for name, value in variables.items():
            # An excerpt may hold only one line of a value that has several.
            for piece in (value, *map(str.strip, value.splitlines())):
                # One character hides nothing, and a mask in its place would mislead.
                if len(piece) > 1 and piece.strip(" \t\r\n./"):
                    self._names.setdefault(piece, name)
        longest_first = sorted(self._names, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(_pattern, longest_first)) or "(?!)")

    def _name(self, match: re.Match[str]) -> str:
        name = self._names[match[0]]
        if re.match(r"\w", match.string[match.end() : match.end() + 1]):
            return f"${{{name}}}"
        return f"${name}"

    def __call__(self, text: str) -> str:
        """Return the text with `$NAME` in place of each value."""
        return self._pattern.sub(self._name, text)


def _pattern(value: str) -> str:
    if len(value) >= _SHORT:
        return re.escape(value)
    return rf"(?<![^\W_]){re.escape(value)}(?![^\W_])"
