"""Running a workload and loading results from Python."""

import multiprocessing
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from re import sub
from typing import TYPE_CHECKING, Any, TypeVar

from exitcost.analysis.summaries import load_summaries
from exitcost.core.setting_values import checked_settings
from exitcost.core.terms import Mode
from exitcost.errors import ExitcostError
from exitcost.experiments.job import Job, run_job
from exitcost.model.machine_profile import (
    DEFAULT_PROFILE,
    load_machine_profile,
    load_machine_profiles,
)
from exitcost.options import Options
from exitcost.reporting.rows import Row
from exitcost.running.device import SgxChoice
from exitcost.running.launcher import variants_of
from exitcost.support.files import unused_path
from exitcost.support.time_spans import parse_time_span
from exitcost.tuning.job import TuneJob, write_tuning
from exitcost.workloads.catalog import (
    command_workload,
    image_workload,
    load_workload,
    with_image_options,
)
from exitcost.workloads.model import Knob, Workload

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["ExitcostError", "Row", "load_results", "load_rows", "new_results_folder", "run", "tune"]

_Result = TypeVar("_Result")


def new_results_folder(name: str) -> Path:
    """Return a path under results/ that no earlier run has used."""
    safe = sub(r"[^\w.-]+", "_", name)[:60]
    return unused_path(Path("results"), f"{safe}-{datetime.now():%Y%m%d-%H%M%S}")


def _workload(
    app: str | Path | Sequence[str], image: str | None, volumes: Sequence[str]
) -> Workload:
    if isinstance(app, str | Path):
        workload = load_workload(app)
    elif image is not None:
        workload = image_workload(image, app)
    elif app:
        workload = command_workload(app)
    else:
        raise ExitcostError("There is nothing to run. Give an app, a command or an image.")
    return with_image_options(workload, image, volumes)


def _done(workload: Workload, work: Callable[[], _Result]) -> _Result:
    """An image takes namespaces that a process cannot leave, so they must not be the caller's."""
    if not workload.image:
        return work()
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        return child.submit(work).result()


def run(
    app: str | Path | Sequence[str] = (),
    *,
    image: str | Path | None = None,
    volumes: Sequence[str] = (),
    modes: Sequence[str] = tuple(Mode),
    runs: int | None = None,
    settings: Mapping[str, object] | None = None,
    knobs: Mapping[str, Knob] | None = None,
    profile: str | Path = DEFAULT_PROFILE,
    sgx: SgxChoice = "auto",
    out: str | Path | None = None,
) -> list[Row]:
    """Time an app, a workload file or a command given as a list, and return a row for each mode.

    With a container `image`, a list replaces its arguments, and `volumes` are as for --volume.
    Without `runs`, each mode runs ten times, or as few as three if the runs are long.
    A run that fails under Gramine is a row with a `cause`. Bad input raises ExitcostError.
    """
    if (runs is not None and runs < 1) or not set(modes) <= set(Mode):
        raise ExitcostError(f"Give at least one run, and modes from {', '.join(Mode)}.")
    workload = _workload(app, None if image is None else str(image), volumes)
    profiles = load_machine_profiles(profile)
    variants = variants_of(map(Mode, modes), checked_settings(settings or {}), profiles)
    options = Options(Path(out or new_results_folder(workload.name)), profiles[0], sgx)
    job = Job(
        workload=workload.with_knobs(knobs or {}),
        variants=variants,
        runs=runs or 10,
        fewer_if_long=not runs,
    )
    return list(map(Row.of, _done(workload, partial(run_job, job, options))))


def tune(
    app: str | Path | Sequence[str] = (),
    *,
    image: str | Path | None = None,
    volumes: Sequence[str] = (),
    budget: str | float | timedelta | None = None,
    runs: int | None = None,
    allow_insecure: bool = False,
    settings: Mapping[str, object] | None = None,
    knobs: Mapping[str, Knob] | None = None,
    profile: str | Path = DEFAULT_PROFILE,
    sgx: SgxChoice = "auto",
    out: str | Path | None = None,
) -> dict[str, Any]:
    """Find and prove faster settings than `settings`, and write the manifest.

    `budget` is a text such as "10m", a number of seconds or a timedelta. The result has the keys
    of tuning.json, such as `speedup` and `manifest`, and the results folder as `out`.
    """
    if runs is not None and runs < 1:
        raise ExitcostError("Give at least one run.")
    if isinstance(budget, timedelta):
        budget = budget.total_seconds()
    workload = _workload(app, None if image is None else str(image), volumes)
    folder = Path(out or new_results_folder(workload.name))
    job = TuneJob(
        workload=workload.with_knobs(knobs or {}),
        settings=checked_settings(settings or {}),
        runs=runs,
        budget_s=None if budget is None else parse_time_span(budget, "The budget"),
        allow_insecure=allow_insecure,
    )
    options = Options(folder, load_machine_profile(profile), sgx)
    tuned = _done(workload, partial(job.perform, options, folder))
    return write_tuning(tuned, folder) | {"out": str(folder)}


def load_rows(*folders: str | Path) -> list[Row]:
    """Return one row for each configuration in these results folders."""
    return list(map(Row.of, load_summaries(*folders)))


def load_results(*folders: str | Path) -> "pd.DataFrame":
    """Return a DataFrame of every raw run in these results folders."""
    from exitcost.reporting.frames import load_runs  # pandas is slow to import

    return load_runs(*folders)
