"""Turns stored profiles into sections of the report."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from exitcost.core.terms import Evidence
from exitcost.reporting.style import shortened
from exitcost.reporting.tables import Table, count, seconds
from exitcost.results.profiles import PAGE, PICTURE, PROFILE_FORMAT, ProfileRecord, stored_profiles
from exitcost.support.sizes import MIB
from exitcost.support.text import read_text

_OWNERS = 5


@dataclass(frozen=True)
class Section:
    """One profile. `page` and `picture` hold its flame graph, or nothing if that was removed."""

    table: Table
    evidence: Evidence
    page: str
    picture: bytes
    picture_name: str


def _cells(profile: ProfileRecord) -> Iterator[list[str]]:
    kinds = {
        "process": profile.by_process,
        "file": profile.by_file,
        "function": profile.by_function,
    }
    for kind, owners in kinds.items():
        for owner in owners[:_OWNERS]:
            yield [kind, shortened(owner.name, 80), count(owner.eexit), seconds(owner.time_s)]


def _section(folder: Path, profile: ProfileRecord, number: int) -> Section:
    page, picture, notes = "", b"", []
    if profile.format < PROFILE_FORMAT:
        programs = [o.model_copy(update={"name": o.name.split()[0]}) for o in profile.by_process]
        profile = profile.model_copy(update={"by_process": programs, "by_file": []})
        notes.append(
            "An earlier exitcost made this profile, and did not hide secrets in file names and "
            f"arguments. They and the flame graph are only in its folder, {folder.name}."
        )
    else:
        if (folder / PAGE).is_file():
            page = read_text(folder / PAGE, 64 * MIB)
        if (folder / PICTURE).is_file():
            picture = (folder / PICTURE).read_bytes()
    title = f"{profile.workload}: {profile.basis or profile.evidence}"
    table = Table(title, ["by", "name", "EEXIT>", "time>"], list(_cells(profile)), notes)
    return Section(table, profile.evidence, page, picture, f"flamegraph-{number}.svg")


def profile_sections(folders: Sequence[Path]) -> list[Section]:
    stored = enumerate(stored_profiles(*folders), 1)
    return [_section(folder, profile, number) for number, (folder, profile) in stored]
