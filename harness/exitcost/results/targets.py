"""The targets that a results folder was last run with, for its report."""

from pathlib import Path

from exitcost.support.files import replace_file
from exitcost.support.text import read_text

_NAME = "targets.txt"
_HEADING = "# exitcost targets, one to a line\n"


def keep_targets(folder: Path, targets: list[str]) -> None:
    """Store the targets, unless a file of the user's already has that name."""
    if targets and (not (folder / _NAME).exists() or stored_targets(folder)):
        replace_file(folder / _NAME, _HEADING + "".join(f"{text}\n" for text in targets))


def stored_targets(folder: Path) -> list[str]:
    """Return the stored targets, or none if the file is missing or is the user's own."""
    text = read_text(folder / _NAME) if (folder / _NAME).is_file() else ""
    return text.removeprefix(_HEADING).splitlines() if text.startswith(_HEADING) else []
