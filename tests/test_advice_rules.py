"""The cost model and each rule of advice, on counts of our own making."""

import pytest

from exitcost.advice.answers import answers
from exitcost.advice.rules import RULES, advise
from exitcost.analysis.breakdown import breakdown
from exitcost.core.counts import Counts, Facts
from exitcost.model.costs import Part, Prices, sgx_seconds
from exitcost.report_page.cards import card
from exitcost.reporting.tables import breakdown_table
from exitcost.support.sizes import GIB, MIB
from records import extra_runs, runs, summaries, template, usage

SGX = template("sgx")
COUNTS = {"eenter": 900, "eexit": 900, "aex": 9, "aex_by_cause": {"timer": 9}}
SCATTERED = {"user_s": 1, "working_set": GIB, "visits": {"gap_ns": 0, "scattered": True}}
SICK = {
    "startup": {"startup_s": 0.8},
    "small_io": {"facts": {"io_calls": 20_000, "io_bytes": MIB}, "counts": {"eenter": 20_000}},
    "fork": {"facts": {"forks": 2}},
    "raw_syscalls": {"counts": {"aex_by_cause": {"syscall": 3000}}},
    "clock": {"counts": {"ocalls": {"gettime": 9000}}},
    "paging": {"counts": {"aex_by_cause": {"paging": 20_000}, "pages_swapped": 20_000}},
    "small_epc": {"profile": {"epc_size": 93 * MIB}, "settings": {"sgx.enclave_size": "1G"}},
    "trusted_files": {"facts": {"hashed_bytes": 70 * MIB}},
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
    "debug_build": {"tools": {"gramine_debug": True}},
    "logging": {"settings": {"loader.log_level": "debug"}},
}


def rows_with(extra=None, **changes):
    healthy = SGX | {"facts": {}, "counts": COUNTS, "startup_s": 0.1}
    fields = {
        key: healthy[key] | changes.get(key, {})
        for key in ("facts", "counts", "settings", "profile", "tools")
    }
    fields |= {k: v for k, v in ({"startup_s": 0.1} | changes).items() if k not in fields}
    native = {key: fields[key] for key in ("served", "facts") if "served" in fields}
    native["usage"] = usage(0.5, 0.5)
    return summaries(
        runs("native", [0.5], **native), runs("sgx", [1.0], **fields), extra_runs(**extra or {})
    )


def advised(**changes):
    rows = rows_with(**changes)
    return {item.id for item in advise(rows[1], rows)}


@pytest.mark.parametrize("name", sorted(RULES.keys() - {"exitless_slower"}))
def test_each_rule_answers_its_sign_and_no_other(name):
    assert advised() == set()
    assert advised(**SICK[name]) == {name}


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
    (item,) = advise(rows[1], rows)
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
    assert ("--storage encrypted" in advise(rows[1], rows)[0].action) == suggested


@pytest.mark.parametrize(("memory", "size"), [(150 * MIB, "256M"), (9 * GIB, "512M")])
def test_arenas_of_a_derived_manifest_are_judged_by_the_safe_size(memory, size):
    facts = {"threads": 2, "memory": memory, "reserved": 128 * MIB, "safe_size": 512 * MIB}
    found = advised(facts=facts, settings={"storage": "trusted", "sgx.enclave_size": size})
    assert ("malloc_arenas" in found) == (size == "256M")


def test_card_of_a_failed_run_has_its_cause_and_no_all_clear():
    rows = rows_with(status="failed", failure_kind="exit", cause="exit code 3")
    (shown,) = (card(answer, None, [], []) for answer in answers(rows))
    assert (shown.why, shown.changes) == ("exit code 3", [])
