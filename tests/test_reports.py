"""Rows, comparisons, the report and the notebooks, from stored runs."""

import csv
import json
import re
from pathlib import Path

import nbclient
import nbformat
import pytest

from exitcost.advice.answers import answers, by_basis
from exitcost.advice.rules import advise
from exitcost.analysis.agreement import Pair
from exitcost.analysis.summaries import load_summaries
from exitcost.reporting import plots
from exitcost.reporting.hardware import errors
from exitcost.reporting.tables import results_table
from helpers import ROOT, exitcost, refusal, write
from records import SAMPLE, runs, save, summaries, template

STEADY = [1.0, 1.01, 0.99, 1.02, 0.98]
RPC = "sgx.insecure__rpc_thread_num"


def times(factor):
    return [t * factor for t in STEADY]


def test_failed_run_hides_the_slowdown_until_it_is_run_again():
    records = [*runs("native", STEADY), *runs("sgx", times(2))]
    records[-1] |= {"status": "failed", "cause": "why"}
    row = summaries(records)[1]
    assert (row.status, row.cause, row.slowdown, row.median_s, row.counts.eexit) == (
        "failed",
        "why",
        None,
        None,
        None,
    )
    assert summaries(records, list(runs("sgx", times(2)))[-1:])[1].slowdown == pytest.approx(2)


def test_breakdown_explains_most_of_the_sample():
    found = answers(load_summaries(SAMPLE / "programs"))
    assert (
        sum(abs(a.parts["unexplained"]) / a.row.median_s < 0.25 for a in found) > len(found) * 0.75
    )


@pytest.mark.parametrize(("factor", "advised"), [(2, True), (1, False), (0.5, False)])
def test_exitless_that_is_slower_is_named(factor, advised):
    exitless = runs(
        "sgx", times(2 * factor), config="rpc", settings=template("sgx")["settings"] | {RPC: 8}
    )
    rows = summaries(runs("native", STEADY), runs("sgx", times(2)), exitless)
    assert ("exitless_slower" in {item.id for item in advise(rows[2], rows)}) == advised


def test_report_is_offline_and_leads_with_the_answer():
    exitcost("report", SAMPLE, "--output", "page.html")
    page = Path("page.html").read_text()
    assert (
        page.index("Why:")
        < page.index("Recommendations")
        < page.index("<img")
        < page.index("Method and machine")
    )
    assert page.count("<b>sfslice") == 1
    assert not re.search(r"<script|<link|(src|href)=\"(?!data:)", page)
    names = {path.stem.partition("-")[0] for path in Path("page-files").glob("*.png")}
    assert names >= {"slowdown", "breakdown", "exits", "sweep", "exitless", "startup"}
    assert all(
        "SGX figures: emulated" in svg.read_text() for svg in Path("page-files").glob("*.svg")
    )
    lines = list(csv.DictReader(Path("page-files/results.csv").read_text().splitlines()))
    assert {line["evidence"] for line in lines if line["mode"] == "sgx"} == {"emulated"}


def test_report_keeps_text_as_text_and_users_files_as_they_are():
    name = "=1+1 <b>|$\\x$ {{ y }}"
    save("o", runs("native", STEADY, app=name), runs("sgx", times(2), app=name))
    for _ in range(2):
        exitcost("report", "o")
    assert (
        "<b>|"
        not in Path("o/report/report.html").read_text() + Path("o/report/report.md").read_text()
    )
    assert "'=1+1" in Path("o/report/results.csv").read_text()
    for path in (write("mine.md", "notes"), write("o/report/report.html", "edited")):
        assert "Move it away" in refusal(
            "report", "o", *["--output", path] * (path.suffix == ".md")
        )
    assert (
        Path("mine.md").read_text() == "notes"
        and Path("o/report/report.html").read_text() == "edited"
    )


def test_kinds_of_evidence_are_never_pooled():
    measured = runs("sgx", times(4), config="other", evidence="measured")
    rows = summaries(runs("native", STEADY), runs("sgx", times(2)), measured)
    assert sorted(a.row.slowdown for a in answers(rows)) == pytest.approx([2, 4])
    assert [[row.evidence for row in group] for group in by_basis(rows)] == [
        ["emulated"],
        ["measured"],
    ]
    assert "measured" in plots.slowdown_plot(rows).get_suptitle()


def test_hardware_check_prints_the_error_of_each_figure():
    real = summaries(
        runs("sgx", times(2), eexit=1000, evidence="measured", counts_evidence="measured")
    )
    (copy,) = summaries(runs("sgx", times(1.5), eexit=1100))
    counted = real[0].counts.model_copy(update={"sync_signals": 0})
    found = errors([Pair("", real[0].model_copy(update={"counts": counted}), copy)])
    assert {item.figure: round(item.error, 2) for item in found[:2]} == {
        "median_s": -0.25,
        "eexit": 0.1,
    }
    assert found[0].reference_evidence == "measured"


def test_notebooks_run_on_the_sample():
    """They share one kernel, which forgets its variables after each of them."""
    notebooks = [nbformat.read(path, as_version=4) for path in ROOT.glob("analysis/*.ipynb")]
    joined = nbformat.v4.new_notebook()
    for notebook in notebooks:
        joined.cells += [*notebook.cells, nbformat.v4.new_code_cell("%reset -f")]
    nbclient.execute(joined, cwd=ROOT / "analysis", timeout=300)
    assert len(notebooks) == 5
    for notebook in notebooks:
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        kinds = {kind for output in outputs for kind in output.get("data", {})}
        assert {"image/png", "text/html"} <= kinds


def test_a_row_that_was_wrong_once_stays_flaky():
    wrong = runs("sgx", [None], status="failed", cause="wrong output", output_matches=False)
    row = summaries(runs("native", STEADY), wrong, runs("sgx", times(2)))[1]
    assert (row.flaky, row.slowdown) == (True, None) and "wrong in 1 of 6 runs" in row.cause
    assert results_table([row]).cells[0][1] == "FLAKY"


@pytest.mark.parametrize(
    ("factor", "busy", "warning"), [(2, 0, None), (0.13, 0, "far faster"), (2, 0.5, "was busy")]
)
def test_a_busy_machine_and_an_enclave_faster_than_native_are_questioned(factor, busy, warning):
    row = summaries(runs("native", STEADY), runs("sgx", times(factor), busy=busy))[1]
    assert [warning in text for text in row.warnings] == ([True] if warning else [])


def test_card_of_a_tuned_workload_has_the_baseline_that_was_asked_for():
    def tried(factor, storage):
        return runs("sgx", times(factor), config=storage, changed={"storage": storage})

    save(
        "o", runs("native", STEADY), tried(4, "allowed"), tried(5, "encrypted"), tried(6, "trusted")
    )
    tuning = json.loads((SAMPLE / "tune" / "tuning.json").read_text())
    tuning |= {"app": template("sgx")["app"], "baseline": "trusted", "slowdown": [6, 6]}
    write("o/tuning.json", json.dumps(tuning))
    exitcost("report", "o")
    assert re.search(r"(?m)^- \*\*.*storage=trusted: 6.00x", Path("o/report/report.md").read_text())


@pytest.mark.parametrize("damage", [{"wall_s": "slow"}, {"wall_s": None}, {"facts": 3}])
def test_damaged_line_is_named_and_is_no_regression(damage):
    save("old", runs("sgx", STEADY))
    save("new", runs("native", STEADY), runs("sgx", STEADY, **damage))
    assert "line 6: this run is damaged" in refusal("compare", "old", "new")
