"""The copies of a tuning's two manifests that may be shared, which its report shows.

They hold no variable's value and no key, unlike tuned.manifest.template and tuned.diff.
"""

from pathlib import Path
from typing import NamedTuple

from exitcost.results.store import log_folder_name
from exitcost.support.files import replace_file
from exitcost.support.sizes import MIB
from exitcost.support.text import read_text


class SharedManifests(NamedTuple):
    """The templates that a tuning started from and ended with."""

    starting: str
    tuned: str


def _paths(folder: Path, baseline: str) -> list[Path]:
    stem = log_folder_name(baseline)
    return [folder / "manifests" / f"{stem}-{n}.manifest.template" for n in SharedManifests._fields]


def keep_shared_manifests(folder: Path, baseline: str, manifests: SharedManifests) -> None:
    """Store them under the `config` that the tuning started from. Its latest tuning stands."""
    for path, text in zip(_paths(folder, baseline), manifests, strict=True):
        replace_file(path, text)


def stored_shared_manifests(folder: Path, baseline: str) -> SharedManifests | None:
    """Return None for a tuning that stored none, as those of earlier releases did not."""
    paths = _paths(folder, baseline)
    if not all(path.is_file() for path in paths):
        return None
    return SharedManifests(*(read_text(path, 64 * MIB) for path in paths))
