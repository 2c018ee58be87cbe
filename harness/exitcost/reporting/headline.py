"""The answer for one workload in plain words, with which the terminal and the report both open."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from exitcost.analysis.breakdown import PREDICTED_PARTS, breakdown, largest_cost
from exitcost.analysis.precision import runs_needed, too_wide
from exitcost.analysis.summaries import siblings
from exitcost.analysis.summary import Summary
from exitcost.core.settings import Storage, describe
from exitcost.core.terms import Evidence, Mode, Status
from exitcost.emulation.emulator import NO_SECURITY
from exitcost.manifests.risks import ALLOWED_IS_UNPROTECTED, EXITLESS_IS_INSECURE
from exitcost.model.costs import Part
from exitcost.reporting.tables import ratio, seconds, significant, title_of
from exitcost.verdicts.targets import predicted_figure

_PLACES = {Mode.NATIVE: "natively", Mode.DIRECT: "under gramine-direct", Mode.SGX: "in the enclave"}
_EXPLANATIONS = {
    Part.LIBRARY_OS: "Gramine's own work in place of the kernel's",
    Part.STARTUP: "building the enclave before the program starts",
    Part.TRANSITIONS: "leaving the enclave and entering it again, mostly for system calls",
    Part.FILES: "Gramine checks or encrypts the files that the program uses",
    Part.FORK: "each child process needs a new enclave",
    Part.PAGING: "bringing pages of memory into the enclave",
    Part.STORE_BYPASS: "a CPU optimisation that is off inside an enclave",
}


@dataclass(frozen=True)
class Headline:
    """The answer for one row: the figures, and whole sentences that state them.

    All the figures have one base. They are the prediction if the row has one, and otherwise what
    was found on the machine that ran it. A sentence is empty if there is nothing to say.
    """

    title: str
    ok: bool
    slowdown: float | None
    range: tuple[float, float] | None
    """A prediction's or estimate's range, or a 95% interval. None if it is too wide to show."""
    runs_needed: int | None
    """About how many runs would give a useful interval, if these gave none."""
    machine: str | None
    """The profile that the figures are for, or None if they are for the machine that ran them."""
    basis: str
    """A short label of what the figures rest on."""
    hardware: bool
    """Whether SGX hardware took part."""
    time_s: float | None
    """The time of a run, or of one request if the client tells its throughput."""
    native_s: float | None
    p99_s: float | None
    largest_part: Part | None
    largest_share: float | None
    """The share of `time_s` that the largest added cost takes."""
    speed: str
    """How much slower it is and on which machine, or why it has no figure."""
    times: str
    evidence: str
    output: str
    cause: str
    caveats: list[str]
    """What the runs did not protect."""
    warnings: list[str]
    """Why the figures may be off."""


def caveats(rows: Iterable[Summary]) -> list[str]:
    """Say what these runs did not protect."""
    ran = [row for row in rows if row.ok]
    found = []
    if any(row.evidence == Evidence.EMULATED for row in ran):
        found.append(NO_SECURITY)
    if any(row.settings.storage == Storage.ALLOWED for row in ran):
        found.append(f'Storage is "allowed", and {ALLOWED_IS_UNPROTECTED}.')
    if any(row.rpc_threads for row in ran):
        found.append(f"{EXITLESS_IS_INSECURE}.")
    return found


def warnings(rows: Iterable[Summary]) -> list[str]:
    """Say why the figures of these rows may be off, each reason once."""
    found = []
    for row in rows:
        found += row.warnings
        if row.predicted:
            found += row.predicted.notes
    return list(dict.fromkeys(found))


def trouble(row: Summary) -> str:
    """Say why a row that is not ok has no figure."""
    place = _PLACES[row.mode]
    if row.status == Status.SKIPPED:
        return f"The run {place} was skipped: {row.cause}."
    if row.mode == Mode.SGX:
        place += f", {row.basis}"
    if row.flaky:
        total = row.wrong_runs + row.runs
        return f"It is flaky {place}: {row.wrong_runs} of {total} runs were wrong: {row.cause}."
    return f"It failed {place}: {row.cause}."


def leading_slowdown(row: Summary) -> float | None:
    """Return the slowdown that a headline gives: the predicted one, if there is one."""
    return row.predicted.slowdown if row.predicted else row.slowdown


def _where(row: Summary) -> str:
    host = f"the host ({row.host.cpu})"  # which need not be the reader's machine
    if row.mode == Mode.DIRECT:
        return f"Under gramine-direct on {host}"
    if row.evidence == Evidence.MEASURED:
        return f"In an SGX enclave on {host}"
    if row.predicted:
        return f"In an SGX enclave on the machine type {row.predicted.machine}"
    return f"In an {row.evidence} enclave on {host}"


def _speed(row: Summary, ends: tuple[float, float] | None, needed: int | None) -> str:
    if not row.ok:
        return trouble(row)
    if row.mode == Mode.NATIVE:
        return "It ran only natively, so there is no slowdown."
    if not (slowdown := leading_slowdown(row)):
        return f"{_where(row)}, it ran, but these runs give no slowdown."
    sentence = f"{_where(row)}, it takes {ratio(slowdown)} the native time"
    if ends:
        kind = "range" if row.predicted or row.estimate else "95% interval"
        return f"{sentence} ({kind} {ratio(ends[0])} to {ratio(ends[1])})."
    if row.runs == 1:
        return f"{sentence}. One run gives no interval; about {needed} runs would."
    return f"{sentence}. The runs vary too much for an interval; about {needed} would narrow it."


def _times(row: Summary, time_s: float | None, native_s: float | None, p99_s: float | None) -> str:
    if not time_s:
        return ""
    if row.throughput:
        own = f"It serves {significant(1 / time_s)} requests a second"
    else:
        own = f"A run takes {seconds(time_s)}"
    latency = f" 99% of the requests take at most {seconds(p99_s)}." if p99_s else ""
    if not native_s:
        return f"{own}.{latency}"
    native = significant(1 / native_s) if row.throughput else seconds(native_s)
    sentence = f"{own}, against {native} natively."
    if not math.isclose(time_s / native_s, leading_slowdown(row) or 0, rel_tol=0.05):
        sentence += " These are medians, whereas the slowdown compares the runs round by round."
    return sentence + latency


def _evidence(row: Summary) -> str:
    if row.status == Status.SKIPPED:
        return ""
    if row.mode != Mode.SGX:
        return "No SGX was involved, so this is not the cost of an enclave." if row.ok else ""
    if row.evidence == Evidence.MEASURED:
        return "This was measured on SGX hardware."
    if not row.ok:
        return "No SGX hardware was used."
    if row.predicted:
        source = "figures estimated from a native trace" if row.estimate else "emulated runs"
        return f"This is predicted from {source}; no SGX hardware was used."
    return f"This is {row.basis}; no SGX hardware was used."


def _output(row: Summary) -> str:
    if not row.ok:
        return ""
    if row.output_matches and row.mode == Mode.NATIVE and not row.output_varies:
        return "The output was the same in every run."
    if row.estimate:
        return "The output was not compared, as nothing ran in an enclave."
    varying = ", ".join(row.output_varies[:5])
    if row.output_matches and varying:
        return f"The output was the same as natively, except where native runs differ ({varying})."
    if row.output_matches:
        return "The output was the same as natively."
    if varying:
        return f"The output was not compared, as it varies natively ({varying})."
    if row.facts.server:
        return "The output was not compared. Give --check to compare what the server answers."
    return "The output was not compared, as there was none to compare."


def _shares(row: Summary, rows: Sequence[Summary]) -> dict[Part, float]:
    """Return the share of the time that each part takes, on the base of the leading slowdown."""
    parts = row.predicted.parts if row.predicted else breakdown(row, rows) or {}
    return {part: amount / sum(parts.values()) for part, amount in parts.items()}


def _cause(row: Summary, part: Part, shares: dict[Part, float]) -> str:
    if shares[part] < 0.01:
        return "No known cost takes as much as 1% of the time."
    name = PREDICTED_PARTS[part]
    if part in _EXPLANATIONS:
        name += f" ({_EXPLANATIONS[part]})"
    sentence = f"The largest cost, {shares[part]:.0%} of the time, is {name}."
    if (unexplained := shares.get(Part.UNEXPLAINED, 0)) > shares[part]:
        sentence += f" Another {unexplained:.0%} is unexplained."
    if row.as_on_hardware:
        sentence += f" The shares are modelled ({row.parts_basis})."
    return sentence


def headline(row: Summary, rows: Sequence[Summary]) -> Headline:
    """Return the answer for `row`, of any mode. `rows` holds the rows that were run with it."""
    ahead, shares = row.predicted, _shares(row, rows)
    ends, needed = row.slowdown_ci, None
    time_s = row.cost_s if row.ok else None
    natives = [] if row.mode == Mode.NATIVE else siblings(row, rows, Mode.NATIVE)
    native_s = natives[0].cost_s if natives and row.slowdown else None
    if ahead:
        ends, time_s, native_s = ahead.range, ahead.time_s, ahead.native_s
    elif row.slowdown and not row.estimate and (not ends or too_wide(ends)):
        ends, needed = None, runs_needed(ends, row.runs)
    p99_s, _ = predicted_figure(row, "p99") or (row.p99_s if row.ok else None, None)
    part = largest_cost(shares) if shares else None
    return Headline(
        title=f"{title_of(row)}, {describe(row.changed)}" if row.changed else title_of(row),
        ok=row.ok,
        slowdown=leading_slowdown(row),
        range=ends,
        runs_needed=needed,
        machine=ahead.machine if ahead else None,
        basis=ahead.label if ahead else row.basis,
        hardware=row.mode == Mode.SGX and row.evidence == Evidence.MEASURED,
        time_s=time_s,
        native_s=native_s,
        p99_s=p99_s,
        largest_part=part,
        largest_share=shares[part] if part else None,
        speed=_speed(row, ends, needed),
        times=_times(row, time_s, native_s, p99_s),
        evidence=_evidence(row),
        output=_output(row),
        cause=_cause(row, part, shares) if part else "",
        caveats=caveats([row]),
        warnings=warnings([row, *natives]),
    )
