"""A job: configurations of one workload that are measured together, against one baseline."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from exitcost.analysis.summary import Summary
from exitcost.errors import ExitcostError
from exitcost.experiments.opening import open_bench
from exitcost.experiments.settling import settle
from exitcost.host.gramine import find_gramine
from exitcost.host.machine import hardware_problem
from exitcost.options import Options
from exitcost.running.launcher import Variant
from exitcost.user_manifests.source import UserManifest
from exitcost.verdicts.targets import Target
from exitcost.workloads.catalog import MissingProgram
from exitcost.workloads.model import Workload


class ManifestFile(BaseModel):
    """The user's own manifest, with what it takes to expand and run it."""

    path: Path
    defines: dict[str, str] = {}
    command: list[str] = []

    def load(self) -> UserManifest:
        """Read the manifest for the Gramine on this machine."""
        return UserManifest.load(self.path, self.defines, self.command, find_gramine())


class Job(BaseModel):
    """What to measure. It is plain data, so that it can be sent to another machine."""

    workload: Workload
    variants: list[Variant]
    runs: int
    fewer_if_long: bool = False
    """Whether `runs` is only an upper limit, so that long runs get fewer rounds."""
    targets: list[Target] = []
    """Rounds are added while one of these is too close to call."""
    any_row: bool = False
    """Whether it is enough that one row meets the targets, as in a sweep."""
    manifest: ManifestFile | None = None
    stage: str = "main"
    startup: bool = True
    """Whether to time start-up apart, which takes a second enclave for each variant."""
    for_real: bool = True
    """Whether the job ends with the one run on the user's files, as a command's last job does."""
    optional: bool = False
    """Whether a missing program skips the job, rather than ending the command."""


def run_job(job: Job, options: Options) -> list[Summary]:
    """Return one row for each variant, or no rows if the job is skipped."""
    if any(variant.profile for variant in job.variants):
        if options.sgx == "hardware":
            raise ExitcostError(
                "Hardware measures only itself. Give one profile, or --sgx emulator."
            )
        if options.sgx == "auto" and not hardware_problem() and find_gramine():
            options = replace(options, sgx="emulator")
    try:
        with open_bench(
            job.workload,
            options,
            job.manifest.load() if job.manifest else None,
            for_real=job.for_real,
        ) as bench:
            rows = bench.measure(
                job.variants,
                job.runs,
                stage=job.stage,
                startup=job.startup,
                fewer_if_long=job.fewer_if_long,
            )
            return settle(bench, options, job.variants, rows, job.targets, any_row=job.any_row)
    except MissingProgram as error:
        if not job.optional:
            raise
        options.note(f"Skipped: {str(error).splitlines()[0]}")
        return []


def last_for_real(jobs: Sequence[Job]) -> list[Job]:
    """Let only the last job of a workload make the one run on the user's files."""
    return [*(job.model_copy(update={"for_real": False}) for job in jobs[:-1]), *jobs[-1:]]
