"""This module tells the scripts that a program ran from inputs that only look like scripts."""

import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from exitcost.manifests.files import is_code
from exitcost.support.elf import is_elf, shebang
from exitcost.tracing.footprint import Footprint


@dataclass(frozen=True)
class Runtime:
    """Describes an interpreter. `program` and `library` are regular expressions for its names."""

    program: str
    library: str | None
    code: str
    """These shell patterns, separated by spaces, match the paths of its code."""
    searches: bool = True
    """This is true if it looks for code by name in folders, where an input could stand in."""

    def takes(self, path: str) -> bool:
        """Return whether the file has a name of this runtime's code."""
        return any(fnmatchcase(path, pattern) for pattern in self.code.split())

    def is_among(self, programs: Iterable[str]) -> bool:
        """Return whether one of these programs is this runtime."""
        return any(re.fullmatch(self.program, os.path.basename(path)) for path in programs)

    def is_embedded_in(self, footprint: Footprint) -> bool:
        """Return whether the program loaded this runtime as a library."""
        names = map(os.path.basename, footprint.read)
        return self.library is not None and any(re.match(self.library, name) for name in names)


PYTHON = Runtime(r"(python|pypy)[\d.]*t?", "libpython", "*.py *.pyc *.pyz *.egg")
NODE = Runtime(
    "node|nodejs|deno|bun", "libnode", "*.js *.cjs *.mjs *.ts */package.json */node_modules/*"
)
_RUNTIMES = (
    PYTHON,
    NODE,
    Runtime("java", "libjvm", "*.class *.jar *.java */META-INF/*"),
    Runtime(r"perl[\d.]*", "libperl", "*.pl *.pm *.pmc"),
    Runtime(r"ruby[\d.]*", "libruby", "*.rb"),
    Runtime(r"php(-fpm)?[\d.]*", "libphp", "*.php"),
    Runtime("R|Rscript", r"libR\.so", "*.R */.Rprofile"),
    Runtime(r"lua(jit)?[\d.-]*", "liblua", "*.lua"),
    Runtime("julia", "libjulia", "*.jl", searches=False),
    Runtime(r"tclsh[\d.]*", "libtcl", "*.tcl", searches=False),
    Runtime("[gmn]?awk", None, "*.awk", searches=False),
    Runtime("(ba|da|k|z)?sh|busybox", None, "*.sh *.bash", searches=False),
)
LIBRARIES = ("*.so", "*.so.*", "*.node")
"""These shell patterns match native libraries."""


def runtimes_of(footprint: Footprint) -> list[Runtime]:
    """Return the interpreters that ran, as programs or as libraries."""
    programs = {*footprint.programs, *map(os.path.realpath, footprint.programs)}
    return [r for r in _RUNTIMES if r.is_among(programs) or r.is_embedded_in(footprint)]


def was_run(path: str, footprint: Footprint, runtimes: Collection[Runtime]) -> bool:
    """Return whether the program used a file as code, as far as the trace shows.

    Python leaves a sign for each file that it loads. Any other script counts as code if its own
    interpreter opened it.
    """
    real, openers = os.path.realpath(path), footprint.opened_by.get(path)
    if path in footprint.programs or {path, real} & footprint.python_code:
        return True
    if not openers:
        return is_code(path)
    if is_elf(path):
        return real in footprint.whole.files and footprint.whole.files[real].maps > 0
    if path.endswith(".py") and len(footprint.python_code) > 1:
        return False
    readers = [r for r in runtimes if r.is_among(openers) or r.is_embedded_in(footprint)]
    if any(runtime.takes(path) for runtime in readers):
        return True
    interpreters = set(map(os.path.basename, shebang(path)))
    return bool(interpreters) and bool(interpreters & openers or set(readers) - {PYTHON})
