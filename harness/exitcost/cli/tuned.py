"""What `tune` prints: the gain and the changes behind it, and the details with --verbose."""

import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from exitcost.advice.rules import advise
from exitcost.cli.console import Terminal
from exitcost.cli.layout import unbroken
from exitcost.cli.next_step import on_same_program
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
from exitcost.errors import ExitcostError
from exitcost.production.folder import require_room
from exitcost.reporting import tables
from exitcost.reporting.floor import floor_lines
from exitcost.reporting.headline import caveats, headline
from exitcost.reporting.rows import Row
from exitcost.results.tunings import Recommendation, TuningRecord
from exitcost.support.files import unused_path
from exitcost.tuning.job import Tuned
from exitcost.verdicts.targets import Judged


def _free_folder(folder: Path) -> Path:
    """Return the production folder, or a new name if it was written before the interruption."""
    try:
        require_room(folder)
    except ExitcostError:
        whole = folder.absolute()
        return unused_path(whole.parent, whole.name)
    return folder


@contextmanager
def offering_to_resume(
    terminal: Terminal, arguments: Arguments, out: Path, production: Path | None
) -> Iterator[None]:
    """Print the command that goes on from the stored runs, if Ctrl-C ends the block."""
    try:
        yield
    except SystemExit as stop:
        if stop.code == 128 + signal.SIGINT:
            options: list[object] = ["--out", out]
            if production:
                options += ["--production", "-o", _free_folder(production)]
            also = ("runs", "budget", "allow_insecure", "as_json", "verbose")
            step = on_same_program("resume the tuning", arguments, "tune", *options, also=also)
            terminal.next_step(step, on_stderr=True)
        raise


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
    row, record, runs = tuning.tuned, tuning.record(), tuning.baseline.runs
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
    terminal.say(f"{tables.title_of(row)}\n{tables.tuning_verdict(record, runs)}", "bold")
    terminal.points(_change(item, record, runs) for item in record.recommendations)
    if record.untried:
        untried = "; ".join(map(describe, record.untried))
        terminal.say(f"There was no time to try or prove {untried}. A larger --budget gives more.")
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
        terminal.table(tables.recommendations_table(record, runs))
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
