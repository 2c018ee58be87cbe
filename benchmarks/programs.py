"""Ordinary commands with no hand edit: do they run, and how good is the estimate?

None of these was used to fit the estimate. Name some to run only those.
"""

import random
import shutil
import sys
import time
from contextlib import chdir
from pathlib import Path
from statistics import median

import exitcost
from benchmarks.common import scratch, show
from exitcost.reporting.tables import count, ratio
from exitcost.support.process import capture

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
BUILDS = (
    "CGO_ENABLED=0 go build -o sum-go sum.go",
    "javac Sum.java",
    "cc -O2 -fopenmp loops.c -o loops",
)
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


def _prepare(folder: Path) -> None:
    dice = random.Random(1)
    words = ("".join(dice.choices("abcdefgh", k=dice.randint(2, 8))) for _ in range(600_000))
    for name, text in (FILES | {"words.txt": "\n".join(words) + "\n"}).items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755 if text.startswith("#!") else 0o644)
    for command in BUILDS:
        capture(["sh", "-c", command], cwd=folder)


def main() -> None:
    cells, exit_errors, slowdown_errors, within, worked = [], [], [], 0, 0
    with scratch() as folder, chdir(folder):
        _prepare(folder)
        for name, argv in COMMANDS.items():
            if (sys.argv[1:] and name not in sys.argv[1:]) or not shutil.which(argv[0]):
                continue
            began, out = time.monotonic(), folder / "results"
            rows = exitcost.run(argv, runs=3, sgx="emulator", out=out)
            print(f"{name}: {time.monotonic() - began:.0f} s", file=sys.stderr)
            (folder / "rows.db").unlink(missing_ok=True)
            if failure := next((row for row in rows if not row.ok), None):
                cells.append([name, f"{failure.mode}: {failure.cause}", *"-----"])
                continue
            worked += 1
            (guess,), real = (
                exitcost.run(argv, modes=["sgx"], runs=3, sgx="estimate", out=out),
                rows[2],
            )
            assert (
                guess.eexit and real.eexit and guess.median_s and real.median_s and guess.estimate
            )
            exit_errors.append(guess.eexit / real.eexit - 1)
            # Against the same native time, so that only the added time is judged.
            native_s = real.median_s / (real.slowdown or 1)
            predicted = (guess.median_s * (1 - 1 / (guess.slowdown or 1)) + native_s) / native_s
            slowdown_errors.append(predicted / (real.slowdown or 1) - 1)
            within += guess.estimate["range_s"][0] <= real.median_s <= guess.estimate["range_s"][1]
            exits = [count(real.eexit), count(guess.eexit), f"{exit_errors[-1]:+.0%}"]
            cells.append(
                [
                    name,
                    *exits,
                    ratio(real.slowdown),
                    ratio(predicted),
                    f"{slowdown_errors[-1]:+.0%}",
                ]
            )
    show(
        [
            "Program",
            "EEXIT, emulated>",
            "estimated>",
            "error>",
            "Slowdown, emulated>",
            "estimated>",
            "error>",
        ],
        cells,
        f"{worked} of {len(cells)} ran with no hand edit. Median error: "
        f"{median(map(abs, exit_errors)):.0%} on EEXITs, "
        f"{median(map(abs, slowdown_errors)):.0%} on "
        f"slowdown. The estimate's range held the emulated time for {within}.",
    )


if __name__ == "__main__":
    main()
