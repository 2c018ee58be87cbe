"""Spreading jobs over a Slurm cluster whose nodes share the results folder and this Python."""

import os
import shutil
import signal
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import FrameType
from typing import Any

import submitit
from pydantic import BaseModel

from exitcost.core.identity import stage_key
from exitcost.core.terms import Mode
from exitcost.errors import ExitcostError
from exitcost.experiments.job import Job, last_for_real
from exitcost.options import Options
from exitcost.remote.tasks import Answer, Task, answer_text, read_answer
from exitcost.results.store import Store
from exitcost.support.files import digest, replace_file
from exitcost.support.process import capture, last_line

POINTS_PER_NODE = 4
DEFAULT_MINUTES = 120
_SQUEUE_TRIES = 3


def split(job: Job) -> list[Job]:
    """Split a job among nodes. Each part has its own native runs, so no ratio spans two nodes."""
    shared = [variant for variant in job.variants if variant.mode != Mode.SGX]
    points = [variant for variant in job.variants if variant.mode == Mode.SGX]
    if len(points) <= POINTS_PER_NODE:
        return [job]
    parts = [points[n : n + POINTS_PER_NODE] for n in range(0, len(points), POINTS_PER_NODE)]
    jobs = []
    for part in parts:
        stage = stage_key(f"{job.stage}-", [variant.settings for variant in part])
        jobs.append(job.model_copy(update={"variants": shared + part, "stage": stage}))
    return last_for_real(jobs)


class _Receipt(BaseModel):
    """A job leaves this in the shared folder when it ends."""

    answer: str | None = None
    error: str | None = None
    notes: list[str] = []


def _stop(number: int, _frame: FrameType | None) -> None:
    signal.signal(number, signal.SIG_IGN)  # a second one must not cut the cleaning up short
    raise SystemExit(128 + number)


def _on_node(task: Task[object], options: Options, path: Path) -> None:
    # submitit ignores the SIGTERM with which Slurm cancels a job or ends its time, and answers
    # the SIGUSR2 that comes 90 seconds before that time by queueing the job again.
    signal.signal(signal.SIGTERM, _stop)
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    receipt = _Receipt()
    try:
        answer = task.perform(replace(options, note=receipt.notes.append), options.out)
        receipt.answer = answer_text(task, answer)
    except ExitcostError as error:
        receipt.error = str(error)
    replace_file(path, receipt.model_dump_json())


def queued_jobs() -> set[str]:
    """Ask squeue for our jobs. submitit's watcher needs accounting, which may be off."""
    # SQUEUE_PARTITION and its kin would leave jobs out, as would a hidden partition without --all.
    env = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    argv = ["squeue", "--all", "--noheader", "--me", "--format", "%i"]
    for _ in range(_SQUEUE_TRIES):  # a busy controller lets one time out
        if (queue := capture(argv, env=env, timeout=120)).code == 0:
            return set(queue.stdout.decode().split())
    raise ExitcostError(f"squeue failed: {queue.last_words}. Run the same command again later.")


def _await(submitted: Sequence[Any], options: Options) -> None:
    ids, pause = {job.job_id for job in submitted}, 0.5
    while left := ids & queued_jobs():
        options.progress(f"Slurm: {len(left)} of {len(ids)} jobs to go")
        time.sleep(pause := min(pause * 1.2, 30))


def _answer(job: Any, path: Path, options: Options) -> str:
    # A listing, unlike a look-up, makes NFS ask its server again.
    ended = path in path.parent.iterdir()
    receipt = _Receipt.model_validate_json(path.read_bytes()) if ended else _Receipt()
    for note in receipt.notes:
        options.note(note)
    if receipt.answer is None:
        early = f"It ended early; see {job.paths.stderr}, and run the same command again."
        raise ExitcostError(f"Slurm job {job.job_id}: {receipt.error or early}")
    return receipt.answer


def perform_on_slurm(
    tasks: Sequence[Task[Answer]], options: Options, sbatch: Mapping[str, str]
) -> list[Answer]:
    """Only a node can tell whether its runs still hold, so a resume sends each task again."""
    if not shutil.which("sbatch"):
        raise ExitcostError("sbatch is not installed. Run this on the cluster's login node.")
    store = Store(options.out.resolve())
    store.check()
    folder = store.folder / "slurm"
    executor = submitit.SlurmExecutor(folder)
    executor.update_parameters(
        job_name="exitcost",
        nodes=1,
        exclusive=True,
        time=DEFAULT_MINUTES,
        additional_parameters=dict(sbatch),
    )
    quiet = Options(store.folder, options.profile, options.sgx, options.debug_gramine, options.cpus)
    receipts = [folder / f"{digest(task.model_dump_json())}.json" for task in tasks]
    submitted: list[Any] = []
    try:
        for task, receipt in zip(tasks, receipts, strict=True):
            receipt.unlink(missing_ok=True)
            submitted.append(executor.submit(_on_node, task, quiet, receipt))
        _await(submitted, options)
    except BaseException as error:
        if submitted:
            capture(["scancel", *(job.job_id for job in submitted)], timeout=60)
        if isinstance(error, submitit.core.utils.FailedJobError):
            raise ExitcostError(
                f"Slurm refused the job: {last_line(str(error).encode())}. Check --sbatch."
            ) from None
        raise
    finally:
        for job in submitted:  # the task holds the values of the workload's variables
            job.paths.submitted_pickle.unlink(missing_ok=True)
    return [
        read_answer(task, _answer(job, receipt, options))
        for task, job, receipt in zip(tasks, submitted, receipts, strict=True)
    ]
