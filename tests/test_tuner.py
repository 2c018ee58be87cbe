"""The tuner's decisions. Real times cannot be chosen, so they are written into real rows."""

import random
from dataclasses import replace
from types import SimpleNamespace

import pytest

from exitcost.analysis.rows import SEARCH_STAGE, summarise
from exitcost.reporting.tables import tuning_verdict
from exitcost.tracing.footprint import Footprint
from exitcost.tuning.tuner import Tuner
from records import runs

RPC, SIZE = "sgx.insecure__rpc_thread_num", "sgx.enclave_size"


class ScriptedBench:
    def __init__(self, seconds):
        self.seconds, self.dice = seconds, random.Random(4)
        self.rows = {
            row.mode: row
            for row in summarise(
                [r for mode in ("native", "direct", "sgx") for r in runs(mode, [1.0])]
            )
        }
        self.rig = SimpleNamespace(subject=SimpleNamespace(footprint=Footprint()))
        self.fitter = SimpleNamespace(fit=SimpleNamespace(settings={SIZE: "32M"}))

    def measure(self, variants, count, stage, startup):
        rows = []
        for variant in variants:
            row, settings = self.rows[variant.mode], variant.settings
            centre = self.seconds(settings, stage) if variant.mode == "sgx" else 0.5
            times = [centre * self.dice.uniform(0.99, 1.01) for _ in range(count)]
            size = 1 << 30 if settings.get(SIZE) == "1G" else 32 << 20
            rows.append(
                replace(
                    row,
                    times_s=times,
                    median_s=centre,
                    enclave_size=size,
                    settings=row.settings | settings,
                )
            )
        return rows


def tune(seconds, allow_insecure=False):
    return Tuner(ScriptedBench(seconds), {SIZE: "1G"}, 7, allow_insecure).tune().to_json()


def test_gain_that_the_rerun_does_not_show_is_dropped():
    result = tune(
        lambda settings, stage: 1.0 if stage == SEARCH_STAGE and settings[SIZE] != "1G" else 2.0
    )
    assert (result["recommendations"], result["speedup"], result["settings"][SIZE]) == ([], 1, "1G")
    assert tuning_verdict(result).startswith("Leave it as it is")
    assert result["exitless"]["gain"] == 1


@pytest.mark.parametrize(("allowed", "speedup", "threads"), [(False, 2, 0), (True, 6, 8)])
def test_exitless_is_reported_always_and_applied_only_if_allowed(allowed, speedup, threads):
    result = tune(
        lambda s, _: (2.0 if s[SIZE] == "1G" else 1.0) / (3 if s.get(RPC) else 1), allowed
    )
    assert (result["speedup"], result["settings"][RPC]) == (pytest.approx(speedup), threads)
    ranked = [
        (list(item["settings"]), item["applied"], bool(item["security_price"]))
        for item in result["recommendations"]
    ]
    assert ranked == [([RPC], allowed, True), ([SIZE], True, False)]
