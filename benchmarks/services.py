"""A service's row against what its client prints when it is run by hand on the same enclave.

The hand runs start the signed enclave with `exitcost emulate`, and read the client's words with a
pattern of their own. They alternate with the row's runs. Name some apps to run only those.
"""

import os
import re
import sys
import time
from pathlib import Path
from statistics import median

from benchmarks.common import scratch, show
from exitcost.analysis.statistics import Ratio
from exitcost.core.terms import Mode
from exitcost.experiments.opening import open_bench
from exitcost.options import Options
from exitcost.reporting.tables import ratio, significant
from exitcost.running.launcher import Variant
from exitcost.services.server import split_cores
from exitcost.support.process import ProcessTree, capture, check_output
from exitcost.workloads.catalog import load_workload
from exitcost.workloads.commands import argv_of
from exitcost.workloads.staging import StagedWorkload

ROUNDS = 7
PRINTED = {  # throughput, and p99 with its unit
    "nginx": (r"Requests/sec: +([\d.]+)", r"99% +([\d.]+)(\w+)"),
    "mariadb": (r"transactions: +\d+ +\(([\d.]+)", r"99th percentile: +([\d.]+)()"),
}
MS = {"us": 0.001, "ms": 1, "": 1, "s": 1000}


def _by_hand(staged: StagedWorkload, enclave: list[str]) -> tuple[float, float]:
    server, env, cwd = staged.workload.server, staged.helper_environment, staged.directory
    assert server and server.ready
    ours, theirs = split_cores(frozenset(os.sched_getaffinity(0)), exitless=False)
    with ProcessTree(
        [sys.executable, "-m", "exitcost", "emulate", "--", *enclave], cwd=cwd, env=env, cpus=ours
    ) as tree:
        while capture(argv_of(server.ready, staged.values), cwd=cwd, env=env).code != 0:
            if tree.wait(0.2) is not None:
                raise SystemExit("The server ended.")
        time.sleep(1)
        client = [
            "taskset",
            "-c",
            ",".join(map(str, theirs)),
            *argv_of(server.client, staged.values),
        ]
        text = check_output(client, "The client failed: {}.", cwd=cwd, env=env)
    rate, p99 = (re.search(pattern, text) for pattern in PRINTED[staged.workload.name])
    assert rate and p99
    return float(rate[1]), float(p99[1]) * MS[p99[2]]


def _lines(app: str, folder: Path) -> list[list[str]]:
    sgx, hand = Variant(Mode.SGX), []
    with open_bench(load_workload(app), Options(folder / app, sgx="emulator")) as bench:
        for number in range(ROUNDS):
            (row,) = bench.measure([sgx], number + 1)
            if not row.ok:
                raise SystemExit(f"{app}: {row.cause}")
            enclave = bench.launcher.launch(sgx, folder, 60).argv
            bench.program.restore_files()
            hand.append(_by_hand(bench.program.staged, list(enclave)))
    figures = {
        "requests/s": (row.service.throughputs, [rate for rate, _ in hand]),
        "p99 (ms)": ([1000 * s for s in row.service.p99s_s], [p99 for _, p99 in hand]),
    }
    return [
        [
            app,
            name,
            significant(median(ours)),
            significant(median(theirs)),
            ratio(r.value, r.interval),
        ]
        for name, (ours, theirs) in figures.items()
        if (r := Ratio.of(ours, theirs))
    ]


def main() -> None:
    with scratch() as folder:
        cells = [line for app in sys.argv[1:] or PRINTED for line in _lines(app, folder)]
    show(["App", "figure", "row, emulated>", "by hand, emulated>", "ratio [95%]>"], cells)


if __name__ == "__main__":
    main()
