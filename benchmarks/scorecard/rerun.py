"""Running the rows on the emulator. Each run has a results folder, and a finished one is kept."""

import sys
from pathlib import Path

from benchmarks.scorecard.cases import PublishedRun
from exitcost.core.setting_values import checked_settings
from exitcost.core.terms import Mode
from exitcost.experiments.job import Job, run_job
from exitcost.model.machine_profile import MachineProfile
from exitcost.options import Options
from exitcost.running.launcher import Variant
from exitcost.support.files import digest
from exitcost.workloads.catalog import load_workload
from exitcost.workloads.model import Knob

FINISHED = "finished"
_UNPAID = ("add_page", "evict_page", "remove_page", "page_swap", "edmm_change")


def _knobs(case: PublishedRun) -> list[dict[str, Knob]]:
    return [case.knobs, *([case.knobs | case.less] if case.less else [])]


def folders(case: PublishedRun, out: Path) -> list[Path]:
    """Of its run and of the one that is taken off, which rows may share."""
    name = case.program or case.name
    return [
        out / f"{name}-{digest(knobs, case.settings, case.machine, case.epc)[:8]}"
        for knobs in _knobs(case)
    ]


def _hurried(profile: MachineProfile) -> MachineProfile:
    """A prediction prices the counts of pages, so the emulator need not wait for them."""
    prices = dict.fromkeys(_UNPAID, 0.0) | {"edmm_add": min(1.0, profile.cost_us.edmm_add)}
    return profile.model_copy(update={"cost_us": profile.cost_us.model_copy(update=prices)})


def rerun(case: PublishedRun, out: Path, ready: Path | None) -> str | None:
    """Returns why it failed, if it did."""
    for knobs, folder in zip(_knobs(case), folders(case, out), strict=True):
        if (folder / FINISHED).exists():
            continue
        print(f"Running {case.name} {knobs}", file=sys.stderr, flush=True)
        workload = (load_workload(ready) if ready else case.workload()).with_knobs(knobs)
        variants = [Variant(Mode.SGX, checked_settings(case.settings))]
        job = Job(workload=workload, variants=variants, runs=case.runs, startup=False)
        # A recorded run would only divide the predicted time among its parts.
        (row,) = run_job(job, Options(folder, _hurried(case.profile()), "emulator", counts=False))
        if not row.ok:
            return row.cause
        (folder / FINISHED).touch()
    return None
