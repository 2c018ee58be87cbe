"""Reads what `exitcost profile` stored in the folders under profiles/."""

from collections.abc import Iterator
from pathlib import Path

from exitcost.core.frozen import FrozenModel
from exitcost.core.terms import Evidence
from exitcost.errors import ExitcostError
from exitcost.support.sizes import MIB
from exitcost.support.text import read_text

PROFILES, DOCUMENT, PAGE, PICTURE = "profiles", "profile.json", "flamegraph.html", "flamegraph.svg"
PROFILE_FORMAT = 2


class Owner(FrozenModel):
    """A process, file or function, with what it causes."""

    name: str
    eexit: int | None = None
    time_s: float | None = None


class ProfileRecord(FrozenModel):
    """The part of profile.json that a report shows. Each list has the largest first."""

    format: int = 1
    """The names of files and the arguments in format 1 may hold a secret."""
    workload: str
    evidence: Evidence
    basis: str | None = None
    by_process: list[Owner]
    by_file: list[Owner]
    by_function: list[Owner]


def stored_profiles(*folders: Path) -> Iterator[tuple[Path, ProfileRecord]]:
    """Yield each profile with its folder, from these results folders or those within them."""
    for folder in folders:
        folder = folder.parent if folder.is_file() else folder
        pattern = f"{PROFILES}/*/{DOCUMENT}"
        for path in sorted([*folder.glob(pattern), *folder.glob(f"*/{pattern}")]):
            try:
                yield path.parent, ProfileRecord.model_validate_json(read_text(path, 256 * MIB))
            except ValueError:
                raise ExitcostError(
                    f"{path} is not a profile that this exitcost can read. "
                    "Move its folder away, or run `exitcost profile` again."
                ) from None
