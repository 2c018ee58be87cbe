import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from exitcost.analysis.gains import faster, gain_interval, looks, undisturbed

TIMES = st.lists(st.floats(0.001, 100), min_size=4, max_size=12)


def shared_core(random, n):
    return list(random.lognormal(0, 0.02, n) * random.choice([1, 1.4], n))


@given(TIMES, TIMES)
def test_interval_holds_the_gain_and_excludes_1_whenever_it_is_proven(before, after):
    low, high = gain_interval(before, after)
    assert low * 0.999999 <= undisturbed(before) / undisturbed(after) <= high * 1.000001
    assert low > 1 or not faster(before, after)


def test_interval_covers_the_true_gain_19_times_in_20():
    random = np.random.default_rng(1)
    samples = (
        ([1.2 * t for t in shared_core(random, 7)], shared_core(random, 7)) for _ in range(150)
    )
    covered = [low <= 1.2 <= high for low, high in (gain_interval(*pair) for pair in samples)]
    assert 0.91 <= np.mean(covered) < 1


@pytest.mark.parametrize("runs", [3, 7])
def test_asking_at_every_look_calls_twins_different_at_most_1_time_in_20(runs):
    random = np.random.default_rng(2)
    twins = ([list(random.lognormal(0, 0.2, 14)) for _ in "ab"] for _ in range(600))
    alarms = [
        any(faster(a[:n], b[:n]) or faster(b[:n], a[:n]) for n in looks(runs)) for a, b in twins
    ]
    assert np.mean(alarms) <= 0.05


def test_a_faster_best_case_does_not_excuse_a_slower_typical_run():
    before = [1 + n / 1000 for n in range(60)]
    assert faster(before, [0.9] * 20 + before[20:])
    assert not faster(before, [0.9] * 20 + [2.0] * 40)


def test_too_few_runs_or_too_small_a_gain_prove_nothing():
    assert gain_interval([2.0] * 3, [1.0] * 3) is None
    assert not faster([2.0] * 4, [1.0] * 4)
    assert faster([2.0] * 5, [1.0] * 5)
    assert not faster([1.01] * 9, [1.0] * 9)
