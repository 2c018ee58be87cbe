"""Unwinding the stacks of perf samples, with harness/c/tools/samples/samples.c."""

import ctypes
import mmap
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from exitcost.core.attribution import Frame, Origin
from exitcost.profiling.stacks.binary import FileSegment, loaded_segments
from exitcost.profiling.stacks.names import GENERATED, VDSO, Symbols
from exitcost.profiling.stacks.perf_data import (
    RBP,
    RIP,
    RSP,
    Event,
    Executed,
    Forked,
    Lost,
    Mapped,
    Sample,
)
from exitcost.profiling.stacks.table import stack_walker
from exitcost.support.sizes import PAGE

_DEEPEST = 128
Region = tuple[int, int, int]
"""A region has a start and a size in the process, and the address of our copy of it, or 0."""


class MappedFile:
    """An image maps a program or library for the unwinder. Any other file has no segments."""

    def __init__(self, path: str) -> None:
        self.segments: list[FileSegment] = []
        try:
            with open(path, "rb") as stream:
                self.data = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY)
                found = loaded_segments(ELFFile(stream))
                self.segments = [s for s in found if 0 < s.size <= len(self.data) - s.offset]
        except (OSError, ValueError, ELFError):
            pass

    def regions(self, code: Mapped) -> Iterator[Region]:
        """Yield where each segment lies in a process, given where its code is mapped."""
        for own in self.segments:
            if own.is_code and -PAGE < code.offset - own.offset < own.size:
                bias = code.start - code.offset + own.offset - own.address
                ours = ctypes.addressof(ctypes.c_char.from_buffer(self.data))
                yield from ((bias + s.address, s.size, ours + s.offset) for s in self.segments)


@cache
def _unwinder() -> ctypes.CDLL:
    word, pointer = ctypes.c_uint64, ctypes.c_void_p
    library = ctypes.CDLL(str(stack_walker("samples", "libexitcost-samples.so")))
    library.use_regions.argtypes = [pointer, word]
    library.unwind_sample.argtypes = [word, word, word, ctypes.c_char_p, word, pointer, word]
    return library


@dataclass(eq=False)
class Process:
    """`program` is the file that it ran last, where that is known."""

    program: str | None = None
    mappings: list[Mapped] = field(default_factory=list)
    frames: dict[int, Frame] = field(default_factory=dict)
    regions: "ctypes.Array[ctypes.c_uint64] | None" = None


class Stacked(NamedTuple):
    """`frames` go from the outermost in."""

    sample: Sample
    process: Process
    frames: tuple[Frame, ...]


class SampleReader:
    """`programs` are the paths that a process may run, by their real paths.

    `identify` gives a mapping of anonymous memory the file that was copied there, if any.
    """

    def __init__(
        self,
        symbols: Symbols,
        programs: Mapping[str, str],
        identify: Callable[[Mapped], Mapped] = lambda mapping: mapping,
    ) -> None:
        self._symbols, self._programs, self._identify = symbols, programs, identify
        self._image, self.processes = cache(MappedFile), dict[int, Process]()
        self._functions = (ctypes.c_uint64 * _DEEPEST)()
        self._current: object = None
        self.lost = 0

    def _on_mapping(self, process: Process, mapping: Mapped) -> None:
        mapping = mapping if mapping.path else self._identify(mapping)
        end = mapping.start + mapping.length
        kept = (m for m in process.mappings if m.start < mapping.start or m.start + m.length > end)
        process.mappings, process.frames, process.regions = [*kept, mapping], {}, None
        if mapping.path in self._programs:
            process.program = mapping.path

    def _use(self, process: Process) -> None:
        if process.regions is None:
            words: list[int] = []
            for code in process.mappings:
                whole = self._image(code.path).regions(code) if code.path else ()
                for region in [(code.start, code.length, 0), *whole]:
                    words += region
            process.regions = (ctypes.c_uint64 * len(words))(*words)
        if process.regions is not self._current:
            self._current = process.regions
            _unwinder().use_regions(process.regions, len(process.regions) // 3)

    def _frame(self, process: Process, address: int) -> Frame:
        within = (m for m in reversed(process.mappings) if 0 <= address - m.start < m.length)
        if not (code := next(within, None)) or not code.path:
            return GENERATED
        if code.path == "[vdso]":
            return VDSO
        path = self._programs.get(code.path, code.path)
        return self._symbols.frame(path, address - code.start + code.offset)

    def _frames(self, process: Process, sample: Sample) -> tuple[Frame, ...]:
        self._use(process)
        registers = (sample.registers.get(number, 0) for number in (RIP, RSP, RBP))
        count = _unwinder().unwind_sample(
            *registers, sample.stack, len(sample.stack), self._functions, _DEEPEST
        )
        frames: list[Frame] = []
        for address in self._functions[:count]:
            if address not in process.frames:
                process.frames[address] = self._frame(process, address)
            frame = process.frames[address]
            if frames and frames[-1].origin == Origin.GRAMINE != frame.origin:
                break  # the program's stack is another one, which the sample does not hold
            if frame != GENERATED or frames[-1:] != [GENERATED]:
                frames.append(frame)
        return tuple(reversed(frames))

    def read(self, events: Iterable[Event]) -> Iterator[Stacked]:
        """Yield each sample's stack. A process's program is final only at the end."""
        for event in events:
            if isinstance(event, Lost):
                self.lost += event.records
                continue
            process = self.processes.setdefault(event.pid, Process())
            if isinstance(event, Sample):
                yield Stacked(event, process, self._frames(process, event))
            elif isinstance(event, Mapped):
                self._on_mapping(process, event)
            elif isinstance(event, Executed):
                process.mappings, process.frames, process.regions = [], {}, None
            elif isinstance(event, Forked) and (parent := self.processes.get(event.parent)):
                self.processes[event.pid] = Process(parent.program, parent.mappings)
