"""The move that has a helper check large files, in place of Gramine."""

import os
from collections.abc import Iterator

from exitcost.analysis.summary import Summary
from exitcost.core import settings as keys
from exitcost.core.settings import Value
from exitcost.manifests import fast_load
from exitcost.model.costs import Part, Parts
from exitcost.support.sizes import KIB, MIB
from exitcost.tuning.move import WORTH_TRYING, Move, Subject

_SMALLEST_FILE, _LEAST_IN_ALL = 256 * KIB, 4 * MIB
_MOST_FILES = 48


def _large_files(row: Summary, subject: Subject) -> dict[str, int]:
    """Return the sizes of the largest files that the helper can serve, the largest first."""
    footprint, checked = subject.footprint, subject.protection.trusted
    if row.settings.encrypts:  # The encrypted mounts of a user's manifest are theirs to fill.
        checked |= subject.protection.encrypted
    names = {os.path.realpath(path): path for path in sorted(footprint.read)}
    sizes = {
        path: size
        for real, path in names.items()
        if real in checked and os.path.isfile(real)
        if (size := os.path.getsize(real)) >= _SMALLEST_FILE
        if not fast_load.why_unfit(path, footprint)
    }
    return {path: sizes[path] for path in sorted(sizes, key=lambda p: -sizes[p])[:_MOST_FILES]}


def load_moves(row: Summary, share: Parts, subject: Subject) -> Iterator[Move]:
    """Yield the move for large inputs and libraries. `share` has the parts of the run's time."""
    if not subject.can_fast_load or keys.FAST_LOAD in row.settings:
        return
    sizes = _large_files(row, subject)
    total = sum(sizes.values())
    # A server's shares are those of its load phase, while it loads these files as it starts.
    if total < _LEAST_IN_ALL or (share[Part.FILES] < WORTH_TRYING and not row.facts.server):
        return
    names = [subject.short(path) for path in sizes]
    setting: dict[str, Value] = {keys.FAST_LOAD: list(names)}
    timed = subject.footprint.timed.files
    yield Move(
        "fast_load",
        setting | subject.room_for(sum(map(fast_load.index_bytes, sizes)), row.settings),
        f"Gramine checks {total // MIB} MB of large files slowly, above all {names[0]}",
        caveat="loads a small library that checks them with the CPU's SHA instructions",
        at_start=not any(os.path.realpath(path) in timed for path in sizes),
        saves={Part.FILES: 0.8},
    )
