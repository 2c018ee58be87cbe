"""The tuner's decisions. Real times cannot be chosen, so they are written into real rows."""

import random
from collections import defaultdict
from statistics import mean, median

import pytest

from exitcost.analysis.summaries import SEARCH_STAGE
from exitcost.core.counts import Counts, Facts
from exitcost.core.failure import Failure, FailureKind
from exitcost.core.settings import Settings
from exitcost.core.terms import Mode
from exitcost.reporting.tables import recommendations_table, tuning_verdict
from exitcost.tracing.footprint import Footprint
from exitcost.tuning.budget import Budget
from exitcost.tuning.move import Subject
from exitcost.tuning.tuner import Tuner
from records import runs, summaries

RPC, SIZE, STDIO = "sgx.insecure__rpc_thread_num", "sgx.enclave_size", "stdio_buffer"
EDMM, TRIM = "sgx.edmm_enable", "trim_trusted"
ROWS = {row.mode: row for row in summaries(*(runs(mode, [1.0 + (mode == "sgx")]) for mode in Mode))}


def steady(dice):
    return dice.uniform(0.995, 1.005)


def shared_core(dice):
    """As on a cloud machine: half of all runs take about 1.4 times as long."""
    return dice.uniform(1, 1.03) * dice.choice([1, dice.uniform(1.2, 1.5)])


class ScriptedBench:
    """A `Measurer`. Like the real one, it adds to the runs that a stage has already."""

    def __init__(self, seconds, noise=steady, seed=4, server=False, exits=lambda _: 20_000):
        self.seconds, self.noise, self.exits = seconds, noise, exits
        self.dice, self.times, self.now = random.Random(seed), defaultdict(list), 0
        self.facts = Facts(server=server, syscalls=5000, io_calls=5000, io_bytes=5000 * 4096)

    def row(self, variant, count, stage):
        row, settings = ROWS[variant.mode], variant.settings
        centre = self.seconds(settings, stage) if variant.mode == "sgx" else 0.5
        times = self.times[variant.mode, stage, settings]
        fresh = [centre * self.noise(self.dice) for _ in range(count - len(times))]
        times += fresh
        self.now += sum(fresh)
        scripted = {
            "runs": len(times),
            "times_s": list(times),
            "median_s": median(times),
            "startups_s": [
                0.2 + settings.enclave_size / 2**30 + n / 1000 for n in range(len(times))
            ],
            "counts": Counts(eenter=self.exits(settings)),
            "facts": self.facts,
            "stage": stage,
            "settings": row.settings | {"sgx.max_threads": 5} | settings,
        }
        return row.model_copy(update=scripted)

    def measure(self, variants, count, stage, startup, recorded):
        return [self.row(variant, count, stage) for variant in variants]

    def tune(self, start="1G", runs=7, allow_insecure=False, **subject):
        budget = Budget(runs, clock=lambda: self.now)
        tuner = Tuner(self, Settings({SIZE: start}), budget, allow_insecure)
        return tuner.tune(Subject(Footprint(), 32 << 20, can_preload=True, **subject)).record()

    def confirmations(self):
        """The number of runs of each SGX configuration, by stage."""
        stages = defaultdict(list)
        for (mode, stage, _), times in self.times.items():
            if mode == "sgx" and stage != SEARCH_STAGE:
                stages[stage].append(len(times))
        return list(stages.values())


def sized(settings):
    return 2.0 if settings[SIZE] == "1G" else 1.0 + 0.5 * settings.get(EDMM, 0)


def test_gain_that_the_rerun_does_not_show_is_dropped():
    result = ScriptedBench(lambda s, stage: sized(s) if stage == SEARCH_STAGE else 2.0).tune()
    assert (result.recommendations, result.speedup, result.settings[SIZE]) == ([], 1, "1G")
    assert tuning_verdict(result).startswith("Leave it as it is")
    assert result.exitless.gain == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("found_by_search", [True, False])
@pytest.mark.parametrize(("allowed", "speedup", "threads"), [(False, 2, 0), (True, 6, 4)])
def test_exitless_is_reported_always_and_applied_only_if_allowed(
    allowed, speedup, threads, found_by_search
):
    def seconds(settings, stage):
        helps = settings.get(RPC) and (found_by_search or stage != SEARCH_STAGE)
        return sized(settings) / (3 if helps else 1)

    result = ScriptedBench(seconds).tune(allow_insecure=allowed)
    assert result.speedup == pytest.approx(speedup, rel=0.01)
    assert result.settings[RPC] == threads
    ranked = [
        (list(item.settings), item.applied, bool(item.security_price))
        for item in result.recommendations
    ]
    assert ranked == [([RPC], allowed, True), ([SIZE], True, False)]


def test_clear_gains_take_no_further_runs():
    bench = ScriptedBench(lambda s, _: sized(s) / (1.5 if STDIO in s else 1))
    assert [list(item.settings) for item in bench.tune().recommendations] == [[SIZE], [STDIO]]
    assert bench.confirmations() == [[7, 7, 7, 7]]


def test_too_few_runs_to_prove_anything_are_made_up():
    result = ScriptedBench(lambda s, _: sized(s) / (3 if s.get(RPC) else 1)).tune(runs=1)
    assert [item.gain_ci[0] > 1 for item in result.recommendations] == [True, True]


def test_doubtful_last_step_is_dropped_without_confirming_the_rest_again():
    bench = ScriptedBench(
        lambda s, stage: sized(s) / (1.05 if STDIO in s and stage == SEARCH_STAGE else 1)
    )
    result = bench.tune()
    assert STDIO not in result.settings and result.speedup == pytest.approx(2, rel=0.01)
    assert len(bench.confirmations()) == 1


@pytest.mark.parametrize("length", [0.5, 10, 600])
def test_without_runs_it_keeps_to_25_runs_and_a_minute(length):
    bench = ScriptedBench(lambda s, _: length * sized(s) / (1.5 if STDIO in s else 1))
    result = bench.tune(runs=None)
    assert result.speedup == pytest.approx(3, rel=0.01) and not result.untried
    assert bench.now < 25 * 2 * length + 60
    assert (max(bench.confirmations()[0]) == 7) == (length < 1)


def test_moves_that_there_was_no_time_for_are_named():
    bench = ScriptedBench(lambda s, _: 100 * sized(s) / (1.5 if STDIO in s else 1))
    tuner = Tuner(bench, Settings({SIZE: "1G"}), Budget(clock=lambda: 5 * bench.now), False)
    result = tuner.tune(Subject(Footprint(), 32 << 20, can_preload=True)).record()
    assert (result.settings[SIZE], result.untried) == ("32M", [{STDIO: "256K"}])
    assert "no time for stdio_buffer=256K" in recommendations_table(result).notes[-1]


def test_move_that_weakens_protection_never_takes_the_time_of_one_that_does_not():
    def seconds(settings, _):
        return 100 / (1.3 if STDIO in settings else 1) / (3 if "storage" in settings else 1)

    bench = ScriptedBench(seconds)
    bench.facts = bench.facts.model_copy(
        update={"hashed_data_bytes": 1 << 30, "hashed_bytes": 1 << 30}
    )
    tuner = Tuner(bench, Settings({SIZE: "32M"}), Budget(clock=lambda: 10 * bench.now), False)
    result = tuner.tune(Subject(Footprint(), 32 << 20, can_preload=True)).record()
    assert STDIO in result.settings and {"storage": "allowed"} in result.untried


STACK = "sys.stack.size"


def small_gains(seconds, noise=steady, seed=4):
    """Three moves, each of which the counts favour."""

    def exits(settings):
        return 400_000 - 100_000 * sum(made(settings))

    bench = ScriptedBench(seconds, noise, seed, exits=exits)
    bench.facts = bench.facts.model_copy(update={"forks": 1})
    return bench.tune("64M", runs=None)


def made(settings):
    return [settings.get(SIZE) == "32M", STDIO in settings, settings.get(STACK) == "256K"]


def test_gains_too_small_to_prove_one_by_one_are_proven_together():
    result = small_gains(lambda s, _: 10 / 1.07 ** sum(made(s)) * (1 + (EDMM in s)))
    (item,) = result.recommendations
    assert all(made(item.settings)) and item.gain == pytest.approx(1.07**3, rel=0.01)
    assert "only together" in item.reason and "guard page" in item.caveat


def test_small_gains_that_fail_together_are_judged_one_by_one():
    result = small_gains(lambda s, _: 10 / 1.15 ** (STDIO in s) * (1 + 2 * (sum(made(s)) > 2)))
    assert [item.settings for item in result.recommendations] == [{STDIO: "256K"}]


def test_gains_that_only_the_counts_show_are_seldom_applied_together():
    tunings = (small_gains(lambda *_: 10, shared_core, seed) for seed in range(100))
    assert mean(bool(tuning.recommendations) for tuning in tunings) <= 0.045


@pytest.mark.parametrize("runs", [7, None])
def test_moves_that_need_each_other_are_kept_as_one(runs):
    def seconds(settings, stage):
        small = settings[SIZE] == "32M"
        hopeful = 1.05 if small and stage == SEARCH_STAGE else 1
        return 10 / hopeful / (2 if small and STDIO in settings else 1)

    (item,) = ScriptedBench(seconds).tune(runs=runs).recommendations
    assert item.settings == {SIZE: "32M", STDIO: "256K"} and item.applied
    assert item.gain == pytest.approx(2, rel=0.02)


def test_smaller_enclave_that_fails_is_tried_at_twice_the_size():
    class Cramped(ScriptedBench):
        def row(self, variant, count, stage):
            row = super().row(variant, count, stage)
            if variant.settings.get(SIZE) != "32M":
                return row
            return row.model_copy(update={"failure": Failure(FailureKind.MEMORY, "too small")})

    assert Cramped(lambda s, _: sized(s)).tune().settings[SIZE] == "64M"


def test_enclave_that_fails_only_once_is_not_recommended():
    class Unlucky(ScriptedBench):
        calls = 0

        def row(self, variant, count, stage):
            row = super().row(variant, count, stage)
            if variant.settings == Settings({SIZE: "32M"}) and stage == SEARCH_STAGE:
                self.calls += 1
                if self.calls > 3:  # by when other moves are being tried on top of it
                    return row.model_copy(update={"failure": Failure(FailureKind.CRASH, "fault")})
            return row

    assert Unlucky(lambda s, _: sized(s)).tune().settings[SIZE] == "64M"


def test_tuning_that_is_short_of_time_still_keeps_every_plain_gain():
    class Slow(ScriptedBench):
        def measure(self, variants, count, stage, startup, recorded):
            self.now += 25  # as if each manifest were slow to sign
            return super().measure(variants, count, stage, startup, recorded)

    def seconds(settings, _):
        return sized(settings) / (3 if STDIO in settings else 1) / (1.3 if TRIM in settings else 1)

    result = Slow(seconds).tune(runs=None, large_folders=("/usr/lib",))
    assert [set(item.settings) for item in result.recommendations] == [{STDIO}, {TRIM, SIZE}]


def scattered(dice):
    return dice.lognormvariate(0, 0.07)


@pytest.mark.parametrize("noise", [shared_core, scattered])
@pytest.mark.parametrize(
    ("runs", "length", "gain", "least", "most"),
    [
        *[(7, 1, 1.3, 0.9, 1), (7, 1, 1.1, 0.67, 1), (7, 1, 1.0, 0, 0.045)],
        *[(None, 10, 2.0, 0.9, 1), (None, 10, 1.3, 0.3, 1), (None, 10, 1.0, 0, 0.045)],
    ],
)
def test_real_gains_are_usually_found_and_false_ones_seldom(noise, runs, length, gain, least, most):
    """The whole tuner, with four moves to try and all its looks. The counts favour every move."""

    def applied(seed):
        bench = ScriptedBench(
            lambda s, _: length / (gain if STDIO in s else 1),
            noise,
            seed,
            exits=lambda s: 60_000 - 10_000 * len(s) - 10_000 * (s.get(SIZE) == "32M"),
        )
        bench.facts = bench.facts.model_copy(update={"syscalls": 30_000})
        settings = [
            item.settings for item in bench.tune("64M", runs).recommendations if item.applied
        ]
        return any(STDIO in each for each in settings) if gain > 1 else bool(settings)

    share = mean(map(applied, range(100)))
    print(f"{noise.__name__}, --runs {runs}, a gain of {gain}: applied in {share:.1%}")
    assert least <= share <= most


@pytest.mark.parametrize(("load", "size"), [(1.0, "32M"), (1.2, "1G")])
def test_server_gets_a_smaller_enclave_for_its_start_unless_the_load_suffers(load, size):
    result = ScriptedBench(lambda s, _: load if s[SIZE] == "32M" else 1.0, server=True).tune()
    assert result.settings[SIZE] == size
    if size == "32M":
        assert [item.gain_in for item in result.recommendations] == ["startup"]
        assert tuning_verdict(result).startswith("Tuning makes it start 5.")
        assert "faster, emulated (icelake)." in tuning_verdict(result)
        assert recommendations_table(result).cells[0][1].endswith("at start-up")
