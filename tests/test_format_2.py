"""Results of format 2 open whole.

tests/format-2/ holds runs that the release with that format stored. Its figures.jsonl has the rows
that the same release made of them, and is never regenerated.
"""

import json

import exitcost as api
from exitcost.analysis.summaries import load_summaries
from exitcost.reporting.rows import rows_json
from exitcost.results.tunings import stored_tunings
from helpers import ROOT
from test_formats import assert_holds

OLD = ROOT / "tests" / "format-2"


def test_rows_have_the_figures_that_they_had():
    then = [json.loads(line) for line in (OLD / "figures.jsonl").read_text().splitlines()]
    now = json.loads(json.dumps(rows_json(load_summaries(OLD))))
    assert any(row["predicted"] for row in then) and any(row["throughput"] for row in then)
    for new, old in zip(now, then, strict=True):
        # The words of advice may change, and no longer name the files of an old format.
        assert {item["id"] for item in old.pop("advice")} <= {item["id"] for item in new["advice"]}
        assert_holds(new, old, f"{old['app']} {old['mode']}")


def test_every_run_and_the_tuning_are_read():
    lines = sum(len(path.read_text().splitlines()) for path in OLD.glob("*/runs.jsonl"))
    assert len(api.load_results(OLD)) == lines
    (tuning,) = stored_tunings(OLD)
    stored = json.loads((OLD / "tune" / "tuning.json").read_text())
    assert (tuning.speedup, list(tuning.slowdown)) == (stored["speedup"], stored["slowdown"])
    assert len(tuning.recommendations) == len(stored["recommendations"])
