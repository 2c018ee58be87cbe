"""What `tune` prints: the gain and the changes behind it, and the details with --verbose."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from exitcost.advice.rules import advise
from exitcost.cli.console import Terminal
from exitcost.cli.layout import unbroken
from exitcost.cli.parameters import Arguments
from exitcost.cli.results import (
    note_caveats,
    shipping_step,
    show_headline,
    show_targets,
    show_where,
)
from exitcost.cli.shipping import note_risks, show_shipment
from exitcost.core.settings import describe
from exitcost.reporting import tables
from exitcost.reporting.floor import floor_lines
from exitcost.reporting.headline import caveats, headline
from exitcost.reporting.rows import Row
from exitcost.results.tunings import Recommendation, TuningRecord
from exitcost.tuning.job import Tuned
from exitcost.verdicts.targets import Judged


def _change(item: Recommendation, record: TuningRecord, runs: int) -> str:
    """Say what one proven change gained, and what it gives up."""
    state = "Applied" if item.applied else "Not applied"
    gain = f"a gain of {tables.gain_text(item, runs)}, {record.basis}"
    details = [gain, item.caveat, item.security_price]
    return f"{state}: {describe(item.settings)}: {'; '.join(filter(None, details))}."


def show_tuning(
    terminal: Terminal,
    tuned: Tuned,
    written: Mapping[str, object],
    verdicts: Sequence[Judged],
    arguments: Arguments,
    out: Path,
) -> None:
    """Print the result of a tuning. `written` is what `write_tuning` returned."""
    tuning = tuned.tuning
    row, record = tuning.tuned, tuning.record()
    answer = headline(row, tuning.rows)
    if arguments.as_json:
        note_caveats(terminal, [row])
        terminal.json(
            {
                **written,
                "results": [Row.of(each).to_json() for each in tuning.rows],
                "headlines": [asdict(answer)],
                "targets": list(map(asdict, verdicts)),
                "out": str(out),
            }
        )
        return
    terminal.say(f"{tables.title_of(row)}\n{tables.tuning_verdict(record, row.runs)}", "bold")
    terminal.points(_change(item, record, row.runs) for item in record.recommendations)
    if record.untried:
        terminal.say(f"There was no time for {len(record.untried)} more. --runs 7 lifts the limit.")
    terminal.say()
    before = headline(tuning.baseline, tuning.rows)
    if tuning.made and before.slowdown:
        slowdown = tables.ratio(before.slowdown, before.range)
        terminal.say(f"Before tuning it took {slowdown} the native time, {before.basis}. Now:")
    show_headline(terminal, answer)
    if floor := floor_lines(record):
        terminal.say(f"\n{floor[0]}")
        terminal.points(floor[1:])
    show_targets(terminal, verdicts, tuning.rows)
    terminal.advice(advise(row, tuning.rows), every=arguments.verbose)
    terminal.points([*caveats([row]), *before.warnings, *answer.warnings], "yellow")
    if arguments.verbose:
        terminal.table(tables.results_table(tuning.rows, cpu=True))
        terminal.table(tables.breakdown_table(tuning.baseline, tuning.rows))
        terminal.table(tables.recommendations_table(record, row.runs))
    show_where(terminal, out, arguments.verbose)
    manifest, diff = unbroken(written["manifest"]), unbroken(written["diff"])
    terminal.say(f"The manifest is {manifest}, and its diff is {diff}.")
    if arguments.host:
        terminal.say(f"The paths in it are those of {arguments.host}.")
    if tuned.shipment:
        show_shipment(terminal, tuned.shipment)
        return
    if arguments.manifest:
        note_risks(terminal, tuned.after, arguments.manifest)
    terminal.next_step(shipping_step(arguments, "tune", out))
