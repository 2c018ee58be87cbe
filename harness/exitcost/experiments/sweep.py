"""Planning a grid of settings."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from exitcost.core.setting_values import checked_settings
from exitcost.core.settings import ENCLAVE_SIZE, RPC_THREADS, Settings, Value, affects_direct
from exitcost.core.terms import Mode
from exitcost.errors import ExitcostError
from exitcost.experiments.job import Job, ManifestFile, last_for_real
from exitcost.model.machine_profile import MachineProfile, load_machine_profile
from exitcost.model.startup import startup_seconds
from exitcost.running.launcher import Variant
from exitcost.verdicts.targets import Target
from exitcost.workloads.model import Knob, Workload

Axes = Mapping[str, Sequence[Value | Knob]]
Point = Mapping[str, Value | Knob]
MAX_POINTS = 2000
DEFAULT_AXES: Axes = {RPC_THREADS: [0, 4, 8], ENCLAVE_SIZE: ["256M", "1G"]}
_SIGNING_S = 1.5
ASSUMED_RUN_S = 1.0


def split_point(workload: Workload, point: Point) -> tuple[Workload, Settings]:
    """Return the workload with the point's knobs, and the point's manifest settings."""
    knobs = {k: v for k, v in point.items() if k in workload.knobs and not isinstance(v, list)}
    settings = checked_settings({key: value for key, value in point.items() if key not in knobs})
    return workload.with_knobs(knobs), settings


def points(axes: Axes) -> Iterator[Point]:
    """Yield every combination of the axes' values."""
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def axes_to_sweep(workload: Workload, given: Axes) -> Axes:
    """Add the default grid if nothing is swept, and add Exitless to a load curve."""
    swept = [key for key, values in given.items() if len(values) > 1]
    if not (swept or given.keys() & DEFAULT_AXES.keys()):
        return {**DEFAULT_AXES, **given}
    client = str(workload.server.client) if workload.server else ""
    curve = swept and all(f"{{{key}}}" in client for key in swept)
    return {RPC_THREADS: [0, 8], **given} if curve else given


def plan_grid(
    workload: Workload,
    axes: Axes,
    modes: Sequence[Mode],
    runs: int,
    manifest: ManifestFile | None = None,
    *,
    fewer_if_long: bool = False,
    targets: Sequence[Target] = (),
) -> list[Job]:
    """Return a job for each combination of knobs, since each has its own inputs and baseline."""
    if (size := math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise ExitcostError(
            f"The grid has {size:,} points, over the limit of {MAX_POINTS:,}. Split it."
        )
    knobs = {key: values for key, values in axes.items() if key in workload.knobs}
    settings = {key: values for key, values in axes.items() if key not in knobs}
    by_mode: dict[Mode, Axes] = {
        Mode.NATIVE: {},
        Mode.DIRECT: {key: values for key, values in settings.items() if affects_direct(key)},
        Mode.SGX: settings,
    }
    variants = [
        Variant(mode, checked_settings(point)) for mode in modes for point in points(by_mode[mode])
    ]
    jobs = [
        Job(
            workload=split_point(workload, point)[0],
            variants=variants,
            runs=runs,
            fewer_if_long=fewer_if_long,
            targets=list(targets),
            any_row=True,
            manifest=manifest,
        )
        for point in points(knobs)
    ]
    return last_for_real(jobs)


def expected_seconds(jobs: Sequence[Job], profile: MachineProfile) -> float:
    """Guess how long the jobs take. Nothing has run yet, so a run is given ASSUMED_RUN_S."""
    total, free = 0.0, load_machine_profile("none")
    for job, variant in ((each, v) for each in jobs for v in each.variants):
        total += job.runs * ASSUMED_RUN_S
        if variant.mode != Mode.NATIVE:
            prices = profile if variant.mode == Mode.SGX else free
            start_s = startup_seconds(job.workload.manifest | variant.settings, prices)
            total += job.runs * start_s + _SIGNING_S
    return total
