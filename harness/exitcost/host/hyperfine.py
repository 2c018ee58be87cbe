"""Timing one run with hyperfine 1.15 to 2.0, or else with our own stopwatch.

Users gain by having both. hyperfine needs no compiler, which an SGX server often lacks, and it lets
them check a figure with a tool that they know. The stopwatch serves where hyperfine is missing or
too old, as on Ubuntu 22.04.
"""

import json
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from exitcost.core.usage import Cpu
from exitcost.errors import ExitcostError
from exitcost.host.compiler import compiled, find_compiler
from exitcost.support.files import C_SOURCES
from exitcost.support.portable import portable
from exitcost.support.process import capture

_OLDEST = (1, 15)


@dataclass(frozen=True)
class Timing:
    wall_s: float
    cpu_s: float
    exit_code: int
    user_s: float = field(default=0, compare=False)

    @property
    def cpu(self) -> Cpu:
        return Cpu.of(self.user_s, self.cpu_s - self.user_s)


@dataclass(frozen=True)
class Hyperfine:
    path: str
    version: str

    def command(self, argv: Sequence[str], export: Path) -> list[str]:
        """Return the command that times `argv` once, with no shell, into `export`."""
        options = ["-N", "--runs", "1", "-i", "--style", "none", "--output", "inherit"]
        return [portable(self.path), *options, "--export-json", str(export), "--", shlex.join(argv)]


class Stopwatch(Hyperfine):
    """This runs harness/c/tools/stopwatch, which writes what hyperfine would."""

    def command(self, argv: Sequence[str], export: Path) -> list[str]:
        return [portable(self.path), str(export), *argv]


@cache
def _inspect(path: str) -> Hyperfine | None:
    match = re.match(r"hyperfine ((\d+)\.(\d+)\S*)", capture([path, "--version"]).stdout.decode())
    if not match or (int(match[2]), int(match[3])) < _OLDEST:
        return None
    return Hyperfine(path, match[1])


def find_hyperfine() -> Hyperfine:
    """Return the hyperfine on PATH, or the stopwatch if that is missing or too old."""
    path = shutil.which("hyperfine")
    if path and (found := _inspect(str(Path(path).absolute()))):
        return found
    if not find_compiler():
        raise ExitcostError(
            "Timing needs hyperfine 1.15 or later, or a C compiler. Install either of them."
        )
    program = compiled(C_SOURCES / "tools/stopwatch", "stopwatch")
    return Stopwatch(str(program), "replaced by exitcost's stopwatch")


def parse_export(text: str) -> Timing | None:
    """Read the first run in hyperfine's JSON. Return None if the command never ran."""
    try:
        export = json.loads(text)
        result = export["results"][0]
    except (ValueError, LookupError):
        return None
    schema = export.get("schema_version", 1)
    if schema == 1:
        cpu = result["user"] + result["system"]
        return Timing(result["times"][0], cpu, result["exit_codes"][0], result["user"])
    if schema != 2:
        raise ExitcostError(f"This hyperfine writes JSON schema {schema}. Use one up to 2.0.")
    run = result["measurements"][0]
    wall, user, system = (run[f"time_{name}"]["value"] for name in ("wall_clock", "user", "system"))
    return Timing(wall, user + system, run["exit_code"], user)
