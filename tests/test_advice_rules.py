"""The cost model and each rule of advice, on counts of our own making."""

import re

import pytest

from exitcost.advice.answers import answers
from exitcost.advice.rules import RULES, advise
from exitcost.analysis.breakdown import breakdown, largest_cost, shown_parts
from exitcost.analysis.summaries import load_summaries
from exitcost.core.counts import Counts, Facts
from exitcost.model.costs import Part, Prices, sgx_seconds
from exitcost.report_page.cards import card
from exitcost.reporting.tables import breakdown_table
from exitcost.support.sizes import GIB, MIB
from helpers import ROOT
from records import extra_runs, runs, summaries, template, usage

SGX = template("sgx")
COUNTS = {"eenter": 900, "eexit": 900, "aex": 9, "aex_by_cause": {"timer": 9}}
SCATTERED = {"user_s": 1, "working_set": GIB, "visits": {"gap_ns": 0, "scattered": True}}
GIGABYTE = {"pages_added": GIB // 4096}
SICK = {
    "startup": {"startup_s": 0.8},
    "small_io": {"facts": {"io_calls": 20_000, "io_bytes": MIB}, "counts": {"eenter": 20_000}},
    "fork": {"facts": {"forks": 2}},
    "raw_syscalls": {"counts": {"aex_by_cause": {"syscall": 3000}}},
    "clock": {"counts": {"ocalls": {"gettime": 9000}}},
    "paging": {"counts": {"aex_by_cause": {"paging": 20_000}, "pages_swapped": 20_000}},
    "small_epc": {"profile": {"epc_size": 93 * MIB}, "settings": {"sgx.enclave_size": "1G"}},
    "trusted_files": {"facts": {"hashed_bytes": 70 * MIB, "hashed_data_bytes": 70 * MIB}},
    "code_hashing": {"facts": {"hashed_bytes": 30 * MIB}},
    "large_enclave": {
        "facts": {"safe_size": 64 * MIB},
        "counts": GIGABYTE,
        "settings": {"sgx.enclave_size": "1G"},
    },
    "large_mappings": {
        "facts": {"memory": 800 * MIB},
        "counts": GIGABYTE,
        "settings": {"sgx.enclave_size": "1G"},
    },
    "unused_pages": {
        "facts": {"mapped_bytes": MIB},
        "counts": GIGABYTE,
        "settings": {"sgx.enclave_size": "1G"},
    },
    "python_bytecode": {"facts": {"compiled_bytes": MIB}},
    "encrypted_files": {"facts": {"encrypted_bytes": 9 * MIB}},
    "few_rpc_threads": {"facts": {"threads": 4}, "settings": {"sgx.insecure__rpc_thread_num": 4}},
    "lock_contention": {"facts": {"threads": 2}, "counts": {"ocalls": {"futex": 6000}}},
    "few_cores": {"facts": {"threads": 9}, "counts": {"ocalls": {"sched_yield": 6000}}},
    "malloc_arenas": {"facts": {"threads": 2, "memory": GIB, "reserved": GIB // 2}},
    "thread_churn": {"facts": {"threads_started": 150}},
    "cpu_count": {"facts": {"threads": 2, "reads_cpu_count": True, "libraries": ["libgomp"]}},
    "edmm": {"counts": {"edmm_added": 20_000}},
    "no_aes_ni": {
        "facts": {
            "libraries": ["libcrypto"],
            "tuning_variables": {"OPENSSL_ia32cap": "~0x200000000000000"},
        }
    },
    "request_exits": {
        "served": {"requests": 10_000, "throughput": 10_000},
        "facts": {"server": True},
        "counts": {"eenter": 30_000, "eexit": 30_000},
    },
    "cold_server": {"facts": {"server": True}, "counts": {"aex_by_cause": {"first_touch": 20_000}}},
    "store_bypass": {"extra": {"without_bypass": usage(1, 1)}},
    "memory_encryption": {"extra": {"memory": [SCATTERED]}},
    "long_manifest": {"cpu_s": 1, "profiled": {"manifest": 0.5}},
    "debug_build": {"tools": {"gramine_debug": True}},
    "logging": {"settings": {"loader.log_level": "debug"}},
}


def rows_with(extra=None, profiled=None, stage="main", **changes):
    healthy = SGX | {"facts": {}, "counts": COUNTS, "startup_s": 0.1}
    fields = {
        key: healthy[key] | changes.get(key, {})
        for key in ("facts", "counts", "settings", "profile", "tools")
    }
    fields |= {k: v for k, v in ({"startup_s": 0.1} | changes).items() if k not in fields}
    fields["settings"] = {
        key: value for key, value in fields["settings"].items() if value is not None
    }
    native = {key: fields[key] for key in ("served", "facts") if "served" in fields}
    native["usage"] = usage(0.5, 0.5, requests=fields.get("served", {}).get("requests", 1))
    groups = [runs("native", [0.5], **native), extra_runs(**extra or {})]
    if profiled:
        digest = {"seconds": profiled, "cpu_s": 1, "eexit": 900}
        groups.append(runs("sgx", [None], **fields, kind="recorded", digest=digest))
        fields["usage"] = usage(1, 1)
    groups.append(runs("sgx", [1.0], **fields))
    return summaries(run | {"stage": stage} for group in groups for run in group)


def advised(**changes):
    rows = rows_with(**changes)
    return {item.id for item in advise(rows[1], rows)} - {"largest_cost"}


def words(**changes):
    rows = rows_with(**changes)
    return " ".join(item.action for item in advise(rows[1], rows))


def with_settings(changes, settings):
    return changes | {"settings": changes.get("settings", {}) | settings}


@pytest.mark.parametrize("name", sorted(RULES.keys() - {"exitless_slower"}))
def test_each_rule_answers_its_sign_and_no_other(name):
    assert advised() == set()
    assert advised(**SICK[name]) == {name}


@pytest.mark.parametrize("evidence", ["emulated", "measured"])
@pytest.mark.parametrize("name", sorted(SICK))
def test_advice_starts_with_the_largest_part_and_says_what_it_saves(name, evidence):
    rows = rows_with(evidence=evidence, **SICK[name])
    parts, found = shown_parts(rows[1], rows), advise(rows[1], rows)
    first = found[0]
    assert (first.part, first.part_s) == (largest_cost(parts), parts[largest_cost(parts)])
    assert first.base == ("predicted" if evidence == "emulated" else "here")
    if first.saving_s is None:
        assert "Nothing is known to help" in first.action
    else:
        assert 0 <= first.saving_s <= sum(parts.values()) - parts[Part.NATIVE]
        assert first.saving_share == pytest.approx(first.saving_s / sum(parts.values()))
        assert f"or {first.saving_share:.0%} of the time" in first.action
    sizes = [item.part_s for item in found if item.part]
    assert sizes == sorted(sizes, reverse=True)


def test_hashing_comes_before_small_writes_in_a_real_run_of_sfslice():
    rows = load_summaries(ROOT / "tests" / "format-2" / "run")
    (answer,) = (each for each in answers(rows) if each.row.app == "sfslice")
    hashing, *others = answer.advice
    assert (hashing.id, hashing.part, hashing.saving_s) == ("code_hashing", Part.FILES, None)
    writes = next(item for item in others if item.id == "small_writes")
    assert "More can be saved elsewhere" in hashing.action
    assert 0.05 < writes.saving_share < 0.12
    assert "predicted for icelake from emulated figures" in writes.action


def test_a_predicted_row_has_its_advice_when_the_native_row_is_not_shown():
    rows = load_summaries(ROOT / "tests" / "format-2" / "run")
    for answer in answers(rows):
        assert answer.advice and advise(answer.row, [answer.row]) == answer.advice


def test_saving_of_a_smaller_enclave_is_the_difference_between_the_two_rows():
    def at(size):
        changes = {"facts": {"safe_size": 64 * MIB}, "counts": {"aex_by_cause": {}}, "wall_s": 3}
        return rows_with(**changes, settings={"sgx.enclave_size": size}, evidence="measured")

    large, small = at("1G"), at("64M")
    before, after = (shown_parts(rows[1], rows)[Part.STARTUP] for rows in (large, small))
    first = advise(large[1], large)[0]
    assert "--enclave-size 64M" in first.action
    assert first.saving_s == pytest.approx(before - after, rel=0.01)
    assert "large_enclave" not in {item.id for item in advise(small[1], small)}


@pytest.mark.parametrize(
    ("name", "recommended", "already"),
    [
        ("small_io", "stdio_buffer", {"stdio_buffer": "256K"}),
        ("unused_pages", "edmm_enable=true", {"sgx.edmm_enable": True}),
        ("cold_server", "preheat_enclave", {"sgx.preheat_enclave": True}),
        ("long_manifest", "trim_trusted", {"trim_trusted": True}),
        ("trusted_files", "--storage encrypted", {"storage": "encrypted"}),
    ],
)
def test_a_setting_that_is_on_is_not_recommended(name, recommended, already):
    sick = with_settings(SICK[name], {"storage": "trusted"})
    assert recommended in words(**sick)
    assert recommended not in words(**with_settings(sick, already))


def test_a_slow_program_that_has_aes_ni_is_not_told_to_use_it():
    assert advised(facts={"libraries": ["libcrypto"]}, wall_s=30) == set()


def test_a_client_that_pipelines_is_not_told_to():
    def told(ocalls):
        sick = SICK["request_exits"]
        return words(**sick | {"counts": sick["counts"] | {"ocalls": ocalls}})

    plain = told({"recv": 10_000, "send": 20_000})
    assert "pipeline" in plain and "one write" in plain and "connections" not in plain
    logging = told({"recv": 500, "send": 500, "write": 29_000})
    assert "pipeline" not in logging and "one write" not in logging and "logs" in logging


def test_a_machine_is_told_only_of_what_it_can_do():
    assert "edmm" not in words(**SICK["unused_pages"], profile={"edmm": False})
    assert "Ice Lake" not in words(**SICK["clock"])
    assert "Ice Lake" in words(**SICK["clock"], profile={"fast_clock": False})


@pytest.mark.parametrize("name", sorted(SICK))
def test_no_advice_weakens_protection_or_names_an_option_that_the_command_refuses(name):
    sick = with_settings(SICK[name], {"storage": "trusted"})
    assert not re.search("allowed|Exitless can|rpc.threads=", words(**sick))
    assert not re.search(
        "--(set|storage|enclave-size)|exitcost tune", words(**sick, stage="confirm-1")
    )
    own_manifest = with_settings(sick, {"storage": None})
    assert "--storage" not in words(**own_manifest)


def test_advice_for_a_failure_goes_by_its_kind_and_not_its_words():
    assert advised(status="failed", failure_kind="threads", cause="?") == {"thread_slots"}
    assert advised(status="failed", failure_kind="exit", cause="too few threads") == set()


def test_each_count_is_charged_at_its_own_price():
    prices = Prices(transition=10, aex=5, add_page=2, remove_page=1, first_touch=4, page_swap=20)
    causes = {"timer": 200, "first_touch": 1000, "paging": 500}
    counts = Counts(eenter=1000, aex_by_cause=causes, pages_added=3000, pages_swapped=500)
    parts = sgx_seconds(counts, Facts(forks=2), prices)
    assert {part: seconds for part, seconds in parts.items() if seconds} == pytest.approx(
        {Part.TRANSITIONS: 0.011, Part.STARTUP: 0.003, Part.FORK: 0.006, Part.PAGING: 0.016}
    )


def test_gramines_own_totals_are_split_by_what_is_known():
    rows = rows_with(counts={"aex": 1225, "aex_by_cause": {}}, settings={"sgx.enclave_size": "1G"})
    parts = breakdown(rows[1], rows)
    assert parts[Part.PAGING] == pytest.approx(1000 * 4.6e-6)  # 225 are the timer's
    assert parts[Part.STARTUP] == pytest.approx(GIB / 4096 * 4.52e-6)


def test_on_hardware_only_the_time_is_called_measured():
    counts = {"ocalls": {"gettime": 9000}, "kinds_evidence": "emulated"}
    rows = rows_with(evidence="measured", counts_evidence="measured", counts=counts)
    item = advise(rows[1], rows)[-1]
    assert (item.id, item.evidence) == (
        "clock",
        "time measured; counts measured, their kinds emulated; prices assumed from icelake",
    )
    assert item.evidence in breakdown_table(rows[1], rows).title


@pytest.mark.parametrize(("version", "library_os_s"), [("1.7", 0.1), ("1.8", 0), ("1.10", 0)])
def test_hashing_is_part_of_gramine_directs_time_only_from_1_8(version, library_os_s):
    common = {"tools": SGX["tools"] | {"gramine": version}, "facts": {"hashed_bytes": 10**8}}
    rows = summaries(runs("native", [1]), runs("direct", [1.1]), runs("sgx", [3], **common))
    parts = breakdown(rows[2], rows)
    assert parts[Part.LIBRARY_OS] == pytest.approx(library_os_s)
    assert parts[Part.FILES] == pytest.approx(0.9 if library_os_s else 0.1)


@pytest.mark.parametrize(
    ("storage", "data", "suggested"),
    [("trusted", 60 * MIB, True), ("encrypted", 60 * MIB, False), ("trusted", MIB, False)],
)
def test_encryption_is_suggested_only_where_it_would_spare_hashing(storage, data, suggested):
    facts = {"hashed_bytes": 70 * MIB, "hashed_data_bytes": data}
    rows = rows_with(facts=facts, settings={"storage": storage})
    assert any("--storage encrypted" in item.action for item in advise(rows[1], rows)) == suggested


@pytest.mark.parametrize(("memory", "size"), [(150 * MIB, "256M"), (9 * GIB, "512M")])
def test_arenas_of_a_derived_manifest_are_judged_by_the_safe_size(memory, size):
    facts = {"threads": 2, "memory": memory, "reserved": 128 * MIB, "safe_size": 512 * MIB}
    found = advised(facts=facts, settings={"storage": "trusted", "sgx.enclave_size": size})
    assert ("malloc_arenas" in found) == (size == "256M")


def test_card_of_a_failed_run_has_its_cause_and_no_all_clear():
    rows = rows_with(status="failed", failure_kind="exit", cause="exit code 3")
    (shown,) = (card(answer, None, [], []) for answer in answers(rows))
    assert shown.sentences[0].endswith("exit code 3.") and not (shown.advice or shown.next_step)
