"""Rows, comparisons, the report and the notebooks, from stored runs."""

import csv
import json
import re
import shutil
from itertools import combinations
from pathlib import Path

import nbclient
import nbformat
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.text import Annotation

from exitcost.advice.answers import answers, by_basis
from exitcost.advice.rules import advise
from exitcost.analysis.agreement import Pair
from exitcost.analysis.summaries import load_summaries
from exitcost.errors import ExitcostError
from exitcost.report_page.costs import rounded_to_sum
from exitcost.report_page.figures import figures
from exitcost.report_page.glossary import TERMS
from exitcost.report_page.report import write_report
from exitcost.reporting import plots, style
from exitcost.reporting.hardware import errors
from exitcost.reporting.headline import headline
from exitcost.reporting.tables import results_table
from exitcost.verdicts.targets import Target, judge_all
from helpers import ROOT, exitcost, refusal, write
from records import SAMPLE, runs, save, served, summaries, template
from test_prediction import stored_runs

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


@pytest.fixture
def no_plots(monkeypatch):
    """Plots take most of a report's time, and many tests read only its text."""
    monkeypatch.setattr("exitcost.report_page.contents.figures", lambda *_: iter([]))


def report_of(folder):
    """Write the report, and return its Markdown, which says all that the page does."""
    return write_report([Path(folder)], None).with_suffix(".md").read_text()


def test_report_is_offline_and_leads_with_the_answer():
    exitcost("report", SAMPLE, "--output", "page.html")
    page = Path("page.html").read_text()
    order = [
        "No SGX hardware",
        'class="figure"',
        "Why: ",
        "What tuning found",
        "<img",
        "Method and",
    ]
    assert sorted(order, key=page.index) == order
    assert page.count("<h2>sfslice") == 1
    assert not re.search(r"<script|<link|(src|href)=\"(?!data:|#)", page)
    names = {path.stem.partition("-")[0] for path in Path("page-files").glob("*.png")}
    assert names >= {"slowdown", "breakdown", "exits", "sweep", "exitless", "startup"}
    assert all(
        "SGX figures: emulated" in svg.read_text() for svg in Path("page-files").glob("*.svg")
    )
    lines = list(csv.DictReader(Path("page-files/results.csv").read_text().splitlines()))
    assert {line["evidence"] for line in lines if line["mode"] == "sgx"} == {"emulated"}


def test_report_keeps_text_as_text_and_users_files_as_they_are(monkeypatch):
    name = "=1+1 <b>|$\\x$ {{ y }}"
    save("o", runs("native", STEADY, app=name), runs("sgx", times(2), app=name))
    report_of("o")
    monkeypatch.setattr("exitcost.report_page.contents.figures", lambda *_: iter([]))
    report_of("o")
    assert (
        "<b>|"
        not in Path("o/report/report.html").read_text() + Path("o/report/report.md").read_text()
    )
    assert "'=1+1" in Path("o/report/results.csv").read_text()
    write("o/report/report.html", "edited")
    for output in (write("mine.md", "notes"), None):
        with pytest.raises(ExitcostError, match="Move it away"):
            write_report([Path("o")], output)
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


def test_card_of_a_tuned_workload_has_the_baseline_that_was_asked_for(no_plots):
    def tried(factor, storage):
        return runs("sgx", times(factor), config=storage, changed={"storage": storage})

    save(
        "o", runs("native", STEADY), tried(4, "allowed"), tried(5, "encrypted"), tried(6, "trusted")
    )
    tuning = json.loads((SAMPLE / "tune" / "tuning.json").read_text())
    tuning |= {"app": template("sgx")["app"], "baseline": "trusted", "slowdown": [6, 6]}
    write("o/tuning.json", json.dumps(tuning))
    assert re.search(r"(?m)^## .*: 6.00x", report_of("o"))


@pytest.mark.parametrize("damage", [{"wall_s": "slow"}, {"wall_s": None}, {"facts": 3}])
def test_damaged_line_is_named_and_is_no_regression(damage):
    save("old", runs("sgx", STEADY))
    save("new", runs("native", STEADY), runs("sgx", STEADY, **damage))
    assert "line 6: this run is damaged" in refusal("compare", "old", "new")


def test_report_opens_with_the_terminals_answer_and_its_figures_add_up(no_plots):
    rows = load_summaries(save("o", *stored_runs(slower=4)))
    said, page = headline(rows[1], rows), report_of("o")
    opening, _, why = page.partition("## Why")
    for sentence in (said.speed, said.times, said.evidence, said.output, said.cause):
        assert sentence and sentence in opening
    lines = re.findall(r"(?m)^\| .* \| ([\d.]+) s \| (\d+)% \|$", why)
    (*seconds, total), (*shares, whole) = (
        [float(x) for x in each] for each in zip(*lines, strict=True)
    )
    assert (sum(seconds), sum(shares), whole) == (pytest.approx(total), 100, 100)
    assert total / seconds[0] == pytest.approx(said.slowdown, abs=0.01)
    assert seconds[0] == pytest.approx(said.native_s, abs=0.005)
    assert f"{shares[1]:.0f}% of the time" in said.cause


@given(st.lists(st.floats(-1e4, 1e6), min_size=1, max_size=14))
def test_rounding_keeps_the_sum_and_moves_no_value_by_more_than_one(values):
    rounded = rounded_to_sum(values)
    assert sum(rounded) == round(sum(values))
    assert all(abs(a - b) <= 1 for a, b in zip(rounded, values, strict=True))


def test_rounding_spares_the_two_values_that_the_answer_quotes():
    assert rounded_to_sum([3.4, 62.45, 17.1, 17.05]) == [3, 62, 18, 17]


@pytest.mark.parametrize(
    ("kinds", "words"),
    [
        (["emulated"], "No SGX hardware was used.** The figures rest on emulated runs."),
        (["measured"], "These figures were measured on SGX hardware."),
        (["measured", "emulated"], "Only the measured figures used SGX hardware."),
        ([], "These results hold no SGX run."),
    ],
)
def test_report_says_first_when_it_ran_and_whether_on_hardware(no_plots, kinds, words):
    day = {"time": "2025-03-04T10:00:00+00:00"}
    sgx = [runs("sgx", times(2), config=kind, evidence=kind, **day) for kind in kinds]
    first = report_of(save("o", runs("native", STEADY, **day), *sgx)).splitlines()[2]
    assert "from runs of 2025-03-04." in first and words in first


def test_unprotected_storage_is_said_beside_every_figure_that_it_qualifies():
    allowed = {"settings": template("sgx")["settings"] | {"storage": "allowed"}}
    page = report_of(save("o", runs("native", STEADY), runs("sgx", times(2), **allowed)))
    answer, results = page.partition("## Why")[0], page.partition("## Results")[2]
    assert "files are unprotected" in answer and "files are unprotected" in results
    assert "unprotected storage" in Path("o/report/slowdown.svg").read_text()


def test_each_term_is_explained_once_under_the_part_where_it_first_appears(no_plots):
    page = write_report([SAMPLE / "tune"], Path("page.html")).read_text().partition("<main>")[2]
    explained = re.findall(r"<dt>(.*?):</dt>", page)
    assert len(explained) == len(set(explained)) < len(TERMS)
    for term in ("EEXIT", "AEX", "Exitless"):
        between = page[page.index(term) : page.index(f"<dt>{term}:")]
        assert not re.search("<h[23]", between), term


@pytest.mark.parametrize("old", ["format-1", "format-2"])
def test_an_old_tuning_shows_its_settings_and_none_of_its_files(no_plots, old):
    folder = shutil.copytree(ROOT / "tests" / old / "tune", "o")
    Path(folder, "manifests").mkdir(exist_ok=True)
    for name in ("tuned.manifest.template", "tuned.diff", "manifests/a.manifest.template"):
        write(Path(folder, name), '+loader.env.TOKEN = "SECRET"\n')
    markdown, page = report_of(folder), Path("o/report/report.html").read_text()
    assert "SECRET" not in markdown + page and "download=" not in page
    assert re.search(r"-sgx.enclave_size = 1G\n +\+sgx.enclave_size = \d+M", markdown)
    gain = re.search(r"from ([\d.]+)x to ([\d.]+)x.*That is ([\d.]+)x as fast", markdown)
    before, after, speedup = map(float, gain.groups())
    assert before / after == pytest.approx(speedup, rel=0.01)
    assert f", tuned: {gain[2]}x" in markdown


def test_a_target_of_unknown_owner_is_not_applied_to_two_workloads(no_plots):
    def workload(name):
        same = {"app": "sh", "command": f"sh {name}", "series": name}
        yield from runs("native", STEADY, config=f"n{name}", **same)
        yield from runs("sgx", times(2), config=f"s{name}", **same)

    save("o", workload("a"))
    write("o/targets.txt", "# exitcost targets, one to a line\nslowdown<=1.5\n")
    assert report_of("o").count("**missed**") == 1
    page = report_of(save("o", workload("a"), workload("b")))
    assert "**missed**" not in page and "not judged" in page


def service_sweep(app):
    for n in (1, 2, 3):
        same = {"app": app, "series": f"{app}{n}", "knobs": {"connections": n}}
        yield from served("native", 5000 + n, config=f"n{app}{n}", **same)
        yield from served("sgx", 1000 + n, config=f"s{app}{n}", **same)


def test_a_load_curve_has_a_line_for_each_target_of_its_own_workload():
    rows = summaries(service_sweep("a"), service_sweep("b"))
    targets = [Target.parse("throughput>=20k"), Target.parse("p99<=2ms")]
    drawn = figures(rows, (), judge_all(targets, [row for row in rows if row.app == "a"]))
    own, other = (next(drawn)[1].axes[0] for _ in range(2))
    lines = {line.get_label(): line for line in own.lines}
    assert set(lines["target: throughput>=20k"].get_xdata()) == {20_000}
    assert set(lines["target: p99<=2ms"].get_ydata()) == {2}
    assert own.get_xlim()[1] > 20_000 and own.get_ylim()[0] < 2
    assert not any("target" in line.get_label() for line in other.lines)


def test_no_label_of_a_plot_is_cut_off_or_covers_another():
    rows = summaries(service_sweep("a_long_name_" * 8), service_sweep("b"))
    for name, figure in figures(rows, (), []):
        with style.styled():
            style.fix_layout(figure)
        labels = [each for each in figure.findobj(Annotation) if each.get_visible()]
        boxes = [label.get_window_extent() for label in labels]
        assert not any(a.overlaps(b) for a, b in combinations(boxes, 2)), name
        drawn = figure.get_tightbbox()
        assert drawn.x0 >= 0 and drawn.x1 <= style.WIDTH, name
