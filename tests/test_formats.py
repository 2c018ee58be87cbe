"""What earlier releases stored opens whole. figures.jsonl is what they made of it."""

import json
from pathlib import Path

import pytest

import exitcost as api
from exitcost.analysis.summaries import load_summaries
from exitcost.reporting.rows import rows_json
from helpers import ROOT, exitcost

OLD = ROOT / "tests" / "format-1"


def assert_holds(new, old, where):
    """`new` may have further keys."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_holds(new[key], value, f"{where}.{key}")
    elif isinstance(old, list) and any(isinstance(each, float) for each in old):
        assert new == pytest.approx(old), where
    else:
        assert new == (pytest.approx(old) if isinstance(old, float) else old), where


def test_format_1_gives_the_figures_that_it_gave():
    then = [json.loads(line) for line in (OLD / "figures.jsonl").read_text().splitlines()]
    now = json.loads(json.dumps(rows_json(load_summaries(OLD))))
    for new, old in zip(now, then, strict=True):
        # The words of advice may change, and format 1 guessed wrongly that AES-NI was missing.
        advised = {item["id"] for item in old.pop("advice")} - {"no_aes_ni"}
        assert advised <= {item["id"] for item in new["advice"]}
        assert_holds(new, old, f"{old['app']} {old['mode']}")


def test_format_1_opens_as_a_frame_and_a_report():
    frame = api.load_results(OLD)
    assert len(frame) == sum(
        len(path.read_text().splitlines()) for path in OLD.glob("*/runs.jsonl")
    )
    assert {"cpu_s", "eexit", "settings", "rpc_threads", "metrics"} <= set(frame.columns)
    exitcost("report", OLD, "-o", "page.md")
    assert "Tuning took it from 18.3x to 3.93x" in Path("page.md").read_text()
