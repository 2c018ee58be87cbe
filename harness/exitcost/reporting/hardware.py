"""The error of predictions and of the emulator, for anyone who has SGX hardware."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from exitcost.analysis.agreement import Pair
from exitcost.analysis.summary import Summary
from exitcost.core.counts import Counts
from exitcost.core.failure import FailureKind
from exitcost.core.settings import describe
from exitcost.host.survey import HostSurvey
from exitcost.model.machine_profile import MachineProfile
from exitcost.model.prediction import Prediction
from exitcost.reporting.machines import machine_lines
from exitcost.reporting.markup import markdown_table, markdown_text
from exitcost.reporting.tables import UNKNOWN, Table, ratio, seconds, slowdown_here
from exitcost.support.sizes import MIB

_NO_FIGURES: dict[str, object] = {"median_s": None, "counts": Counts(), "metrics": {}}
_REHEARSAL = (
    "This is a rehearsal: the emulator stood in for the hardware. Every figure is emulated, and "
    "the errors say nothing of any SGX machine."
)


@dataclass(frozen=True)
class Deviation:
    """One figure of one run, on the reference and on the emulator."""

    run: str
    figure: str
    reference: float | None
    reference_evidence: str
    emulated: float | None
    error: float | None
    cause: str | None


@dataclass(frozen=True)
class PredictionScore:
    """The slowdown of one program, and its prediction with each of the two profiles."""

    run: str
    reference: float | None
    reference_evidence: str | None
    predicted: float | None
    range: tuple[float, float] | None
    error: float | None
    calibrated: float | None
    calibrated_error: float | None
    cause: str | None


def scores(pairs: Sequence[Pair]) -> list[PredictionScore]:
    """Score the prediction for each program, whether or not the program ran."""
    return [
        PredictionScore(
            run=pair.title,
            reference=pair.reference.slowdown if pair.reference else None,
            reference_evidence=pair.reference.basis if pair.reference else None,
            predicted=pair.predicted.slowdown if pair.predicted else None,
            range=pair.predicted.range if pair.predicted else None,
            error=pair.error(pair.predicted),
            calibrated=pair.calibrated.slowdown if pair.calibrated else None,
            calibrated_error=pair.error(pair.calibrated),
            cause=pair.failure.cause if pair.failure else None,
        )
        for pair in pairs
    ]


def errors(pairs: Sequence[Pair]) -> list[Deviation]:
    """Return the emulator's error in each figure of jobs that ran on it and on the reference."""
    found = []
    for pair in pairs:
        if not (real := pair.reference):
            continue
        copy = pair.emulated or real.model_copy(update=_NO_FIGURES)
        figures: dict[str, tuple[float | None, float | None]] = {
            "median_s": (real.median_s, copy.median_s)
        }
        if _counted_by_gramine(real):
            figures |= {
                name: (getattr(real.counts, name), getattr(copy.counts, name))
                for name in ("eexit", "aex")
            }
        figures |= {name: (value, copy.metrics.get(name)) for name, value in real.metrics.items()}
        found += [
            Deviation(
                run=f"{real.app} {describe({**real.knobs, **real.changed})}",
                figure=name,
                reference=first,
                reference_evidence=real.basis,
                emulated=second,
                error=second / first - 1 if first and second is not None else None,
                cause=real.cause or copy.cause,
            )
            for name, (first, second) in figures.items()
        ]
    return found


def _counted_by_gramine(row: Summary) -> bool:
    return row.counts.sync_signals is not None  # which the emulator does not count


def _percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{share:+.0%}"


def _against(pair: Pair, ahead: Prediction | None) -> list[str]:
    inside = {True: "yes", False: "no", None: UNKNOWN}[pair.inside(ahead)]
    value = ratio(ahead.slowdown, ahead.range) if ahead else UNKNOWN
    return [value, _percent(pair.error(ahead)), inside]


def _verdict(name: str, predictions: Sequence[tuple[Pair, Prediction | None]]) -> list[str]:
    known = [abs(e) for pair, ahead in predictions if (e := pair.error(ahead)) is not None]
    if not known:
        return []
    inside = sum(1 for pair, ahead in predictions if pair.inside(ahead))
    return [
        f"{name}: median error {median(known):.0%}, largest {max(known):.0%}; "
        f"{inside} of {len(known)} inside their range."
    ]


def _without_figures(pair: Pair) -> str:
    """Say why a program has no figures. A failure's cause may hold a path, so give its kind."""
    assert pair.failure
    if pair.failure.kind == FailureKind.SKIPPED:
        return f"{pair.title}: skipped, as {pair.failure.cause}."
    where = " on the emulator" if pair.emulated else ""
    return f"{pair.title}: failed{where} ({pair.failure.kind})."


def _slowdowns(pairs: Sequence[Pair], basis: str, built_in: MachineProfile) -> Table:
    cells = [
        [
            pair.title,
            slowdown_here(pair.reference),
            *_against(pair, pair.predicted),
            *_against(pair, pair.calibrated),
        ]
        for pair in pairs
        if pair.reference and pair.reference.ok
    ]
    headings = [
        *("program", f"{basis} [95%]>"),
        *(f"predicted for {built_in.name} [range]>", "error>", "inside"),
        *("predicted after calibration [range]>", "error>", "inside after calibration"),
    ]
    notes = [
        "Each is the slowdown of a whole run, or of a server's load. Both predictions are from "
        "emulated runs on this machine.",
        *_verdict(built_in.name, [(pair, pair.predicted) for pair in pairs]),
        *_verdict("After calibration", [(pair, pair.calibrated) for pair in pairs]),
    ]
    return Table("Slowdown", headings, cells, notes)


def _times(pairs: Sequence[Pair], basis: str, built_in: MachineProfile) -> Table:
    cells = [
        [
            pair.title,
            *map(seconds, (real.cost_s / real.slowdown, ahead.native_s, real.cost_s, ahead.time_s)),
        ]
        for pair in pairs
        if (real := pair.reference) and real.cost_s and real.slowdown and (ahead := pair.predicted)
    ]
    headings = ["program", "native>", "predicted>", f"enclave, {basis}>", "predicted>"]
    note = f"Of a run, or of one request. Predictions are for {built_in.name}, from emulated runs."
    return Table("Time", headings, cells, [note])


def _counts(pairs: Sequence[Pair], basis: str) -> Table:
    def each(row: Summary, name: str) -> float:
        """Return the count of a whole run or, for a server, of 1,000 requests."""
        total: int = getattr(row.counts, name) or 0
        return 1000 * total / row.counted_requests if row.counted_requests else total

    cells = []
    for pair in pairs:
        real, copy = pair.reference, pair.emulated
        if real and copy and copy.ok and _counted_by_gramine(real):
            figures = [each(row, name) for name in ("eexit", "aex") for row in (real, copy)]
            title = f"{pair.title}, 1,000 requests" if real.counted_requests else pair.title
            cells.append([title, *(f"{figure:,.0f}" for figure in figures)])
    headings = ["program", "EEXIT, Gramine>", "emulator>", "AEX, Gramine>", "emulator>"]
    note = f"Gramine's own statistics, {basis}, beside those of an emulated run."
    return Table("Counts", headings, cells, [note])


def _prices(built_in: MachineProfile, own: MachineProfile) -> Table:
    cells = [
        [name, f"{getattr(built_in.cost_us, name):g}", f"{us:g}"]
        for name, us in own.cost_us
        if own.sources.get(name) == own.sources["transition"]  # the others are borrowed
    ]
    headings = ["cost", f"{built_in.name}>", f"calibrated ({own.evidence})>"]
    return Table("Prices in microseconds", headings, cells)


def check_remarks(
    pairs: Sequence[Pair], machine: HostSurvey, built_in: MachineProfile, own: MachineProfile | None
) -> list[str]:
    """Describe the machine and what failed. It names the CPU, but no path, user or host."""
    rows = [pair.reference for pair in pairs if pair.reference]
    lines = machine_lines(rows)
    if any(row.rehearsed for row in rows):
        lines.insert(0, _REHEARSAL)
    lines.append(
        f"CPU {machine.cpu.kind if machine.cpu else 'of unknown kind'}; an EPC of "
        f"{built_in.epc_size / MIB:,.0f} MB, {'with' if built_in.edmm else 'no'} EDMM, a "
        f"{'fast' if built_in.fast_clock else 'slow'} clock."
    )
    lines += [_without_figures(pair) for pair in pairs if pair.failure]
    if not own:
        lines.append("Calibration failed.")
    every = [*rows, *(pair.emulated for pair in pairs if pair.emulated)]
    lines += dict.fromkeys(warning for row in every for warning in row.warnings)
    return lines


def _basis(pairs: Sequence[Pair]) -> str:
    return next((pair.reference.basis for pair in pairs if pair.reference), UNKNOWN)


def check_answer(pairs: Sequence[Pair], built_in: MachineProfile) -> str:
    """Say how far off the predictions were."""
    name = f"Predictions for {built_in.name}, against runs that are {_basis(pairs)}"
    verdict = _verdict(name, [(pair, pair.predicted) for pair in pairs])
    return verdict[0] if verdict else "No prediction could be checked."


def check_tables(
    pairs: Sequence[Pair], built_in: MachineProfile, own: MachineProfile | None
) -> list[Table]:
    """Tabulate the slowdowns, and then the times, the counts and any calibrated prices."""
    basis = _basis(pairs)
    tables = [
        _slowdowns(pairs, basis, built_in),
        _times(pairs, basis, built_in),
        _counts(pairs, basis),
    ]
    if own:
        tables.append(_prices(built_in, own))
    return tables


def check_report(
    pairs: Sequence[Pair], machine: HostSurvey, built_in: MachineProfile, own: MachineProfile | None
) -> str:
    """Return the Markdown to send in."""
    lines, tables = check_remarks(pairs, machine, built_in, own), check_tables(pairs, built_in, own)
    parts = [
        "## exitcost hardware check\n",
        "".join(f"- {markdown_text(line)}\n" for line in lines),
        *(f"### {table.title}\n\n{markdown_table(table)}" for table in tables if table.cells),
    ]
    return "\n".join(parts)
