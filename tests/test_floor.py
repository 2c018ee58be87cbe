"""What a tuning says of the costs that it could not remove."""

import pytest
from benchmarks.gains.figures import Timed, Times
from benchmarks.gains.native import with_same_moves

from exitcost.core.counts import Counts, Facts
from exitcost.core.settings import Settings
from exitcost.model.costs import NOT_ENCLAVE_WORK, Part
from exitcost.reporting.floor import floor_lines
from exitcost.results.tunings import stored_tunings
from exitcost.tuning.floor import floor_of
from exitcost.workloads.model import Workload
from records import SAMPLE, runs, served, summaries

MIB = 1 << 20


def floor_with(groups, seconds, **changes):
    native, sgx = summaries(*groups)
    sampled = dict.fromkeys(Part, 0.0) | {Part.NATIVE: 1.0} | seconds
    row = sgx.model_copy(update={"sampled": sampled, **changes})
    return floor_of(row, [native, row])


def floor_of_a_flow():
    return floor_with(
        [runs("native", [1.0] * 3), runs("sgx", [3.0] * 3)],
        {Part.FILES: 0.6, Part.FORK: 1.0, Part.PIPES: 0.35, Part.PAGING: 0.05},
        facts=Facts(forks=6, encrypted_bytes=90 * MIB, pipe_bytes=46 * MIB),
    )


def test_floor_names_the_large_costs_with_their_amounts():
    floor = floor_of_a_flow()
    assert floor.slowdown == pytest.approx(3)
    assert "emulated" in floor.basis
    assert [(cost.part, round(cost.share, 3)) for cost in floor.costs] == [
        (Part.FORK, 0.5),
        (Part.FILES, 0.3),
        (Part.PIPES, 0.175),
    ]
    for cost, amount in zip(floor.costs, ["6 in all", "90 MB", "46 MB"], strict=True):
        assert amount in cost.reason


def test_floor_of_a_server_gives_the_exits_of_one_request():
    floor = floor_with(
        [served("native", 1000), served("sgx", 500)],
        {Part.TRANSITIONS: 1.0},
        counts=Counts(eexit=4500, ocalls={"poll": 900, "recv": 2500, "send": 1000}),
        counted_requests=1500,
    )
    assert floor.costs[0].reason.startswith("a request makes 3.0 exits, the commonest for recv and")


@pytest.mark.parametrize("part", [p for p in Part if p not in NOT_ENCLAVE_WORK])
def test_every_part_has_a_reason(part):
    native, sgx = summaries(runs("native", [1.0]), runs("sgx", [2.0]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("exitcost.tuning.floor.shown_parts", lambda *_: {part: 1.0})
        (cost,) = floor_of(sgx, [native, sgx]).costs
    assert cost.part == part
    assert len(cost.reason.split()) > 5


@pytest.mark.parametrize(("before", "lines"), [(3.0, 4), (4.5, 4), (5.5, 0)])
def test_floor_is_told_unless_tuning_removed_half_of_what_sgx_adds(before, lines):
    (stored,) = stored_tunings(SAMPLE / "tune")
    assert floor_lines(stored) == []  # an earlier release stored no floor
    tuning = stored.model_copy(update={"slowdown": (before, 3.0), "floor": floor_of_a_flow()})
    assert len(floor_lines(tuning)) == lines
    if lines:
        assert floor_lines(tuning)[0].startswith("The floor is 3.00x the native time, emulated")
        hurried = tuning.model_copy(update={"untried": [Settings({"stdio_buffer": "4K"})]})
        assert "floor" not in floor_lines(hurried)[0]


@pytest.mark.parametrize(("moved_s", "share"), [(None, 1), (1.0, 0.8), (9.0, 1)])
def test_benchmark_holds_a_tuned_enclave_against_the_native_program_with_the_same_move(
    moved_s, share
):
    def times(seconds):
        return seconds and Times(runs_s=[seconds], start_s=0, server=False)

    seconds = {"native": 3.0, "native_moved": moved_s, "before": 8.0, "after": 2.0}
    timed = Timed(
        basis="emulated", busy=0, starts=([], []), **{k: times(s) for k, s in seconds.items()}
    )
    assert timed.removed == pytest.approx(share)


def test_native_program_gets_only_the_moves_that_work_outside_an_enclave():
    workload = Workload(name="true", command="true")
    only_inside = {"sgx.enclave_size": "64M", "loader.env.TMPDIR": "/exitcost/tmp"}
    assert with_same_moves(workload, Settings(only_inside)) is None
    moved = with_same_moves(workload, Settings({"stdio_buffer": "4K", "loader.env.GOGC": "400"}))
    assert (moved.env["GOGC"], moved.env["BIGBUFFERS_SIZE"]) == ("400", "4096")
    assert moved.env["LD_PRELOAD"].endswith("/libbigbuffers.so")
