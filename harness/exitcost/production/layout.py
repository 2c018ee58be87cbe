"""This module gives each file a mount in an enclave that has no allowed files."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from exitcost.errors import ExitcostError
from exitcost.manifests.mounting import innermost, outermost, overlays
from exitcost.support.files import is_within

WORK = "work"
"""The working folder has this name among the encrypted ones."""


class Backing(Enum):
    """Says what the host has behind a mount."""

    HOST = auto()
    INPUT = auto()
    ENCRYPTED = auto()
    TMPFS = auto()


@dataclass(frozen=True)
class Needs:
    """Says what the program does with files, by the paths that it uses."""

    work: str
    code: frozenset[str]
    """These files are trusted or only looked at, and come from where they are installed."""
    checked: frozenset[str]
    """These inputs in the working folder are trusted."""
    secret: frozenset[str]
    """These inputs and results are encrypted."""
    passing: frozenset[str]
    """The program made temporary files in these folders."""
    spare: frozenset[str]
    """The program may make temporary files in these folders on other input."""
    tmpfs: frozenset[str]
    listed: frozenset[str]
    made: frozenset[str]
    """The program makes these folders itself."""
    forks: bool


@dataclass(frozen=True)
class Layout:
    """`mounts` maps the enclave's paths to what is behind them, outer mounts first."""

    mounts: dict[str, Backing]
    names: dict[str, str]
    """Maps each encrypted mount to its name on the host."""
    data: list[str]
    """These folders hold inputs or results."""
    folders: list[str]
    """The program expects to find these folders within encrypted mounts."""

    def area(self, path: str) -> str | None:
        """Return the innermost encrypted mount that holds a path."""
        return innermost(path, self.names)

    def backing(self, path: str) -> Backing:
        """Return what is behind the innermost mount that holds a path."""
        return self.mounts.get(innermost(path, self.mounts) or "", Backing.HOST)

    def takes_input(self, path: str) -> bool:
        """Return whether whoever gives the inputs decides what the enclave finds at this path."""
        return bool(innermost(path, self.data)) and self.backing(path) != Backing.HOST

    @property
    def code_mounts(self) -> list[str]:
        """These mounts show code within the folders of inputs and results."""
        on_host = (path for path, backing in self.mounts.items() if backing == Backing.HOST)
        return [path for path in on_host if innermost(path, self.data)]

    def stored(self, path: str) -> str:
        """Return a path's name within the host's encrypted folder."""
        area = self.area(path)
        assert area
        return os.path.normpath(f"{self.names[area]}/{os.path.relpath(path, area)}")

    def given(self, path: str) -> str:
        """Return a path's name among the inputs or results. Several data folders add a level."""
        area = innermost(path, self.data)
        assert area
        top = self.names.get(area, WORK) if self.data[1:] else "."
        return os.path.normpath(f"{top}/{os.path.relpath(path, area)}")


def _names(areas: Iterable[str], work: str) -> dict[str, str]:
    names: dict[str, str] = {}
    for area in sorted(areas):
        name = stem = re.sub(r"[^a-z0-9]+", "-", os.path.basename(area).lower()).strip("-") or "dir"
        while name in (WORK, *names.values()):
            name = f"{stem}-{len(names) + len(name)}"
        names[area] = WORK if area == work else name
    return names


def lay_out(needs: Needs) -> Layout:
    """Replace each folder that is written to with a mount, and mount its code back on top."""
    work = needs.work

    def found(folder: str) -> str:
        while folder in needs.made:
            folder = os.path.dirname(folder)
        return folder

    def areas_for(folders: Iterable[str]) -> set[str]:
        wanted = {work if is_within(f, work) else f for f in folders}
        return outermost(wanted - {work}) | (wanted & {work})

    holding = {found(os.path.dirname(path)) for path in needs.secret}
    passing = {f for f in map(found, needs.passing) if not innermost(f, needs.tmpfs)}
    data = areas_for(holding | {folder for folder in passing if is_within(folder, work)})
    if "/" in data | passing | {work}:
        raise ExitcostError(
            "The program works or writes in / itself, which cannot be an encrypted mount. Give it "
            "a folder."
        )
    spare = {folder for folder in needs.spare if not innermost(folder, [work, *needs.tmpfs])}
    temporary = {folder for folder in passing | spare if not innermost(folder, data)}
    # Each process has a tmpfs of its own, and all that is in one must fit in the enclave.
    on_disk = bool(data or (needs.forks and passing))
    encrypted = data | (outermost(temporary) if on_disk else set())
    mounts = {work: Backing.INPUT if needs.checked else Backing.HOST}
    mounts |= dict.fromkeys(needs.tmpfs if on_disk else needs.tmpfs | temporary, Backing.TMPFS)
    mounts |= dict.fromkeys(encrypted, Backing.ENCRYPTED)

    def hidden(paths: Iterable[str], backing: Backing) -> list[str]:
        return [p for p in paths if mounts.get(innermost(p, mounts) or "", backing) != backing]

    code = needs.code | {path for path in needs.listed if not innermost(path, [work, *data])}
    own = needs.secret | passing
    on_top = {
        Backing.HOST: overlays(hidden(code, Backing.HOST), mounts, own | needs.checked),
        Backing.INPUT: overlays(hidden(needs.checked, Backing.INPUT), mounts, own | code),
    }
    mounts |= {path: backing for backing, paths in on_top.items() for path in paths}
    expected = holding | passing | set(map(found, needs.listed)) | encrypted
    expected |= {os.path.dirname(path) for path in mounts if path != work}
    return Layout(
        mounts=dict(sorted(mounts.items())),
        names=_names(encrypted, work),
        data=sorted(data | ({work} if needs.checked else set())),
        folders=sorted(
            f for f in expected if mounts.get(innermost(f, mounts) or "") == Backing.ENCRYPTED
        ),
    )
