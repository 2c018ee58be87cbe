"""What a private view adds to commands that do little but use files."""

import argparse
import os
import time
from pathlib import Path
from statistics import median, quantiles

from benchmarks.common import scratch, show
from exitcost.isolation import PrivateView, isolation_problem
from exitcost.support.files import discard
from exitcost.support.process import check_output

MEGABYTES, FILES = 256, 5000
COMMANDS = {
    "large write": f"dd if=/dev/zero of=out/large bs=64k count={MEGABYTES * 16}",
    "large read": "dd if=large of=/dev/null bs=64k",
    "small files created": f"for i in $(seq {FILES}); do echo $i > out/$i; done",
    "small files read": "cat small/* > /dev/null",
    "update in place, with fsync": "dd if=/dev/zero of=large count=500 bs=4k "
    "conv=notrunc oflag=sync",
}


def _seconds(script: str, work: Path, namespaces: tuple[int, ...] = ()) -> float:
    """Timed from inside, as hyperfine is."""
    timed = f"date +%s%N; {script}; date +%s%N"
    output = check_output(["sh", "-ec", timed], "{}", cwd=work, namespaces=namespaces)
    began, ended = map(int, output.split())
    return (ended - began) / 1e9


def _real(script: str, work: Path) -> float:
    seconds = _seconds(script, work)
    discard(work / "out")
    (work / "out").mkdir()
    return seconds


def _private(script: str, work: Path, setups: list[float]) -> float:
    (store := work.with_name("store")).mkdir()
    warm = [str(work / "large")] if "notrunc" in script else []
    began = time.perf_counter()
    read = [*map(str, work.glob("small/*"))] if "small/" in script else []
    with PrivateView(store, shared=[], warm=warm, read=read) as view:
        setups.append(time.perf_counter() - began)
        seconds = _seconds(script, work, view.namespaces)
    discard(store)
    return seconds


def _row(name: str, work: Path, rounds: int) -> list[str]:
    real: list[float] = []
    private: list[float] = []
    setups: list[float] = []
    for number in range(rounds):
        for in_view in (number % 2, not number % 2):
            os.sync()
            if in_view:
                private.append(_private(COMMANDS[name], work, setups))
            else:
                real.append(_real(COMMANDS[name], work))
    low, middle, high = quantiles(p / r for p, r in zip(private, real, strict=True))
    times = [f"{median(values) * 1000:.0f}" for values in (real, private, setups)]
    return [name, *times, f"{middle:.3f}", f"{low:.3f} to {high:.3f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    rounds = parser.parse_args().rounds
    if problem := isolation_problem():
        raise SystemExit(problem)
    with scratch() as folder:
        work = folder / "work"
        for name in ("small", "out"):
            (work / name).mkdir(parents=True)
        (work / "large").write_bytes(os.urandom(1 << 20) * MEGABYTES)
        for number in range(FILES):
            (work / "small" / str(number)).write_bytes(os.urandom(1000))
        cells = [_row(name, work, rounds) for name in COMMANDS]
    show(
        ["Command", "Real (ms)", "In a view (ms)", "Set-up (ms)", "Ratio", "Quartiles"],
        cells,
        f"Medians of {rounds} interleaved pairs, each with a new view. Set-up is not in the ratio.",
    )


if __name__ == "__main__":
    main()
