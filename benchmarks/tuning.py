"""What the tuner wins on Gramine's own examples, on six longer workloads, and on a large file.

Each case is tuned, and then timed before and after in fresh rounds. Both results are kept in OUT,
and a step that is kept there is not done again.
"""

import argparse
import os
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean, median
from typing import TypeVar

from pydantic import TypeAdapter

from benchmarks.common import show
from benchmarks.gains.cases import (
    EXAMPLES,
    LONG,
    SCAN,
    SHORTER,
    TuningCase,
    example,
    long_workload,
    scan,
)
from benchmarks.gains.figures import Found, Timed, Times
from benchmarks.gains.native import with_same_moves
from benchmarks.gains.plot import plot
from exitcost.analysis.summaries import SEARCH_STAGE
from exitcost.core.frozen import FrozenModel
from exitcost.core.settings import Settings, describe
from exitcost.core.terms import Mode, RunKind
from exitcost.errors import ExitcostError
from exitcost.experiments.bench import NATIVE
from exitcost.experiments.opening import open_bench
from exitcost.options import Options
from exitcost.results.store import stored_records
from exitcost.running.launcher import Variant
from exitcost.support.files import replace_file, unused_path
from exitcost.tuning.budget import default_budget_s, length_s
from exitcost.tuning.job import TuneJob

Kept = TypeVar("Kept", bound=FrozenModel)
_QUIET = 0.15
_NAMES = [*EXAMPLES, *LONG, SCAN]
TITLES = {
    SCAN: "`wc -l`, 384 MB",
    "sfflow": "sfflow, encrypted",
    "sqlite-app": "SQLite",
    "nginx-app": "nginx",
    "mariadb": "MariaDB",
    "inference": "ONNX inference",
}


def _case(name: str, given: argparse.Namespace) -> TuningCase:
    if name == SCAN:
        return scan()
    if name in LONG:
        return long_workload(name, given.python, given.model)
    path, adapter = given.out / name / "case.json", TypeAdapter(TuningCase)
    if not path.exists():
        copy = unused_path(given.out / name, "copy") / name
        replace_file(path, adapter.dump_json(example(name, given.examples, copy)))
    return adapter.validate_json(path.read_bytes())


def _busy(out: Path) -> float:
    runs = (run for run in stored_records(out) if run.kind == RunKind.RUN)
    return median(run.outcome.busy for run in runs)


def _find(case: TuningCase, folder: Path, budget_s: float | None) -> Found:
    began, resumed = time.monotonic(), (out := folder / "tuning").exists()
    job = TuneJob(
        workload=case.workload, settings=case.settings, budget_s=budget_s, manifest=case.manifest
    )
    tuning = job.perform(Options(out, sgx="emulator"), out).tuning
    seconds = None if resumed or _busy(out) > _QUIET else time.monotonic() - began
    replace_file(out / "record.json", tuning.record().model_dump_json(indent=1))
    changed = {
        k: v for k, v in tuning.tuned.changed.items() if tuning.baseline.settings.get(k) != v
    }
    return Found(choice=Settings(changed), seconds=seconds, run_s=length_s(tuning.baseline))


def _time(case: TuningCase, choice: Settings, folder: Path, rounds: int) -> Timed:
    options = Options(unused_path(folder, "timing"), sgx="emulator")
    variants = [NATIVE, *(Variant(Mode.SGX, case.settings | more) for more in (Settings(), choice))]
    manifest = case.manifest.load() if case.manifest else None
    with open_bench(case.workload, options, manifest, for_real=False) as bench:
        rows = bench.measure(variants, rounds, stage=SEARCH_STAGE, recorded=False)  # times alone
    if failed := next((row for row in rows if not row.ok), None):
        raise ExitcostError(f"{failed.label} failed: {failed.cause}.")
    before = rows[1]
    requests = before.throughput * (before.median_s or 0) if before.throughput else 1
    native, old, new = (Times.of(row, requests) for row in rows)
    starts = (before.startups_s, rows[2].startups_s)
    moved = None
    if not manifest and (workload := with_same_moves(case.workload, choice)):
        with open_bench(workload, options, for_real=False) as bench:
            (row,) = bench.measure([NATIVE], rounds, stage=SEARCH_STAGE, recorded=False)
        moved = Times.of(row, requests)
    return Timed(
        basis=before.basis,
        busy=_busy(options.out),
        native=native,
        native_moved=moved,
        before=old,
        after=new,
        starts=starts,
    )


def _kept(path: Path, kind: type[Kept]) -> Kept | None:
    return kind.model_validate_json(path.read_bytes()) if path.exists() else None


def _work(name: str, given: argparse.Namespace) -> None:
    found, timed = (given.out / name / f"{step}.json" for step in ("found", "timed"))
    if "find" in given.steps and not found.exists():
        case = _case(name, given)
        case = replace(case, workload=case.workload.with_knobs(SHORTER.get(name, {})))
        replace_file(found, _find(case, found.parent, given.budget).model_dump_json())
    if "time" in given.steps and not timed.exists() and (kept := _kept(found, Found)):
        result = _time(_case(name, given), kept.choice, found.parent, given.rounds)
        replace_file(timed, result.model_dump_json())


def _pair(before: float, after: float) -> str:
    return f"{before:.2f} to {after:.2f} s"


def _cells(name: str, found: Found, timed: Timed) -> Iterator[str]:
    before, after = timed.before, timed.after
    gain = timed.first_gain if name in EXAMPLES else timed.gain
    yield from (TITLES.get(name, name), describe(found.choice) or "none")
    yield _pair(before.start_s, after.start_s)
    yield _pair(before.steady_s, after.steady_s)
    yield f"{gain.value:.2f}x ({gain.ratios[0]:.2f} to {gain.ratios[-1]:.2f})"
    if name in LONG:
        yield from (_pair(timed.native.run_s, timed.native_after.run_s), f"{timed.removed:.0%}")


def _show(found: Mapping[str, Found], timed: Mapping[str, Timed]) -> None:
    shared = ["Change", "Start-up>", "After it>", "Gain (its rounds)>"]
    for names, first, more in (
        (EXAMPLES, "Example", []),
        (LONG, "Workload", ["Native>", "Removed>"]),
    ):
        if not (done := {name: timed[name] for name in names if name in timed}):
            continue
        if names is LONG:
            removed = median(each.removed for each in done.values())
            total = f"Of what SGX adds, the median workload loses {removed:.0%}."
        else:
            mean = geometric_mean(each.first_gain.value for each in done.values())
            total = f"The geometric mean is {mean:.2f}x."
        missing = [f"Not run: {name}." for name in names if name not in done]
        missing += [f"The machine was busy: {n}." for n, t in done.items() if t.busy > _QUIET]
        cells = [list(_cells(name, found[name], each)) for name, each in done.items()]
        show([f"{first}, emulated", *shared, *more], cells, total, *missing)
    if SCAN in timed:
        show(["Loading, emulated", *shared], [list(_cells(SCAN, found[SCAN], timed[SCAN]))])
    show(
        ["Tuning, emulated", "One run>", "Took>", "Default budget>"],
        [
            [name, f"{f.run_s:.1f} s", f"{f.seconds:.0f} s", f"{default_budget_s(f.run_s):.0f} s"]
            for name, f in found.items()
            if f.seconds
        ],
    )


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tuning", description=__doc__)
    parser.add_argument("out", type=lambda text: Path(text).resolve(), metavar="OUT")
    parser.add_argument("names", nargs="*", help=f"Of {', '.join(_NAMES)}; or all.")
    parser.add_argument(
        "--examples",
        type=Path,
        action="append",
        default=[],
        help="Gramine's CI-Examples, and again for its examples repository.",
    )
    parser.add_argument("--python", type=Path, help="One that has onnxruntime.")
    parser.add_argument("--model", type=Path, help="all-MiniLM-L6-v2 as an ONNX file.")
    parser.add_argument("--steps", nargs="*", choices=["find", "time"], default=["find", "time"])
    parser.add_argument(
        "--budget", type=float, help="The seconds for each tuning, in place of the default."
    )
    parser.add_argument("--rounds", type=int, default=5, help="Of the timing.")
    parser.add_argument("--plot", type=Path, help="Where to draw the six workloads.")
    given = parser.parse_args()
    if unknown := set(given.names) - set(_NAMES):
        parser.error(f"there is no case {min(unknown)}")
    return given


def main() -> None:
    given = _arguments()
    os.environ.pop("PYTHONPATH", None)  # or the Python example would trust those folders too
    for name in given.names or _NAMES:
        try:
            _work(name, given)
        except ExitcostError as error:
            print(f"{name} was not run. {error}", file=sys.stderr, flush=True)
    found = {n: kept for n in _NAMES if (kept := _kept(given.out / n / "found.json", Found))}
    timed = {n: done for n in found if (done := _kept(given.out / n / "timed.json", Timed))}
    _show(found, timed)
    if given.plot:
        plot({TITLES.get(name, name): timed[name] for name in LONG if name in timed}, given.plot)


if __name__ == "__main__":
    main()
