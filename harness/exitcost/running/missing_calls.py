"""Proving that a missing system call causes a failure, by denying it to a native run."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from exitcost.comparison.weave import ENOSYS
from exitcost.core.failure import Failure, FailureKind
from exitcost.execution.command import Launch
from exitcost.running.program import Program
from exitcost.support.files import discard
from exitcost.tracing.strace import parse_calls, strace_problem, withholding_command
from exitcost.tracing.syscalls import MISSING, family_of, troublesome

_MOST_SUSPECTS = 5


@dataclass(frozen=True)
class _RunWithoutCalls:
    """A native run that was denied some calls. `refused` has those it tried, the latest first."""

    failed: bool
    complained: bool
    """Whether it printed more than a warning about the call on standard error."""
    exit_code: int | None
    refused: list[str]

    def ends_as(self, failure: Failure) -> bool:
        # Gramine mixes standard error into the output, so a complaint alone makes that wrong.
        spoilt = self.complained and failure.kind in (FailureKind.OUTPUT, FailureKind.UNSUPPORTED)
        return (self.failed or spoilt) and self.exit_code == failure.exit_code


class MissingCallFinder:
    """Makes native runs in which some calls give ENOSYS. All modes share these runs."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._trials: dict[frozenset[str], _RunWithoutCalls] = {}

    def _run(self, calls: frozenset[str]) -> _RunWithoutCalls:
        executor, reference = self._program.executor, self._program.reference
        staged, folder = executor.staged, executor.new_folder()
        (log := folder / "refused").touch()
        argv = [*withholding_command(log, calls), *staged.argv]
        timeout = min(staged.workload.timeout, 10 * reference.patience_s)
        launch = Launch(
            argv, reference.env, timeout, native=False, traced=True, patience_s=reference.patience_s
        )
        run = executor.run(launch, folder)
        # A warning about the call is no failure.
        output = replace(run.output, stderr=reference.first.output.stderr)
        code = run.execution.exit_code
        failed = bool(
            run.execution.problem
            or code != reference.exit_code
            or reference.expectation.check(output, merged=False).difference
        )
        complaints = folder / "complaints"
        with run.output.stderr.open("rb") as printed, complaints.open("wb") as kept:
            kept.writelines(line for line in printed if ENOSYS not in line)
        verdict = reference.expectation.check(replace(run.output, stderr=complaints), merged=False)
        with log.open(encoding="latin-1") as lines:
            last = {call.name: n for n, call in enumerate(parse_calls(lines)) if call.name in calls}
        discard(folder)
        refused = sorted(last, key=last.__getitem__, reverse=True)
        return _RunWithoutCalls(failed, bool(verdict.difference), code, refused)

    def _without(self, calls: frozenset[str]) -> _RunWithoutCalls:
        if calls not in self._trials:
            self._trials[calls] = self._run(calls)
        return self._trials[calls]

    def needed_calls(self, failure: Failure, mocked: Collection[str] = ()) -> list[str] | None:
        """Return the missing calls that cause the failure, or None if we cannot tell."""
        if strace_problem():
            return None
        missing = MISSING - set(mocked)
        if not (whole := self._without(missing)).ends_as(failure):
            return []
        likely = troublesome(whole.refused)
        suspects = sorted(whole.refused, key=lambda call: call not in likely)
        for family in list(dict.fromkeys(map(family_of, suspects)))[:_MOST_SUSPECTS]:
            if self._without(family & missing).ends_as(failure):
                return [call for call in reversed(whole.refused) if call in family]
        # It may fail under any tracer, or now and then.
        with_all = self._without(frozenset())
        if with_all.failed or with_all.ends_as(failure):
            return []
        return likely or sorted(whole.refused)
