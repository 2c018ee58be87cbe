"""Reading what Gramine refused a program from its call trace."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from exitcost.diagnosis.suspects import Suspect

_THREAD = re.compile(r"\[P\d+:T\d+")
_OPEN = re.compile(r'---- (open|openat|creat|execve|mkdir)\((?:\S+, )?"(.*?)"(.*)')
_DENIED = re.compile(r"---- (?:return from )?(?:open|openat|creat|execve|mkdir)\(.* = -13$")
_MAP = re.compile(r"---- mmap\(\w+, (0x[0-9a-f]{1,16}), ")
_UNSUPPORTED = re.compile(r"Unsupported system call (\w+)")
_NO_DESCRIPTOR = re.compile(r"---- .*\) = -24$")
_FAULT = re.compile(r"killed by signal (?:4|7|11)$")


@dataclass
class Denials:
    """All that Gramine refused. The program may have done without much of it."""

    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    calls: set[str] = field(default_factory=set)
    mapping: int = 0
    """The length of the last mapping that found no room."""
    descriptors: bool = False
    fault: bool = False
    """Whether any process died of a fault."""
    linker_cache: bool = False
    """Whether the dynamic linker went on to its cache, as LD_LIBRARY_PATH lacked a library."""


@dataclass(frozen=True)
class GramineTrace:
    """What a run with Gramine's call trace showed. `printed` is private, and is never shared."""

    denials: Denials = field(default_factory=Denials)
    suspects: list[Suspect] = field(default_factory=list)
    printed: bytes = field(default=b"", repr=False)


def read_denials(lines: Iterable[str], directory: Path) -> Denials:
    """Read the call trace, since Gramine's warnings give only the base name of a file."""
    denials = Denials()
    opening: dict[str, tuple[str, str]] = {}
    mapping: dict[str, int] = {}
    for line in map(str.rstrip, lines):
        thread = match[0] if (match := _THREAD.search(line)) else ""
        if match := _OPEN.search(line):
            opening[thread] = (os.path.normpath(directory / match[2]), match[1] + match[3])
            denials.linker_cache |= match[2].endswith("/ld.so.cache")
        elif match := _MAP.search(line):
            mapping[thread] = int(match[1], 16)
        elif match := _UNSUPPORTED.search(line):
            denials.calls.add(match[1])
        elif line.endswith("return from mmap(...) = -12"):
            denials.mapping = mapping.get(thread, 0)
        if _DENIED.search(line) and thread in opening:
            path, flags = opening.pop(thread)
            if "/__pycache__/" not in path:
                writes = re.search("^creat|^mkdir|O_(WRONLY|RDWR|CREAT)", flags)
                (denials.written if writes else denials.read).add(path)
        denials.descriptors |= bool(_NO_DESCRIPTOR.search(line))
        denials.fault |= bool(_FAULT.search(line))
    return denials
