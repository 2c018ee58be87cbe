"""`compare` passes only what it has shown to be no worse, and accounts for every row."""

import json
from pathlib import Path

import pytest

from exitcost.verdicts.compare import compare
from helpers import answer, exitcost, refusal, write
from records import NOISE, runs, save, served, summaries, template

FAILED, SKIPPED = {"status": "failed", "cause": "why"}, {"status": "skipped", "cause": "why"}
OTHER_CPU = {"host": template("sgx")["host"] | {"cpu": "Other"}}
ENDS_WITH_1 = {"native_exit_code": 1, "accepts_any_exit_code": True}


def row(seconds=1, command="sh a", version=1, mode="sgx", noise=NOISE, **fields):
    """A program's `version` changes its keys, as a change to its files does."""
    series = f"{command} {version} {fields.get('knobs')}"
    known = {
        "app": "sh",
        "command": command,
        "workload": f"{command} {fields.get('knobs')}",
        "series": series,
        "config": json.dumps([series, mode, fields.get("changed"), fields.get("profile")]),
        "time": f"2026-01-0{version}",
        "native_exit_code": 0,
        "facts": {},
        "eexit": 1000 if mode == "sgx" else None,
    }
    return list(runs(mode, [seconds * factor for factor in noise], **known | fields))


def verdicts(old, new, **options):
    changes, _, code = compare(summaries(*old), summaries(*new), 0.1, **options)
    return [change.verdict for change in changes], code


@pytest.mark.parametrize(
    ("old", "new", "verdict", "code"),
    [
        ({}, {}, "ok", 0),
        ({}, {"seconds": 0.5, "eexit": 500}, "ok", 0),
        ({}, {"eexit": 1100}, "ok", 0),
        ({}, {"seconds": 1.3}, "REGRESSION", 1),
        ({}, {"eexit": 1300, "noise": [1]}, "REGRESSION", 1),
        ({}, {"eexit": 1300, **OTHER_CPU}, "REGRESSION", 1),
        ({}, FAILED, "BROKE", 1),
        ({}, {"seconds": 0.1, **ENDS_WITH_1}, "BROKE", 1),
        ({}, {"seconds": 4, "noise": [1]}, "too few runs to tell", 3),
        ({}, {"noise": [0.7, 0.9, 1.2, 1.5, 1.9]}, "too few runs to tell", 3),
        ({}, {"seconds": 4, **OTHER_CPU}, "not comparable", 3),
        ({}, {"evidence": "measured"}, "not comparable", 3),
        ({}, {"counts": None}, "not comparable", 3),
        ({"knobs": {"n": 1000}}, {"knobs": {"n": 1}}, "not comparable", 3),
        ({"native_exit_code": None}, ENDS_WITH_1, "not comparable", 3),
        (FAILED, FAILED, "not comparable", 3),
        ({}, SKIPPED, "ABSENT", 3),
        (FAILED, {}, "new", 3),
        ({"command": "sh old/api"}, {"command": "sh new/api -v", "seconds": 4}, "REGRESSION", 1),
        ({"command": "", "workload": "", "native_exit_code": None}, {}, "ok", 0),
        ({}, {"changed": {"sgx.enclave_size": "1G"}, "seconds": 4}, "REGRESSION", 1),
    ],
)
def test_one_row_on_each_side(old, new, verdict, code):
    assert verdicts([row(**old)], [row(version=2, **new)]) == ([verdict], code)


def test_exits_only_judges_exits_on_any_machine_and_needs_some():
    old, new = [row(mode="native"), row()], [row(4, mode="native"), row(4, **OTHER_CPU)]
    assert verdicts(old, new, gate_time=False) == (["not judged", "ok"], 0)
    assert verdicts(old[:1], new[:1], gate_time=False) == (["not judged"], 3)


def size(text):
    return {"changed": {"sgx.enclave_size": text}}


def profile(name):
    return {"profile": template("sgx")["profile"] | {"name": name}}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"command": "sh a"}, {"command": "sh b"}),
        (profile("one"), profile("two")),
        ({"knobs": {"n": 1}}, {"knobs": {"n": 2}}),
        (size("1G"), size("2G")),
        ({"stage": "main-1"}, {"stage": "main-2"}),
    ],
)
def test_rows_with_one_name_are_told_apart(first, second):
    old = [row(1, **first), row(8, **second)]
    new = [row(8, version=2, **second), row(4, version=2, **first)]
    assert verdicts(old, new) == (["ok", "REGRESSION"], 1)
    assert verdicts(old, new[:1]) == (["ok", "ABSENT"], 3)


@pytest.mark.parametrize(
    ("gone", "come"), [({"command": "sh b"}, {"command": "sh c"}), (size("1G"), size("2G"))]
)
def test_another_row_does_not_stand_in_for_an_absent_one(gone, come):
    found, code = verdicts([row(), row(**gone)], [row(), row(**come)])
    assert (found[-1], code) == ("ABSENT", 3)


def test_several_commands_that_changed_a_little_still_pair():
    old = [row(1, "sh old/a"), row(8, "sh old/b")]
    assert verdicts(old, [row(8, "sh new/b"), row(1, "sh new/a")]) == (["ok", "ok"], 0)


def test_new_row_passes_unless_it_fails_or_may_be_a_slower_version():
    assert verdicts([row()], [row(), row(command="cat", app="cat")]) == (["ok", "new"], 0)
    assert verdicts([row()], [row(), row(command="cat", app="cat", **FAILED)])[1] == 3
    assert verdicts([row()], [row(), row(4, "sh a -v")])[1] == 3
    assert verdicts([row(mode="native")], [row(mode="native"), row()]) == (["ok", "new"], 3)


def test_version_that_ran_last_stands_for_its_workload():
    assert verdicts([row()], [row(), row(4, version=2)]) == (["REGRESSION"], 1)
    assert verdicts([row()], [row(time="2027"), row(4, version=2)]) == (["ok"], 0)
    assert verdicts([row()], [row(), row(version=2, mode="native")])[1] == 3


@pytest.mark.parametrize(
    ("new", "verdict"),
    [
        ({}, "ok"),
        ({"rate": 4000}, "ok"),
        ({"rate": 1000}, "REGRESSION"),
        ({"p99_s": 0.02}, "REGRESSION"),
        ({"exits": 4}, "REGRESSION"),
        ({"errors": 50}, "BROKE"),
        ({"rate": 1000, "noise": [1]}, "too few runs to tell"),
        ({"noise": [0.7, 1.0, 1.3]}, "too few runs to tell"),
    ],
)
def test_service_is_judged_by_throughput_p99_errors_and_exits_per_request(new, verdict):
    old = served("sgx", 2000, errors=0)
    assert verdicts([old], [served("sgx", **{"rate": 2000} | new)])[0] == [verdict]


def test_command_line_names_each_row_and_says_why_it_cannot_tell():
    save("old", row(), row(command="sh b"))
    save("new", row(1.3))
    text = exitcost("compare", "old", "new", "--markdown", code=1).stdout
    assert text.startswith("### SGX cost: a regression") and "| +30.0%" in text
    assert "sh b: sgx: no new row" in text and "emulated" in text
    result = answer("compare", "old", "new", "--fail-above", "50 %", code=3)
    assert (result["regression"], result["settled"]) == (False, False)
    assert "percentage" in refusal("compare", "old", "new", "--fail-above", "1,000%")


def test_script_that_now_crashes_is_a_regression():
    for side, script in (("old", "echo done"), ("new", "exit 1")):
        Path(side).mkdir()
        write(f"{side}/job", script)
        exitcost("run", "--mode", "native", "--runs", "1", "--out", side, "--", "sh", f"{side}/job")
    (change,) = answer("compare", "old", "new", code=1)["changes"]
    assert change["broke"] == "the exit code was 0, and now it is 1"
