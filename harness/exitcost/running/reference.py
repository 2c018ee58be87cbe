"""The native behaviour that every run is held to."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from exitcost.comparison import Expectation, OutputCheck
from exitcost.core.failure import Failure, FailureKind
from exitcost.core.failure_log import Quote
from exitcost.diagnosis.signs import failure_of, known_failure, messages, telling_lines
from exitcost.running.executor import Executor, Run

_LEFT_BEHIND_S = 0.005
_PATIENCE = 0.01
"""Of the timeout."""


@dataclass(frozen=True)
class Judgement:
    """`matches` is None if nothing was compared. A run that was `learnt` from must be kept."""

    failure: Failure | None
    matches: bool | None
    learnt: bool = False
    quotes: Sequence[Quote] = ()
    """The lines of output that show the failure."""


class Reference:
    """Starts from one native run, and learns from others what varies."""

    def __init__(self, executor: Executor, first: Run, env: Mapping[str, str]) -> None:
        self._executor, self.first, self.env = executor, first, env
        self.exit_code, self.expectation = first.execution.exit_code, Expectation(first.output)
        self.works_in_background = first.execution.outlived_s > _LEFT_BEHIND_S
        self._made_at = time.monotonic()

    @property
    def patience_s(self) -> float:
        """A run hangs if it sleeps for this long. A longer timeout lengthens it."""
        native = self.first.execution
        return 1 + native.timeout * _PATIENCE + 2 * (native.elapsed_s + (native.startup_s or 0))

    def agrees(self, native: Run) -> bool:
        """Whether another native run did the same."""
        same_code = native.execution.exit_code == self.exit_code
        return same_code and not self.expectation.check(native.output, merged=False).difference

    def recheck(self, run: Run, *, merged: bool) -> OutputCheck:
        """A difference stands only if two more native runs, a second later, do not excuse it."""
        verdict = self.expectation.check(run.output, merged=merged)
        for _ in range(2):
            if not verdict.difference:
                break
            time.sleep(max(0.0, self._made_at + 1.1 - time.monotonic()))
            again = self._executor.run_natively(self.env)
            if again.execution.exit_code == self.exit_code:
                self.expectation.learn(again.output)
            verdict = self.expectation.check(run.output, merged=merged)
        return verdict

    def judge(self, run: Run, *, native: bool) -> Judgement:
        """A native run can fail, but its output is right by definition."""
        execution = run.execution
        usual = messages(self.first.execution)
        known = known_failure(messages(execution), usual)
        if execution.problem or execution.exit_code != self.exit_code:
            return Judgement(
                failure_of(execution, known), None, quotes=telling_lines(execution, usual)
            )
        if learnt := native and not self.agrees(run):
            self.expectation.learn(run.output)
        if native:
            verdict = self.expectation.check(self.first.output, merged=False)
            broken = self.expectation.broken
            return Judgement(
                Failure(FailureKind.OUTPUT, broken) if broken else None,
                False if broken else verdict.compared or None,
                learnt,
            )
        verdict = self.recheck(run, merged=self._executor.load.ends_by_itself)
        if verdict.difference:
            seen = f"wrong output: {verdict.difference}"
            cause = f"{seen}; {known.cause}" if known else seen
            kind = known.kind if known else FailureKind.OUTPUT
            return Judgement(
                Failure(kind, cause, self.exit_code, seen), False, quotes=verdict.quotes
            )
        # An excused part, or an exit code that is an error natively too, could hide a failure.
        if known and (self.expectation.varying or self.exit_code):
            failure = replace(known, exit_code=self.exit_code)
            return Judgement(failure, None, quotes=telling_lines(execution, usual))
        return Judgement(None, verdict.compared or None)
