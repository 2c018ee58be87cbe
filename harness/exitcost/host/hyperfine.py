"""Timing one run with hyperfine 1.15 to 2.0, or with a stand-in where there is none."""

import json
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from exitcost.core.usage import Cpu
from exitcost.errors import ExitcostError
from exitcost.host.compiler import compiled, find_compiler
from exitcost.support.files import C_SOURCES
from exitcost.support.process import capture

_OLDEST = (1, 15)


@dataclass(frozen=True)
class Timing:
    """One run as hyperfine saw it."""

    wall_s: float
    cpu_s: float
    exit_code: int
    user_s: float = field(default=0, compare=False)

    @property
    def cpu(self) -> Cpu:
        return Cpu.of(self.user_s, self.cpu_s - self.user_s)


@dataclass(frozen=True)
class Hyperfine:
    """An installed hyperfine."""

    path: str
    version: str

    def command(self, argv: Sequence[str], export: Path) -> list[str]:
        """Times `argv` once with no shell; its output goes where hyperfine's own would."""
        options = ["-N", "--runs", "1", "-i", "--style", "none", "--output", "inherit"]
        return [self.path, *options, "--export-json", str(export), "--", shlex.join(argv)]


class Stopwatch(Hyperfine):
    """harness/c/tools/stopwatch, which writes what hyperfine would."""

    def command(self, argv: Sequence[str], export: Path) -> list[str]:
        return [self.path, str(export), *argv]


@cache
def _inspect(path: str) -> Hyperfine | None:
    match = re.match(r"hyperfine ((\d+)\.(\d+)\S*)", capture([path, "--version"]).stdout.decode())
    if not match or (int(match[2]), int(match[3])) < _OLDEST:
        return None
    return Hyperfine(path, match[1])


def find_hyperfine() -> Hyperfine:
    """The hyperfine on PATH, unless it is too old, as Ubuntu 22.04's is."""
    path = shutil.which("hyperfine")
    if path and (found := _inspect(str(Path(path).absolute()))):
        return found
    if not find_compiler():
        raise ExitcostError(
            "Timing needs hyperfine 1.15 or later, or a C compiler. Install either of them."
        )
    program = compiled(C_SOURCES / "tools/stopwatch", "stopwatch")
    return Stopwatch(str(program), "replaced by exitcost's stopwatch")


def _seconds(quantity: dict[str, Any]) -> float:
    return float(quantity["value"])


def parse_export(text: str) -> Timing | None:
    """The first run in hyperfine's JSON; None if it never got to run the command."""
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
    cpu = _seconds(run["time_user"]) + _seconds(run["time_system"])
    return Timing(
        _seconds(run["time_wall_clock"]), cpu, run["exit_code"], _seconds(run["time_user"])
    )
