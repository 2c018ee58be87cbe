"""A machine that cannot trace gets a guessed footprint, which repairs then complete."""

import os
import re
from collections.abc import Callable

from exitcost.support.elf import dynamic_linker, linked_libraries
from exitcost.support.sizes import MIB
from exitcost.support.tree import walk
from exitcost.tracing.footprint import Footprint
from exitcost.workloads.staging import StagedWorkload


def untraced_footprint(
    staged: StagedWorkload, written: set[str], locate: Callable[[str], str]
) -> Footprint:
    """Guess a footprint from the command's words, its libraries and the files that a run wrote."""
    program, argv = staged.entry()
    words = {*argv, *(word for text in argv for word in re.split(r"[\s|;&<>()=]+", text))} - {""}
    programs = {program} | {path for word in words if (path := staged.which(word))}
    inputs = staged.inputs and [os.path.relpath(p, staged.inputs) for p, _ in walk(staged.inputs)]
    read = set(filter(os.path.isfile, map(staged.path, inputs or words)))
    removed = {path for path in read if not os.path.exists(locate(path))}
    written |= removed
    for path in programs:
        read |= {*linked_libraries(path), *filter(None, [dynamic_linker(path)])}
    return Footprint(
        traced=False,
        programs=programs,
        read=read - written,
        written=written,
        changed=set(filter(os.path.isfile, written)),
        removed=removed,
        threads=4,
        memory=200 * MIB,
    )
