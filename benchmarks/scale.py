"""Time and memory on large inputs, each at two sizes so that growth shows as a ratio."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

from benchmarks.common import scratch, show
from exitcost.support.files import RESOURCES

EXITCOST = [sys.executable, "-m", "exitcost"]


def _cost(argv: list[str], folder: Path) -> tuple[float, float]:
    """Seconds and peak MB. GNU time is the parent, so that our own memory is not inherited."""
    began, peak = time.monotonic(), folder / "peak"
    timed = ["/usr/bin/time", "-f", "%M", "-o", str(peak), *argv]
    subprocess.run(timed, cwd=folder, check=True, stdout=subprocess.DEVNULL, timeout=3600)
    return time.monotonic() - began, int(peak.read_text()) / 1024


def report(folder: Path, runs: int) -> list[str]:
    """The sample's runs, over and over."""
    stores = sorted((RESOURCES / "analysis" / "sample").glob("*/runs.jsonl"))
    lines = [line for store in stores for line in store.read_bytes().splitlines(keepends=True)]
    with (folder / "runs.jsonl").open("wb") as stream:
        stream.writelines(islice(cycle(lines), runs))
    return [*EXITCOST, "report", "."]


def stats(folder: Path, megabytes: int) -> list[str]:
    """A trace-level log with statistics at its end."""
    line = b'[P1:T1:redis] trace: ---- read(8, 0x7f3a2c000b20, 0x4000) = 0x2d "SET key"\n'
    with (folder / "log").open("wb") as stream:
        for _ in range(megabytes):
            stream.write(line * (2**20 // len(line) + 1))
        stream.write(b"----- Total SGX stats for process 1 -----\n  # of EENTERs: 1\n")
    return [*EXITCOST, "stats", "log"]


def trace(folder: Path, calls: int) -> list[str]:
    """A real trace of dd."""
    copy = ["dd", "if=/dev/zero", f"of={os.devnull}", "bs=1", f"count={calls // 2}", "status=none"]
    return [*EXITCOST, "estimate", "--runs", "1", "--out", str(folder), "--", *copy]


def main() -> None:
    cases: list[tuple[Callable[[Path, int], list[str]], int, str]] = [
        (report, 100_000, "runs"),
        (stats, 103, "MB"),
        (trace, 100_000, "calls"),
    ]
    cells = []
    for make, size, unit in cases:
        costs = []
        for amount in (size, 10 * size):
            with scratch() as folder:
                costs.append(_cost(make(folder, amount), folder))
        shown = [f"{seconds:.1f} s, {megabytes:.0f} MB" for seconds, megabytes in costs]
        growth = f"{costs[1][0] / costs[0][0]:.1f}x time, {costs[1][1] / costs[0][1]:.1f}x memory"
        cells.append([make.__name__, f"{size:,} {unit}", *shown, growth])
    with scratch() as folder:
        helping = min(_cost([*EXITCOST, "--help"], folder)[0] for _ in range(9))
    show(
        ["Input", "size>", "cost>", "at ten times the size>", "growth>"],
        cells,
        f"--help: {helping:.2f} s.",
    )


if __name__ == "__main__":
    main()
