"""Adding rounds while a target is too close to call."""

import time
from collections.abc import Sequence

from exitcost.analysis.summaries import pick_rows, siblings
from exitcost.analysis.summary import Summary
from exitcost.core.terms import ExitCode, Mode
from exitcost.experiments.bench import Bench
from exitcost.experiments.durations import duration
from exitcost.options import Options
from exitcost.results.store import Store
from exitcost.running.launcher import Variant
from exitcost.verdicts.targets import Target, Verdict, exit_code, judge_all

LOOKS = (10, 24, 48, 96)
"""The counts of rounds at which the targets are judged again. Each look is another chance of a
false verdict, so there are few. tests/test_verdicts.py shows what those chances add up to.
"""
MOST_ADDED_S = 600


def rows_in_doubt(
    targets: Sequence[Target], rows: Sequence[Summary], *, any_row: bool = False
) -> list[Summary]:
    """Return the SGX rows whose further runs can still change the exit code."""
    verdicts = judge_all(targets, [row for row in rows if row.mode == Mode.SGX])
    if exit_code(verdicts, any_row=any_row) != ExitCode.CANNOT_TELL:
        return []
    close = {judged.config for judged in verdicts if judged.needs_more_runs}
    missed = {judged.config for judged in verdicts if judged.verdict == Verdict.MISSED}
    return [row for row in rows if row.config in close - missed]


def _run_s(row: Summary) -> float:
    """Return the length of one run, including a server's start, which its figure leaves out."""
    start_s = row.startup_s if row.facts.server else None
    return (row.median_s or 0) + (start_s or 0)


def settle(
    bench: Bench,
    options: Options,
    variants: Sequence[Variant],
    rows: list[Summary],
    targets: Sequence[Target],
    *,
    any_row: bool = False,
    most_s: float = MOST_ADDED_S,
) -> list[Summary]:
    """Add the rounds that the targets call for, and return the `rows` of `variants` anew."""
    keys, deadline = [row.key for row in rows], time.monotonic() + most_s
    variant_of = dict(zip(keys, variants, strict=True))
    startup = any(target.figure == "startup" for target in targets)
    for look in LOOKS:
        doubtful = rows_in_doubt(targets, rows, any_row=any_row)
        if not doubtful:
            return rows
        done = min(len(row.startups_s) if startup else row.runs for row in doubtful)
        if done >= look:
            continue
        timed = [*doubtful, *siblings(doubtful[0], rows, Mode.NATIVE)]
        needed_s = (look - done) * sum(map(_run_s, timed))
        if time.monotonic() + needed_s > deadline:
            options.note(
                f"A target is too close to call after {done} runs. Going on to {look} would take "
                f"about {duration(needed_s)}, past the limit of {duration(most_s)} in all."
            )
            return rows
        options.note(f"A target is too close to call after {done} runs. Going on to {look}.")
        bench.measure(
            [variant_of[row.key] for row in doubtful],
            look,
            stage=doubtful[0].stage,
            startup=startup,
            startup_runs=look,
            recorded=False,
        )
        rows = pick_rows(Store(options.out).records(), keys)
    if rows_in_doubt(targets, rows, any_row=any_row):
        options.note(f"A target is still too close to call at the limit of {LOOKS[-1]} rounds.")
    return rows
