"""Gramine's Exitless crashes or hangs now and then, which must not spoil a sweep or a tuning."""

import sys
from types import SimpleNamespace

import pytest

from exitcost.core.failure import EXITLESS_IS_UNSTEADY, Failure, FailureKind
from exitcost.core.settings import RPC_THREADS, Settings
from exitcost.core.terms import Mode
from exitcost.diagnosis.signs import failure_of
from exitcost.execution.command import Launch, run_command
from exitcost.execution.exitless import RpcLimit
from exitcost.results.runs import Outcome
from exitcost.running.launcher import Variant
from exitcost.running.runner import Runner
from exitcost.tracing.footprint import Footprint
from exitcost.tuning.move import Move
from exitcost.tuning.steps import Step
from records import runs, summaries

# The second thread stands for an RPC thread, whose naps are short if it has served a call.
WITH_RPC_THREAD = """import sys, threading, time
def serve():
    while True:
        time.sleep(float(sys.argv[1]))
threading.Thread(target=serve, daemon=True).start()
time.sleep(float(sys.argv[2]))"""


def run_with_rpc_thread(folder, nap_s, seconds):
    argv = [sys.executable, "-S", "-c", WITH_RPC_THREAD, str(nap_s), str(seconds)]
    return run_command(Launch(argv, {}, 60, rpc_limit=RpcLimit(1, idle_s=2)), folder, folder)


def test_a_run_whose_rpc_threads_stay_idle_is_ended_before_its_deadline(tmp_path):
    execution = run_with_rpc_thread(tmp_path, 0.1, 100)
    assert failure_of(execution, None).kind == FailureKind.SPIN


def test_a_run_that_makes_calls_goes_on(tmp_path):
    assert run_with_rpc_thread(tmp_path, 0.001, 4).exit_code == 0


def outcome_after(kinds, rpc_threads):
    """Return what the runner reports, and how many runs it took, if runs first fail like this."""
    outcomes = [Outcome(failure=Failure(FailureKind(kind), "")) for kind in kinds]
    left = [*outcomes, Outcome(wall_s=1.0)]
    launcher = SimpleNamespace(settings=lambda _: Settings({RPC_THREADS: rpc_threads}))
    runner = Runner(SimpleNamespace(footprint=Footprint(threads=3)), launcher)
    runner._run_once = lambda *_: left.pop(0)
    return runner.run(Variant(Mode.SGX)), len(kinds) + 1 - len(left)


def test_a_run_that_met_the_race_is_made_again_and_the_row_says_so():
    outcome, made = outcome_after(["exit", "spin", "hang"], 8)
    assert (outcome.wall_s, outcome.warnings, made) == (1.0, [EXITLESS_IS_UNSTEADY], 4)
    assert outcome_after([], 8)[0].warnings == []


@pytest.mark.parametrize(
    ("kind", "rpc_threads", "tries"),
    [("exit", 0, 1), ("output", 8, 1), ("timeout", 8, 1), ("hang", 4, 1), ("exit", 8, 5)],
)
def test_other_failures_stand(kind, rpc_threads, tries):
    outcome, made = outcome_after([kind] * 9, rpc_threads)
    assert (outcome.failure.kind, made) == (kind, tries)


def test_the_tuner_does_not_keep_an_exitless_that_failed_at_times():
    before, after = (summaries(runs("sgx", [s + n / 1000 for n in range(8)]))[0] for s in (2, 1))
    move = Move("exitless", {RPC_THREADS: 8}, "")
    assert Step(move, before, after).proven
    unsteady = Step(move, before, after.model_copy(update={"warnings": [EXITLESS_IS_UNSTEADY]}))
    assert not unsteady.proven and unsteady.recommendation(False).caveat == EXITLESS_IS_UNSTEADY
