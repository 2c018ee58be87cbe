"""Profiling a native or gramine-direct run with Linux's `perf record`."""

import re
import shutil
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache
from itertools import groupby
from pathlib import Path

import psutil

from exitcost.core.attribution import Attribution, Work
from exitcost.core.terms import Evidence, Mode
from exitcost.execution.command import Launch
from exitcost.execution.polling import polling
from exitcost.host.gramine import Gramine
from exitcost.profiling.sampled_sites import SampleLocation, process_names, programs_of
from exitcost.profiling.stacks.names import Symbols
from exitcost.profiling.stacks.perf_data import Mapped, read_events
from exitcost.profiling.stacks.perf_samples import MappedFile, SampleReader
from exitcost.profiling.stacks.table import totalled
from exitcost.results.runs import Outcome
from exitcost.running.executor import Run
from exitcost.running.program import Program
from exitcost.support.elf import is_elf
from exitcost.support.portable import portable
from exitcost.support.process import Members, capture
from exitcost.support.roots import on_host
from exitcost.support.sizes import PAGE

_SAMPLES, _LOWEST_HZ, _HIGHEST_HZ = 10_000, 19, 997
_PERIODS_A_SLICE = 16
_NO_KERNEL = (
    "No sample is from the kernel. perf shows it only to root, or where "
    "kernel.perf_event_paranoid is 1 or less."
)
_APART = "Gramine has stacks of its own, so its frames lack those of the program that called it."
_ANONYMOUS_CODE = re.compile(rb"^(\w+)-(\w+) r-x. \S+ \S+ \d+ *(?:/dev/zero .deleted.)?$", re.M)


def perf_command(output: Path, frequency: int) -> list[str]:
    """Return the words to put before a command. perf then keeps nothing in ~/.debug."""
    return [
        *(portable("perf"), "record", "--quiet", "--no-buildid", "--no-buildid-cache"),
        *("--event=cpu-clock", f"--freq={frequency}", "--call-graph=dwarf,16384"),
        "--user-callchains",  # a kernel may refuse its own to all but root
        *("--clockid=CLOCK_MONOTONIC", f"--output={output}", "--"),
    ]


@cache
@on_host()
def perf_problem() -> str | None:
    """Return why perf cannot record here and what to do about it, or None if it can."""
    if not shutil.which("perf"):
        return "perf is not installed. Install linux-perf, or on Ubuntu linux-tools-$(uname -r)"
    with tempfile.TemporaryDirectory() as folder:
        argv = [word for word in perf_command(Path(folder, "data"), 99) if word != "--quiet"]
        trial = capture([*argv, "/bin/true"])
    if trial.code == 0:
        return None
    if b"perf_event_paranoid" in trial.stderr:
        return (
            "this machine forbids it. Have kernel.perf_event_paranoid set to 1 with sysctl, "
            "or give a container --cap-add PERFMON"
        )
    if b"perf not found for kernel" in trial.stderr:
        return "perf is not installed for this kernel. Install linux-tools-$(uname -r)"
    return f"perf cannot record here ({trial.last_words}). Check it with `perf record true`"


class CopiedCode:
    """This finds the code of `files` in running processes, by its bytes.

    Gramine copies code into anonymous memory, where perf cannot name it.
    """

    def __init__(self, files: Iterable[str]) -> None:
        self._first_pages: dict[bytes, tuple[str, int]] = {}
        self._found: dict[tuple[int, int], dict[int, tuple[str, int] | None]] = {}
        for path in filter(is_elf, files):
            image = MappedFile(path)
            for start in (s.offset // PAGE * PAGE for s in image.segments if s.is_code):
                page = image.data[start : start + PAGE].ljust(PAGE, b"\0")
                self._first_pages.setdefault(page, (path, start))

    def look(self, process: psutil.Process) -> None:
        """Read the first page of each piece of code that is new in this process."""
        pid = process.pid
        for first, last in _ANONYMOUS_CODE.findall(Path(f"/proc/{pid}/maps").read_bytes()):
            start, end = int(first, 16), int(last, 16)
            by_length = self._found.setdefault((pid, start), {})
            if end - start not in by_length:
                with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
                    memory.seek(start)
                    by_length[end - start] = self._first_pages.get(memory.read(PAGE))

    def identify(self, mapping: Mapped) -> Mapped:
        """A linker maps a whole library before it cuts that to size, so the length may differ."""
        seen = self._found.get((mapping.pid, mapping.start), {})
        found = seen.get(mapping.length) or next((f for f in seen.values() if f), None)
        return mapping._replace(path=found[0], offset=found[1]) if found else mapping


class PerfRun:
    """The runner starts `launch`, then asks for the `attribution`. Native runs lack `gramine`."""

    def __init__(
        self,
        program: Program,
        gramine: Gramine | None,
        commands: Iterable[str],
        launch: Launch,
        folder: Path,
    ) -> None:
        self._program, self._gramine, self._data = program, gramine, folder / "perf.data"
        self._names, self._window = process_names(program, commands), [0, 0]
        own = [*gramine.lib.glob("*.so"), *gramine.runtime.glob("*")] if gramine else []
        files = [*map(str, own), *sorted(programs_of(program)), *sorted(program.footprint.read)]
        self._copies = CopiedCode(files) if gramine else None
        native = program.reference.first.execution
        expected_s = max(native.elapsed_s, native.cpu.total, 0.01) * (2 if gramine else 1)
        self._frequency = min(max(round(_SAMPLES / expected_s), _LOWEST_HZ), _HIGHEST_HZ)
        argv = [*perf_command(self._data, self._frequency), *launch.argv]
        self.launch = replace(launch, argv=argv, watch=self._watching, patience_s=None)

    @contextmanager
    def _watching(self, members: Members) -> Iterator[None]:
        self._window[0] = time.monotonic_ns()
        with polling(self._copies.look, members) if self._copies else nullcontext():
            yield
        self._window[1] = time.monotonic_ns()

    def attribution(self, run: Run, outcome: Outcome) -> Attribution:
        """Return the profile, whose time runs from the first sample to the last."""
        gramine, served = self._gramine, outcome.served
        symbols = Symbols(gramine.libc if gramine else None)
        identify = [self._copies.identify] if self._copies else []
        reader = SampleReader(symbols, programs_of(self._program), *identify)
        first, last = self._window if run.execution.window else (0, time.monotonic_ns())
        timed = (s for s in reader.read(read_events(self._data)) if first <= s[0].time_ns <= last)
        slice_ns = _PERIODS_A_SLICE * 10**9 // self._frequency
        times = defaultdict[SampleLocation, float](float)
        began = ended = samples = 0
        for _, together in groupby(timed, lambda each: each.sample.time_ns // slice_ns):
            worked = Counter[SampleLocation]()
            for sample, process, frames in together:
                work = Work.HOST_CALLS if sample.in_kernel else None
                worked[SampleLocation(process, frames, work)] += sample.period
                began, ended = began or sample.time_ns - sample.period, sample.time_ns
                samples += 1
            for place, period in worked.items():
                times[place] += period / 1e9 * min(1, slice_ns / worked.total())
        notes = [f"From {samples:,} samples of perf, at {self._frequency} a second."]
        if reader.lost:
            notes.append(f"perf lost {reader.lost:,} records, as the machine was busy.")
        if not any(place.work for place in times):
            notes.append(_NO_KERNEL)
        if gramine:
            notes.append(_APART)
        return Attribution(
            Evidence.MEASURED,
            totalled(place.site(self._names, time_s=time_s) for place, time_s in times.items()),
            max((ended - began) / 1e9, sum(times.values())),
            None,
            served.requests if served else None,
            notes=notes,
            mode=Mode.DIRECT if gramine else Mode.NATIVE,
        )
