"""Repairing a derived manifest until Gramine runs it."""

from dataclasses import replace
from functools import cache, partial

from exitcost.core.failure import Failure, FailureKind
from exitcost.core.settings import FILE_LIMIT, MOCKED_CALLS, Settings
from exitcost.core.terms import Mode
from exitcost.diagnosis.denials import Denials
from exitcost.diagnosis.repairs import REPAIRABLE, FailedRun, Repairs, mocked_calls
from exitcost.manifests.derived import DerivedManifest
from exitcost.manifests.sizing import fitted_sizes
from exitcost.production.headroom import with_headroom
from exitcost.production.source import ProductionManifest, traced_identity
from exitcost.results.runs import Outcome
from exitcost.running.differing_calls import differing_call
from exitcost.running.launcher import Launcher, Toolchain, Variant
from exitcost.running.missing_calls import MissingCallFinder
from exitcost.running.program import Program
from exitcost.running.runner import MakeSampler, Runner
from exitcost.user_manifests.source import UserManifest

MAX_REPAIRS = 8


def _has_edmm(toolchain: Toolchain) -> bool:
    """Tell whether the target can use EDMM, which also needs EXINFO and Gramine 1.6."""
    new_enough = not toolchain.gramine or toolchain.gramine.version >= (1, 6)
    return new_enough and toolchain.device.profile.edmm and toolchain.device.exinfo


class Repairer:
    """Replaces `runner` whenever a repair changes the manifest. It never changes the user's own."""

    def __init__(
        self,
        program: Program,
        toolchain: Toolchain,
        own: UserManifest | None,
        production: bool = False,
    ) -> None:
        if production:
            footprint = with_headroom(program.footprint, edmm=_has_edmm(toolchain))
            program = replace(program, footprint=footprint, sizes=fitted_sizes(footprint))
        self.program, self.toolchain, self._own = program, toolchain, own
        self._production = production
        self._repairs, self._missing_calls = Repairs(), MissingCallFinder(program)
        self._beyond_repair: dict[tuple[str, Settings], Failure] = {}
        self.runner = self.runner_on(toolchain)

    def runner_on(self, toolchain: Toolchain) -> Runner:
        """Return a runner with the repairs made so far, for any Gramine and device."""
        program, staged = self.program, self.program.staged
        work = program.work_folder
        if self._own:
            own = self._own.for_gramine(toolchain.gramine)
            return Runner(program, Launcher(staged, own, own.defaults(), toolchain, work))
        derived = DerivedManifest(
            staged, self._repairs.applied_to(program.footprint), toolchain.gramine
        )
        results = frozenset(program.reference.first.written)
        shipped = ProductionManifest(derived, results, _has_edmm(toolchain))
        source = shipped if self._production else derived
        base = source.defaults() | program.sizes | staged.workload.manifest | self._repairs.settings
        base = toolchain.device.fitted(base)
        return Runner(program, Launcher(staged, source, base, toolchain, work))

    def _adopt(self, repairs: Repairs) -> None:
        self._repairs = repairs
        self.runner = replace(self.runner_on(self.toolchain), slowest_s=self.runner.slowest_s)

    def _next_step(self, variant: Variant, failure: Failure) -> Repairs | Failure:
        settings, gramine = self.runner.launcher.settings(variant), self.toolchain.gramine
        has_other_identity = self._production and not self.program.staged.image
        if has_other_identity and not traced_identity().keys() & settings.keys():
            return replace(self._repairs, settings=self._repairs.settings | traced_identity())
        pinned = {*variant.settings, *self.program.staged.workload.manifest}
        if gramine and gramine.version < (1, 8):
            pinned |= {MOCKED_CALLS, FILE_LIMIT}
        # What an inquiry found under gramine-direct holds for the same failure in an enclave.
        key = (failure.seen, settings.for_direct())
        if key in self._beyond_repair and failure.kind != FailureKind.MEMORY:
            return self._beyond_repair[key]
        trace = cache(partial(self.runner.trace, variant))
        step = FailedRun(
            failure,
            self.program.footprint,
            settings,
            partial(self._missing_calls.needed_calls, failure, mocked_calls(settings)),
            Denials if self._own else lambda: trace().denials,
            self._repairs,
            REPAIRABLE if self._own else pinned,
            in_enclave=variant.mode == Mode.SGX,
            has_edmm=self.toolchain.device_for(variant).profile.edmm,
            public_name=self.program.redactor.path,
            differing_call=lambda: differing_call(self.program, failure, trace()),
        ).next_step()
        if isinstance(step, Failure) and failure.seen and variant.mode == Mode.DIRECT:
            self._beyond_repair[key] = step
        return step

    def confirm(self, variant: Variant, sampler: MakeSampler | None = None) -> Outcome:
        """Run and repair until the output is right. If no repair gets there, keep none of them."""
        original, outcome = self._repairs, self.runner.run(variant, sampler=sampler)
        for _ in range(MAX_REPAIRS):
            if not outcome.failure:
                break
            if isinstance(step := self._next_step(variant, outcome.failure), Failure):
                outcome = outcome.model_copy(update={"failure": step})
                break
            self._adopt(step)
            outcome = self.runner.run(variant, sampler=sampler)
        if outcome.failure:
            self._adopt(original)
        elif self._repairs != original:
            for note in self._repairs.notes():
                self.program.executor.note(note)
        return outcome
