"""Mending a derived manifest from how it failed."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from exitcost.host.machine import memory_bytes
from exitcost.manifests.settings import (
    ENCLAVE_SIZE,
    EXINFO,
    MAX_THREADS,
    MOCKED_CALLS,
    STACK,
    Settings,
)
from exitcost.running.diagnose import Failure
from exitcost.running.fit import Fit
from exitcost.support.sizes import MIB, format_size, parse_size

HOST_STACK = 8 * MIB
# posix_spawn, as make uses it, sets the ids to what they already are, and stops if it cannot.
_RESET_IDS = ("setresuid", "setresgid")
_OPEN = re.compile(r'(\[P\d+:T\d+).*---- (?:open|openat|creat|execve|mkdir)\((?:\S+, )?"(.*?)"(.*)')
_DENIED = re.compile(
    r"(\[P\d+:T\d+).*---- (?:return from )?(?:open|openat|creat|execve)\(.* = -13$"
)
_UNSUPPORTED = re.compile(r"Unsupported system call (\w+)")


@dataclass
class Denials:
    """What Gramine's trace log says that it refused."""

    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    calls: set[str] = field(default_factory=set)


def read_denials(lines: Iterable[str], directory: Path) -> Denials:
    """Gramine's warnings give only a file's base name, so the paths come from its call trace."""
    denials, opening = Denials(), {}
    for line in lines:
        if match := _OPEN.search(line):
            opening[match[1]] = (os.path.normpath(directory / match[2]), match[3])
        if (match := _DENIED.search(line.rstrip())) and match[1] in opening:
            path, flags = opening.pop(match[1])
            if "/__pycache__/" not in path:
                (
                    denials.written if re.search("O_(WRONLY|RDWR|CREAT)", flags) else denials.read
                ).add(path)
        if match := _UNSUPPORTED.search(line):
            denials.calls.add(match[1])
    return denials


def repaired(
    fit: Fit,
    failure: Failure,
    settings: Settings,
    pinned: Iterable[str],
    in_enclave: bool,
    denials: Callable[[], Denials],
) -> Fit | None:
    """The next fit to try, or None if we are out of ideas. `pinned` keys are the user's."""

    def changed(key: str, value: object) -> Fit | None:
        if key in pinned or settings.get(key) == value:
            return None
        return fit.model_copy(update={"settings": fit.settings | {key: value}})

    size = parse_size(settings[ENCLAVE_SIZE])
    larger = changed(ENCLAVE_SIZE, format_size(2 * size)) if 4 * size <= memory_bytes() else None
    if failure.kind == "memory" and in_enclave:
        return larger
    if failure.kind == "threads":
        return changed(MAX_THREADS, min(2 * settings[MAX_THREADS], 4096))
    if failure.kind == "exinfo":
        return changed(EXINFO, True)
    if failure.kind not in ("denied", "exit", "output", "crash", "unsupported"):
        return None
    refused = denials()
    read = set(filter(os.path.isfile, refused.read)) - fit.read
    folders = {os.path.dirname(path) for path in refused.written} - fit.folders
    if refused.calls & set(_RESET_IDS) and MOCKED_CALLS not in settings:
        return changed(MOCKED_CALLS, [{"name": name, "return": 0} for name in _RESET_IDS])
    if read or folders:
        return fit.model_copy(update={"read": fit.read | read, "folders": fit.folders | folders})
    if failure.kind == "output":
        return None
    # A program that is refused memory or stack seldom says so in words that we know.
    return changed(STACK, format_size(HOST_STACK)) or (larger if in_enclave else None)
