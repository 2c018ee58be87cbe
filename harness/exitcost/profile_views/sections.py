"""Turns stored profiles into sections of the report."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import JsonValue

from exitcost.core.frozen import Json
from exitcost.core.terms import Evidence
from exitcost.errors import ExitcostError
from exitcost.profile_views.flamegraph import STACKS
from exitcost.reporting.style import shortened
from exitcost.reporting.tables import Table, count, seconds
from exitcost.results.profiles import PICTURE, PROFILE_FORMAT, Owner, ProfileRecord, stored_profiles
from exitcost.support.sizes import MIB
from exitcost.support.text import read_text

_OWNERS = 5
_RANKING = (
    "Each kind is ranked by time, and also has the one with the most exits. The kinds are three "
    "views of the same run, so do not add them together."
)


@dataclass(frozen=True)
class Section:
    """One profile. `stacks` and `picture` hold its flame graph, or nothing if it has none."""

    table: Table
    largest: str
    """A sentence that names the function which takes most time."""
    evidence: Evidence
    stacks: JsonValue
    picture: bytes
    picture_name: str


def _by_time(owners: Sequence[Owner]) -> list[Owner]:
    """Return those that take most time, and always the one that makes the most exits."""
    ranked = sorted(owners, key=lambda owner: -(owner.time_s or 0))
    most_exits = max(ranked, key=lambda owner: owner.eexit or 0, default=None)
    return [each for place, each in enumerate(ranked) if place < _OWNERS or each is most_exits]


def _cells(profile: ProfileRecord) -> Iterator[list[str]]:
    kinds = {
        "process": profile.by_process,
        "file": [owner for owner in profile.by_file if owner.name != "(no system call)"],
        "function": profile.by_function,
    }
    for kind, owners in kinds.items():
        for owner in _by_time(owners):
            yield [shortened(owner.name, 80), kind, seconds(owner.time_s), count(owner.eexit)]


def _stacks(path: Path) -> JsonValue:
    try:
        stacks: Json = json.loads(read_text(path, 64 * MIB))
        return {"notes": [], **stacks} if stacks["stacks"] else None
    except (ValueError, KeyError, TypeError):
        raise ExitcostError(f"{path} is damaged. Delete it, or profile again.") from None


def _section(folder: Path, profile: ProfileRecord, number: int) -> Section:
    stacks, picture, notes = None, b"", [_RANKING]
    if profile.format < PROFILE_FORMAT:
        programs = [o.model_copy(update={"name": o.name.split()[0]}) for o in profile.by_process]
        profile = profile.model_copy(update={"by_process": programs, "by_file": []})
        notes.append(
            "An earlier exitcost made this profile, and did not hide secrets in file names and "
            f"arguments. They and the flame graph are only in its folder, {folder.name}."
        )
    else:
        if (folder / STACKS).is_file():
            stacks = _stacks(folder / STACKS)
        if (folder / PICTURE).is_file():
            picture = (folder / PICTURE).read_bytes()
    largest = ""
    if functions := _by_time(profile.by_function):
        name, time = shortened(functions[0].name, 80), seconds(functions[0].time_s)
        largest = f"The function that takes most time is {name}, with {time}."
    title = f"{profile.workload}: {profile.basis or profile.evidence}"
    table = Table(title, ["name", "kind", "time>", "EEXIT>"], list(_cells(profile)), notes)
    return Section(table, largest, profile.evidence, stacks, picture, f"flamegraph-{number}.svg")


def profile_sections(folders: Sequence[Path]) -> list[Section]:
    stored = enumerate(stored_profiles(*folders), 1)
    return [_section(folder, profile, number) for number, (folder, profile) in stored]
