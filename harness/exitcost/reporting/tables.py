"""Results as tables of plain text cells, for the terminal, Markdown and HTML alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from exitcost.analysis.breakdown import PREDICTED_PARTS, breakdown
from exitcost.analysis.precision import runs_needed, too_wide
from exitcost.analysis.statistics import FEWEST_RUNS, SMALLEST_GAIN
from exitcost.analysis.summary import PerRequest, Summary
from exitcost.core.settings import describe
from exitcost.core.terms import Status
from exitcost.model.costs import Part, Parts
from exitcost.results.tunings import Recommendation, TuningRecord
from exitcost.support.sizes import format_size

UNKNOWN = "-"


@dataclass(frozen=True)
class Table:
    """A table of text. A heading that ends in `>` belongs to a column of numbers."""

    title: str
    headings: Sequence[str]
    cells: Sequence[Sequence[str]]
    notes: Sequence[str] = field(default_factory=list)

    @property
    def columns(self) -> list[tuple[str, bool]]:
        """Return each heading, and whether its column is aligned to the right."""
        return [(heading.removesuffix(">"), heading.endswith(">")) for heading in self.headings]

    def without_empty_columns(self) -> "Table":
        """Return the table without the columns in which nothing is known."""
        kept = [
            n
            for n in range(len(self.headings))
            if any(line[n] not in (UNKNOWN, "") for line in self.cells)
        ]
        cells = [[line[n] for n in kept] for line in self.cells]
        return Table(self.title, [self.headings[n] for n in kept], cells, self.notes)


def seconds(value: float | None) -> str:
    """Format a time with three significant digits, in the unit that suits it."""
    if value is None:
        return UNKNOWN
    if abs(value) < 0.0009995:
        return f"{value * 1e6:.3g} us" if abs(value) >= 1e-8 else "0 ms"
    if abs(value) < 0.9995:
        return f"{value * 1000:.3g} ms"
    return f"{value:.3g} s" if abs(value) < 999 else f"{value:,.0f} s"


def significant(value: float) -> str:
    """Format a number with three digits or more, and never with an exponent."""
    if abs(value) >= 99.95:
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 9.995 else f"{value:.2f}"


def ratio(value: float | None, interval: Sequence[float] | None = None) -> str:
    """Format a factor with its interval, as in `1.74x [1.41, 2.35]`."""
    if value is None:
        return UNKNOWN
    if not interval or interval[0] == interval[1]:
        return f"{significant(value)}x"
    if interval[1] > 1000 * interval[0] > 0:
        return f"{significant(value)}x [too noisy]"
    return f"{significant(value)}x [{significant(interval[0])}, {significant(interval[1])}]"


def runs_hint(interval: Sequence[float] | None, runs: int) -> str:
    """Return what stands in place of an interval that is too wide to mean anything."""
    return f"[needs {runs_needed(interval, runs)} runs]"


def timed_ratio(value: float | None, interval: Sequence[float] | None, runs: int) -> str:
    """Format a factor from `runs` timed runs. If they are too few, say how many it needs."""
    if value is not None and too_wide(interval):
        return f"{ratio(value)} {runs_hint(interval, runs)}"
    return ratio(value, interval)


def slowdown_here(row: Summary) -> str:
    """Format the slowdown on the machine that ran it. More runs do not narrow an estimate."""
    if row.estimate:
        return ratio(row.slowdown, row.slowdown_ci)
    return timed_ratio(row.slowdown, row.slowdown_ci, row.runs)


def count(value: int | None) -> str:
    """Format a count. One that is not known is shown as a dash, and never as 0."""
    return UNKNOWN if value is None else f"{value:,}"


def output_verdict(row: Summary) -> str:
    """Say in a word whether a row's output was that of the native runs."""
    if row.ok and row.output_matches:
        return "same"
    if row.ok:
        return "not compared" if row.runs else UNKNOWN
    if row.flaky:
        return "FLAKY"
    return "WRONG" if row.output_matches is False else row.status


def _evidence(row: Summary) -> str:
    if row.status == Status.SKIPPED:
        return UNKNOWN
    other = row.counts_evidence not in (None, row.evidence)
    return f"{row.basis}; counts {row.counts_evidence}" if other else row.basis


def _predicted(row: Summary) -> str:
    return ratio(row.predicted.slowdown, row.predicted.range) if row.predicted else UNKNOWN


def _slowdown_headings(rows: Sequence[Summary]) -> tuple[str, str]:
    here = "here" if any(row.predicted for row in rows) else "slowdown"
    return "predicted slowdown [range]>", f"{here} [95%]>"


def _notes(rows: Sequence[Summary]) -> list[str]:
    notes = []
    if ahead := [row.predicted for row in rows if row.predicted]:
        machines = ", ".join(dict.fromkeys(each.machine for each in ahead))
        bases = " and ".join(dict.fromkeys(each.basis for each in ahead))
        notes.append(
            f"Predicted for {machines} from {bases} figures. The other columns are for this host."
        )
        notes += [note for each in ahead for note in each.notes]
    for row in rows:
        if row.cause:
            notes.append(f"{row.label}: {row.status}: {row.cause}.")
        if row.output_varies:
            rest = "those parts are excused" if row.output_matches else "nothing was compared"
            notes.append(f"{', '.join(row.output_varies[:5])}: it varies natively, so {rest}.")
        if row.estimate:
            notes.append(
                "Estimated needs: an enclave of "
                f"{format_size(row.estimate.min_enclave_size)} with "
                f"{row.estimate.min_threads} thread slots. An estimate's brackets are a "
                "range, not an interval."
            )
        notes += row.warnings
    return list(dict.fromkeys(notes))


def title_of(row: Summary) -> str:
    """Name a row's workload, with the values of its knobs."""
    return f"{row.app} ({describe(row.knobs)})" if row.knobs else row.app


def _service_table(rows: Sequence[Summary], cpu: bool) -> Table:
    def number(value: float | None) -> str:
        return UNKNOWN if value is None else significant(value)

    def line(row: Summary) -> list[str]:
        each = row.per_request or PerRequest(eexit=None, added_s=None)
        busy = row.cpu_s / row.median_s if row.cpu_s and row.median_s else None
        return [
            row.label,
            _predicted(row),
            slowdown_here(row),
            number(row.throughput),
            seconds(row.p50_s),
            seconds(row.p99_s),
            count(row.errors if any(other.errors for other in rows) else None),
            number(each.eexit),
            seconds(each.added_s or None),
            f"{busy:.0%}" if busy and (cpu or any(r.rpc_threads for r in rows)) else UNKNOWN,
            seconds(row.startup_s),
            output_verdict(row),
            _evidence(row),
        ]

    headings = [
        *("mode", *_slowdown_headings(rows), "requests/s>", "p50>", "p99>", "errors>"),
        *("EEXIT/request>", "added/request>", "CPU>", "start-up>", "output", "evidence"),
    ]
    return Table(
        title_of(rows[0]), headings, list(map(line, rows)), _notes(rows)
    ).without_empty_columns()


def results_table(rows: Sequence[Summary], *, cpu: bool = False) -> Table:
    """Tabulate the rows of one workload. `cpu` adds a column for CPU time."""
    if any(row.throughput for row in rows):
        return _service_table(rows, cpu)
    headings = [
        "mode",
        *_slowdown_headings(rows),
        "median>",
        "start-up>",
        "CPU>",
        "EENTER>",
        "EEXIT>",
        "AEX>",
        "output",
        "evidence",
    ]
    cells = [
        [
            row.label,
            _predicted(row),
            slowdown_here(row),
            seconds(row.median_s),
            seconds(row.startup_s),
            seconds(row.cpu_s if cpu or any(other.rpc_threads for other in rows) else None),
            *map(count, (row.counts.eenter, row.counts.eexit, row.counts.aex)),
            output_verdict(row),
            _evidence(row),
        ]
        for row in rows
    ]
    return Table(title_of(rows[0]), headings, cells, _notes(rows)).without_empty_columns()


def metrics_table(rows: Sequence[Summary]) -> Table | None:
    """Tabulate what the workload reported itself, such as requests a second."""
    names = list(dict.fromkeys(name for row in rows for name in row.metrics))
    cells = [
        [
            row.label,
            *(significant(row.metrics[n]) if n in row.metrics else UNKNOWN for n in names),
            row.basis,
        ]
        for row in rows
        if row.metrics
    ]
    if not 0 < len(names) <= 12:
        return None
    return Table(
        "As the workload reports it", ["mode", *(f"{n}>" for n in names), "evidence"], cells
    )


def breakdown_table(row: Summary, rows: Sequence[Summary]) -> Table | None:
    """Tabulate where the time of one SGX row goes."""
    if not (parts := breakdown(row, rows)):
        return None
    columns, headings = [parts], ["time>", "share>"]
    if ahead := row.predicted:
        columns.insert(0, {part: times * ahead.native_s for part, times in ahead.parts.items()})
        headings = ["predicted>", "share>", "here>", "share>"]

    def pair(column: Parts, part: Part) -> list[str]:
        share = column.get(part, 0) / sum(column.values())
        return [seconds(column[part]), f"{share:.0%}"] if abs(share) >= 0.005 else [UNKNOWN] * 2

    lines = (
        [PREDICTED_PARTS[part], *(cell for column in columns for cell in pair(column, part))]
        for part in Part
    )
    cells = [line for line in lines if set(line[1:]) != {UNKNOWN}]
    time = "time of a request" if row.throughput else "time"
    title = f"Where the {time} goes: {row.label}, {row.parts_basis}"
    return Table(title, ["part", *headings], cells)


def gain_text(item: Recommendation, runs: int) -> str:
    """Format what one change gained in `runs` rounds."""
    gain = timed_ratio(item.gain, item.gain_ci, runs)
    return f"{gain} at start-up" if item.gain_in == "startup" else gain


def _cpu_price(item: Recommendation) -> str:
    price = seconds(item.cpu_price_s)
    return f"+{price}" if (item.cpu_price_s or 0) > 0 else price


def recommendations_table(tuning: TuningRecord, runs: int = FEWEST_RUNS) -> Table:
    """Tabulate a tuning's recommendations, best first, and Exitless whether or not it is one."""
    items = list(tuning.recommendations)
    recommended = len(items)
    if tuning.exitless not in items:
        items.append(tuning.exitless)
    cells, notes = [], []
    for number, item in enumerate(items):
        doubt = "unproven" if (item.gain or 0) > 1 + SMALLEST_GAIN else "no gain"
        verdict = "applied" if item.applied else "not applied" if number < recommended else doubt
        change = describe(item.settings)
        cells.append(
            [
                change,
                gain_text(item, runs),
                _cpu_price(item),
                "weaker" if item.security_price else "same",
                verdict if item.status == Status.OK else item.status,
                tuning.basis,
            ]
        )
        details = [item.reason, item.cause, item.caveat, item.security_price]
        if verdict == "not applied" and item.security_price:
            details.append("--allow-insecure applies it")
        notes.append(f"{change}: {'; '.join(filter(None, details))}.")
    if tuning.untried:
        untried = "; ".join(map(describe, tuning.untried))
        notes.append(f"There was no time for {untried}. A larger --budget gives them time.")
    headings = ["change", "gain [95%]>", "CPU>", "security", "verdict", "evidence"]
    return Table("Recommendations", headings, cells, notes)


def tuning_verdict(tuning: TuningRecord, runs: int = FEWEST_RUNS) -> str:
    """Say in a sentence or two what tuning gained in `runs` rounds."""
    applied = [item for item in tuning.recommendations if item.applied]
    if tuning.untried and not applied:
        return f"No safe change was proven within the budget, {tuning.basis}."
    if not applied:
        return f"Leave it as it is: no safe change beat the noise, {tuning.basis}."
    start = timed_ratio(applied[0].gain, applied[0].gain_ci, runs)
    if tuning.startup_speedup:
        start = timed_ratio(tuning.startup_speedup, tuning.startup_speedup_ci, runs)
    if all(item.gain_in == "startup" for item in applied):
        return (
            f"Tuning makes it start {start} faster, {tuning.basis}. "
            "Under load no safe change beat the noise."
        )
    speedup = timed_ratio(tuning.speedup, tuning.speedup_ci, runs)
    verdict = f"Tuning makes it {speedup} faster in timed runs, {tuning.basis}."
    if any(item.gain_in == "startup" for item in applied):
        verdict += f" It starts {start} faster."
    return verdict
