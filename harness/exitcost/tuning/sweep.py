"""Planning a grid of settings."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from exitcost.emulation.profile import Profile
from exitcost.errors import ExitcostError
from exitcost.manifests.checks import enclave_size
from exitcost.manifests.settings import EDMM, ENCLAVE_SIZE, RPC_THREADS, affects_direct
from exitcost.running.job import Job, ManifestFile
from exitcost.running.options import Mode, Variant
from exitcost.support.sizes import PAGE
from exitcost.workloads.model import Workload

Axes = Mapping[str, Sequence[Any]]
MAX_POINTS = 2000
DEFAULT_AXES: Axes = {RPC_THREADS: [0, 4, 8], ENCLAVE_SIZE: ["256M", "1G"]}
_SIGNING_S, _GRAMINE_S = 1.5, 0.3
ASSUMED_RUN_S = 1.0


def _points(axes: Axes) -> Iterator[dict[str, Any]]:
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def plan_grid(
    workload: Workload,
    axes: Axes,
    modes: Sequence[Mode],
    runs: int,
    manifest: ManifestFile | None = None,
) -> list[Job]:
    """One job for each combination of knobs, since each has its own inputs and baseline."""
    if (size := math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise ExitcostError(
            f"The grid has {size:,} points, over the limit of {MAX_POINTS:,}. Split it."
        )
    knobs = {key: values for key, values in axes.items() if key in workload.knobs}
    settings = {key: values for key, values in axes.items() if key not in knobs}
    by_mode: dict[Mode, Axes] = {
        "native": {},
        "direct": {key: values for key, values in settings.items() if affects_direct(key)},
        "sgx": settings,
    }
    variants = [Variant(mode, point) for mode in modes for point in _points(by_mode[mode])]
    return [
        Job(workload=workload.with_knobs(point), variants=variants, runs=runs, manifest=manifest)
        for point in _points(knobs)
    ]


def expected_seconds(jobs: Sequence[Job], profile: Profile) -> float:
    """A rough length. Nothing has been run, so the program is taken to need ASSUMED_RUN_S."""
    total, cost = 0.0, profile.cost_us
    for job, variant in ((each, v) for each in jobs for v in each.variants):
        settings = job.workload.manifest | variant.settings
        run_s = ASSUMED_RUN_S + (variant.mode != "native") * _GRAMINE_S
        if variant.mode == "sgx" and not settings.get(EDMM):
            run_s += enclave_size(settings) / PAGE * (cost.add_page + cost.remove_page) / 1e6
        total += job.runs * run_s + (variant.mode != "native") * _SIGNING_S
    return total
