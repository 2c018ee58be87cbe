"""Flame graphs: their files, the page in a browser, and their place in the report."""

import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from exitcost.core.attribution import Attribution, CallSite, Frame, Origin, Work
from exitcost.core.terms import Evidence, Mode
from exitcost.profile_views import flamegraph
from helpers import exitcost, refusal, write
from records import runs, save

AWKWARD = "/data/a;b\n</script><b>&\udcff{{ x }}.json"
SHOWN = "/data/a;b\\n</script><b>&\\udcff{{ x }}.json"
MAIN, LOAD, WORK = (Frame(name, "/app", Origin.PROGRAM) for name in ("main", "load", "work"))
READ = Frame("read", "/libc.so.6", Origin.RUNTIME)
SHA = Frame("lib_SHA256Update", "/libsysdb.so", Origin.GRAMINE)
RUN = Attribution(
    Evidence.EMULATED,
    [
        CallSite("app <i>", (MAIN, LOAD, READ, SHA), Work.HASHING, "read", AWKWARD, time_s=0.25),
        CallSite("app <i>", (MAIN, LOAD, READ), Work.TRANSITIONS, "read", AWKWARD, 900, 900, 0.05),
        CallSite("app <i>", (MAIN, WORK), Work.PROGRAM, time_s=0.6),
        CallSite("app <i>", (), Work.STARTUP, eexit=100, time_s=0.1),
    ],
    wall_s=1,
    eexit=1000,
)
# What a user does, with what the page then shows.
VISIT = """<script>
const seen = [], box = (name) => [...graph.children].find((each) => each.title === name);
const widths = () => Object.fromEntries([...graph.children].map((b) => [b.title, b.style.width]));
const look = () => seen.push([widths(), detail.textContent, matched.textContent]);
look();
box("load").click(); look();
dispatchEvent(new KeyboardEvent("keydown", {key: "Escape"})); plumbing.click(); look();
measure[1].click(); search.value = "LOAD";
search.dispatchEvent(new Event("input", {bubbles: true})); look();
document.body.textContent = JSON.stringify(seen);
</script>"""


def folded(name):
    lines = Path(f"{name}.folded").read_text().splitlines()
    return {stack: int(weight) for stack, _, weight in (line.rpartition(" ") for line in lines)}


def test_folded_stacks_add_up_and_carry_their_evidence():
    flamegraph.write(RUN, Path(), "app", "emulated (icelake)")
    call = f"read {SHOWN.replace(';', ',')}"
    assert folded("exits") == {
        f"emulated (icelake);app <i>;main;load;read;{call};[transitions]": 900,
        "emulated (icelake);app <i>;[start-up]": 100,
    }
    assert sum(folded("time").values()) == 1_000_000


def test_picture_has_each_box_at_its_share():
    flamegraph.write(RUN, Path())
    picture = ElementTree.parse("flamegraph.svg")
    titles = {title.text for title in picture.findall(".//{*}title")}
    assert {
        "work: 60.0%",
        "load: 30.0%",
        "load: 90.0%",
        f"read {Path(SHOWN).name}: 90.0%",
    } <= titles
    assert picture.find("{*}text").text == "app <i>: emulated"


def test_a_run_without_sgx_is_not_called_measured():
    native = replace(RUN, sites=RUN.sites[2:3], evidence=Evidence.MEASURED, mode=Mode.NATIVE)
    page = flamegraph.write(native, Path()).read_text()
    assert (
        "native, no SGX" in page and "measured" not in page and not os.path.exists("exits.folded")
    )
    assert "Nothing was recorded" in flamegraph.write(replace(RUN, sites=[]), Path()).read_text()


def test_page_stays_small_and_whole_with_many_stacks(monkeypatch):
    monkeypatch.setattr(flamegraph, "MAX_STACKS", 10)
    sites = [CallSite("app", (), Work.TRANSITIONS, "open", f"/{n}", eexit=n) for n in range(1, 101)]
    page = flamegraph.write(replace(RUN, sites=sites), Path()).read_text()
    stacks = json.loads(re.search(r'id="data">(.*)</script>', page)[1])["stacks"]["exits"]
    assert (len(stacks), sum(stack[0] for stack in stacks), len(folded("exits"))) == (11, 5050, 100)


@pytest.mark.needs("chromium")
def test_page_zooms_and_searches_in_a_browser(tmp_path):
    page = flamegraph.write(RUN, tmp_path)
    assert not re.search(r"\b(src|href)=|url\(|fetch\(", page.read_text())
    write(page, page.read_text() + VISIT)
    flags = "--headless --disable-gpu --no-first-run --disable-background-networking --dump-dom"
    argv = ["chromium", *flags.split(), *["--no-sandbox"] * (os.geteuid() == 0)]
    argv += ["--disable-component-update", f"--user-data-dir={tmp_path}/user", page.as_uri()]
    dom = subprocess.run(argv, capture_output=True, text=True, timeout=120).stdout
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
    (first, _, _), (zoomed, detail, _), (whole, _, _), (exits, _, matched) = seen
    assert (first["work"], first[f"read {SHOWN}"], first["app <i>"]) == ("60%", "30%", "100%")
    assert (zoomed["load"], detail) == ("100%", "300 ms, 30.0%: load") and "work" not in zoomed
    assert whole[SHA.name] == "25%" and SHA.name not in first
    assert (exits["load"], matched) == ("90%", "900 exits, 90.0% of all")


@pytest.mark.parametrize("with_runs", [False, True])
def test_report_includes_profiles(with_runs):
    if with_runs:
        save("results", runs("native", [1, 1]), runs("sgx", [2, 2]))
    page = flamegraph.write(RUN, folder := Path("results/profiles/app"))
    owners = [{"name": "<b>.json", "eexit": 900, "time_s": 0.3}]
    lists = dict.fromkeys(["by_process", "by_file", "by_function"], owners)
    write(
        folder / "profile.json",
        json.dumps({"format": 2, "workload": "app", "evidence": "emulated"} | lists),
    )
    exitcost("report", "results")
    report = Path("results/report/report.html").read_text()
    assert html.unescape(re.search(r'srcdoc="([^"]*)"', report)[1]) == page.read_text()
    assert "<h3>app: emulated</h3>" in report and "<td>&lt;b&gt;.json</td>" in report
    assert ("<h2>Results</h2>" in report) == with_runs
    assert "(flamegraph-1.svg)" in Path("results/report/report.md").read_text()
    assert Path("results/report/flamegraph-1.svg").exists()
    shutil.copy(page, folder / "profile.json")
    assert "is not a profile" in refusal("report", "results")
