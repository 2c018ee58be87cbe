"""Sums a profile by process, file, function and kind of work, as JSON and as tables."""

import os
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from pydantic import JsonValue

from exitcost.analysis.hotspots import WORKS, Hotspot, file_of, function_names, hotspots
from exitcost.core.attribution import PIPE, Attribution, CallSite, Lifetime, Work
from exitcost.core.frozen import Json
from exitcost.reporting.tables import UNKNOWN, Table, count, seconds

_TOP, _TOP_BY_EXITS, _STAGES, _WIDTH = 8, 3, 20, 72
_FIGURES = ("EEXIT>", "share>", "time>", "share>")
_OVERLAP = "Native, enclave and start are each program's own clock, and overlap in a pipeline."
_WAITING = "nothing running: waits, or the client"


class Stage(NamedTuple):
    """The processes with one command line. In a pipeline their times overlap."""

    processes: int | None
    native_s: float | None
    enclave_s: float | None
    start_s: float | None
    pipes_s: float


def _native_twin(command: str, native: Mapping[str, Lifetime]) -> Lifetime | None:
    """Find the same command in the native run, where a script has its interpreter before it."""
    words = shlex.split(command)
    scripts = (
        life for name, life in native.items() if shlex.split(name)[1:][-len(words) :] == words
    )
    return native.get(command) or next(scripts, None)


def _clipped(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _WIDTH else f"{text[: _WIDTH // 2]}…{text[1 - _WIDTH // 2 :]}"


@dataclass(frozen=True)
class ProfileView:
    """One profiled run. Paths within `directory` are shown relative to it."""

    run: Attribution
    basis: str
    native: Mapping[str, Lifetime]
    directory: str

    @cached_property
    def _busy_s(self) -> float:
        return sum(site.time_s for site in self.run.sites)

    @property
    def wall_s(self) -> float:
        """The seconds that count as 100% when shares are computed."""
        return max(self.run.wall_s, self._busy_s)

    @cached_property
    def _lists(self) -> dict[str, list[Hotspot]]:
        keys: dict[str, Callable[[CallSite], str]] = {
            "by_process": lambda site: site.process,
            "by_file": file_of,
            "by_function": function_names(self.run.sites),
            "by_syscall": lambda site: site.syscall or "(no system call)",
            "by_work": lambda site: site.work.value,
        }
        return {name: hotspots(self.run.sites, key) for name, key in keys.items()}

    @cached_property
    def _stages(self) -> dict[str, Stage]:
        piping = (s for s in self.run.sites if s.file == PIPE or s.work == Work.PIPES)
        pipes = {each.name: each.time_s for each in hotspots(piping, lambda site: site.process)}

        def stage(command: str) -> Stage:
            inside, outside = self.run.lifetimes.get(command), _native_twin(command, self.native)
            return Stage(
                inside.processes if inside else None,
                outside.wall_s if outside else None,
                inside.wall_s if inside else None,
                inside.start_s if inside else None,
                pipes.get(command, 0),
            )

        return {each.name: stage(each.name) for each in self._lists["by_process"]}

    def to_json(self) -> Json:
        """Return the keys that docs/profile.md lists."""

        def entry(kind: str, each: Hotspot) -> JsonValue:
            stage = self._stages[each.name]._asdict() if kind == "by_process" else {}
            return each._asdict() | {"share": each.time_s / self.wall_s} | stage

        lists: Json = {k: [entry(k, each) for each in found] for k, found in self._lists.items()}
        return {
            "evidence": self.run.evidence.value,
            "basis": self.basis,
            "time_s": self.wall_s,
            "eexit": self.run.eexit,
            "requests": self.run.requests,
            "notes": list(self.run.notes),
            **lists,
        }

    def _figures(self, each: Hotspot) -> list[str]:
        exits = f"{each.eexit / self.run.eexit:.0%}" if self.run.eexit and each.eexit else UNKNOWN
        share = f"{each.time_s / self.wall_s:.0%}"
        return [count(each.eexit) if each.eexit else UNKNOWN, exits, seconds(each.time_s), share]

    def _table(self, heading: str, lines: Sequence[tuple[str, Hotspot]], *notes: str) -> Table:
        return Table(
            f"By {heading}, {self.basis}",
            [heading, *_FIGURES],
            [[_clipped(name), *self._figures(each)] for name, each in lines],
            notes,
        ).without_empty_columns()

    def _top(self, kind: str, most: int) -> list[Hotspot]:
        """Return the entries that take most time, and always those that make the most exits."""
        found = self._lists[kind]
        leaders = [each for each in found[:_TOP_BY_EXITS] if each.eexit]
        rest = sorted(set(found) - set(leaders), key=lambda each: -each.time_s)
        return sorted(leaders + rest[: most - len(leaders)], key=lambda each: -each.time_s)

    def _work_table(self) -> Table:
        works = [each._replace(name=WORKS[Work(each.name)]) for each in self._lists["by_work"]]
        works.append(Hotspot(_WAITING, 0, self.wall_s - self._busy_s, 0))
        shown = [each for each in works if each.time_s >= self.wall_s / 200]
        shown.sort(key=lambda each: -each.time_s)
        return self._table("kind of work", [(each.name, each._replace(eexit=0)) for each in shown])

    def _stage_table(self) -> Table:
        def line(each: Hotspot) -> list[str]:
            stage, (program, _, rest) = self._stages[each.name], each.name.partition(" ")
            name = f"{os.path.basename(program)} {rest}".strip()
            times = [stage.native_s, stage.enclave_s, stage.start_s, stage.pipes_s or None]
            several = f"{stage.processes} x " if (stage.processes or 1) > 1 else ""
            return [several + _clipped(name), *map(seconds, times), *self._figures(each)]

        notes = []
        if len(self._stages) > 1:
            notes.append(_OVERLAP)
        if len(self._stages) > _STAGES:
            notes.append(f"--json has {len(self._stages) - _STAGES} more.")
        return Table(
            f"By stage, {self.basis}",
            ["stage", "native>", "enclave>", "its start>", "its pipes>", *_FIGURES],
            list(map(line, self._top("by_process", _STAGES))),
            notes,
        ).without_empty_columns()

    def tables(self) -> Iterator[Table]:
        """Yield a table each for the kinds of work, the stages, the files and the functions."""
        yield self._work_table()
        if self.run.lifetimes or len(self._stages) > 1:
            yield self._stage_table()
        named = any(site.file for site in self.run.sites)  # sgx.profile knows no files
        top = self._top("by_file" if named else "by_syscall", _TOP + 1)
        files = [each for each in top if each.name != "(no system call)"]
        inside = f"{os.path.realpath(self.directory)}/"
        kind = "file" if named else "system call"
        yield self._table(kind, [(each.name.removeprefix(inside), each) for each in files])
        yield self.functions()

    def functions(self, *notes: str) -> Table:
        top = self._top("by_function", _TOP)
        return self._table("function", [(each.name, each) for each in top], *notes)
