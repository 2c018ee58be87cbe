"""Choosing a size, from stored runs of our own making whose answers can be worked out by hand."""

import datetime
import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner
from pytest import approx

from exitcost.analysis.summaries import pick_rows
from exitcost.cli import cli
from exitcost.errors import ExitcostError
from exitcost.model.machine_profile import load_machine_profile, profile_names
from exitcost.report_page.chosen_sizes import size_sections
from exitcost.results.store import Store
from exitcost.sizes.catalogue import load_catalogue
from exitcost.sizes.choice import choose
from exitcost.sizes.question import stored_questions
from exitcost.support.sizes import GIB, MIB
from exitcost.tracing.observer import read_trace
from helpers import answer, exitcost, write
from records import extra_runs, runs, save, served, template, usage

PROFILE = """
fast_clock = true
store_bypass = 3.0
[native_ns]
compute = 2.0
syscall = 100.0
send = 1500.0
[cost_us]
transition = 10
add_page = 4
"""
FAMILY = """
[families.{name}]
profile = "lab.toml"
threads_per_core = {threads}
source = "Our inventory"
date = 2026-01-02
{more}
[families.{name}.sizes]
{name}-1 = {{ vcpus = {threads}, memory = "4G", epc = "1G" }}
{name}-2 = {{ vcpus = {twice}, memory = "8G", epc = "2G" }}
{name}-8 = {{ vcpus = {eight}, memory = "32G", epc = "8G" }}
"""
PRICES = """
[prices.contract]
unit = "EUR an hour"
source = "Our contract"
date = 2026-03-04
[prices.contract.sizes]
"""


def family(name="lab", threads=1, more=""):
    return FAMILY.format(
        name=name, threads=threads, twice=2 * threads, eight=8 * threads, more=more
    )


def catalogue(text):
    write("lab.toml", PROFILE)
    return write("mine.toml", text)


def exits(profile):
    """With a slow clock, a program leaves the enclave twice as often."""
    count = 50_000 if profile.fast_clock else 100_000
    return {"eenter": count, "eexit": count, "aex_by_cause": {"timer": 0}}


def command(*, cores=1, settings=None, facts=None, **fields):
    """One second of work on so many cores. In the lab, its exits add half a second more."""

    def stored(profile):
        if not profile:
            return runs("native", [1 / cores] * 5, usage=usage(1 / cores, 1), facts={})
        known = {
            "usage": usage(1.5 / cores, 1),
            "counts": exits(profile),
            "profile": profile.numbers(),
            "facts": {"threads": cores, "processes": 1, "host_slowness": 0} | (facts or {}),
            "settings": template("sgx")["settings"] | (settings or {}),
        }
        return runs("sgx", [1.5 / cores] * 5, config=profile.name, **known | fields)

    return stored


def service(*, threads=1, native=None, **fields):
    """A request takes 100 us of work. In the lab, its ten exits add as much again."""

    def stored(profile):
        facts = {"server": True, "threads": threads, "processes": 1, "host_slowness": 0}
        if not profile:
            used = usage(3, 3, requests=30_000, in_flight=50)
            return served("native", 10_000, usage=used, facts=facts, **native or {})
        known = {
            "usage": usage(3, 1.5, requests=15_000, in_flight=50),
            "profile": profile.numbers(),
            "facts": facts,
            "counts": exits(profile),
        }
        return served("sgx", 5_000, exits=10, config=profile.name, **known | fields)

    return stored


def printed(program, *words, code=0):
    """What `exitcost size` prints if `program` gives the runs of each of its variants."""

    def run_jobs(jobs, options, _arguments):
        groups = [list(program(variant.profile)) for variant in jobs[0].variants]
        save(options.out, *groups, extra_runs(without_bypass=groups[0][0]["usage"]))
        keys = [(group[0]["config"], "main") for group in groups]
        return pick_rows(Store(options.out).records(), keys)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("exitcost.cli.arguments.run_jobs", run_jobs)
        words = ["size", "--out", "out", *words, "--", "true"]
        if next(iter(program(None)))["facts"].get("server"):
            words[1:1] = ["--client", "true"]
        done = CliRunner().invoke(cli, words, catch_exceptions=False, standalone_mode=False)
    assert done.return_value == code, done.stdout
    return done.stdout


def in_lab(program, *targets, text=None, code=0):
    """The JSON for the families of `text`, with the candidates by name."""
    text = text or family()
    names = ",".join(re.findall(r"\[families\.(\w+)\]", text))
    words = ["--json", "--catalogue", str(catalogue(text)), "--profile", names]
    words += [word for target in targets for word in ("--require", target)]
    found = json.loads(printed(program, *words, code=code))
    return found | {each["machine"]: each for each in found["candidates"]}


def verdicts(found):
    return [each["verdict"] for each in found["candidates"]]


def value(candidate):
    return candidate["targets"][0]["value"]


def test_fewer_cores_are_slower_and_more_gain_nothing():
    found = in_lab(command(cores=2), "time<=1.05s")
    assert list(map(value, found["candidates"])) == approx([1.5, 0.75, 0.75], rel=0.02)
    assert (found["machine"], verdicts(found)) == ("lab-2", ["missed", "met", "met"])
    assert found["lab-2"]["targets"][0]["evidence"] == "predicted for lab from emulated figures"
    assert found["settings"]["sgx.enclave_size"] == "128M"
    assert any("Whether more would help is not known" in note for note in found["notes"])


def test_hyperthreads_are_not_cores():
    found = in_lab(command(cores=2), "time<=1.05s", text=family(threads=2))
    assert (found["lab-1"]["vcpus"], found["lab-1"]["cores"]) == (2, 1)
    assert (value(found["lab-1"]), found["machine"]) == (approx(1.5, rel=0.02), "lab-2")


def test_a_size_that_meets_the_target_only_in_the_middle_of_its_range_is_not_recommended():
    found = in_lab(command(cores=2), "time<=1.55s")
    assert (verdicts(found)[0], found["machine"]) == ("too close to call", "lab-2")
    assert "The smaller lab-1 is too close to call." in found["answer"]
    found = in_lab(command(), "time<=1.55s", code=3)
    assert found["machine"] is None
    assert found["notes"][0].startswith("On lab-1, time<=1.55s is too close. The limit lies")


@pytest.mark.parametrize(
    ("program", "target", "code", "wanted"),
    [
        (command(), "time<=0.4s", 1, ["missed"] * 3),
        (command(cores=2), "time<=0.4s", 3, ["missed", "missed", "not known"]),
        (command(cores=2), "time<=0.05s", 1, ["missed"] * 3),
        (command(cores=2, counts={"pages_added": 250_000}), "time<=0.5s", 1, ["missed"] * 3),
        (service(), "throughput>=15000", 1, ["missed"] * 3),
        (service(threads=4), "throughput>=15000", 3, ["missed", "missed", "not known"]),
        (service(threads=4), "throughput>=35000", 1, ["missed"] * 3),
    ],
)
def test_a_miss_is_in_doubt_only_where_more_cores_could_make_up_for_it(
    program, target, code, wanted
):
    found = in_lab(program, target, code=code)
    assert (found["machine"], found["settings"], verdicts(found)) == (None, None, wanted)


def test_every_target_must_be_met():
    found = in_lab(service(), "throughput>=3000", "p99<=20ms", "exits_per_request<=11")
    figures = [each["value"] for each in found["lab-1"]["targets"]]
    assert (found["machine"], figures) == ("lab-1", approx([5000, 0.01, 10], rel=0.03))
    assert in_lab(service(), "throughput>=3000", "p99<=2ms", code=1)["machine"] is None


@pytest.mark.parametrize(
    ("size", "processes", "needed", "machine"),
    [("1G", 1, 1, "lab-1"), ("2G", 1, 2, "lab-2"), ("1G", 3, 3, "lab-8"), ("4G", 3, 12, None)],
)
def test_the_epc_must_hold_all_the_enclaves_at_once(size, processes, needed, machine):
    program = command(settings={"sgx.enclave_size": size}, facts={"processes": processes})
    found = in_lab(program, "time<=60s", code=0 if machine else 3)
    assert (found["machine"], found["lab-1"]["epc_needed_bytes"]) == (machine, needed * GIB)
    assert bool(found["lab-1"]["targets"][0]["may_be_worse"]) == (needed > 1)


def test_with_edmm_only_the_pages_that_were_added_need_epc():
    counts = {"eenter": 1, "eexit": 1, "pages_added": 256, "edmm_added": 25_600}
    program = command(settings={"sgx.enclave_size": "64G", "sgx.edmm_enable": True}, counts=counts)
    assert in_lab(program, "time<=60s")["lab-1"]["epc_needed_bytes"] == 101 * MIB


@pytest.mark.parametrize(("order", "most"), [("", 1), ("2 -2 3 -3", 2), ("2 3 -2 4 -3 -4", 3)])
def test_a_trace_tells_the_most_processes_at_once(order, most):
    lines = ["1 [00007f0000000001] getpid() = 1"]
    for pid in map(int, order.split()):
        if pid > 0:
            lines.append(f"1 [00007f0000000001] clone(flags=SIGCHLD) = {pid}")
        else:
            lines.append(f"{-pid} [00007f0000000001] exit_group(0) = ?")
    assert read_trace(write("trace", "\n".join(lines) + "\n"), Path.cwd()).processes == most


def test_exitless_threads_take_cores_from_the_program():
    program = command(cores=2, settings={"sgx.insecure__rpc_thread_num": 1})
    found = in_lab(program, "time<=60s")
    assert (verdicts(found), found["machine"]) == (["not known", "met", "met"], "lab-2")
    assert value(found["lab-2"]) == approx(2 * value(found["lab-8"]))


def test_a_figure_that_the_client_limited_is_only_a_bound():
    assert in_lab(service(client_limited=True), "throughput>=3000")["machine"] == "lab-1"
    found = in_lab(service(client_limited=True), "throughput>=35000", code=3)
    assert "only a bound" in found["lab-1"]["targets"][0]["may_be_better"]
    natively = service(native={"client_limited": True})
    assert verdicts(in_lab(natively, "slowdown<=9", code=3)) == ["not known"] * 3
    assert verdicts(in_lab(natively, "slowdown<=1.1", code=1)) == ["missed"] * 3


def test_a_figure_of_this_host_is_never_passed_off_as_that_of_a_size():
    def paced(profile):
        return [run | {"served": run["served"] | {"paced": True}} for run in service()(profile)]

    found = in_lab(paced, "p99<=1s", code=3)
    assert (found["machine"], value(found["lab-1"])) == (None, None)
    assert found["answer"][0] == "No size can be judged for p99<=1s."


def test_a_failed_run_recommends_nothing():
    failed = {"status": "failed", "cause": "it crashed", "failure_kind": "crash"}
    found = in_lab(command(**failed), "time<=60s", code=1)
    assert found["machine"] is None and "it crashed" in found["answer"][1]


def test_a_stand_in_has_a_wider_range_that_allows_for_a_slow_clock():
    borrowing = family("near", more='stand_in = "icelake"')
    unknown = family("far").replace("profile =", "stand_in =")
    found = in_lab(command(), "time<=60s", text=family() + borrowing + unknown)
    own, near, far = (found[f"{name}-1"]["targets"][0] for name in ("lab", "near", "far"))
    assert own["value"] == near["value"] == far["value"]
    assert near["interval"][0] < 0.9 * own["interval"][0]
    assert 1.1 * own["interval"][1] < near["interval"][1] < far["interval"][1] / 1.2
    assert any("icelake stands in for near" in note for note in found["notes"])


def test_availability_is_judged_on_the_day():
    dates = "closed = 2990-01-01\nretires = 2995-01-01"
    in_lab(command(), "time<=60s", text=family("old", more=dates) + family("new", threads=2))
    (question,) = stored_questions(Path("out"))
    chosen = []
    for day in ("2989-12-31", "2990-01-01", "2995-01-01"):
        choice = choose(question, Store(Path("out")).records(), datetime.date.fromisoformat(day))
        chosen.append((choice.recommended.size.name, choice.smallest_open.size.name))
    assert chosen == [("old-1", "old-1"), ("old-1", "new-1"), ("new-1", "new-1")]


def test_a_closed_size_is_recommended_only_with_the_smallest_open_one():
    text = family("old", more="closed = 2020-01-01") + family("new", threads=2)
    said = " ".join(in_lab(command(), "time<=60s", text=text)["answer"])
    assert "old-1 has been closed to new subscriptions since 2020-01-01" in said
    assert "The smallest that is not closed is new-1" in said
    text += family("maybe", more="confirmed = false")
    said = " ".join(in_lab(command(), "time<=60s", text=text)["answer"])
    assert "maybe-1 may no longer be on sale" in said and "known to be open is new-1" in said


def test_a_retired_size_is_never_recommended():
    found = in_lab(command(), "time<=60s", text=family(more="retires = 2020-01-01"), code=1)
    assert (found["machine"], found["lab-1"]["availability"]) == (None, "retired")
    assert "all of these are retired" in found["answer"][0]


def test_prices_name_the_cheapest_size_that_meets_the_target():
    text = family() + PRICES + "lab-1 = 0.1\nlab-2 = 0.9\nlab-8 = 0.5"
    found = in_lab(command(cores=2), "time<=1.05s", text=text)
    assert (found["machine"], found["cheapest"]) == ("lab-2", "lab-8")
    price = {"amount": 0.5, "unit": "EUR an hour", "source": "Our contract", "date": "2026-03-04"}
    assert found["lab-8"]["price"] == price


def test_all_the_sizes_fit_one_screen_and_verbose_lists_each(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    words = ["--require", "throughput>=1000", "--require", "p99<=50ms"]
    short, full = printed(service(), *words), printed(service(), *words, "--verbose")
    assert len(short.splitlines()) <= 50 and max(map(len, short.splitlines())) <= 80
    assert short.count("\n---") == 1 and "ecs.c7t.large +8" in short
    assert "azure-dcsv2 was retired on 2026-06-30" in " ".join(short.split())
    assert "ecs.r7t.32xlarge" in full and "ecs.r7t.32xlarge" not in short


def test_the_report_shows_the_latest_choice_and_leaves_a_users_file_alone():
    Path("out").mkdir()
    mine = write("out/size.json", '{"mine": 1}')
    in_lab(command(cores=2), "time<=60s")
    in_lab(command(cores=2), "time<=1.05s")
    Path("mine.toml").unlink()
    (section,) = size_sections([Store(Path("out"))])
    assert "time<=1.05s is lab-2" in section.paragraphs[0] and len(section.table.cells) == 3
    assert all(word in section.plot.words for word in ("lab-8", "recommended", "from emulated"))
    assert mine.read_text() == '{"mine": 1}'


def test_the_catalogue_has_each_clouds_sizes_and_no_price():
    built_in = load_catalogue()
    sizes = {size.name: size for size in built_in.sizes()}
    assert len(sizes) == 51 + 4 and built_in.prices == []
    names = ("Standard_DC24ds_v3", "ecs.r7t.3xlarge", "cx3dc-2x5")
    facts = [(sizes[name].cores, sizes[name].capacity.epc // GIB) for name in names]
    assert facts == [(24, 128), (6, 48), (1, 2)]
    for profile in map(load_machine_profile, profile_names()):
        assert profile.sizes == {name: sizes[name].capacity.epc for name in profile.sizes}


def test_a_profile_names_a_family_or_else_all_that_it_predicts():
    built_in = load_catalogue()
    assert built_in.families_of("Alibaba-g7t") == ["alibaba-g7t"]
    assert built_in.families_of("sapphirerapids") == ["ibm-bx3dc", "ibm-cx3dc"]
    with pytest.raises(ExitcostError, match="Did you mean 'azure-dcsv3'"):
        built_in.families_of("azure-dsv3")


def test_names_with_dots_need_no_quotes_and_a_family_replaces_its_namesake():
    text = family("alibaba-c7t").replace("alibaba-c7t-1 ", "ecs.c7t.tiny ")
    found = load_catalogue(catalogue(text + PRICES + "ecs.g7t.large = 2"))
    prices = {size.name: size.price for size in found.sizes()}
    assert (prices["ecs.g7t.large"], prices["ecs.c7t.tiny"]) == (2, None)
    assert "ecs.c7t.large" not in prices


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no families and no prices"),
        (family().replace('source = "Our inventory"', ""), "'families.lab.source' is missing"),
        (family().replace("2026-01-02", '"01/02/2026"'), "line 6: .*Write it like 2026-12-31"),
        (family().replace('epc = "2G"', "epc = 2"), "line 10: .*Give it a unit"),
        (family().replace('profile = "lab.toml"', ""), "or a `stand_in`"),
        (family().replace("lab.toml", "icelak"), "family lab: .*Did you mean 'icelake'"),
        (family().replace("lab-1 ", "cx3dc-2x5 "), "both ibm-cx3dc and lab have"),
        (PRICES + "standard_dc1s_v3 = 1", "Did you mean 'Standard_DC1s_v3'"),
        (PRICES + "cx3dc-2x5 = -1", "greater than or equal to 0"),
        (PRICES + PRICES.replace("contract", "list").replace("EUR", "USD"), "to one unit"),
    ],
)
def test_a_bad_catalogue_is_refused_with_its_cause(text, message):
    with pytest.raises(ExitcostError, match=message):
        load_catalogue(catalogue(text))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Give one"),
        (["--require", "startup<=1s"], "Limit `time`"),
        (["--require", "p99<=1s"], "Only a server"),
        (["--profile", "none"], "no sizes for the profile 'none'"),
    ],
)
def test_a_question_that_has_no_answer_is_refused_before_any_run(words, message):
    with pytest.raises(ExitcostError, match=message):
        printed(command(), *words)


@pytest.mark.needs("strace", "hyperfine")
def test_without_gramine_a_pipeline_is_sized_from_an_estimate_and_reported(no_gramine):
    words = ["--runs", "2", "--out", "out", "--require", "time<=10min", "--"]
    found = answer("size", *words, "sh", "-c", "sleep 0.1 | cat", env=no_gramine)
    best = next(each for each in found["candidates"] if each["machine"] == found["machine"])
    assert (best["predicted"]["basis"], found["needs"]["enclaves"]) == ("estimated", 3)
    assert best["epc_needed_bytes"] == 3 * found["results"][-1]["enclave_size"]
    exitcost("report", "out")
    assert f"is {found['machine']} (" in Path("out/report/report.html").read_text()
    assert Path("out/report/machine-size-1.png").is_file()
