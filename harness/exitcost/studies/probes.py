"""Making jobs of the small programs in apps/studies, and finding their rows again."""

from collections.abc import Mapping, Sequence

from exitcost.analysis.summary import Summary
from exitcost.core.settings import Settings, Value
from exitcost.core.terms import Mode
from exitcost.experiments.job import Job
from exitcost.running.launcher import Variant
from exitcost.workloads.catalog import load_workload
from exitcost.workloads.model import Knob


class MissingFigure(LookupError):
    """A row that a figure needs is missing or failed."""


def job(app: str, runs: int, points: Sequence[Mapping[str, Value]] = ({},), **knobs: Knob) -> Job:
    """Return a job that runs the app natively, and under SGX at each of `points`."""
    variants = [Variant(Mode.NATIVE), *(Variant(Mode.SGX, Settings(point)) for point in points)]
    workload = load_workload(app).with_knobs(knobs)
    return Job(workload=workload, variants=variants, runs=runs, startup=False)


def find(
    rows: Sequence[Summary],
    app: str,
    mode: str = "sgx",
    changed: Mapping[str, Value] | None = None,
    **knobs: Knob,
) -> Summary:
    """Return the first row that fits, or raise `MissingFigure` if it is absent or failed."""
    for row in rows:
        named = (row.app, row.mode) == (app, mode) and knobs.items() <= row.knobs.items()
        if named and (changed is None or changed == row.changed):
            if not row.ok:
                raise MissingFigure(f"{app} {row.status}: {row.cause}")
            return row
    raise MissingFigure(f"{app} is not installed, or lacks a program")


def sgx_and_native(rows: Sequence[Summary], test: str) -> list[Summary]:
    """Return those two rows of one test of the probe."""
    return [find(rows, "probe", mode, test=test) for mode in ("sgx", "native")]


def metric(row: Summary, name: str) -> float:
    """Return one of the timings that the program printed itself."""
    if name not in row.metrics:
        raise MissingFigure(
            f"an {row.evidence} row has no {name}" if row.estimate else f"{row.app} gave no {name}"
        )
    return row.metrics[name]


def sweep(row: Summary, name: str) -> dict[int, float]:
    """Return a metric for each size at which the program measured it."""
    points = {
        int(key.rpartition("@")[2]): v
        for key, v in row.metrics.items()
        if key.startswith(f"{name}@")
    }
    if not points:
        metric(row, name)
    return dict(sorted(points.items()))
