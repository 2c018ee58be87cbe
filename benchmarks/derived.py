"""Does a derived manifest work every time? Gramine lays each enclave out at random.

Every run is judged against the native output. Nothing is charged for SGX, which saves time.
"""

import argparse
import shutil
from collections import Counter
from contextlib import chdir
from pathlib import Path

from benchmarks.common import scratch, show
from exitcost.core.terms import Mode
from exitcost.experiments.opening import open_bench
from exitcost.model.machine_profile import load_machine_profile
from exitcost.options import Options
from exitcost.running.launcher import Variant
from exitcost.support.process import capture
from exitcost.support.sizes import format_size
from exitcost.workloads.catalog import command_workload

FILES = {
    "in.txt": "".join(f"{n * n}\n" for n in range(50_000)),
    # Without an arena, each of these allocations would zero 64 MB, and the run would time out.
    "threads.c": "#include <pthread.h>\n#include <stdio.h>\n#include <stdlib.h>\n"
    "void *work(void *x) { for (int i = 0; i < 50000; i++) free(malloc(5000)); return x; }\n"
    "int main(int count, char **words) { pthread_t t[8]; int n = atoi(words[1]);\n"
    "for (int i = 0; i < n; i++) pthread_create(t + i, 0, work, 0);\n"
    'for (int i = 0; i < n; i++) pthread_join(t[i], 0);\nputs("done"); }\n',
    "table.c": "char table[16 << 20]; int main(void) { return table[9]; }\n",
    "pool.py": "import threading\nsums = []\n"
    "work = lambda: sums.append(sum(len(bytes(5000)) for _ in range(20000)))\n"
    "for _ in range(3): threading.Thread(target=work).start()\n"
    "for thread in threading.enumerate()[1:]: thread.join()\nprint(sums)\n",
    "sum.go": 'package main\nimport "fmt"\nfunc main() { c := make(chan int)\n'
    "for i := 0; i < 4; i++ { go func() { c <- len(make([]byte, 1<<22)) }() }\n"
    "fmt.Println(<-c + <-c + <-c + <-c) }\n",
    "size.js": "require('fs').promises.readFile('in.txt').then(b => console.log(b.length));\n",
    "Sum.java": "public class Sum { public static void main(String[] a) {\n"
    "System.out.println(java.util.stream.IntStream.range(0, 9999).parallel().sum()); } }\n",
}
_C = "cc -pthread threads.c -o threads"
PROGRAMS = {
    "C, 1 thread": (_C, ["./threads", "1"]),
    "C, 8 threads": (_C, ["./threads", "8"]),
    "C, fixed address": ("cc -no-pie table.c -o table", ["./table"]),
    "Python, 3 threads": (None, ["/usr/bin/python3", "-S", "pool.py"]),
    "xz, 2 threads": (None, ["xz", "-1", "-T2", "--block-size=100K", "-c", "in.txt"]),
    "shell pipeline": (None, ["sh", "-c", "cut -c1-2 in.txt | sort -u"]),
    "Go": ("go build -o sum-go sum.go", ["./sum-go"]),
    "Node": (None, ["node", "size.js"]),
    "Java": ("javac Sum.java", ["java", "Sum"]),
    "Java, fixed heap": ("javac Sum.java", ["java", "-Xmx2G", "Sum"]),
}


def _row(name: str, runs: int, out: Path) -> list[str]:
    build, argv = PROGRAMS[name]
    if build:
        capture(["sh", "-c", build], cwd=Path.cwd())
    if not shutil.which(argv[0]):
        return [name, "-", "-", "not installed"]
    workload, sgx = command_workload(argv).model_copy(update={"timeout": 60}), Variant(Mode.SGX)
    with open_bench(workload, Options(out, load_machine_profile("none"), "emulator")) as bench:
        derived = bench.repairer.runner
        bench.repairer.confirm(sgx)
        runner = bench.repairer.runner
        failures = Counter(f.cause for _ in range(runs) if (f := runner.run(sgx).failure))
        size = format_size(runner.launcher.settings(sgx).enclave_size)
    notes = list(failures)[:2]
    if runner is not derived:
        notes.insert(0, "after a repair")
    return [name, size, f"{runs - failures.total()} of {runs}", "; ".join(notes)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--runs", type=int, default=50)
    options = parser.parse_args()
    if options.runs < 1 or not set(options.names) <= PROGRAMS.keys():
        parser.error(f"give at least one run, and names from: {'; '.join(PROGRAMS)}")
    with scratch() as folder, scratch() as out, chdir(folder):
        for name, text in FILES.items():
            (folder / name).write_text(text)
        cells = [_row(name, options.runs, out) for name in options.names or PROGRAMS]
    show(["Program", "Enclave>", "Right>", "Notes"], cells, "On the emulator.")


if __name__ == "__main__":
    main()
