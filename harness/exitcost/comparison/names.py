"""Pairing the files of two runs, some of whose names are generated."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping

_WORD = re.compile(r"[^\W_]+")
Fingerprints = Mapping[str, Callable[[], str]]
"""For each name, a function whose result is equal for equal contents."""


def pair_names(first: Fingerprints, second: Fingerprints) -> dict[str, str]:
    """The name in `second` for each in `first` that has one.

    Equal names go together; then those with the same steady words, by content and then in order.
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
