"""What is kept of each case, so that the benchmark can be resumed."""

from statistics import median
from typing import Self

from exitcost.analysis.statistics import Ratio
from exitcost.analysis.summary import Summary
from exitcost.core.frozen import FrozenModel
from exitcost.core.settings import Settings


class Found(FrozenModel):
    """`choice` is what the tuner changed. One run of the baseline took `run_s`."""

    choice: Settings
    run_s: float
    seconds: float | None
    """Of the whole tuning; None if it was resumed, or other programs kept the machine busy."""


class Times(FrozenModel):
    """Round by round. A server's `runs_s` are those of a load of one size."""

    runs_s: list[float]
    start_s: float
    server: bool

    @classmethod
    def of(cls, row: Summary, requests: float) -> Self:
        """A program that tells how long it worked has its loading counted as start-up."""
        runs_s = [cost * requests for cost in row.costs_s]
        work_s = row.metrics.get("work_s")
        start_s = row.startup_s if work_s is None else median(runs_s) - work_s
        assert start_s is not None
        return cls(runs_s=runs_s, start_s=start_s, server=row.facts.server)

    @property
    def run_s(self) -> float:
        return median(self.runs_s)

    @property
    def steady_s(self) -> float:
        """A server's load has no start-up in it."""
        return self.run_s if self.server else self.run_s - self.start_s


class Timed(FrozenModel):
    """Fresh, interleaved rounds. `starts` are a server's times until it is ready."""

    basis: str
    busy: float
    """The share of the CPUs that other programs took in the typical run."""
    native: Times
    native_moved: Times | None
    """The native program with the same moves, if any of them works outside an enclave."""
    before: Times
    after: Times
    starts: tuple[list[float], list[float]]

    @property
    def gain(self) -> Ratio:
        """Of whole runs, or of a server's load."""
        ratio = Ratio.of(self.before.runs_s, self.after.runs_s)
        assert ratio
        return ratio

    @property
    def first_gain(self) -> Ratio:
        """Of whole runs, or of a server's time until it is ready."""
        start = Ratio.of(*self.starts) if self.before.server else None
        return start or self.gain

    @property
    def native_after(self) -> Times:
        """The tuned enclave is held against the faster of the two native programs."""
        return min(self.native, self.native_moved or self.native, key=lambda times: times.run_s)

    @property
    def removed(self) -> float:
        """The share of what SGX adds to a run or a load that is gone after tuning."""
        added_after = max(0.0, self.after.run_s - self.native_after.run_s)
        return 1 - added_after / (self.before.run_s - self.native.run_s)
