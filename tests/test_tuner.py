"""The tuner's decisions. Real times cannot be chosen, so they are written into real rows."""

import math
import random
import re
from collections import defaultdict
from contextlib import suppress
from statistics import mean, median

import pytest

from exitcost.analysis.summaries import SEARCH_STAGE
from exitcost.core.counts import Counts, Facts
from exitcost.core.failure import Failure, FailureKind
from exitcost.core.settings import Settings
from exitcost.core.terms import Mode
from exitcost.errors import ExitcostError
from exitcost.model.costs import Part
from exitcost.reporting.tables import recommendations_table, tuning_verdict
from exitcost.support.time_spans import parse_time_span
from exitcost.tracing.footprint import Footprint
from exitcost.tuning.budget import Budget
from exitcost.tuning.move import Subject
from exitcost.tuning.trials import Trials
from exitcost.tuning.tuner import time_baseline, tune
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
    """A `Measurer` on a clock of its own. Like the real one, it adds to a stage's earlier runs."""

    around_s, signing_s, native_s, parts = 0.1, 0.5, 0.5, None

    def __init__(self, seconds, noise=steady, seed=4, server=False, exits=lambda _: 20_000):
        self.seconds, self.noise, self.exits = seconds, noise, exits
        self.dice, self.times, self.now = random.Random(seed), defaultdict(list), 0
        self.facts = Facts(server=server, syscalls=5000, io_calls=5000, io_bytes=5000 * 4096)
        self.signed, self.profiled, self.cut_off = [], set(), set()

    def spend(self, seconds):
        if self.now + seconds > self.ends_at:
            self.now = max(self.now, self.ends_at)
            raise TimeoutError
        self.now += seconds

    def run(self, variant, stage, limit):
        settings, in_sgx = variant.settings, variant.mode == "sgx"
        if in_sgx and settings not in self.signed:
            self.spend(self.signing_s)
            self.signed.append(settings)
        seconds = (self.seconds(settings, stage) if in_sgx else self.native_s) * self.noise(
            self.dice
        )
        self.spend(min(seconds + self.around_s, limit))
        if seconds + self.around_s > limit:
            self.cut_off.add((variant.mode, stage, settings))
        else:
            self.times[variant.mode, stage, settings].append(seconds)

    def row(self, variant, stage):
        row, settings = ROWS[variant.mode], variant.settings
        if (variant.mode, stage, settings) in self.cut_off:
            skipped = {"failure": Failure(FailureKind.SKIPPED, "cut off"), "times_s": []}
            return row.model_copy(update=skipped | {"median_s": None, "stage": stage})
        if not (times := self.times[variant.mode, stage, settings]):
            return None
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
            "config": f"{variant.mode} {settings}",
            "sampled": self.parts and dict.fromkeys(Part, 0) | self.parts,
            "settings": row.settings | {"sgx.max_threads": 5} | settings,
        }
        return row.model_copy(update=scripted)

    def measure_within(self, seconds, variants, count, *, stage, recorded, trials):
        self.ends_at = self.now + seconds
        with suppress(TimeoutError):
            for number in range(count):
                for variant in dict.fromkeys(variants):
                    key = variant.mode, stage, variant.settings
                    if len(self.times[key]) <= number and key not in self.cut_off:
                        self.run(variant, stage, trials.get(variant, math.inf))
            for variant in variants:
                if recorded and variant.mode == "sgx" and variant not in self.profiled:
                    self.spend(self.seconds(variant.settings, stage))
                    self.profiled.add(variant)
        return [self.row(variant, stage) for variant in variants]

    def tune(
        self, start="1G", runs=7, allow_insecure=False, budget=None, production=False, **about
    ):
        self.budget = Budget(budget, runs, clock=lambda: self.now)
        trials = Trials(self, Settings({SIZE: start}), self.budget, allow_insecure, production)
        subject = Subject(Footprint(), 32 << 20, can_preload=True, **about)
        return tune(trials, subject, *time_baseline(trials)).record()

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


def two_gains(length, noise=steady, seed=4):
    """A run takes twice `length`, and a third of that with a smaller enclave and larger buffers."""
    return ScriptedBench(lambda s, _: length * sized(s) / (1.5 if STDIO in s else 1), noise, seed)


@pytest.mark.parametrize(("length", "limit"), [(0.5, 300), (5, 300), (600, 30_000)])
def test_default_budget_is_five_minutes_or_25_runs(length, limit):
    bench = two_gains(length)
    result = bench.tune(runs=None)
    assert result.speedup == pytest.approx(3, rel=0.01) and not result.untried
    assert bench.now < bench.budget.limit_s == pytest.approx(limit, rel=0.01)


def test_short_program_ends_when_there_is_nothing_left_to_learn():
    hour, day = two_gains(0.5), two_gains(0.5)
    assert hour.tune(runs=None, budget=3600) == day.tune(runs=None, budget=86_400)
    assert hour.now == day.now < 60


@pytest.mark.parametrize("seed", range(80))
def test_any_budget_is_kept_or_refused_at_the_start(seed):
    """Some moves hang or are far slower, signing may be slow, and the machine may become busy."""
    dice = random.Random(seed)
    length, budget = dice.choice([0.3, 2, 10]), dice.choice([20, 45, 120, 300, 600])
    factors = {key: dice.choice([0.4, 0.9, 1, 2.5, 1e6]) for key in (STDIO, EDMM, RPC, TRIM)}
    busy_from = dice.uniform(0, 3 * budget)

    def seconds(settings, _):
        factor = math.prod(factors[key] for key in factors if settings.get(key))
        return length * sized(settings) * factor * (2.5 if bench.now > busy_from else 1)

    bench = ScriptedBench(seconds, shared_core, seed)
    bench.signing_s = dice.choice([0.5, 0.5, 8])
    try:
        result = bench.tune(runs=dice.choice([None, 5]), budget=budget, large_folders=("/lib",))
    except ExitcostError as error:
        assert "cannot hold the fewest runs" in str(error) and len(bench.signed) <= 1
    else:
        assert all(factors[key] < 2 for key in factors if result.settings.get(key))
        assert all(item.gain_ci[0] > 1 for item in result.recommendations)
    assert bench.now <= 1.06 * budget


@pytest.mark.parametrize("runs", [None, 9])
@pytest.mark.parametrize("budget", [15, 100])
def test_budget_that_a_refusal_names_is_enough_to_prove_a_gain(budget, runs):
    with pytest.raises(ExitcostError, match="cannot hold") as refusal:
        two_gains(10).tune(runs=runs, budget=budget)
    named = parse_time_span(re.search(r"--budget (\w+)", str(refusal.value))[1], "it")
    assert two_gains(10).tune(runs=runs, budget=named).speedup > 1.4


def test_runs_with_a_budget_still_give_each_change_that_many_rounds():
    bench = two_gains(5)
    assert bench.tune(runs=9, budget=330).speedup > 1.9
    assert sorted(bench.confirmations()[0])[-2:] == [9, 9] and bench.now < 330


@pytest.mark.parametrize(
    ("largest", "order"), [(Part.TRANSITIONS, [STDIO, EDMM]), (Part.FORK, [EDMM, STDIO])]
)
def test_moves_are_tried_in_order_of_expected_saving(largest, order):
    bench = ScriptedBench(lambda *_: 10)
    bench.parts = {Part.NATIVE: 1, Part.TRANSITIONS: 1, Part.FORK: 1} | {largest: 8}
    bench.tune("32M")
    tried = [key for settings in bench.signed for key in settings if key in order]
    assert tried[:2] == order


def test_short_budget_goes_to_the_move_that_should_save_most_and_names_the_rest():
    bench = ScriptedBench(lambda s, _: 100 / (3 if STDIO in s else 1))
    bench.parts = {Part.NATIVE: 10, Part.TRANSITIONS: 85, Part.STARTUP: 5}
    result = bench.tune(runs=None, budget=1100)
    assert STDIO in result.settings and {SIZE: "32M"} in result.untried
    assert "no time for enclave_size=32M" in recommendations_table(result).notes[-1]
    assert (result.exitless.gain, result.exitless.cause) == (None, "there was no time for it")


def test_tuning_that_ran_out_of_time_does_not_claim_that_nothing_helps():
    result = ScriptedBench(lambda *_: 100).tune(runs=None, budget=1100)
    assert result.untried and "within the budget" in tuning_verdict(result)


def test_trial_that_hangs_is_cut_off_and_costs_no_gain():
    bench = ScriptedBench(lambda s, _: 1e9 if s.get(RPC) or s.get(EDMM) else sized(s))
    result = bench.tune(runs=None)
    assert result.speedup == pytest.approx(2, rel=0.01) and bench.now < 90
    assert result.exitless.status == "skipped"


def test_what_was_proven_stands_if_there_is_no_time_to_confirm_it_without_the_rest():
    def seconds(settings, stage):
        if len(bench.confirmations()) > 1:
            return 1e9
        hopeful = 1.4 if STDIO in settings and stage == SEARCH_STAGE else 1
        return (2 if settings[SIZE] == "1G" else 1) / hopeful / (1.05 if EDMM in settings else 1)

    bench = ScriptedBench(seconds)
    result = bench.tune(runs=None, budget=200)
    assert [list(item.settings) for item in result.recommendations if item.applied] == [[SIZE]]
    assert len(bench.confirmations()) == 2 and bench.now <= 210
    assert any(EDMM in settings for settings in result.untried)


@pytest.mark.parametrize("budget", [260, 300, 400, 600])
def test_resumed_tuning_finishes_the_proof_that_it_began(budget):
    def seconds(settings, stage):
        if interrupts and stage != SEARCH_STAGE and len(bench.times["sgx", stage, settings]) == 2:
            raise KeyboardInterrupt
        return 10 * sized(settings) / (1.5 if STDIO in settings else 1)

    bench, interrupts = ScriptedBench(seconds), True
    with pytest.raises(KeyboardInterrupt):
        bench.tune(runs=None, budget=budget)
    interrupts = False
    assert bench.tune(runs=None, budget=budget).speedup > 1.9
    assert len(bench.confirmations()) == 1 and bench.now < 1.1 * budget


def hashing(seconds):
    bench = ScriptedBench(seconds)
    hashed = {"hashed_data_bytes": 1 << 30, "hashed_bytes": 1 << 30}
    bench.facts = bench.facts.model_copy(update=hashed)
    return bench


def test_move_that_weakens_protection_never_takes_the_time_of_one_that_does_not():
    bench = hashing(lambda s, _: 100 / (1.3 if STDIO in s else 1) / (3 if "storage" in s else 1))
    result = bench.tune("32M", runs=None, budget=1200)
    assert STDIO in result.settings and {"storage": "allowed"} in result.untried


@pytest.mark.parametrize("runs", [7, None])
@pytest.mark.parametrize("production", [False, True])
def test_production_tries_nothing_that_it_would_refuse(production, runs):
    bench = hashing(lambda s, _: sized(s))
    result = bench.tune(runs=runs, production=production)
    unsafe = {key for settings in bench.signed for key in settings} & {RPC, "storage"}
    assert unsafe == (set() if production else {RPC, "storage"}) and not result.untried
    assert (result.exitless.cause == "--production refuses it") == production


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
    applied = (any(item.applied for item in tuning.recommendations) for tuning in tunings)
    assert mean(applied) <= 0.045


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
        def row(self, variant, stage):
            row = super().row(variant, stage)
            if variant.settings.get(SIZE) != "32M":
                return row
            return row.model_copy(update={"failure": Failure(FailureKind.MEMORY, "too small")})

    assert Cramped(lambda s, _: sized(s)).tune().settings[SIZE] == "64M"


def test_enclave_that_fails_only_once_is_not_recommended():
    class Unlucky(ScriptedBench):
        def row(self, variant, stage):
            row = super().row(variant, stage)
            others_are_tried = any(STDIO in settings for settings in self.signed)
            if variant.settings == Settings({SIZE: "32M"}) and others_are_tried:
                return row.model_copy(update={"failure": Failure(FailureKind.CRASH, "fault")})
            return row

    assert Unlucky(lambda s, _: sized(s)).tune().settings[SIZE] == "64M"


def test_tuning_that_is_short_of_time_still_keeps_every_plain_gain():
    def seconds(settings, _):
        size = 20 if settings[SIZE] == "1G" else 10
        return size / (3 if STDIO in settings else 1) / (1.3 if TRIM in settings else 1)

    result = ScriptedBench(seconds).tune(runs=None, budget=230, large_folders=("/usr/lib",))
    assert [set(item.settings) for item in result.recommendations] == [{STDIO, SIZE, TRIM}]
    assert result.speedup == pytest.approx(7.8, rel=0.01) and not result.untried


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


def test_move_that_was_tried_in_a_smaller_enclave_is_proven_in_that_enclave():
    def seconds(settings, _):
        if settings[SIZE] == "1G":
            return 9.0 if STDIO in settings else 3.0
        return 1.0 if STDIO in settings else 2.0

    bench = ScriptedBench(seconds)
    assert bench.tune(runs=None).speedup == pytest.approx(3, rel=0.02)
    assert not [s for _, _, s in bench.times if s.get(SIZE) == "1G" and STDIO in s]


def test_moves_are_tried_on_top_of_a_plain_gain_that_would_hide_them():
    def seconds(settings, _):
        return (0.6 if STDIO in settings else 30) + (0 if EDMM in settings else 0.3)

    bench = ScriptedBench(seconds)
    bench.parts = {Part.NATIVE: 0.5, Part.TRANSITIONS: 27, Part.STARTUP: 2.8}
    result = bench.tune(start="32M", runs=None)
    assert result.settings.keys() >= {STDIO, EDMM}
    assert [s for _, _, s in bench.times if EDMM in s and STDIO not in s] == []
