"""Targets, scaling and the report of a service, from runs with chosen figures."""

import contextlib
import random
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from exitcost import ExitcostError
from exitcost.analysis.breakdown import breakdown
from exitcost.analysis.scaling import scalings
from exitcost.experiments.settling import LOOKS, rows_in_doubt
from exitcost.results.targets import keep_targets
from exitcost.verdicts.targets import Target, exit_code, judge_all
from helpers import answer, exitcost, stored, write
from records import MACHINE, NOISE, extra_runs, runs, save, served, summaries, usage


def test_slowdown_and_breakdown_of_a_service_are_those_of_one_request():
    rows = summaries(served("native", 10_000), served("sgx", 2000))
    assert rows[1].slowdown == pytest.approx(5)
    assert (rows[1].per_request.eexit, rows[1].per_request.added_s) == pytest.approx((3, 400e-6))
    parts = breakdown(rows[1], rows)
    assert parts["native"] == pytest.approx(100e-6)
    assert parts["transitions"] == pytest.approx(3 * 8.3e-6, rel=0.02)


@pytest.mark.parametrize(("seconds", "limited"), [(3.001, True), (4.0, False)])
def test_unknown_client_whose_time_does_not_move_gets_no_slowdown(seconds, limited):
    row = summaries(runs("native", [3.0] * 3), runs("sgx", [seconds] * 3, eexit=90_000))[1]
    assert (row.slowdown is None, "time-limited" in str(row.warnings)) == (limited, limited)


@pytest.mark.parametrize(("traced_s", "limited"), [(2.116, True), (2.4, False)])
def test_a_time_limited_client_may_stop_one_tick_late(traced_s, limited):
    facts = {"server": True, "load_s": traced_s, "syscalls": 18_000}
    rows = summaries(*(runs(mode, [2.014] * 3, facts=facts) for mode in ("native", "direct")))
    assert rows[1].time_limited == limited


@pytest.mark.parametrize(
    ("target", "verdict"),
    [
        ("throughput>=1900", "met"),
        ("Throughput > 1.9k", "met"),
        ("throughput>=2000", "too close to call"),
        ("throughput>=2100/s", "missed"),
        ("p99<=20ms", "met"),
        ("p99 \u2264 20 \u03bcs", "missed"),
        ("p99_s<0.009", "missed"),
        ("p50<=1s", "not known"),
        ("slowdown<=2x", "missed"),
        ("exits_per_request<=3", "met"),
        ("exits_per_request<3", "missed"),
    ],
)
def test_target_is_judged_by_the_whole_interval(target, verdict):
    row = summaries(served("native", 10_000), served("sgx", 2000))[1]
    assert Target.parse(target).judge(row).verdict == verdict


def test_one_run_settles_no_target_and_a_failed_run_misses_all():
    target = Target.parse("throughput>=1")
    assert target.judge(summaries(served("sgx", 9, noise=[1]))[0]).verdict == "too close to call"
    assert target.judge(summaries(served("sgx", 9, status="failed"))[0]).verdict == "missed"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("throughput", "in quotes"),
        ("p99<=20", "unit"),
        ("thruput>1", "throughput"),
        ("time<1,5s", "commas"),
        ("throughput>=2.000", "thousands"),
    ],
)
def test_bad_target_is_explained(text, message):
    with pytest.raises(ExitcostError, match=message):
        Target.parse(text)


@given(
    st.lists(st.sampled_from(["p99", "time", "_s", "<", ">", "=", " ", "1", ".", "ms", "e", "-"]))
)
def test_any_text_is_a_target_or_refused(pieces):
    with contextlib.suppress(ExitcostError):
        assert Target.parse("".join(pieces)).limit >= 0


def judged(texts, *groups):
    return judge_all(list(map(Target.parse, texts)), summaries(*groups))


def taking(seconds, mode="sgx", **fields):
    return list(runs(mode, [seconds * factor for factor in NOISE], **fields))


SKIPPED = {"status": "skipped", "cause": "no Gramine"}
ENDS_WITH_1 = {"native_exit_code": 1, "accepts_any_exit_code": True}


@pytest.mark.parametrize(
    ("targets", "row", "code"),
    [
        (["slowdown<=3", "time<=3s"], {}, 0),
        (["slowdown<=2"], {}, 3),
        (["slowdown<=3", "p99<=1s"], {}, 3),
        (["slowdown<=2", "p99<=1s", "time<=1s"], {}, 1),
        (["slowdown<=3"], {"mode": "direct"}, 3),
        (["slowdown<=3"], SKIPPED, 3),
        (["slowdown<=3"], {"mode": "direct", **SKIPPED}, 3),
        (["slowdown<=3"], ENDS_WITH_1, 3),
        (["slowdown<=3"], {"native_exit_code": 1}, 0),
    ],
)
def test_require_passes_only_what_an_enclave_was_shown_to_meet(targets, row, code):
    native = runs("native", [1.0] * len(NOISE))
    assert exit_code(judged(targets, native, taking(2, **row))) == code


@pytest.mark.parametrize(("seconds", "best", "every"), [(1, 0, 1), (2, 3, 1), (3, 1, 1)])
def test_sweep_exits_by_its_best_row(seconds, best, every):
    verdicts = judged(["time<=2s"], taking(4, config="a"), taking(seconds, config="b"))
    assert (exit_code(verdicts, any_row=True), exit_code(verdicts)) == (best, every)


def test_runs_with_a_figure_of_0_count_too():
    load = served("sgx", 9, noise=[0, 0, 0, 0, 0, 1, 1])
    assert judged(["p99>=5ms"], load)[0].verdict == "too close to call"


def test_no_rounds_are_spent_on_a_range_that_they_cannot_narrow():
    native = taking(1, "native", usage=usage(1, 1))
    rows = summaries(native, taking(2, usage=usage(2, 1), profile=MACHINE), extra_runs())
    target = Target.parse(f"slowdown<={rows[1].predicted.slowdown:.3f}")
    assert "more runs do not narrow" in target.judge(rows[1]).reason
    assert rows_in_doubt([target], rows) == []
    rows = summaries(runs("native", [1.0] * 7), taking(2))
    assert rows_in_doubt([Target.parse("slowdown<=2")], rows) == rows[1:]
    assert rows_in_doubt([Target.parse("slowdown<=2"), Target.parse("time<1s")], rows) == []


@pytest.mark.parametrize("first", [3, 10])
@pytest.mark.parametrize(("limit", "most_met", "fewest_missed"), [(1, 0.08, 0), (0.95, 0.01, 0.9)])
def test_looking_again_keeps_false_verdicts_rare(first, limit, most_met, fewest_missed):
    """The true time is 1 s, and runs vary by 10%. A verdict of "met" is always false."""
    dice, target, (row,) = random.Random(0), Target.parse(f"time<{limit}s"), summaries(taking(1))
    verdicts, trials = Counter(), 1000
    for _ in range(trials):
        times = [dice.lognormvariate(0, 0.1) for _ in range(LOOKS[-1])]
        for look in (first, *LOOKS):
            so_far = row.model_copy(update={"times_s": times[:look]})
            if not rows_in_doubt([target], [so_far]):
                break
        verdicts[target.judge(so_far).verdict] += 1
    assert verdicts["met"] <= most_met * trials
    assert verdicts["missed"] >= fewest_missed * trials


@pytest.mark.gramine
@pytest.mark.needs("cc")
def test_rounds_are_added_until_a_target_is_decided():
    """One round gives no interval, so it leaves any target too close to call."""
    patch = (
        "import exitcost.cli.measure as m, exitcost.experiments.settling as s\n"
        "m._MOST_RUNS, s.LOOKS = 1, (6, 7)\n"
    )
    write("sitecustomize.py", patch)
    options = ["--mode", "sgx", "--sgx", "emulator", "--out", "o", "--require", "startup<=60min"]
    result = answer("run", *options, "--", "true", env={"PYTHONPATH": "."})
    assert result["targets"][0]["verdict"] == "met" and result["results"][0]["runs"] == 6
    assert sum(run["kind"] == "run" for run in stored("o")) == 12


def test_command_that_ran_no_enclave_cannot_pass():
    options = ["--mode", "native", "--runs", "1", "--require", "slowdown<=3", "--", "true"]
    assert "No enclave ran" in exitcost("run", *options, code=3).stderr


def test_loading_is_told_from_working():
    def at(n):
        same = {"series": str(n), "knobs": {"n": n}, "facts": {}}
        yield from runs("native", [(0.3 + n / 100) * f for f in NOISE], config=f"n{n}", **same)
        yield from runs(
            "sgx", [(5 + 1.7 * n / 100) * f for f in NOISE[::-1]], config=f"s{n}", **same
        )

    (found,) = scalings(summaries(at(10), at(100), at(300)))
    assert (found.fixed_s, found.native_fixed_s, found.slowdown) == pytest.approx(
        (5, 0.3, 1.7), rel=0.01
    )
    assert (
        found.fixed_ci[0] < 5 < found.fixed_ci[1]
        and found.slowdown_ci[0] < 1.7 < found.slowdown_ci[1]
    )


def test_report_leads_with_throughput_shows_targets_and_draws_the_load_curve():
    def at(n):
        same = {"series": str(n), "knobs": {"connections": n}}
        yield from served("native", 5000 * n, config=f"n{n}", **same)
        yield from served("sgx", 1000 * n, config=f"s{n}", **same)

    keep_targets(Path(save("o", at(1), at(2))), ["throughput>=1500"], summaries(at(1)))
    exitcost("report", "o")
    page = Path("o/report/report.md").read_text()
    assert "It serves 2,000 requests a second" in page and "at most 10 ms" in page
    assert "**met**" in page and "**missed**" in page
    assert "p99 against throughput, by connections" in Path("o/report/load-1.svg").read_text()


def test_report_gives_no_tuning_advice_for_a_failed_run():
    save("o", served("native", 9), served("sgx", 9, status="failed", cause="it broke"))
    exitcost("report", "o")
    page = Path("o/report/report.html").read_text()
    assert "it broke" in page and "exitcost tune" not in page and "no change" not in page


def test_a_client_that_sends_at_a_set_rate_gives_no_slowdown():
    def paced(mode):
        return [run | {"served": run["served"] | {"paced": True}} for run in served(mode, 1000)]

    _, row = summaries(paced("native"), paced("sgx"))
    assert row.throughput == 1000 and row.slowdown is None and row.predicted is None
