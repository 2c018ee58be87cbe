"""A workload with all that its native runs showed."""

import contextlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from exitcost.core.frozen import FrozenModel
from exitcost.core.identity import program_key, trace_key
from exitcost.core.settings import NO_SETTINGS, Settings
from exitcost.manifests.sizing import fitted_sizes
from exitcost.running.executor import Executor
from exitcost.running.native import learn_reference, learn_variables, trace
from exitcost.running.redactor import Redactor
from exitcost.running.reference import Reference
from exitcost.running.variables import named_variables
from exitcost.support.cache import cache_path
from exitcost.support.files import is_within, replace_file
from exitcost.tracing.footprint import Footprint
from exitcost.tracing.strace import strace_problem
from exitcost.workloads.staging import StagedWorkload


@dataclass(frozen=True)
class Program:
    """A workload that has run natively. `sizes` are the enclave size and thread slots it needs."""

    key: str
    staged: StagedWorkload
    footprint: Footprint
    sizes: Settings
    executor: Executor
    reference: Reference
    redactor: Redactor

    @property
    def is_server(self) -> bool:
        """Whether a client drives it, rather than it ending by itself."""
        return self.staged.workload.server is not None

    @property
    def work_folder(self) -> Path:
        """The temporary folder that holds its enclaves and the output of its runs."""
        return self.executor.start.folder

    def restore_files(self) -> None:
        """Put a scratch folder back into the state in which every run finds it."""
        self.executor.start.real_location()


class _KeptTrace(FrozenModel):
    """What we cache of a trace. No two are alike, so a resumed run would sign another enclave."""

    program: str = ""
    sizes: Settings = NO_SETTINGS
    arenas: int = 0
    footprint: Footprint | None = None
    """A scratch workload keeps its whole trace, and so is not traced again."""


def _key(staged: StagedWorkload, footprint: Footprint, hidden: Sequence[Path]) -> str:
    """Hash the workload with the files that it uses. A scratch folder's name covers its files."""
    ours = [*hidden, staged.directory] if staged.inputs else hidden

    def outside(paths: Iterable[str]) -> list[str]:
        return [path for path in paths if not any(is_within(path, folder) for folder in ours)]

    uses = footprint.whole.files
    consulted = (
        p for p in footprint.written if (u := uses.get(os.path.realpath(p))) and u.reads + u.maps
    )
    folders = (p for p in outside(footprint.listed) if os.path.isdir(p) and os.access(p, os.R_OK))
    products = {*footprint.written, *footprint.folders_made} - footprint.changed
    return program_key(
        [staged.definition, staged.client_key()],
        staged.passthrough,
        outside({*footprint.read, *footprint.programs, *footprint.removed, *consulted}),
        outside(footprint.inspected - footprint.written),
        {
            folder: sorted(
                path
                for path in outside(os.path.join(folder, name) for name in os.listdir(folder))
                if path not in products and not path.endswith("/__pycache__")
            )
            for folder in folders
        },
        staged.stdin,
    )


def _lasting_folder(path: str) -> str:
    """Return the nearest folder above `path` that exists before a run starts."""
    return str(next(folder for folder in Path(path).parents if folder.is_dir()))


def _read_kept(path: Path) -> _KeptTrace:
    try:
        return _KeptTrace.model_validate_json(path.read_bytes())
    except (OSError, ValueError):
        return _KeptTrace()


def learn_program(executor: Executor) -> Program:
    """Run the workload natively, to learn what it needs and what its right output is."""
    path = cache_path("fits", trace_key(executor.staged.definition, not strace_problem()))
    kept, first, hidden = _read_kept(path), None, executor.start.hidden
    footprint, staged = kept.footprint, executor.staged
    if footprint:
        staged = staged.passing(named_variables(staged, footprint))
    if not footprint or _key(staged, footprint, hidden) != kept.program:
        footprint, first = trace(executor)
    redactor = learn_variables(executor, footprint)
    executor.start.expect(footprint, redactor)
    reference = learn_reference(executor, redactor, first)
    staged = executor.staged
    if first:  # a file whose name changes from run to run needs its whole folder
        renamed = reference.first.written.keys() - first.written.keys()
        footprint.temporary_folders |= {_lasting_folder(path) for path in renamed}
    if (key := _key(staged, footprint, hidden)) != kept.program:
        # A trace names files, and a program of the user's may name one after a variable.
        private = (staged.passthrough or staged.workload.env) and not staged.workload.is_built_in
        reusable = first and staged.inputs and not (staged.piped or private)
        kept = _KeptTrace(
            program=key,
            sizes=fitted_sizes(footprint),
            arenas=footprint.arenas,
            footprint=footprint if reusable else None,
        )
        with contextlib.suppress(ValueError):  # a file name that is not UTF-8
            replace_file(path, kept.model_dump_json())
    footprint.arenas = kept.arenas
    return Program(key, staged, footprint, kept.sizes, executor, reference, redactor)
