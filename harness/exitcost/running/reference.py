"""The native behaviour that every run is held to."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from exitcost.comparison import Expectation, OutputCheck
from exitcost.core.failure import Failure, FailureKind
from exitcost.core.failure_log import Quote
from exitcost.diagnosis.signs import failure_of, known_failure, messages, telling_lines
from exitcost.running.executor import Executor, Run

_LEFT_BEHIND_S = 0.005
_PATIENCE = 0.01
"""The share of the timeout for which a run may sleep, on top of twice the native time."""


@dataclass(frozen=True)
class Judgement:
    """`matches` is None if nothing was compared. The reference keeps a run it `learnt` from."""

    failure: Failure | None
    matches: bool | None
    learnt: bool = False
    quotes: Sequence[Quote] = ()
    """The lines of output that show the failure."""


class Reference:
    """Judges runs against one native run, and learns from further native runs what varies."""

    def __init__(
        self,
        executor: Executor,
        first: Run,
        env: Mapping[str, str],
        public_name: Callable[[str], str],
    ) -> None:
        self._executor, self.first, self.env = executor, first, env
        self.exit_code = first.execution.exit_code
        self.expectation = Expectation(first.output, public_name)
        self.works_in_background = first.execution.outlived_s > _LEFT_BEHIND_S
        self._made_at = time.monotonic()

    @property
    def patience_s(self) -> float:
        """A run hangs if it sleeps for this long. A longer timeout lengthens it."""
        native = self.first.execution
        return 1 + native.timeout * _PATIENCE + 2 * (native.elapsed_s + (native.startup_s or 0))

    def agrees(self, native: Run) -> bool:
        """Tell whether another native run had the same exit code and output."""
        same_code = native.execution.exit_code == self.exit_code
        return same_code and not self.expectation.check(native.output, merged=False).difference

    def recheck(self, run: Run, *, merged: bool) -> OutputCheck:
        """Compare the output. Two more native runs, a second later, may excuse a difference."""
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

    def _learn_from(self, native: Run) -> Judgement:
        learnt = not self.agrees(native)
        if learnt:
            self.expectation.learn(native.output)
        if broken := self.expectation.broken:
            return Judgement(Failure(FailureKind.OUTPUT, broken), False, learnt)
        compared = self.expectation.check(self.first.output, merged=False).compared
        return Judgement(None, compared or None, learnt)

    def judge(self, run: Run, *, native: bool) -> Judgement:
        """Decide whether a run worked. A native run can fail, but its output is right."""
        execution = run.execution
        usual = messages(self.first.execution)
        known = known_failure(messages(execution), usual)
        if execution.problem or execution.exit_code != self.exit_code:
            quotes = telling_lines(execution, usual)
            return Judgement(failure_of(execution, known), None, quotes=quotes)
        if native:
            return self._learn_from(run)
        verdict = self.recheck(run, merged=not self._executor.staged.workload.server)
        if verdict.difference:
            seen = f"wrong output: {verdict.difference}"
            failure = Failure(FailureKind.OUTPUT, seen)
            if known:
                failure = replace(known, cause=f"{seen}; {known.cause}")
            failure = replace(failure, exit_code=self.exit_code, seen=seen)
            return Judgement(failure, False, quotes=verdict.quotes)
        # An excused part, or an exit code that is an error natively too, could hide a failure.
        if known and (known.sign.spoils or self.expectation.varying or self.exit_code):
            failure = replace(known, exit_code=self.exit_code)
            return Judgement(failure, None, quotes=telling_lines(execution, usual))
        return Judgement(None, verdict.compared or None)
