"""Finding the host's variables that a program needs. They are passed by name, never by value."""

import mmap
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress

from exitcost.running.executor import Executor, Run
from exitcost.running.reference import Reference
from exitcost.support.elf import is_elf
from exitcost.support.search import has_word
from exitcost.support.sizes import MIB
from exitcost.tracing.footprint import Footprint
from exitcost.workloads.staging import StagedWorkload, other_variables

_LARGEST_TEXT = 4 * MIB
_FACTOR, _GAP_S = 2, 0.1
"""Two environments give different work if their times are repeatedly this far apart."""


def _candidates(staged: StagedWorkload) -> list[str]:
    if staged.image:  # a container gets none of the host's variables
        return []
    known = {*staged.env, *staged.passthrough}
    return sorted(n for n in os.environ if n not in known and re.fullmatch(r"\w+", n, re.ASCII))


def named_variables(staged: StagedWorkload, footprint: Footprint) -> set[str]:
    """Return the variables that the command, its code or a small file that it reads names."""
    line = os.fsencode(" ".join(staged.argv))
    found = {name for name in _candidates(staged) if has_word(line, name)}
    names = set(_candidates(staged)) & set(other_variables())
    for path in footprint.read | footprint.programs:
        with suppress(OSError, ValueError), open(path, "rb") as stream:
            if is_elf(path) or os.path.getsize(path) <= _LARGEST_TEXT:
                with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
                    found |= {name for name in names - found if has_word(content, name)}
    return found


def _fewest(enough: Callable[[list[str]], bool], kept: list[str], names: list[str]) -> list[str]:
    """Find by halving the fewest of `names` that are enough together with `kept`."""
    if len(names) <= 1:
        return names
    low, high = names[: len(names) // 2], names[len(names) // 2 :]
    for half in (low, high):
        if enough(kept + half):
            return _fewest(enough, kept, half)
    from_low = _fewest(enough, kept + high, low)
    return from_low + _fewest(enough, kept + from_low, high)


def _far_apart(first: float, second: float) -> bool:
    low, high = sorted((first, second))
    return high > _FACTOR * low and high > low + _GAP_S


def further_variables(executor: Executor, whole: Reference, small: Run) -> list[str]:
    """Find the variables whose names the program computes, by their effect on output or time."""
    staged = executor.staged

    def run(names: Iterable[str]) -> Run:
        return executor.run_natively(staged.environment | {n: os.environ[n] for n in names})

    candidates = _candidates(staged)
    whole_s, small_s = whole.first.execution.elapsed_s, small.execution.elapsed_s
    for _ in range(2):
        if _far_apart(whole_s, small_s):
            whole_s = min(whole_s, run(candidates).execution.elapsed_s)
            small_s = min(small_s, run([]).execution.elapsed_s)
    timed = _far_apart(whole_s, small_s)
    same_code = small.execution.exit_code == whole.exit_code
    if not timed and same_code and not whole.recheck(small, merged=False).difference:
        return []

    def enough(names: list[str]) -> bool:
        trial = run(names)
        seconds = trial.execution.elapsed_s
        return whole.agrees(trial) and not (
            timed and abs(seconds - whole_s) > abs(seconds - small_s)
        )

    return _fewest(enough, [], candidates)
