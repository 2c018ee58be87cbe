"""What the emulator and the harness add of their own, and the calibration round trip."""

import json
import math
import shlex
import sys
from pathlib import Path
from statistics import mean, median

import exitcost
from benchmarks.common import scratch, show
from exitcost.analysis.statistics import median_interval
from exitcost.model.costs import Prices
from exitcost.model.machine_profile import MachineProfile, load_machine_profile
from exitcost.options import Options
from exitcost.studies.calibrate import calibrate
from exitcost.support.process import check_output

SLOW = MachineProfile(
    name="slow",
    epc_size=93 << 20,
    timer_hz=250,
    cost_us=Prices(
        transition=12,
        socket_call=8,
        aex=10,
        exception=10,
        add_page=6,
        measure_page=100,
        remove_page=2,
        first_touch=10,
        page_swap=30,
        edmm_add=50,
        edmm_change=30,
    ),
)
"""Every cost is above what a slow host needs for the emulator's own work."""


def emulator() -> None:
    """With no costs, against gramine-direct in the same rounds."""
    cells = []
    for test, n, name in (("calls", 5000, "yield_us"), ("primes", 40_000, "primes_ms@40000")):
        with scratch() as out:
            knobs: dict[str, int | str] = {"test": test, "n": n}
            exitcost.run("probe", runs=25, knobs=knobs, profile="none", sgx="emulator", out=out)
            runs = exitcost.load_results(out).query("kind == 'run'")
        direct, sgx = (
            [m[name] for m in runs[runs["mode"] == mode].metrics] for mode in ("direct", "sgx")
        )
        ratio = median(s / d for s, d in zip(sgx, direct, strict=True))
        added = median(s - d for s, d in zip(sgx, direct, strict=True))
        cells.append(
            [name, f"{median(direct):.2f}", f"{median(sgx):.2f}", f"{added:+.2f}", f"{ratio:.3f}"]
        )
    show(["Figure", "gramine-direct>", "emulated (none)>", "added>", "ratio>"], cells)


def _bare(argv: list[str], runs: int, export: Path) -> list[float]:
    options = ["-N", "--runs", str(runs), "--export-json", str(export)]
    check_output(["hyperfine", *options, shlex.join(argv)], "hyperfine failed: {}")
    result = json.loads(export.read_text())["results"][0]
    return result.get("times") or [
        run["time_wall_clock"]["value"] for run in result["measurements"]
    ]


def _shift(ours: list[float], bare: list[float]) -> str:
    shifts = [one / other - 1 for one, other in zip(ours, bare, strict=True)]
    low, high = median_interval(shifts) or (math.nan, math.nan)
    return f"{median(shifts):+.1%} [{low:+.1%}, {high:+.1%}]"


def harness() -> None:
    """Alternating blocks of runs: through exitcost, in one hyperfine, and in a hyperfine each.

    Neighbouring blocks are compared by their means. A shared core runs at two speeds, and the
    median of all runs would jump between them.
    """
    cells = []
    for argv in (["sleep", "0.05"], ["awk", "BEGIN { for (i = 0; i < 1000000; i++) s += i }"]):
        ours: list[float] = []
        together: list[float] = []
        apart: list[float] = []
        for _ in range(40):
            with scratch() as out:
                ours.append(mean(exitcost.run(argv, modes=["native"], runs=8, out=out)[0].times_s))
                together.append(mean(_bare(argv, 10, out / "h")[2:]))
                apart.append(mean(_bare(argv, 1, out / "h")[0] for _ in range(8)))
        shifts = (_shift(ours, bare) for bare in (together, apart))
        cells.append([argv[0], f"{median(ours) * 1e3:.2f}", *shifts])
    against = ["against one hyperfine [95%]>", "against one for each run [95%]>"]
    show(["Command", "exitcost (ms)>", *against], cells)


def calibration() -> None:
    """Known profiles, as `exitcost calibrate` finds them on the emulator."""
    for known in (SLOW, load_machine_profile("icelake")):
        with scratch() as out:
            found = calibrate(Options(out, known, "emulator"), 5, known.name)
        cells = [
            [
                cost,
                f"{value:g}",
                f"{(got := getattr(found.cost_us, cost)):g}",
                f"{got / value - 1:+.0%}",
            ]
            for cost, value in known.cost_us
            if found.sources.get(cost, "").startswith("exitcost calibrate")
        ]
        show([known.name, "profile (us)>", "recovered, emulated (us)>", "error>"], cells)


if __name__ == "__main__":
    for part in (emulator, harness, calibration):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
