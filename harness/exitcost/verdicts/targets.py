"""Decides whether a row meets a target such as `p99<=20ms`."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from exitcost.analysis.statistics import Ratio, median_interval
from exitcost.analysis.summary import Summary
from exitcost.core.terms import ExitCode, Mode, Status
from exitcost.errors import ExitcostError, suggestion

Interval = tuple[float, float]
Figure = tuple[float | None, Interval | None]
_SECONDS = {"us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0}
PREDICTED = ("slowdown", "throughput", "time", "p50", "p99")
"""The figures that a prediction gives."""
_COUNTED = {"": 1.0, "k": 1e3}
_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_TARGET = re.compile(
    r"([a-z][\w.-]*)\s*([<>])=?\s*(\d{1,12}(?:\.\d{1,9})?|\.\d{1,9})\s*([^\s\d.,][^\s]*)?"
)
_TOO_FEW_RUNS = "The runs so far do not settle it. Give a larger --runs."
_WIDE_RANGE = (
    "The limit lies within the range of the prediction or estimate, which more runs do not narrow. "
    "SGX hardware, or a profile from `exitcost calibrate`, can tell more."
)
_NO_FIGURE = "Neither the client nor the evidence gives this figure."
_MAY_HAVE_CRASHED = (
    "The program exits with code {0} in every mode, so it may not have done its work. If that "
    "code is right, put `exit_code = {0}` in a workload file (`exitcost init`)."
)


class Verdict(StrEnum):
    """Whether a target is met. The whole interval decides that, and not its middle."""

    MET = "met"
    MISSED = "missed"
    TOO_CLOSE = "too close to call"
    UNKNOWN = "not known"


def _of_runs(value: float | None, runs: Sequence[float]) -> Figure:
    """Add the runs' interval to a value. The scale is logarithmic, so no end is below 0."""
    if 0 in runs:  # which has no logarithm
        ends = median_interval(runs)
        return value, (max(0.0, ends[0]), ends[1]) if ends else None
    ratio = Ratio.of(runs, [1] * len(runs))
    return value, ratio.interval if ratio else None


def _scaled(row: Summary, value: float | None, power: int) -> Figure:
    """Add an interval to a figure of an estimate, which has no runs, from its slowdown's range."""
    if not (value and row.slowdown and row.slowdown_ci):
        return value, None
    low, high = sorted(value * (end / row.slowdown) ** power for end in row.slowdown_ci)
    return value, (low, high)


def _throughput(row: Summary) -> Figure:
    if row.estimate:
        return _scaled(row, row.throughput, -1)
    return _of_runs(row.throughput, row.service.throughputs)


def _time(row: Summary) -> Figure:
    return _scaled(row, row.median_s, 1) if row.estimate else _of_runs(row.median_s, row.times_s)


def _startup(row: Summary) -> Figure:
    if row.estimate:
        return row.startup_s, row.estimate.startup_range_s
    return _of_runs(row.startup_s, row.startups_s)


def _errors(row: Summary) -> Figure:
    return row.errors, None if row.errors is None else (row.errors, row.errors)


def _exits_per_request(row: Summary) -> Figure:
    """Return the figure. Hardware counts exits in one separate run, so it has no interval."""
    value = row.eexit_per_request
    if row.as_on_hardware and value is not None:
        return value, (value, value)
    return _of_runs(value, row.service.eexits)


_FIGURES: dict[str, tuple[Callable[[Summary], Figure], dict[str, float]]] = {
    "throughput": (_throughput, _COUNTED | {"/s": 1, "rps": 1, "k/s": 1e3}),
    "p50": (lambda row: _of_runs(row.p50_s, row.service.p50s_s), _SECONDS),
    "p99": (lambda row: _of_runs(row.p99_s, row.service.p99s_s), _SECONDS),
    "errors": (_errors, _COUNTED),
    "exits_per_request": (_exits_per_request, _COUNTED),
    "slowdown": (lambda row: (row.slowdown, row.slowdown_ci), {"": 1, "x": 1, "\u00d7": 1}),
    "time": (_time, _SECONDS),
    "startup": (_startup, _SECONDS),
}


def _modelled(row: Summary, name: str) -> tuple[float, Interval] | None:
    """Return a figure on the predicted machine. Times and latencies scale as a request's time."""
    if not (row.predicted and row.cost_s and name in PREDICTED):
        return None
    ahead, (value, _) = row.predicted, _FIGURES[name][0](row)
    if name == "slowdown":
        return ahead.slowdown, ahead.range
    if not value:
        return None
    power = -1 if name == "throughput" else 1
    middle, *ends = (value * (s / row.cost_s) ** power for s in (ahead.time_s, *ahead.time_range_s))
    return middle, (min(ends), max(ends))


def predicted_figure(row: Summary, name: str) -> Figure | None:
    """Return a figure with the model's range. A latency's range also covers its runs' spread."""
    modelled = _modelled(row, name)
    if not modelled or name not in ("p50", "p99"):
        return modelled
    (middle, (low, high)), (value, interval) = modelled, _FIGURES[name][0](row)
    if not (value and interval):
        return middle, None
    return middle, (min(low, middle * interval[0] / value), max(high, middle * interval[1] / value))


@dataclass(frozen=True)
class Judged:
    """One target on one row. `evidence` is what the figure rests on."""

    target: str
    figure: str
    app: str
    row: str
    config: str
    verdict: Verdict
    value: float | None
    interval: Interval | None
    evidence: str
    mode: Mode
    reason: str | None
    """Why the target is neither met nor missed."""

    @property
    def needs_more_runs(self) -> bool:
        """Whether further rounds may decide it."""
        return self.reason == _TOO_FEW_RUNS


@dataclass(frozen=True)
class Target:
    """A limit on one figure. `limit` is in seconds, or is a plain number."""

    text: str
    figure: str
    at_least: bool
    or_equal: bool
    limit: float

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a target as `--require` takes it."""
        plain = text.strip().lower().replace("\u2264", "<=").replace("\u2265", ">=")
        if not (match := _TARGET.fullmatch(plain)):
            raise ExitcostError(
                f"--require {text} is not a target. Write it in quotes, and without commas, like "
                "'throughput>=2000' or 'p99<=20ms'."
            )
        name, sign, number, unit = match.groups("")
        if name.endswith("_s"):  # as in the JSON
            name, unit = name.removesuffix("_s"), unit or "s"
        if name not in _FIGURES:
            hint = suggestion(name, _FIGURES, f"Choose from {', '.join(_FIGURES)}.")
            raise ExitcostError(f"There is no figure '{name}' to require. {hint}")
        if unit not in (units := _FIGURES[name][1]):
            choices = ", ".join(filter(None, units))
            raise ExitcostError(f"--require {text} has no unit that suits {name}. Use {choices}.")
        if name == "throughput" and units[unit] == 1 and _THOUSANDS.fullmatch(number):
            raise ExitcostError(
                f"In --require {text}, the point may separate thousands. Write "
                f"{number.replace('.', '')}, or {number}0 if it is a decimal point."
            )
        return cls(text.strip(), name, sign == ">", "=" in plain, float(number) * units[unit])

    def _verdict(
        self, row: Summary, value: float | None, interval: Interval | None
    ) -> tuple[Verdict, str | None]:
        if row.is_failure:
            return Verdict.MISSED, None
        if row.status == Status.SKIPPED:
            return Verdict.UNKNOWN, f"The mode was skipped: {row.cause}."
        if value is None:
            return Verdict.UNKNOWN, _NO_FIGURE
        holds = {self.holds(end) for end in interval or ()}
        if holds == {False}:
            return Verdict.MISSED, None
        if row.may_have_crashed:
            return Verdict.UNKNOWN, _MAY_HAVE_CRASHED.format(row.native_exit_code)
        if holds == {True}:
            return Verdict.MET, None
        modelled = _modelled(row, self.figure)
        if row.estimate or (modelled and len(set(map(self.holds, modelled[1]))) > 1):
            return Verdict.TOO_CLOSE, _WIDE_RANGE
        return Verdict.TOO_CLOSE, _TOO_FEW_RUNS

    def judge(self, row: Summary) -> Judged:
        """Judge one row. A failed row misses every target."""
        ahead = predicted_figure(row, self.figure)
        value, interval = ahead or (_FIGURES[self.figure][0](row) if row.ok else (None, None))
        verdict, reason = self._verdict(row, value, interval)
        return Judged(
            self.text,
            self.figure,
            row.app,
            row.label,
            row.config,
            verdict,
            value,
            interval,
            row.predicted.label if ahead and row.predicted else row.basis,
            row.mode,
            reason,
        )

    def holds(self, value: float) -> bool:
        """Tell whether a value is on the right side of the limit."""
        if math.isclose(value, self.limit):
            return self.or_equal
        return value > self.limit if self.at_least else value < self.limit


def judge_all(targets: Sequence[Target], rows: Sequence[Summary]) -> list[Judged]:
    """Judge the SGX rows or, if none was asked for, those of the nearest mode."""
    modes = {row.mode for row in rows}
    last = next((mode for mode in reversed(Mode) if mode in modes), None)
    return [target.judge(row) for row in rows if row.mode == last for target in targets]


def _code_of(judged: Judged) -> ExitCode:
    if judged.verdict == Verdict.MISSED:
        return ExitCode.FAILS
    if judged.verdict == Verdict.MET and judged.mode == Mode.SGX:
        return ExitCode.HOLDS
    return ExitCode.CANNOT_TELL


def exit_code(verdicts: Iterable[Judged], *, any_row: bool = False) -> ExitCode:
    """Return the exit code for these verdicts.

    A miss outranks a doubt. With `any_row`, it is enough that one row meets every target.
    """
    rank = [ExitCode.HOLDS, ExitCode.CANNOT_TELL, ExitCode.FAILS].index
    by_row = defaultdict(list)
    for judged in verdicts:
        by_row[judged.config].append(_code_of(judged))
    codes = [max(of_row, key=rank) for of_row in by_row.values()]
    choose = min if any_row else max
    return choose(codes, key=rank, default=ExitCode.HOLDS)
