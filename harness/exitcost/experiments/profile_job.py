"""Finding what causes a workload's cost. The job is plain data, so another machine can do it."""

from pathlib import Path

from pydantic import BaseModel

from exitcost.core.attribution import Attribution
from exitcost.core.profile_summary import Profiled
from exitcost.core.settings import Settings
from exitcost.core.terms import Evidence, Mode
from exitcost.experiments.job import ManifestFile
from exitcost.experiments.opening import open_bench
from exitcost.experiments.planning import plan
from exitcost.options import Options
from exitcost.profiling.emulated import emulator_sampler
from exitcost.profiling.estimated import estimated_attribution
from exitcost.profiling.outcomes import attribution_of, require_run
from exitcost.profiling.patterns import summarise_profile
from exitcost.profiling.sampled import (
    perf_attributions,
    require_perf,
    sgx_profile_attribution,
    without_blind_hardware,
)
from exitcost.profiling.stages import native_stages
from exitcost.running.launcher import Variant
from exitcost.running.results_folder import make_parents
from exitcost.workloads.model import Workload


class ProfileJob(BaseModel):
    """Profiles one run in the enclave. The run is judged like any other, but never timed."""

    workload: Workload
    settings: Settings
    manifest: ManifestFile | None = None
    perf: bool = False

    def perform(self, options: Options, folder: Path) -> Profiled:
        """Take the profile. Unlike other jobs, this one leaves nothing in `folder`."""
        manifest = self.manifest.load() if self.manifest else None
        if self.perf:
            require_perf()
        name = self.workload.name
        options = without_blind_hardware(options, bool(self.workload.server))
        with open_bench(self.workload, options, manifest) as bench:
            program, variant = bench.program, Variant(Mode.SGX, self.settings)
            known = plan(program, bench.launcher, variant, "profile", options.cpus).configuration
            options.progress(f"{name}: timing its programs natively")
            stages = native_stages(program)
            options.progress(f"{name}: recording a run")
            if known.evidence == Evidence.ESTIMATED:
                found = estimated_attribution(bench.repairer.runner, variant, stages, options)
            elif known.as_on_hardware:
                found = sgx_profile_attribution(bench.repairer, variant, stages, options)
            else:
                outcome = bench.repairer.confirm(variant, emulator_sampler(bench.repairer.runner))
                found = attribution_of(require_run(outcome, "enclave", program.staged, options))
            sampled: list[Attribution] = []
            if self.perf:
                options.progress(f"{name}: recording with perf")
                sampled += perf_attributions(bench.repairer, self.settings, stages, options)
            make_parents(options.out)
            redactor = program.redactor
            return Profiled(
                name,
                known.basis,
                str(program.staged.directory),
                redactor.attribution(found),
                summarise_profile(found, program.footprint.whole.files, redactor.path),
                redactor.lifetimes(stages),
                known.model_dump(mode="json"),
                list(map(redactor.attribution, sampled)),
            )
