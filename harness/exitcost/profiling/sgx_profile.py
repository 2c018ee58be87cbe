"""Profiling a real enclave with `sgx.profile`, the sampler in a debug build of Gramine."""

import re
import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from enum import StrEnum, auto
from pathlib import Path

import psutil

from exitcost.core.attribution import Attribution, Work
from exitcost.core.settings import Value
from exitcost.core.terms import Evidence
from exitcost.core.usage import Cpu
from exitcost.emulation.emulator import with_real_interrupts
from exitcost.execution.command import Launch
from exitcost.execution.polling import polling
from exitcost.host.gramine import Gramine
from exitcost.profiling.sampled_sites import SampleLocation, process_names, programs_of
from exitcost.profiling.stacks.names import Symbols
from exitcost.profiling.stacks.perf_data import read_events
from exitcost.profiling.stacks.perf_samples import Process, SampleReader
from exitcost.profiling.stacks.table import totalled
from exitcost.results.runs import Outcome
from exitcost.running.executor import SGX_PERF_DATA, Run
from exitcost.running.program import Program
from exitcost.support.elf import first_bytes
from exitcost.support.process import Members

_DROPPED = (
    "Gramine dropped {:,} samples whose stacks it could not read, as can happen with EDMM. "
    "Shallow stacks are missed most."
)
_FIRST_OF_A_PROCESS = b"pal-sgx\0"


class Sampling(StrEnum):
    """The values of `sgx.profile.mode`."""

    AEX = auto()
    OCALL_INNER = auto()
    OCALL_OUTER = auto()

    @property
    def settings(self) -> dict[str, Value]:
        """Return the settings that sample every process, with stacks where Gramine can."""
        often: dict[str, Value] = {"sgx.profile.frequency": 250} if self == self.AEX else {}
        return often | {
            "sgx.profile.enable": "all",
            "sgx.profile.mode": self.value,
            "sgx.profile.with_stack": self != self.OCALL_OUTER,
        }


class SgxProfileRun:
    """The runner starts `launch` with `sampling.settings`, then asks for `attribution`."""

    def __init__(
        self,
        program: Program,
        gramine: Gramine,
        evidence: Evidence,
        sampling: Sampling,
        commands: Iterable[str],
        launch: Launch,
        folder: Path,
    ) -> None:
        self._program, self._evidence, self._sampling = program, evidence, sampling
        self._symbols = Symbols(gramine.libc)
        self._names, self._folder = process_names(program, commands), folder
        self._cwd = launch.directory or program.staged.directory
        self._theirs = set(self._cwd.iterdir())
        self._server = program.is_server
        self._before: dict[int, Cpu] = {}
        self._built: dict[int, Cpu] = {}
        self._used: dict[int, Cpu] = {}
        self._threaded: set[int] = set()
        self._until = float("inf")
        if evidence == Evidence.EMULATED and sampling == Sampling.AEX:
            launch = replace(launch, env=with_real_interrupts(launch.env))
        self.launch = replace(launch, watch=self._watching)

    def _look(self, process: psutil.Process) -> None:
        """Nobody waits for Gramine's children, so their CPU time is lost once they end."""
        self._used[process.pid] = Cpu.of(*process.cpu_times()[:2])
        if process.num_threads() == 1 and process.pid not in self._threaded:
            self._built[process.pid] = self._used[process.pid]
        else:  # the library OS has started its helpers
            self._threaded.add(process.pid)

    @contextmanager
    def _watching(self, members: Members) -> Iterator[None]:
        """The signals for statistics around a load also start new files, named by the second."""
        with polling(self._look, members):
            self._before = dict(self._used) if self._server else {}
            yield
        if self._server:
            self._until = time.time()
            time.sleep(1.01 - self._until % 1)

    def _collect(self, run: Run) -> list[Path]:
        """Gramine writes into the current folder, which is the user's where there are no views."""
        left = {str(path): path for path in set(self._cwd.iterdir()) - self._theirs}
        return [
            Path(shutil.move(place, self._folder / Path(path).name))
            for path, place in {**left, **run.written}.items()
            if SGX_PERF_DATA.search(path)
        ]

    def _of_the_load(self, files: Iterable[Path]) -> Iterator[Path]:
        for file in sorted(files):
            pid, second, *_ = *map(int, re.findall(r"\d+", file.name)), 0
            starts_up = pid in self._before and _FIRST_OF_A_PROCESS in first_bytes(file, 512)
            if second <= self._until and not starts_up:
                yield file

    def _times(
        self, samples: Counter[SampleLocation], processes: Mapping[int, Process]
    ) -> Iterator[tuple[SampleLocation, float]]:
        """Samples fall only inside an enclave, so they share out its user time alone."""
        own = defaultdict[Process, Counter[SampleLocation]](Counter)
        for place, count in samples.items():
            own[place.process][place] = count
        first = next((pid for pid in self._used if pid in processes), None)
        for pid in processes.keys() & self._used.keys():
            process, before = processes[pid], self._before.get(pid, Cpu())
            built = self._built.get(pid, before)
            running, counts = self._used[pid] - built, own[process]
            building = Work.STARTUP if pid == first else Work.FORK
            yield SampleLocation(process, (), building), (built - before).total
            yield SampleLocation(process, (), Work.HOST_CALLS), running.kernel
            yield from ((place, running.user * n / counts.total()) for place, n in counts.items())

    def attribution(self, run: Run, outcome: Outcome) -> Attribution:
        """Return the run's time if AEXs were sampled, and otherwise its exits."""
        assert outcome.usage
        reader = SampleReader(self._symbols, programs_of(self._program))
        work = None if self._sampling == Sampling.AEX else Work.TRANSITIONS
        samples, notes = Counter[SampleLocation](), []
        for file in self._of_the_load(self._collect(run)):
            found = reader.read(read_events(file))
            samples.update(SampleLocation(each.process, each.frames, work) for each in found)
        with run.execution.stderr.open("rb") as log:
            dropped = sum(line.count(b"reading stack failed") for line in log)
        if self._sampling == Sampling.AEX:
            notes.append(f"Time is from {samples.total():,} samples of sgx.profile.")
            times = dict(self._times(samples, reader.processes))
            share = min(1, outcome.usage.wall_s / (sum(times.values()) or 1))
            sites = [at.site(self._names, time_s=s * share) for at, s in times.items() if s > 0]
        else:
            sites = [at.site(self._names, eexit=count) for at, count in samples.items()]
        if dropped > samples.total() / 100:
            notes.append(_DROPPED.format(dropped))
        return Attribution(
            self._evidence,
            totalled(sites),
            outcome.usage.wall_s,
            outcome.counts.eexit if outcome.counts else None,
            outcome.served.requests if outcome.served else None,
            notes=notes,
        )
