"""Ordinary programs with no hand edit: do they run, and how good is the estimate?

Name some to run only those. A server is judged by the time until it is ready.
"""

import argparse
import random
import shutil
import sys
from contextlib import chdir
from pathlib import Path
from statistics import median

from pydantic import BaseModel

from benchmarks.common import scratch, show
from benchmarks.large_programs import LARGE_PROGRAMS, PACKAGES, large_workload
from exitcost.analysis.summaries import summarise
from exitcost.analysis.summary import Summary
from exitcost.core.settings import EDMM, Settings
from exitcost.core.terms import Mode
from exitcost.errors import ExitcostError
from exitcost.experiments.bench import NATIVE, Bench
from exitcost.experiments.estimating import estimated, unstored
from exitcost.experiments.opening import open_bench
from exitcost.experiments.planning import plan
from exitcost.model.machine_profile import load_machine_profile
from exitcost.options import Options
from exitcost.reporting.tables import count, ratio, seconds
from exitcost.results.runs import Outcome
from exitcost.running.launcher import Variant
from exitcost.support.process import capture
from exitcost.workloads.catalog import command_workload, load_workload
from exitcost.workloads.model import Knob, Workload

PYTHON = "/usr/bin/python3"
ODD_NAME = "caf\u00e9 'one' \"two\" {{ three }} {% x.txt"
FILES = {
    "count.sh": '#!/bin/sh\nn=0\nwhile [ $n -lt 20000 ]; do n=$((n + 1)); done\necho "$n $1"\n',
    "words.py": f"#!/usr/bin/env {PYTHON}\nimport collections, json\n"
    "print(json.dumps(collections.Counter(open('words.txt').read().split()).most_common(3)))\n",
    "child.py": "import subprocess\nprint(subprocess.check_output(['/bin/echo', 'child']))\n",
    "rows.sql": "create table t(a); with recursive n(i) as (select 1 union all select i + 1 from n "
    "limit 200000) insert into t select i from n; create index i on t(a); select sum(a) from t;\n",
    "sum.go": 'package main\nimport "fmt"\nfunc main() { c := make(chan int)\n'
    "for i := 0; i < 4; i++ { go func() { s := 0; for j := 0; j < 100000000; j++ { s += j % 7 }; "
    "c <- s }() }\nfmt.Println(<-c + <-c + <-c + <-c) }\n",
    "Sum.java": "public class Sum { public static void main(String[] a) { long s = 0; "
    "for (int i = 0; i < 100000000; i++) s += i % 7; System.out.println(s); } }\n",
    "loops.c": "#include <stdio.h>\nint main(void) { long s = 0; for (int r = 0; r < 2000; r++) {\n"
    "#pragma omp parallel for reduction(+:s)\nfor (int i = 0; i < 50000; i++) s += i % 7; }\n"
    'printf("%ld\\n", s); }\n',
    "Makefile": "all:\n\t@echo one\n\t@echo two\n",
    "data.json": "[" + ",".join(f'{{"n": {n}}}' for n in range(50_000)) + "]",
    ODD_NAME: "odd\n",
}
BUILDS = {
    "Go, static": ("sum-go", "CGO_ENABLED=0 go build -o sum-go sum.go"),
    "Java": ("Sum.class", "javac Sum.java"),
    "OpenMP": ("loops", "cc -O2 -fopenmp loops.c -o loops"),
}
"""Each has the file that it makes, and the command that makes it."""
COMMANDS = {
    "sh script": ["./count.sh", "it's {{ done }}"],
    "Python script": ["./words.py"],
    "Python, subprocess": [PYTHON, "child.py"],
    "SQLite": ["sqlite3", "rows.db", ".read rows.sql"],
    "xz, 2 threads": ["xz", "-1", "-T2", "--block-size=1M", "-c", "words.txt"],
    "gzip": ["gzip", "-n", "-c", "words.txt"],
    "bzip2": ["bzip2", "-c", "words.txt"],
    "zstd": ["zstd", "-q", "-c", "words.txt"],
    "Go, static": ["./sum-go"],
    "Java": ["java", "-Xmx64m", "Sum"],
    "OpenMP": ["./loops"],
    "shell pipeline": ["sh", "-c", "cut -c1-2 words.txt | sort | uniq -c"],
    "make, which forks": ["make", "-s"],
    "Perl, which forks": ["perl", "-e", "if (fork) { wait; print qq(parent\n) }"],
    "Ruby": ["ruby", "-rjson", "-e", "puts JSON.generate((1..100000).map { _1 * 2 }.sum)"],
    "Lua": ["lua5.4", "-e", "local s = 0 for i = 1, 2e7 do s = s + i % 7 end print(s)"],
    "gawk": ["gawk", "{ n[$1]++ } END { print length(n) }", "words.txt"],
    "jq": ["jq", "map(.n) | add", "data.json"],
    "sed": ["sed", "s/a/b/g", "words.txt"],
    "grep": ["grep", "-c", "ab.*c", "words.txt"],
    "sort to a file": ["sort", "-o", "sorted words.txt", "words.txt"],
    "OpenSSL": ["openssl", "dgst", "-sha256", "words.txt"],
    "iconv": ["iconv", "-f", "UTF-8", "-t", "KOI8-R", "words.txt"],
    "date in a time zone": ["env", "TZ=Asia/Tokyo", "date", "-d", "@0"],
    "odd file name": ["wc", ODD_NAME],
}
SERVERS: dict[str, dict[str, Knob]] = {
    "redis": {"requests": 500},
    "memcached": {"requests": 100},
    "nginx": {"seconds": 1},
    "node-api": {"seconds": 1},
    "python-api": {"seconds": 1},
}
"""These built-in servers get a short load, as only their start-up is judged."""
NAMES = [*COMMANDS, *LARGE_PROGRAMS, *SERVERS]


class EmulatedRuns(BaseModel):
    """What a program took natively and on the emulator. A later model can be judged against it."""

    native: Summary
    enclave: Summary


class EstimatedFigure(BaseModel):
    """An emulated figure and its estimate."""

    emulated: float
    estimated: float

    @property
    def error(self) -> float:
        """Of the estimate, with its sign."""
        return self.estimated / self.emulated - 1


class ProgramScore(BaseModel):
    """The figures of a command's whole run, or of a server until it is ready."""

    name: str
    is_server: bool
    native_s: float
    exits: EstimatedFigure
    time_s: EstimatedFigure
    in_range: bool


def _prepare(folder: Path) -> None:
    dice = random.Random(1)
    words = ("".join(dice.choices("abcdefgh", k=dice.randint(2, 8))) for _ in range(600_000))
    for name, text in (FILES | {"words.txt": "\n".join(words) + "\n"}).items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755 if text.startswith("#!") else 0o644)


def _workload(name: str, python: Path) -> Workload:
    if name in SERVERS:
        return load_workload(name).with_knobs(SERVERS[name])
    if name in LARGE_PROGRAMS:
        return large_workload(name, python)
    if name in BUILDS and not Path(BUILDS[name][0]).exists():
        capture(["sh", "-c", BUILDS[name][1]], cwd=Path.cwd())
    if not shutil.which(COMMANDS[name][0]):
        raise ExitcostError("not installed")
    # A program that fails early would pass for one that is easy to estimate.
    return command_workload(COMMANDS[name]).model_copy(update={"exit_code": 0})


def _measure(bench: Bench, variant: Variant, rounds: int) -> EmulatedRuns:
    """Time it in both modes. The run that confirms the manifest counts as the first round."""
    repairer, runs = bench.repairer, []
    for number in range(rounds):
        in_enclave = repairer.runner.run if number else repairer.confirm
        outcomes = {NATIVE: repairer.runner.run(NATIVE), variant: in_enclave(variant)}
        for each, outcome in outcomes.items():
            if outcome.failure:
                raise ExitcostError(outcome.failure.cause)
            runs.append(unstored(plan(bench.program, bench.launcher, each, "main", None), outcome))
    native, enclave = summarise(runs)
    return EmulatedRuns(native=native, enclave=enclave)


def _run(
    workload: Workload, variant: Variant, rounds: int, kept: Path
) -> tuple[EmulatedRuns, Outcome]:
    """Return the emulator's runs, which are made only if `kept` lacks them, and a new estimate.

    The estimate starts from the same native runs, so that only the added time is judged.
    """
    with scratch() as out:
        options = Options(out, load_machine_profile("icelake"), "emulator")
        with open_bench(workload, options, for_real=False) as bench:
            # An estimate knows nothing of the repairs that a run under Gramine may lead to.
            unrepaired = plan(bench.program, bench.launcher, variant, "main", None)
            footprint = bench.program.footprint.model_copy(deep=True)
            if not kept.exists():
                kept.write_text(_measure(bench, variant, rounds).model_dump_json())
            runs = EmulatedRuns.model_validate_json(kept.read_bytes())
            return runs, estimated(unrepaired, footprint, runs.native)


def _score(name: str, runs: EmulatedRuns, guess: Outcome) -> ProgramScore:
    if guess.failure:
        raise ExitcostError(guess.failure.cause)
    native, real = runs.native, runs.enclave
    assert guess.counts and guess.estimate
    if real.facts.server:
        counts = real.counts.startup, guess.counts.startup
        times = native.startup_s, real.startup_s, guess.startup_s
        ends = guess.estimate.startup_range_s
    else:
        counts = real.counts, guess.counts
        times = native.median_s, real.median_s, guess.wall_s
        ends = guess.estimate.range_s
    real_exits, guessed_exits = (each and each.eexit for each in counts)
    native_s, real_s, guessed_s = times
    assert real_exits and guessed_exits and native_s and real_s and guessed_s and ends
    return ProgramScore(
        name=name,
        is_server=real.facts.server,
        native_s=native_s,
        exits=EstimatedFigure(emulated=real_exits, estimated=guessed_exits),
        time_s=EstimatedFigure(emulated=real_s, estimated=guessed_s),
        in_range=ends[0] <= real_s <= ends[1],
    )


def _cells(score: ProgramScore) -> list[str]:
    times = score.time_s.emulated, score.time_s.estimated
    return [
        score.name,
        *(count(round(n)) for n in (score.exits.emulated, score.exits.estimated)),
        f"{score.exits.error:+.0%}",
        *(seconds(s) if score.is_server else ratio(s / score.native_s) for s in times),
        f"{score.time_s.error:+.0%}",
    ]


def _show(scores: list[ProgramScore], failures: dict[str, str]) -> None:
    columns = ("estimated>", "error>")
    for kind, figure, servers in (("Command", "Slowdown", False), ("Server", "Ready after", True)):
        if cells := [_cells(score) for score in scores if score.is_server == servers]:
            show([kind, "EEXIT, emulated>", *columns, f"{figure}, emulated>", *columns], cells)
    for name, cause in failures.items():
        print(f"{name}: {cause}")
    print(f"{len(scores)} of {len(scores) + len(failures)} ran with no hand edit.")
    if scores:
        worst = max(scores, key=lambda score: abs(score.time_s.error))
        print(
            f"Median error: {median(abs(s.exits.error) for s in scores):.0%} on EEXITs, "
            f"{median(abs(s.time_s.error) for s in scores):.0%} on time. The worst on time is "
            f"{worst.name}, with {worst.time_s.error:+.0%}. The estimate's range held the emulated "
            f"time for {sum(1 for s in scores if s.in_range)}."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument(
        "--keep",
        type=Path,
        help="a folder for the inputs and the emulator's runs; a run that it has is not made again",
    )
    parser.add_argument(
        "--python", type=Path, default=sys.executable, help=f"a Python that has {PACKAGES}"
    )
    parser.add_argument("--edmm", action="store_true", help="turn EDMM on")
    options = parser.parse_args()
    variant = Variant(Mode.SGX, Settings({EDMM: True} if options.edmm else {}))
    if options.runs < 1 or not set(options.names) <= set(NAMES):
        parser.error(f"give at least one run, and names from: {'; '.join(NAMES)}")
    python, scores, failures = options.python.absolute(), [], {}
    with scratch() as temporary:
        folder = (options.keep or temporary).absolute()
        inputs, kept = folder / "inputs", folder / ("runs-edmm" if options.edmm else "runs")
        kept.mkdir(parents=True, exist_ok=True)
        if not inputs.exists():
            inputs.mkdir()
            _prepare(inputs)
        with chdir(inputs):
            for name in options.names or NAMES:
                try:
                    workload = _workload(name, python)
                    found = _run(workload, variant, options.runs, kept / f"{name}.json")
                    scores.append(_score(name, *found))
                    print(*_cells(scores[-1]), sep="\t", file=sys.stderr)
                except ExitcostError as error:
                    failures[name] = str(error).splitlines()[0]
    _show(scores, failures)


if __name__ == "__main__":
    main()
