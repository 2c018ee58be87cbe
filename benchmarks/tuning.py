"""The tuner against a full grid, against itself, and against a typical hand-written manifest.

Name some apps to run only those.
"""

import itertools
import sys
import time
from pathlib import Path
from statistics import geometric_mean

from benchmarks.common import scratch, show
from exitcost.analysis.statistics import differ
from exitcost.manifests import settings as keys
from exitcost.manifests.settings import Settings
from exitcost.running.bench import Bench
from exitcost.running.options import Options, Variant
from exitcost.running.session import open_bench
from exitcost.tuning.tuner import Tuner
from exitcost.workloads.catalog import load_workload, seismic_programs

RUNS = 7
"""For each point of a sweep, and for each confirmation."""
FINALISTS = 2


def _grid(fitted: str) -> list[Settings]:
    """Every secure setting that can matter to a single-threaded program."""
    sizes = list(dict.fromkeys([fitted, "128M", "256M", "512M"]))[:3]
    axes: list[list[Settings]] = [
        [{keys.ENCLAVE_SIZE: size} for size in sizes],
        [{}, {keys.EDMM: True}, {keys.PREHEAT: True}],
        [{}, {keys.STDIO_BUFFER: "256K"}],
        [{}, {keys.CHECK_POINTERS: False}],
    ]
    return [a | b | c | d for a, b, c, d in itertools.product(*axes)]


def _typical(bench: Bench) -> Settings:
    assert bench.rig.gramine
    folders = [f"file:{folder}/" for folder in (bench.rig.gramine.runtime, "/lib/x86_64-linux-gnu")]
    return {keys.ENCLAVE_SIZE: "1G", "sgx.trusted_files": folders}


def _one(app: str, out: Path) -> tuple[list[str], float, float, list[bool]]:
    began = time.monotonic()
    with open_bench(load_workload(app), Options(out, sgx="emulator")) as bench:
        choice = Tuner(bench, {keys.ENCLAVE_SIZE: "1G"}, RUNS, False).tune().tuned.changed
        seconds = time.monotonic() - began
        used = sum(run["mode"] == "sgx" for run in bench.store.records())

        # One run of each point picks the finalists, which then meet the choice in fresh rounds.
        grid = _grid(bench.fitter.fit.settings[keys.ENCLAVE_SIZE])
        rows = bench.measure(
            [Variant("sgx", point) for point in grid], 1, stage="grid", startup=False
        )
        best = sorted((row for row in rows if row.ok), key=lambda row: row.median_s or 0)
        finalists = [row.changed for row in best[:FINALISTS]]
        twin = choice | {"sgx.isvsvn": 0}  # the default, so the same enclave under another name
        points = [choice, twin, _typical(bench), *finalists]
        final = bench.measure(
            [Variant("sgx", point) for point in points], RUNS, stage="final", startup=False
        )
    chosen, twin_s, typical, *others = (row.median_s or float("inf") for row in final)
    behind, speedup = (chosen + twin_s) / 2 / min(others) - 1, typical / chosen
    pooled = [final[0].times_s, final[1].times_s]
    # Swapping the twins within any rounds gives another trial of the same null hypothesis.
    swaps = (
        [pooled[side ^ flip][n] for n, flip in enumerate((0, *flips))]
        for flips in itertools.product((0, 1), repeat=RUNS - 1)
        for side in (0, 1)
    )
    alarms = [differ(first, next(swaps)) for first in swaps]
    line = [
        app,
        keys.describe(choice),
        f"{behind:+.0%}",
        f"{used / (len(grid) * RUNS):.0%}",
        f"{seconds:.0f} s",
        f"{speedup:.2f}x",
        "yes" if alarms[0] else "no",
    ]
    return line, behind, speedup, alarms


def main() -> None:
    results = []
    for app in sys.argv[1:] or [*seismic_programs(), "redis"]:
        with scratch() as out:
            results.append(_one(app, out))
        print(*results[-1][0], file=sys.stderr, flush=True)
    alarms = [alarm for result in results for alarm in result[3]]
    show(
        [
            "App",
            "choice, from 1G",
            "behind the grid's best>",
            "runs, of the grid's>",
            "time>",
            "over typical>",
            "twins differ",
        ],
        [result[0] for result in results],
        f"Emulated (icelake). Within 5% of the best: {sum(r[1] <= 0.05 for r in results)} "
        f"of {len(results)}. "
        f"Geometric mean over the typical manifest: {geometric_mean(r[2] for r in results):.2f}x. "
        f"Identical configurations called different: {sum(alarms) / len(alarms):.1%} of "
        f"{len(alarms)} trials.",
    )


if __name__ == "__main__":
    main()
