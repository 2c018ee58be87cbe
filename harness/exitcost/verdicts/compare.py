"""Compares two sets of results, and decides whether the new one is a regression."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from statistics import median
from typing import Self

from exitcost.analysis.statistics import Ratio
from exitcost.analysis.summary import Summary
from exitcost.core.terms import Evidence, ExitCode, Mode, Status
from exitcost.support.files import digest
from exitcost.verdicts.pairing import current_rows, pair_rows

_ROUNDING = 1e-9
_TIMES_DO_NOT_COUNT = "so times do not count; --exits-only judges the exits alone"


class RowVerdict(StrEnum):
    """The verdict on one row of a comparison."""

    OK = "ok"
    REGRESSION = "REGRESSION"
    BROKE = "BROKE"
    TOO_FEW_RUNS = "too few runs to tell"
    NOT_COMPARABLE = "not comparable"
    ABSENT = "ABSENT"
    NEW = "new"
    NOT_JUDGED = "not judged"


_FAILING = {RowVerdict.REGRESSION, RowVerdict.BROKE}
_IN_DOUBT = {RowVerdict.TOO_FEW_RUNS, RowVerdict.NOT_COMPARABLE, RowVerdict.ABSENT}


@dataclass(frozen=True)
class Change:
    """One figure on both sides.

    `ratio` is new over old, with a 95% interval if there are enough runs.
    """

    old: float
    new: float
    ratio: float
    ratio_ci: tuple[float, float] | None
    regression: bool
    unsettled: bool = False
    """Whether the runs neither show a regression nor rule one out."""


@dataclass
class Comparison:
    """One configuration, in both sets or in one of them."""

    app: str
    command: str
    knobs: dict[str, int | float | str]
    mode: Mode
    label: str
    old_evidence: str | None
    new_evidence: str | None
    time: Change | None = None
    eexit: Change | None = None
    throughput: Change | None = None
    p99: Change | None = None
    eexit_per_request: Change | None = None
    verdict: RowVerdict = RowVerdict.NOT_COMPARABLE
    reason: str | None = None
    comparable: bool = False
    broke: str | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def regression(self) -> bool:
        """Whether the new row was shown to be worse."""
        return self.verdict in _FAILING

    def found(self, verdict: RowVerdict, reason: str | None = None) -> Self:
        """Set the verdict, and return this comparison."""
        self.verdict, self.reason = verdict, reason
        self.comparable = verdict in (RowVerdict.OK, RowVerdict.REGRESSION, RowVerdict.TOO_FEW_RUNS)
        self.broke = reason if verdict == RowVerdict.BROKE else None
        return self


@dataclass
class _Limit:
    """Holds the figures of one pair of rows to the limit."""

    limit: float
    judged: list[Change] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)
    """Why a figure that was asked for could not be judged."""

    def change(
        self,
        name: str,
        old: Sequence[float],
        new: Sequence[float],
        *,
        counts: bool,
        steady: bool = False,
    ) -> Change | None:
        """Compare one figure.

        If it `counts`, it is judged too. One run settles a `steady` figure.
        """
        ratio = Ratio.of(new, old)
        if counts and bool(old) != bool(new):
            self.obstacles.append(f"only one side has the {name}")
        elif counts and old and median(old) == 0 < median(new):
            self.obstacles.append(f"the {name} rose from 0, which is no percentage")
        if not ratio:
            return None
        low, high = ratio.interval or ((ratio.value, ratio.value) if steady else (0, math.inf))
        if name == "throughput":  # which is worse when it falls
            low, high = 1 / high, 1 / low if low else math.inf
        most = 1 + self.limit + _ROUNDING
        regression, unsettled = counts and low > most, counts and low <= most < high
        found = Change(median(old), median(new), ratio.value, ratio.interval, regression, unsettled)
        if counts:
            self.judged.append(found)
        return found


def _why_times_differ(old: Summary, new: Summary) -> str | None:
    same_prices = new.evidence == Evidence.MEASURED or old.profile == new.profile
    if old.evidence != new.evidence or not same_prices:
        return f"evidence differs ({old.basis}, then {new.basis})"
    if (old.host.cpu, old.host.cores) != (new.host.cpu, new.host.cores):
        before, after = (f"{row.host.cores} cores of {row.host.cpu}" for row in (old, new))
        return f"machine differs ({before}, then {after})"
    return None


def _hold_figures(
    result: Comparison, old: Summary, new: Summary, gate: _Limit, timed: bool
) -> None:
    counted = new.mode == Mode.SGX
    if (old.counts_evidence == Evidence.ESTIMATED) != (new.counts_evidence == Evidence.ESTIMATED):
        counted = False
        gate.obstacles.append("the exits of one side are estimated, and those of the other are not")
    if difference := _why_times_differ(old, new):
        result.warnings.append(f"The {difference}; times do not count.")
        if timed:
            gate.obstacles.append(f"the {difference}, {_TIMES_DO_NOT_COUNT}")
        timed = False
    elif old.host != new.host:
        result.warnings.append("The machine differs, but has the same kind of CPU.")
    before, after = old.service, new.service
    result.throughput = gate.change(
        "throughput", before.throughputs, after.throughputs, counts=timed
    )
    result.p99 = gate.change("p99", before.p99s_s, after.p99s_s, counts=timed)
    result.eexit_per_request = gate.change(
        "count of exits for a request", before.eexits, after.eexits, counts=counted, steady=True
    )
    # The time and the exits of a whole load say nothing if the client stops by the clock.
    limited = old.time_limited or new.time_limited
    if limited and (timed or counted):
        gate.obstacles.append("the client looks time-limited, and tells no throughput")
    whole = not (limited or old.throughput or new.throughput)
    result.time = gate.change("time", old.times_s, new.times_s, counts=timed and whole)
    result.eexit = gate.change(
        "count of exits", old.eexits, new.eexits, counts=counted and whole, steady=True
    )


def _why_broken(old: Summary, new: Summary) -> str | None:
    if new.is_failure:
        return new.cause
    if new.may_have_crashed and old.native_exit_code not in (None, new.native_exit_code):
        return f"the exit code was {old.native_exit_code}, and now it is {new.native_exit_code}"
    if new.errors and old.errors == 0:
        return f"the client had no errors, and now it has {new.errors:,}"
    return None


def _why_other_work(old: Summary, new: Summary) -> str | None:
    if any(new.knobs.get(name, value) != value for name, value in old.knobs.items()):
        return "the knobs differ, so the two sides did not do the same work"
    if crashed := next((row for row in (new, old) if row.may_have_crashed), None):
        return (
            f"the program exits with code {crashed.native_exit_code}, so it may not have done its "
            "work; if that code is right, give it as `exit_code` in a workload file"
        )
    return None


def _paired(
    result: Comparison, old: Summary, new: Summary, limit: float, timed: bool
) -> Comparison:
    """Judge a row that was good on the old side, and was tried again on the new one."""
    if cause := _why_broken(old, new):
        return result.found(RowVerdict.BROKE, cause)
    if reason := _why_other_work(old, new):
        return result.found(RowVerdict.NOT_COMPARABLE, reason)
    if old.command and new.command and old.command != new.command:
        result.warnings.append(f"The command was `{old.command}`, and is now `{new.command}`.")
    if old.label != new.label:
        result.warnings.append(f"{new.app}: {new.label} is compared with {old.label}.")
    _hold_figures(result, old, new, gate := _Limit(limit), timed)
    if any(change.regression for change in gate.judged):
        return result.found(RowVerdict.REGRESSION)
    if gate.obstacles:
        return result.found(RowVerdict.NOT_COMPARABLE, gate.obstacles[0])
    if any(change.unsettled for change in gate.judged):
        return result.found(RowVerdict.TOO_FEW_RUNS, "measure both sides with a larger --runs")
    if gate.judged:
        return result.found(RowVerdict.OK)
    if new.mode == Mode.SGX:
        return result.found(RowVerdict.NOT_COMPARABLE, "no exits were counted")
    return result.found(RowVerdict.NOT_JUDGED)


def _appearance(row: Summary) -> str:
    return digest(row.app, row.label, row.basis, row.knobs)


def _compare(
    old: Summary | None, new: Summary | None, old_looks: set[str], limit: float, timed: bool
) -> Comparison:
    row = new or old
    assert row
    before, after = (side.basis if side else None for side in (old, new))
    result = Comparison(row.app, row.command, row.knobs, row.mode, row.label, before, after)
    if old and old.ok:
        if not new:
            return result.found(RowVerdict.ABSENT, "no new row is clearly the same one")
        if new.status == Status.SKIPPED:
            return result.found(RowVerdict.ABSENT, f"it was skipped: {new.cause}")
        return _paired(result, old, new, limit, timed)
    if not new or (new.status == Status.SKIPPED and new.mode != Mode.SGX):
        return result.found(RowVerdict.NOT_JUDGED, "it ran on neither side")
    if not new.ok:
        return result.found(RowVerdict.NOT_COMPARABLE, f"it works on neither side: {new.cause}")
    if reason := _why_other_work(new, new):
        return result.found(RowVerdict.NOT_COMPARABLE, reason)
    if not old and _appearance(new) in old_looks:  # it may be a slower version of such a row
        reason = "no old row is clearly the same one; give each version a folder of its own"
        return result.found(RowVerdict.NOT_COMPARABLE, reason)
    return result.found(RowVerdict.NEW, "there is no good old row to compare it with")


def _with_native_rounds(rows: Sequence[Summary]) -> list[Summary]:
    """Give each estimate the rounds of its native runs, scaled, as it is just as unsteady."""
    natives = {row.baseline_key: row for row in rows if row.mode == Mode.NATIVE}

    def completed(row: Summary) -> Summary:
        native = natives.get(row.baseline_key)
        if not (row.estimate and row.cost_s and native and native.cost_s):
            return row
        costs = [each * row.cost_s / native.cost_s for each in native.costs_s]
        if not row.throughput:
            return row.model_copy(update={"times_s": costs})
        service = row.service.model_copy(update={"throughputs": [1 / each for each in costs]})
        return row.model_copy(update={"service": service})

    return list(map(completed, rows))


def compare(
    old: Sequence[Summary], new: Sequence[Summary], limit: float, *, gate_time: bool = True
) -> tuple[list[Comparison], list[str], ExitCode]:
    """Return a comparison for every row of both sides, notes for the user, and the exit code."""
    (old, earlier_old), (new, earlier_new) = (
        current_rows(_with_native_rounds(rows)) for rows in (old, new)
    )
    notes = [
        f"The {side} results hold several versions of {row.app}. Only the last one that ran counts."
        for side, rows in (("old", earlier_old), ("new", earlier_new))
        for row in rows
    ]
    looks = set(map(_appearance, old))
    results = [_compare(*pair, looks, limit, gate_time) for pair in pair_rows(old, new)]
    findings = {result.verdict for result in results}
    if findings & _FAILING:
        return results, notes, ExitCode.FAILS
    if findings & _IN_DOUBT:
        return results, notes, ExitCode.CANNOT_TELL
    in_enclave = {result.verdict for result in results if result.mode == Mode.SGX}
    if RowVerdict.OK in (in_enclave or findings):
        return results, notes, ExitCode.HOLDS
    notes.append("The two sides have no SGX row in common. Run the same command for both.")
    return results, notes, ExitCode.CANNOT_TELL
