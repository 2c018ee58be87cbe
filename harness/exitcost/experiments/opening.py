"""Opening a workload for measurement, and leaving everything as it was afterwards."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from exitcost.core.failure_log import ProgramError
from exitcost.diagnosis.signs import telling_lines
from exitcost.errors import ExitcostError
from exitcost.execution.command import failure_log
from exitcost.experiments.bench import Bench
from exitcost.host.gramine import Gramine, debug_gramine, find_gramine
from exitcost.host.hyperfine import find_hyperfine
from exitcost.images.entering import entered
from exitcost.options import Options
from exitcost.results.store import Store
from exitcost.running.device import choose_device
from exitcost.running.executor import Executor
from exitcost.running.launcher import Toolchain
from exitcost.running.program import Program, learn_program
from exitcost.running.repairer import Repairer
from exitcost.running.starting import StartingState, work_folder
from exitcost.support.files import is_within
from exitcost.tracing.strace import strace_problem
from exitcost.user_manifests.source import UserManifest
from exitcost.workloads.model import Workload
from exitcost.workloads.staging import StagedWorkload, stage_workload


@contextmanager
def _pinned(cpus: frozenset[int] | None) -> Iterator[None]:
    available = os.sched_getaffinity(0)
    if cpus and not cpus <= available:
        choices = ",".join(map(str, sorted(available)))
        raise ExitcostError(f"CPU {min(cpus - available)} is not available. Choose from {choices}.")
    os.sched_setaffinity(0, cpus or available)
    try:
        yield
    finally:
        os.sched_setaffinity(0, available)


@contextmanager
def _naming_log(workload: Workload, options: Options) -> Iterator[None]:
    """Keep the output of a command that fails without Gramine, and name its file in the error."""
    try:
        yield
    except ProgramError as error:
        cause = options.with_log(error.cause, f"{workload.name} native", error.log)
        raise ExitcostError(f"{cause}. {error.remedy}") from None


def _in_its_image(
    staged: StagedWorkload, work: Path, problem: str | None, gramines: Sequence[Gramine | None]
) -> AbstractContextManager[None]:
    if not staged.image:
        return nullcontext()
    if problem:
        raise ExitcostError(f"An image cannot run here. {problem}")
    tools = {gramine.lib for gramine in gramines if gramine}
    is_server = staged.workload.server is not None
    return entered(staged.image, staged.volumes, work, tools, is_server=is_server)


@contextmanager
def open_executor(
    workload: Workload,
    options: Options,
    manifest: UserManifest | None = None,
    *,
    for_real: bool = True,
    gramines: Sequence[Gramine | None] = (),
) -> Iterator[Executor]:
    """Yield an executor. If the block ends well, the user's files get their one real run.

    If the workload has an image, that is our root within the block, with the `gramines` in it.
    """

    def waiting() -> None:
        options.note("Waiting for another exitcost that is using the same folder.")

    options.progress(f"{workload.name}: preparing inputs")
    with (
        _naming_log(workload, options),
        _pinned(options.cpus),
        stage_workload(workload, waiting) as staged,
        work_folder() as (folder, problem),
        _in_its_image(staged, folder, problem, gramines),
    ):
        # A tuned manifest lies among earlier results, together with the helpers that it loads.
        manifest_text = f"{manifest.path} {manifest.source} {manifest.defines}" if manifest else ""
        start = StartingState(staged, folder, options.out, problem, manifest_text)
        executor = Executor(staged, start, options.note, for_real=for_real)
        yield executor
        if executor.owes_real_run:
            options.progress(f"{workload.name}: running it once on your own files")
            real = executor.run_for_real()
            if real.problem or real.exit_code != executor.native_exit_code:
                log = failure_log(real, telling_lines(real), executor.staged.helper_mask)
                what = options.with_log(f"exit code {real.exit_code}", f"{workload.name} real", log)
                options.note(f"The one run on your own files ended otherwise, with {what}.")


def _note_sealed_output(program: Program, sealed: Sequence[str], options: Options) -> None:
    for path in program.reference.first.written:
        if any(is_within(path, folder) for folder in sealed):
            name = program.redactor.path(path)
            options.note(f"{name} is in an encrypted or tmpfs mount, so it cannot be compared.")
            return


@contextmanager
def open_bench(
    workload: Workload,
    options: Options,
    manifest: UserManifest | None = None,
    *,
    for_real: bool = True,
    production: bool = False,
) -> Iterator[Bench]:
    """Stage and trace the workload, and yield a bench that is ready to measure it."""
    gramine = find_gramine()
    counter = debug_gramine(options.debug_gramine) if options.debug_gramine else None
    device = choose_device(options.sgx, gramine, options.profile)
    Store(options.out).check()
    toolchain = Toolchain(gramine, device, find_hyperfine(), counter)
    with open_executor(
        workload, options, manifest, for_real=for_real, gramines=[gramine, counter]
    ) as executor:
        if manifest:
            manifest = manifest.for_workload(executor.staged)
            executor.use_manifest(manifest)
            for note in manifest.notes:
                options.note(f"{manifest.path.name}: {note}")
        options.progress(f"{workload.name}: watching a native run")
        program = learn_program(executor)
        if manifest:
            _note_sealed_output(program, manifest.sealed_folders(), options)
            manifest = manifest.for_footprint(program.footprint)
        if problem := strace_problem():
            options.note(f"The manifest is a guess, not traced: {problem}.")
        if code := program.reference.exit_code:
            options.note(f"{workload.name} exits with code {code} natively; every mode must too.")
        if device.reason:
            options.note(f"SGX figures are {device.evidence}: {device.reason}.")
        yield Bench(Repairer(program, toolchain, manifest, production), options)
