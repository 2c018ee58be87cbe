"""The time in which a server did not run, and its place in the breakdown."""

import os
from pathlib import Path

import pytest

from exitcost.analysis.breakdown import largest_cost
from exitcost.analysis.sampled import longer_waits, with_waits
from exitcost.core.terms import Mode
from exitcost.core.usage import Cpu, Usage, Waits
from exitcost.experiments.opening import open_bench
from exitcost.host.core_times import CoreTime, core_times, parse_core_times, server_waits
from exitcost.model.costs import Part
from exitcost.options import Options
from exitcost.profiling.emulated import emulator_sampler
from exitcost.running.launcher import Variant
from exitcost.workloads.catalog import load_workload


def test_each_core_is_read_by_its_own_number():
    text = "cpu  9 9 9 9 9 9 9 9 0 0\ncpu0 1 2 3 40 5 6 7 8 1 0\ncpu12 0 0 0 9 0 0 0 1 0 0\n"
    tick = 1 / os.sysconf("SC_CLK_TCK")
    assert parse_core_times(text) == {0: (45 * tick, 27 * tick), 12: (9 * tick, tick)}
    assert core_times().keys() >= os.sched_getaffinity(0)


@pytest.mark.parametrize(
    ("cores", "asleep_s", "displaced_s"),
    [
        ([CoreTime(2, 8)], 2, 1),
        ([CoreTime(6, 4), CoreTime(7, 3)], 3, 0),  # one thread that moved between two cores
        ([CoreTime(3, 7), CoreTime(0, 10)], 0, 0),  # another program beside it
    ],
)
def test_a_wait_counts_only_if_it_held_on_all_of_the_servers_cores(cores, asleep_s, displaced_s):
    times = dict(enumerate([*cores, CoreTime(10, 0)]))
    waits = server_waits(times, range(len(cores)), cpu_s=7, wall_s=10)
    assert waits == Waits(asleep_s=asleep_s, displaced_s=displaced_s)


def test_hidden_cores_give_no_waits():
    assert server_waits({}, [0], 1, 1) is None


def run(wall_s, asleep_s, displaced_s=0):
    waits = Waits(asleep_s=asleep_s, displaced_s=displaced_s)
    return Usage(wall_s=wall_s, program=Cpu(), requests=10, waits=waits)


def test_the_typical_run_is_compared_with_the_typical_native_one():
    inside, native = [run(90, 80), run(50, 20, 1), run(40, 0)], [run(10, 4, 2), run(12, 6, 2)]
    assert longer_waits(inside, native) == {Part.WAITING: 1.5, Part.DISPLACED: 0}
    assert longer_waits(inside, [Usage(wall_s=1, program=Cpu())]) == {}  # as older results are


@pytest.mark.parametrize(
    ("rest_s", "waited_s", "explained_s", "left_s"),
    [(5, 3, 3, 2), (5, 0, 0, 5), (2, 3, 2, 0), (-1, 3, 0, -1)],
)
def test_the_rest_is_explained_only_as_far_as_waits_were_measured(
    rest_s, waited_s, explained_s, left_s
):
    parts = {Part.NATIVE: 1, Part.TRANSITIONS: 1, Part.WAITING: 0, Part.UNEXPLAINED: rest_s}
    found = with_waits(parts, {Part.WAITING: waited_s})
    assert found == pytest.approx(parts | {Part.WAITING: explained_s, Part.UNEXPLAINED: left_s})
    assert largest_cost(found) == Part.TRANSITIONS


@pytest.mark.gramine
@pytest.mark.needs("/usr/bin/python3", "wrk", "curl")
def test_a_server_with_many_threads_loses_none_of_their_time_to_the_samples():
    workload = load_workload("python-api").with_knobs({"seconds": 1, "connections": 32})
    one_core = frozenset({min(os.sched_getaffinity(0))})  # threads side by side share their time
    options = Options(Path("results"), sgx="emulator", cpus=one_core)
    with open_bench(workload, options, for_real=False) as bench:
        runner = bench.repairer.runner
        outcome = runner.run(Variant(Mode.SGX), sampler=emulator_sampler(runner))
    assert outcome.usage.waits
    recorded_s = sum(site.time_s for site in outcome.attribution.sites)
    assert recorded_s == pytest.approx(outcome.attribution.cpu_s, rel=0.2)
