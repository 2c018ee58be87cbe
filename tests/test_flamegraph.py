"""Flame graphs: their files, and their place in the report. test_browser.py uses the page."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from exitcost.core.attribution import Attribution, CallSite, Frame, Origin, Work
from exitcost.core.terms import Evidence, Mode
from exitcost.errors import ExitcostError
from exitcost.profile_views import flamegraph
from exitcost.report_page.report import write_report
from helpers import write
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
    notes=["The machine was busy."],
)


def store_profile(folder, name):
    """Store RUN as `exitcost profile` would. `name` makes most exits, and takes least time."""
    flamegraph.write(RUN, folder)
    owners = [{"name": name, "eexit": 900, "time_s": 0.001}]
    owners += [{"name": f"slow{n}", "eexit": 9 - n, "time_s": n / 10} for n in range(1, 7)]
    lists = dict.fromkeys(["by_process", "by_file", "by_function"], owners)
    document = {"format": 2, "workload": "app", "evidence": "emulated"} | lists
    write(folder / "profile.json", json.dumps(document))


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
    stacks = json.loads(re.search(r'json">(.*)</script>', page)[1])["stacks"]["exits"]
    assert (len(stacks), sum(stack[0] for stack in stacks), len(folded("exits"))) == (11, 5050, 100)


@pytest.mark.parametrize("with_runs", [False, True])
def test_report_includes_profiles(with_runs):
    if with_runs:
        save("results", runs("native", [1, 1]))
    store_profile(Path("results/profiles/app"), "<b>.json")
    report = write_report([Path("results")], None).read_text()
    assert "<h3>app: emulated</h3>" in report and "&lt;b&gt;.json</td>" in report
    assert ("Results</h2>" in report) == with_runs
    assert f'<p class="note">{RUN.notes[0]}</p>' in report
    markdown = Path("results/report/report.md").read_text()
    ranked = re.findall(r"(?m)^\| (\S+) \| function", markdown)
    assert ranked == ["slow6", "slow5", "slow4", "slow3", "slow2", "&lt;b>.json"]
    assert "ranked by time" in markdown and "(flamegraph-1.svg)" in markdown
    assert Path("results/report/flamegraph-1.svg").exists()


@pytest.mark.parametrize(
    ("name", "message"), [("profile.json", "is not a profile"), ("stacks.json", "is damaged")]
)
def test_a_damaged_profile_is_named(name, message):
    store_profile(folder := Path("results/profiles/app"), "f")
    write(folder / name, "[1]")
    with pytest.raises(ExitcostError, match=f"{name} {message}"):
        write_report([Path("results")], None)


def test_a_profile_of_format_1_gives_the_report_no_stack_and_no_file():
    store_profile(folder := Path("results/profiles/app"), "f")
    document = json.loads((folder / "profile.json").read_text())
    write(folder / "profile.json", json.dumps(document | {"format": 1}))
    report = write_report([Path("results")], None).read_text()
    assert "/data/a" not in report and ">file</td>" not in report and "An earlier" in report
