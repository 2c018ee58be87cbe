"""What recording costs, and whether the breakdown and the advice that rest on it hold.

python -m benchmarks.profile recording | advice | breakdown [APP ...] | removal [APP ...]

An APP is a name or a workload file, and may have a knob: sfslice:n=4000.
"""

import argparse
import contextlib
import sys
import threading
import time
import tracemalloc
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median

import psutil

from benchmarks.common import scratch, show
from exitcost.analysis.breakdown import PARTS, largest_cost
from exitcost.analysis.summaries import SEARCH_STAGE
from exitcost.analysis.summary import Summary
from exitcost.core.profile_summary import CostlyPattern
from exitcost.core.settings import ENV, STORAGE, Settings
from exitcost.core.terms import Mode
from exitcost.experiments.bench import Bench
from exitcost.experiments.opening import open_bench
from exitcost.model.costs import Part, Prices
from exitcost.options import Options
from exitcost.profiling.emulated import emulator_sampler
from exitcost.reporting.tables import seconds
from exitcost.running.launcher import Variant
from exitcost.support.sizes import MIB
from exitcost.workloads.catalog import built_in_workloads, command_workload, load_workload
from exitcost.workloads.model import Workload

SGX, ROUNDS = Variant(Mode.SGX), 3
# Variables choose the work and leave the output alone, so one trace and one manifest serve.
WASTEFUL = """
import os
count, mended = int(os.environ.get("COUNT", 0)), os.environ.get("MENDED")
def settings():
    with open("settings", "rb") as stream:
        return stream.read()
def reopens(count):
    kept = settings()
    return sum(len(kept if mended == "reopened_file" else settings()) for _ in range(count))
def writes(count):
    with open("log", "wb", buffering=65536 if mended == "small_writes" else 0) as log:
        for _ in range(count):
            log.write(b"a line")
        log.truncate(0)
def reads(count):
    with open("data", "rb", buffering=65536 if mended == "small_reads" else 0) as data:
        return sum(len(data.read(256)) for _ in range(count))
if count:
    writes(count)
else:
    reopens(10_000), writes(60_000), reads(8_000)
"""


def _with(**variables: object) -> Variant:
    return replace(SGX, settings=Settings({ENV + k: str(v) for k, v in variables.items()}))


@contextlib.contextmanager
def _bench(workload: Workload) -> Iterator[Bench]:
    with scratch() as out, open_bench(workload, Options(out, sgx="emulator"), for_real=False) as b:
        yield b


@contextlib.contextmanager
def _wasteful() -> Iterator[Bench]:
    with scratch() as folder, contextlib.chdir(folder):
        for name, text in {
            "wasteful.py": WASTEFUL,
            "settings": "{}",
            "data": "x" * 2 * MIB,
        }.items():
            (folder / name).write_text(text)
        with _bench(command_workload(["/usr/bin/python3", "wasteful.py"])) as bench:
            yield bench


def _memory(bench: Bench, variant: Variant) -> list[str]:
    """The peaks of the largest process that it starts, and of our own reading of the record."""
    largest, done = [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.05):
            with contextlib.suppress(psutil.Error):
                children = psutil.Process().children(recursive=True)
                largest.extend(
                    each.memory_info().rss for each in children if each.name() == "loader"
                )

    (watcher := threading.Thread(target=watch)).start()
    tracemalloc.start()
    bench.repairer.runner.run(variant, sampler=emulator_sampler(bench.repairer.runner))
    ours = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    done.set()
    watcher.join()
    return [f"{size / MIB:.1f}" for size in (max(largest), ours)]


def recording(_apps: Sequence[str]) -> None:
    """A recorded run, with the reading and naming of its stacks, against a plain one."""
    cells = []
    with _wasteful() as bench:
        for plain in (_with(COUNT=100_000), _with(COUNT=1_000_000)):
            sampler, ratios = emulator_sampler(bench.repairer.runner), []
            bench.launcher.build_ahead(plain, idle=False)
            for _ in range(ROUNDS):
                began = time.monotonic()
                bench.repairer.runner.run(plain)
                between = time.monotonic()
                found = bench.repairer.runner.run(plain, sampler=sampler).attribution
                ratios.append((time.monotonic() - between) / (between - began))
            assert found
            counts = [f"{found.eexit:,}", f"{sum(site.eexit for site in found.sites):,}"]
            cells.append([*counts, f"{median(ratios):.2f}x", *_memory(bench, plain)])
    show(["EEXIT (emulated)>", "attributed>", "time>", "enclave (MB)>", "exitcost (MB)>"], cells)


def _held(claimed_s: float, before: Summary, after: Summary) -> list[str]:
    if cause := before.cause or after.cause:
        return [cause, "", ""]
    saved_s = median(b - a for b, a in zip(before.costs_s, after.costs_s, strict=True))
    return [seconds(claimed_s), seconds(saved_s), f"{saved_s / claimed_s - 1:+.0%}"]


def advice(_apps: Sequence[str]) -> None:
    """Each costly pattern is mended in turn."""
    patterns = (CostlyPattern.REOPENED_FILE, CostlyPattern.SMALL_WRITES, CostlyPattern.SMALL_READS)
    with _wasteful() as bench:
        before, *rows = bench.measure([SGX, *(_with(MENDED=h) for h in patterns)], 5, startup=False)
    assert before.profile_summary and before.summary_scale
    claims = {
        each.habit: each.saving_s * before.summary_scale for each in before.profile_summary.culprits
    }
    cells = [[h, *_held(claims[h], before, row)] for h, row in zip(patterns, rows, strict=True)]
    show(["Advice", "claimed (emulated)>", "saved>", "off by>"], cells)


def _workloads(apps: Sequence[str]) -> Iterator[Workload]:
    for name, *knobs in (app.split(":") for app in apps or [w.name for w in built_in_workloads()]):
        workload = load_workload(name)
        given = {key: int(value) for key, value in (knob.split("=") for knob in knobs)}
        yield workload.model_copy(update={"knobs": workload.knobs | given})


def breakdown(apps: Sequence[str], rounds: int = ROUNDS) -> None:
    """Shares of the timed run, or of one request."""
    cells, others = [], (Part.WAITING, Part.DISPLACED, Part.UNEXPLAINED)
    for workload in _workloads(apps):
        with _bench(workload) as bench:  # this stage leaves out the extra runs of a prediction
            row = bench.measure([SGX], rounds, stage=SEARCH_STAGE, startup=False)[0]
        if not (parts := row.sampled):
            cells.append([workload.name, row.cause or "no recorded run", "", "", "", ""])
            continue
        whole, largest = sum(parts.values()), largest_cost(parts)
        shares = (f"{parts[part] / whole:.0%}" for part in (largest, *others))
        cells.append([workload.name, PARTS[largest], *shares])
        print(*cells[-1], sep="\t", file=sys.stderr, flush=True)
    show(["App", "largest part (emulated)", "share>", *(f"{PARTS[p]}>" for p in others)], cells)


def _without(part: Part, row: Summary) -> Variant | None:
    """Data that is not protected, or a machine on which the part is free."""
    if part == Part.FILES:
        protected = row.facts.hashed_data_bytes or row.facts.encrypted_bytes
        return replace(SGX, settings=Settings({STORAGE: "allowed"})) if protected else None
    free = {n: 0 for n, field in Prices.model_fields.items() if field.metadata[-1].part == part}
    if not (free and row.profile):
        return None
    prices = row.profile.cost_us.model_copy(update=free)
    return replace(SGX, profile=row.profile.model_copy(update={"cost_us": prices}))


def removal(apps: Sequence[str]) -> None:
    """The largest part is taken away, where that can be done."""
    cells = []
    for workload in _workloads(apps):
        with _bench(workload) as bench:
            first = bench.measure([SGX], 1, startup=False)[0]
            assert first.sampled
            if not (less := _without(part := largest_cost(first.sampled), first)):
                cells.append([workload.name, PARTS[part], "cannot be removed", "", ""])
                continue
            before, after = bench.measure([SGX, less], 5, stage="removal", startup=False)
        assert before.sampled
        cells.append([workload.name, PARTS[part], *_held(before.sampled[part], before, after)])
        print(*cells[-1], file=sys.stderr, flush=True)
    show(["App", "largest part", "claimed (emulated)>", "saved>", "off by>"], cells)


if __name__ == "__main__":
    chosen = {part.__name__: part for part in (recording, advice, breakdown, removal)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=chosen)
    parser.add_argument("apps", nargs="*", metavar="APP")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="for the breakdown")
    given = parser.parse_args()
    if given.part == "breakdown":
        breakdown(given.apps, given.rounds)
    else:
        chosen[given.part](given.apps)
