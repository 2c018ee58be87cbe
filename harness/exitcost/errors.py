"""The one kind of error that users see."""

import difflib
from collections.abc import Iterable


class ExitcostError(Exception):
    """Something the user can fix. The message names the cause and the next step."""


def suggestion(word: str, choices: Iterable[str], otherwise: str = "") -> str:
    """A sentence that offers the choice nearest to a misspelt word, or `otherwise`."""
    close = difflib.get_close_matches(word.lower(), list(choices), n=1)
    return f"Did you mean '{close[0]}'?" if close else otherwise
