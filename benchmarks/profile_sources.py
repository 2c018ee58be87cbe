"""The CPU time of a trace with stacks, and how the kinds of profile agree on exits.

python -m benchmarks.profile_sources [DEBUG_GRAMINE]
"""

import json
import resource
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.common import scratch, show
from exitcost.profiling.stacks.strace_hook import hooked_strace
from exitcost.tracing.strace import strace_command

CALLS, CALLS_WITH_K = 100_000, 2_000
_PYTHON = "/usr/bin/python3"
_WRITER = "import os, sys\nfor _ in range(int(sys.argv[1])): os.write(1, b'x')"
_APPS = (["sqlite"], ["sfflow", "--set", "n=16"], ["redis", "--set", "requests=5000"])


def _cpu_s(argv: Sequence[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(argv, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _tracers(folder: Path) -> None:
    strace, *options = strace_command(folder / "trace")
    tracers = {
        "strace": ([strace, *options], CALLS),
        "with our stacks": (hooked_strace(folder, {}, [_PYTHON]), CALLS),
        "strace -k": ([strace, "-k", *options], CALLS_WITH_K),
    }
    each_s = {}
    for name, (tracer, calls) in tracers.items():
        argv = [*tracer, _PYTHON, "-I", "-S", "-c", _WRITER]
        each_s[name] = (_cpu_s([*argv, str(calls)]) - _cpu_s([*argv, "0"])) / calls
    cells = [[name, f"{s * 1e6:,.0f}", f"{s / each_s['strace']:.1f}"] for name, s in each_s.items()]
    show(["tracer", "us of CPU a call>", "ratio>"], cells)


def _exits(app: Sequence[str], options: Sequence[str], out: Path) -> tuple[int, dict[str, int]]:
    """The run's own count, and those of each system call."""
    argv = [sys.executable, "-m", "exitcost", "profile", "--json", "--out", str(out)]
    done = subprocess.run([*argv, *app, *options], check=True, stdout=subprocess.PIPE)
    found = json.loads(done.stdout)
    return found["eexit"], {each["name"]: each["eexit"] for each in found["by_syscall"]}


def _agreement(folder: Path, debug: str | None) -> None:
    sources = {"estimate": ["--sgx", "estimate"]}
    if debug:
        sources["sgx.profile"] = ["--sgx", "rehearsal", "--debug-gramine", debug]
    cells = []
    for app in _APPS:
        total, emulated = _exits(app, ["--sgx", "emulator"], folder)
        for name, options in sources.items():
            own, found = _exits(app, options, folder)
            shared = sum(min(count, found.get(call, 0)) for call, count in emulated.items())
            shares = (sum(found.values()) / own, own / total, shared / total)
            cells.append([app[0], name, *(f"{share:.1%}" for share in shares)])
    show(["app", "source", "attributed>", "of the emulator's>", "at the same call>"], cells)


if __name__ == "__main__":
    with scratch() as work:
        _tracers(work)
        _agreement(work, next(iter(sys.argv[1:]), None))
