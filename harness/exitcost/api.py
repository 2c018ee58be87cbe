"""Running a workload and loading results from Python."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from re import sub
from typing import TYPE_CHECKING, Any

from exitcost.analysis.rows import Row, presentable, summarise
from exitcost.emulation.profile import DEFAULT_PROFILE, load_profile
from exitcost.errors import ExitcostError
from exitcost.manifests.settings import checked_settings
from exitcost.results.store import stored_records
from exitcost.running.job import Job, run_job
from exitcost.running.options import MODES, Mode, Options, SgxChoice, Variant
from exitcost.support.files import unused_path
from exitcost.workloads.catalog import command_workload, load_workload
from exitcost.workloads.model import Knob

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Row", "load_results", "load_rows", "new_results_folder", "run"]


def new_results_folder(name: str) -> Path:
    """A name under results/ that no earlier run has."""
    safe = sub(r"[^\w.-]+", "_", name)[:60]
    return unused_path(Path("results"), f"{safe}-{datetime.now():%Y%m%d-%H%M%S}")


def run(
    app: str | Path | Sequence[str],
    *,
    modes: Sequence[Mode] = MODES,
    runs: int = 10,
    settings: Mapping[str, Any] | None = None,
    knobs: Mapping[str, Knob] | None = None,
    profile: str | Path = DEFAULT_PROFILE,
    sgx: SgxChoice = "auto",
    out: str | Path | None = None,
) -> list[Row]:
    """Time an app, a workload file, or a command given as a list; one row for each mode.

    A run that fails under Gramine is a row with a `cause`. Bad input raises ExitcostError.
    """
    if runs < 1 or not set(modes) <= set(MODES):
        raise ExitcostError(f"Give at least one run, and modes from {', '.join(MODES)}.")
    workload = load_workload(app) if isinstance(app, str | Path) else command_workload(app)
    variants = [Variant(mode, checked_settings(settings or {})) for mode in modes]
    options = Options(Path(out or new_results_folder(workload.name)), load_profile(profile), sgx)
    return run_job(
        Job(workload=workload.with_knobs(knobs or {}), variants=variants, runs=runs), options
    )


def load_rows(*folders: str | Path) -> list[Row]:
    """One row for each configuration in these results folders."""
    return presentable(summarise(stored_records(*folders)))


def load_results(*folders: str | Path) -> "pd.DataFrame":
    """Every raw run in these results folders."""
    from exitcost.analysis.frames import load_runs  # pandas is slow to import

    return load_runs(*folders)
