"""Ordinary commands with no hand edit: do they run, and how good is the estimate?

No constant of the estimate was fitted on them. Name some to run only those.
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
from exitcost.analysis.summary import Summary
from exitcost.core.settings import EDMM, Settings
from exitcost.core.terms import Mode
from exitcost.experiments.job import Job, run_job
from exitcost.model.machine_profile import load_machine_profile
from exitcost.options import Options
from exitcost.reporting.tables import count, ratio
from exitcost.running.device import SgxChoice
from exitcost.running.launcher import Variant
from exitcost.support.process import capture
from exitcost.workloads.catalog import command_workload

PYTHON = "/usr/bin/python3"
ODD_NAME = "caf\u00e9 'one' \"two\" {{ three }} {% x.txt"
FILES = {
    "count.sh": '#!/bin/sh\nn=0\nwhile [ $n -lt 20000 ]; do n=$((n + 1)); done\necho "$n $1"\n',
    "words.py": f"#!/usr/bin/env {PYTHON}\nimport collections, json\n"
    "print(json.dumps(collections.Counter(open('words.txt').read().split()).most_common(3)))\n",
    "matrix.py": "import numpy\na = numpy.arange(90000).reshape(300, 300)\nprint((a @ a).sum())\n",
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
    "Go, static": "CGO_ENABLED=0 go build -o sum-go sum.go",
    "Java": "javac Sum.java",
    "OpenMP": "cc -O2 -fopenmp loops.c -o loops",
}
COMMANDS = {
    "sh script": ["./count.sh", "it's {{ done }}"],
    "Python script": ["./words.py"],
    "Python, numpy": [PYTHON, "matrix.py"],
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


class EstimatedFigure(BaseModel):
    """An emulated figure and its estimate."""

    emulated: float
    estimated: float

    @property
    def error(self) -> float:
        """Of the estimate, with its sign."""
        return self.estimated / self.emulated - 1


class ProgramScore(BaseModel):
    """One program."""

    name: str
    exits: EstimatedFigure
    slowdown: EstimatedFigure
    in_range: bool


def _prepare(folder: Path) -> None:
    dice = random.Random(1)
    words = ("".join(dice.choices("abcdefgh", k=dice.randint(2, 8))) for _ in range(600_000))
    for name, text in (FILES | {"words.txt": "\n".join(words) + "\n"}).items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755 if text.startswith("#!") else 0o644)


def _run(name: str, sgx: SgxChoice, runs: int, settings: Settings) -> list[Summary]:
    variants = [Variant(Mode.NATIVE), Variant(Mode.SGX, settings)]
    job = Job(
        workload=command_workload(COMMANDS[name]),
        variants=variants,
        runs=runs,
        startup=False,
        for_real=False,
    )
    with scratch() as out:
        return run_job(job, Options(out, load_machine_profile("icelake"), sgx))


def _score(name: str, runs: int, settings: Settings) -> ProgramScore | str:
    """Or why there is none."""
    if name in BUILDS:
        capture(["sh", "-c", BUILDS[name]], cwd=Path.cwd())
    if not shutil.which(COMMANDS[name][0]):
        return "not installed"
    rows = [*_run(name, "emulator", runs, settings), *_run(name, "estimate", 1, settings)]
    if cause := next((row.cause for row in rows if row.cause), None):
        return cause
    native, real, base, guess = rows
    assert native.median_s and real.median_s and base.median_s and guess.median_s
    assert real.counts.eexit and guess.counts.eexit and guess.estimate
    # Against the same native time, so that only the added time is judged.
    shift = native.median_s - base.median_s
    low, high = guess.estimate.range_s
    return ProgramScore(
        name=name,
        exits=EstimatedFigure(emulated=real.counts.eexit, estimated=guess.counts.eexit),
        slowdown=EstimatedFigure(
            emulated=real.median_s / native.median_s,
            estimated=(guess.median_s + shift) / native.median_s,
        ),
        in_range=low <= real.median_s - shift <= high,
    )


def _show(scores: list[ProgramScore], failures: dict[str, str]) -> None:
    cells = [
        [
            score.name,
            *(count(round(n)) for n in (score.exits.emulated, score.exits.estimated)),
            f"{score.exits.error:+.0%}",
            *map(ratio, (score.slowdown.emulated, score.slowdown.estimated)),
            f"{score.slowdown.error:+.0%}",
        ]
        for score in scores
    ]
    cells += [[name, cause, *"-----"] for name, cause in failures.items()]
    note = f"{len(scores)} of {len(cells)} ran with no hand edit."
    if scores:
        note += (
            f" Median error: {median(abs(s.exits.error) for s in scores):.0%} on EEXITs, "
            f"{median(abs(s.slowdown.error) for s in scores):.0%} on slowdown. The estimate's "
            f"range held the emulated time for {sum(1 for s in scores if s.in_range)}."
        )
    columns = ("estimated>", "error>")
    show(["Program", "EEXIT, emulated>", *columns, "Slowdown, emulated>", *columns], cells, note)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="a file of scores, to go on from and to add to")
    parser.add_argument("--edmm", action="store_true", help="turn EDMM on")
    options = parser.parse_args()
    settings = Settings({EDMM: True} if options.edmm else {})
    if options.runs < 1 or not set(options.names) <= COMMANDS.keys():
        parser.error(f"give at least one run, and names from: {'; '.join(COMMANDS)}")
    with scratch() as folder, (options.keep or folder / "scores").open("a+") as kept, chdir(folder):
        kept.seek(0)
        scores, failures = {s.name: s for s in map(ProgramScore.model_validate_json, kept)}, {}
        _prepare(folder)
        for name in options.names or COMMANDS:
            if name in scores:
                continue
            print(name, file=sys.stderr)
            if isinstance(score := _score(name, options.runs, settings), str):
                failures[name] = score
            else:
                scores[name] = score
                print(score.model_dump_json(), file=kept, flush=True)
    _show([scores[name] for name in COMMANDS if name in scores], failures)


if __name__ == "__main__":
    main()
