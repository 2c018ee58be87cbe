"""Pairing the files of two runs, some of whose names are generated."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping

_WORD = re.compile(r"[^\W_]+")
Fingerprints = Mapping[str, Callable[[], str]]
"""Maps each name to a function whose result is equal for equal contents."""


def pair_names(first: Fingerprints, second: Fingerprints) -> dict[str, str]:
    """Map each name in `first` to its counterpart in `second`, if it has one.

    Equal names are paired first. Names that have the same steady words are then paired by content,
    and the rest in order.
    """
    pairs = {name: name for name in first if name in second}
    sides = [{n: find for n, find in files.items() if n not in pairs} for files in (first, second)]
    words = [{word for name in side for word in _WORD.findall(name)} for side in sides]
    hashes = [{name: find() for name, find in side.items()} for side in sides]
    steady, on_both = words[0] & words[1], set(hashes[0].values()) & set(hashes[1].values())
    groups: dict[tuple[str, ...], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for index, side in enumerate(hashes):
        for _, name in sorted((sha if sha in on_both else "", name) for name, sha in side.items()):
            groups[tuple(w for w in _WORD.findall(name) if w in steady)][index].append(name)
    for ours, theirs in groups.values():
        pairs.update(zip(ours, theirs, strict=False))
    return pairs
