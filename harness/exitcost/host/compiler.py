"""Compiling the project's own C helpers on first use."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from exitcost.core.identity import build_key
from exitcost.errors import ExitcostError
from exitcost.support.cache import cached_folder
from exitcost.support.process import check_output
from exitcost.support.roots import on_host

WARNINGS = ("-Wall", "-Wextra")


@on_host()
def find_compiler() -> list[str] | None:
    """Return the C compiler's command, if there is one."""
    for command in (os.environ.get("CC"), "cc", "gcc", "clang"):
        if command and shutil.which(shlex.split(command)[0]):
            return shlex.split(command)
    return None


def macros(header: str) -> dict[str, str]:
    """Return the macros that a system header defines."""
    command = [*(find_compiler() or ["cc"]), "-E", "-dM", "-include", header, "-xc", os.devnull]
    listing = check_output(command, f"Cannot read {header}: {{}}. Install gcc and libc6-dev.")
    return dict(re.findall(r"#define (\w+) (.*)", listing))


@on_host()
def compiled(
    sources: Path,
    name: str,
    flags: Sequence[str] = (),
    also: Sequence[Path] = (),
    libraries: Sequence[str] = (),
) -> Path:
    """Build the C and assembly files of the folders `sources` and `also` into the cache."""
    found = (path for folder in (sources, *also) for path in folder.iterdir())
    files = sorted(path for path in found if path.suffix in {".c", ".h", ".S"})

    def build(folder: Path) -> None:
        compiler = find_compiler()
        if not compiler:
            raise ExitcostError(f"Building {name} needs a C compiler. Install gcc and libc6-dev.")
        options = ["-O2", "-std=gnu11", "-D_GNU_SOURCE", *WARNINGS, *flags]
        units = [str(path) for path in files if path.suffix != ".h"]
        check_output(
            [*compiler, *options, *units, "-o", str(folder / name), *libraries, "-ldl"],
            f"Cannot build {name}: {{}}. Install gcc and libc6-dev, or set CC.",
            env=os.environ | {"TMPDIR": str(folder)},
        )

    return cached_folder("builds", build_key(files, flags), build) / name


def shared_library(
    sources: Path, name: str, flags: Sequence[str] = (), also: Sequence[Path] = ()
) -> Path:
    return compiled(sources, name, ["-shared", "-fPIC", *flags], also)
