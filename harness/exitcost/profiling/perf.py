"""A native or gramine-direct run under `perf record`."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from exitcost.core.attribution import Attribution, Work
from exitcost.core.terms import Evidence, Mode
from exitcost.execution.command import Launch
from exitcost.execution.polling import polling
from exitcost.host.gramine import Gramine
from exitcost.host.perf import perf_command
from exitcost.profiling.copied_code import CopiedCode
from exitcost.profiling.sampled_sites import SampleLocation, process_names, programs_of, sites_of
from exitcost.profiling.stacks.names import Symbols
from exitcost.profiling.stacks.perf_data import read_events
from exitcost.profiling.stacks.perf_samples import SampleReader
from exitcost.results.runs import Outcome
from exitcost.running.executor import Run
from exitcost.running.program import Program
from exitcost.support.process import Members

_SAMPLES, _LOWEST_HZ, _HIGHEST_HZ = 10_000, 19, 997
_PERIODS_A_SLICE = 16
_NO_KERNEL = (
    "No sample is from the kernel. perf shows it only to root, or where "
    "kernel.perf_event_paranoid is 1 or less."
)
_APART = "Gramine has stacks of its own, so its frames lack those of the program that called it."


class PerfRun:
    """Start `launch`, and then read the `attribution`. `gramine` is None for a native run."""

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
        """Of a run that went well. Its time is from the first sample to the last."""
        gramine, served = self._gramine, outcome.served
        symbols = Symbols(str(gramine.runtime / "libc.so.6") if gramine else None)
        identify = [self._copies.identify] if self._copies else []
        reader = SampleReader(symbols, programs_of(self._program), *identify)
        first, last = self._window if run.execution.window else (0, time.monotonic_ns())
        timed = (s for s in reader.read(read_events(self._data)) if first <= s[0].time_ns <= last)
        slice_ns, times = (
            _PERIODS_A_SLICE * 10**9 // self._frequency,
            defaultdict[SampleLocation, float](float),
        )
        began = ended = samples = 0
        for _, together in groupby(timed, lambda each: each.sample.time_ns // slice_ns):
            worked = Counter[SampleLocation]()
            for sample, process, frames in together:
                worked[
                    SampleLocation(process, frames, Work.HOST_CALLS if sample.in_kernel else None)
                ] += sample.period
                began, ended = began or sample.time_ns - sample.period, sample.time_ns
                samples += 1
            for place, period in worked.items():
                times[place] += period / 1e9 * min(1, slice_ns / worked.total())
        notes = [f"From {samples:,} samples of perf, at {self._frequency} a second."]
        notes += [f"perf lost {reader.lost:,} records, as the machine was busy."] * bool(
            reader.lost
        )
        notes += [_NO_KERNEL] * (not any(place.work for place in times)) + [_APART] * bool(gramine)
        return Attribution(
            Evidence.MEASURED,
            list(sites_of({place: (0, time_s) for place, time_s in times.items()}, self._names)),
            max((ended - began) / 1e9, sum(times.values())),
            None,
            served.requests if served else None,
            notes=notes,
            mode=Mode.DIRECT if gramine else Mode.NATIVE,
        )
