"""Writes a profile's flame graphs: an offline page, an SVG, and folded stacks for other tools.

The page's viewer is our own. speedscope and d3-flame-graph are published on npm, and exitcost
installs with pip alone. The folded files open in either.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import StrEnum, auto
from pathlib import Path
from typing import NamedTuple

from exitcost.core.attribution import Attribution, CallSite, Origin, Work
from exitcost.core.terms import Mode
from exitcost.reporting.markup import render
from exitcost.reporting.tables import seconds
from exitcost.results.profiles import PAGE, PICTURE
from exitcost.support.files import replace_file
from exitcost.support.text import printable

STACKS = "stacks.json"
"""The report draws its flame graph from this file, so that it always has the newest viewer."""
MAX_STACKS = 5000
"""The page holds this many stacks for each measure. The folded files hold them all."""
_WIDTH, _LETTER, _NARROWEST = 880, 6.7, 2
"""The SVG, one letter in it and its narrowest box are this many pixels wide."""
_DEEPEST = 14


class Kind(StrEnum):
    """What a box stands for, which gives its colour."""

    PROCESS = auto()
    PROGRAM = auto()
    RUNTIME = auto()
    CALL = auto()
    GRAMINE = auto()
    WORK = auto()
    MERGED = auto()
    """It stands for all the stacks that the page has no room for."""


_WORK = {Work.LIBRARY_OS: "library OS", Work.HOST_CALLS: "host calls", Work.STARTUP: "start-up"}


class Box(NamedTuple):
    """One level of a stack."""

    name: str
    kind: Kind


Stack = tuple[Box, ...]


class _Placed(NamedTuple):
    box: Box
    depth: int
    start: float
    share: float


def stack_of(site: CallSite) -> Stack:
    """Return the process, its frames, their system call, Gramine's frames and the kind of work."""
    outside = [Box(str(f), Kind(f.origin)) for f in site.frames if f.origin != Origin.GRAMINE]
    inside = [Box(str(f), Kind.GRAMINE) for f in site.frames if f.origin == Origin.GRAMINE]
    if call := " ".join(filter(None, [site.syscall, site.file])):
        outside.append(Box(call, Kind.CALL))
    work = []
    if site.work != Work.PROGRAM:
        work.append(Box(f"[{_WORK.get(site.work, site.work)}]", Kind.WORK))
    boxes = [*outside, *inside, *work] if outside else [*work, *inside]
    return (Box(site.process, Kind.PROCESS), *boxes)


def _summed(
    weights: Iterable[tuple[Stack, int]], reshape: Callable[[Stack], Stack] = tuple
) -> Counter[Stack]:
    total = Counter[Stack]()
    for stack, weight in weights:
        total[reshape(stack)] += weight
    return +total  # The plus drops the stacks whose weight is 0.


def _folded(weights: Mapping[Stack, int], label: str) -> str:
    """Make the label the root of every stack, since the folded format has no other place for it."""
    lines = (
        ";".join(name.replace(";", ",") for name in (label, *(box.name for box in stack)))
        + f" {weight}\n"
        for stack, weight in sorted(weights.items())
    )
    return "".join(lines)


def _largest(weights: Counter[Stack]) -> Counter[Stack]:
    kept, rest = dict(weights.most_common(MAX_STACKS)), Box("[smaller stacks]", Kind.MERGED)
    return _summed(weights.items(), lambda stack: stack if stack in kept else (stack[0], rest))


def _outline(stack: Stack) -> Stack:
    """Shorten a stack for the SVG: drop runtime frames, folders, and the middle of a deep stack."""
    kept = tuple(
        Box(re.sub(" /.*/", " ", name) if kind == Kind.CALL else name, kind)
        for name, kind in stack
        if kind not in (Kind.RUNTIME, Kind.GRAMINE) and name != "_start"
    )
    if len(kept) <= _DEEPEST:
        return kept
    return (*kept[:4], Box("\u2026", Kind.PROGRAM), *kept[5 - _DEEPEST :])


def _placed(weights: Counter[Stack], depth: int, start: float, whole: int) -> Iterator[_Placed]:
    """Lay out the boxes from `depth` down, with the widest on the left."""
    below: dict[Box, Counter[Stack]] = {}
    for stack, weight in weights.items():
        if stack[depth:]:
            below.setdefault(stack[depth], Counter())[stack] = weight
    for box, stacks in sorted(below.items(), key=lambda item: (-item[1].total(), item[0])):
        if (share := stacks.total() / whole) * _WIDTH >= _NARROWEST:
            yield _Placed(box, depth, start, share)
            yield from _placed(stacks, depth + 1, start, whole)
        start += share


def _clipped(name: str, width: float) -> str:
    room = int((width - 5) / _LETTER)
    if len(name) <= room:
        return name
    return f"{name[: room - 1]}\u2026" if room > 3 else ""


def label_of(attribution: Attribution, basis: str | None = None) -> str:
    """Say what a profile rests on, in words that nobody can mistake for SGX hardware."""
    if attribution.mode == Mode.SGX:
        return basis or attribution.evidence
    return f"{'native' if attribution.mode == Mode.NATIVE else 'gramine-direct'}, no SGX"


def write(
    attribution: Attribution, folder: Path, title: str | None = None, basis: str | None = None
) -> Path:
    """Write all the files, and return the page's path. A `basis` is like `emulated (icelake)`."""
    label, sites = printable(label_of(attribution, basis)), attribution.sites
    stacks = [stack_of(site) for site in sites]
    boxes = {box: Box(printable(box.name), box.kind) for box in set[Box]().union(*stacks)}
    stacks = [tuple(map(boxes.__getitem__, stack)) for stack in stacks]
    measures = {
        "time": _summed(zip(stacks, (round(site.time_s * 1e6) for site in sites), strict=True)),
        "exits": _summed(zip(stacks, (site.eexit for site in sites), strict=True)),
    }
    measures = {name: weights for name, weights in measures.items() if weights}
    for name, weights in measures.items():
        replace_file(folder / f"{name}.folded", _folded(weights, label))

    numbers: dict[Box, int] = {}
    shown = {
        name: [
            [weight, *(numbers.setdefault(box, len(numbers)) for box in stack)]
            for stack, weight in _largest(weights).items()
        ]
        for name, weights in measures.items()
    }
    data = {
        "boxes": list(numbers),
        "stacks": shown,
        "show_runtimes": attribution.mode != Mode.SGX,
        "notes": [printable(note) for note in attribution.notes],
    }
    replace_file(folder / STACKS, json.dumps(data, separators=(",", ":")))
    panels = [
        (
            f"Time: {seconds(total / 1e6)}" if name == "time" else f"Exits: {total:,}",
            list(_placed(_summed(weights.items(), _outline), 0, 0, total)),
        )
        for name, weights in measures.items()
        if (total := weights.total())
    ]
    values = {
        "title": printable(title or (sites[0].process if sites else "")),
        "label": label,
        "data": data,
        "panels": panels,
        "width": _WIDTH,
        "clipped": _clipped,
    }
    for name in (PICTURE, PAGE):
        replace_file(folder / name, render(f"profile_views/templates/{name}.j2", values))
    return folder / PAGE
