"""Predictions beside the figures that were published for SGX hardware."""

from pathlib import Path

import click

from benchmarks.common import show
from benchmarks.scorecard.cases import PublishedRun, load_cases
from benchmarks.scorecard.plot import plot
from benchmarks.scorecard.rerun import rerun
from benchmarks.scorecard.scores import RowScore, score, verdict
from exitcost.errors import ExitcostError

_CASES = {case.name: case for case in load_cases()}


def _cells(each: RowScore) -> list[str]:
    case = each.case
    unit = {"x": "x", "s": " s", "us": " µs"}[case.unit]
    return [
        *(case.title, case.machine, case.use, f"{case.measured:.3g}{unit}"),
        f"{each.value:.3g} [{each.low:.3g}, {each.high:.3g}]",
        f"{each.error:+.0%}",
        "yes" if each.inside else "no",
        case.unknown,
    ]


def _run(case: PublishedRun, out: Path, ready: Path | None) -> str | None:
    if not (case.program or ready):
        return f"it needs --ready {case.name} WORKLOAD.toml"
    try:
        return rerun(case, out, ready)
    except ExitcostError as error:
        return str(error).splitlines()[0].rstrip(".")


@click.command()
@click.argument("rows", nargs=-1, type=click.Choice(list(_CASES)), metavar="[ROW]...")
@click.option("--out", type=Path, default="results/hardware", help="Where the raw runs are kept.")
@click.option("--offline", is_flag=True, help="Only score the runs that are there.")
@click.option(
    "--ready",
    type=(click.Choice(list(_CASES)), Path),
    multiple=True,
    metavar="ROW FILE",
    help="A workload file for a row whose programs no registry has.",
)
def main(rows: list[str], out: Path, offline: bool, ready: list[tuple[str, Path]]) -> None:
    """Rerun the ROWs of benchmarks/scorecard/rows.toml, or all, but for those finished before."""
    scores, notes = [], []
    for case in (_CASES[name] for name in rows or _CASES):
        problem = None if offline else _run(case, out, dict(ready).get(case.name))
        if scored := score(case, out):
            scores.append(scored)
        else:
            notes.append(f"Skipped {case.name}: {problem or 'it has not been run'}.")
    for use in ("check", "fit"):
        if chosen := [each for each in scores if each.case.use == use]:
            notes.append(f"{use.capitalize()}: {verdict(chosen)}")
    headings = ["Row", "machine", "use", "measured (published)>", "predicted (emulated)>"]
    show([*headings, "error>", "inside", "not known"], list(map(_cells, scores)), *notes)
    if scores:
        plot(scores, out / "scorecard.png")
        print(f"The plot is {out / 'scorecard.png'}.")


if __name__ == "__main__":
    main()
