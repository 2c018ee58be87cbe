"""The targets that each workload of a results folder was last run with, for its report."""

from collections.abc import Iterable
from pathlib import Path

from exitcost.results.runs import Configuration
from exitcost.support.files import digest, replace_file
from exitcost.support.text import read_text

_NAME = "targets.txt"
_HEADING = "# exitcost targets, one to a line\n"
_OWNER = "# for workload "
UNKNOWN_OWNER = ""
"""Earlier releases did not store whose targets they were."""


def target_owner(row: Configuration) -> str:
    """Name a row's workload, whatever its knobs and settings are."""
    return digest(row.app, row.command)


def keep_targets(folder: Path, targets: list[str], rows: Iterable[Configuration]) -> None:
    """Store the targets of these rows' workload, unless a file of the user's has the name."""
    stored = stored_targets(folder)
    if not targets or ((folder / _NAME).exists() and not stored):
        return
    stored.pop(UNKNOWN_OWNER, None)
    stored |= dict.fromkeys(map(target_owner, rows), targets)
    lines = (line for owner, texts in stored.items() for line in [_OWNER + owner, *texts])
    replace_file(folder / _NAME, _HEADING + "".join(f"{line}\n" for line in lines))


def stored_targets(folder: Path) -> dict[str, list[str]]:
    """Return the targets by their owner, or none if the file is missing or is the user's own."""
    text = read_text(folder / _NAME) if (folder / _NAME).is_file() else ""
    if not text.startswith(_HEADING):
        return {}
    found: dict[str, list[str]] = {}
    owner = UNKNOWN_OWNER
    for line in text.removeprefix(_HEADING).splitlines():
        if line.startswith(_OWNER):
            owner = line.removeprefix(_OWNER)
        elif line.strip():
            found.setdefault(owner, []).append(line)
    return found
