"""Advice that the counts call for. Each rule is a function, silent unless its sign is there."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from exitcost.analysis.breakdown import breakdown, direct_twin
from exitcost.analysis.remedies import Advice, advice
from exitcost.analysis.rows import Row, siblings
from exitcost.analysis.statistics import differ
from exitcost.manifests.settings import EDMM, RPC_THREADS
from exitcost.support.sizes import KIB, MIB, format_size

MANY = 1000
NOTABLE_SHARE = 0.15
ARENA = 64 * MIB
_AES_NI_BIT = 1 << 57


@dataclass(frozen=True)
class Case:
    """One good SGX row, with the rows around it and its breakdown."""

    row: Row
    rows: Sequence[Row]
    parts: dict[str, float]

    def share(self, part: str) -> float:
        """The fraction of the run that a part takes."""
        return self.parts[part] / sum(self.parts.values())

    def ocalls(self, kind: str) -> int:
        """The exits of one kind, where the counts tell kinds apart."""
        return int(self.row.counts.get("ocalls", {}).get(kind, 0))

    def aex(self, cause: str) -> int:
        """The AEXs of one cause, where the counts tell causes apart."""
        return int(self.row.counts.get("aex_by_cause", {}).get(cause, 0))

    def __getitem__(self, fact: str) -> Any:
        return self.row.facts[fact]


Rule = Callable[[Case], str | None]
RULES: dict[str, Rule] = {}


def rule(function: Rule) -> Rule:
    """Register a rule under its name, a key of REMEDIES. It returns the sign that it saw."""
    RULES[function.__name__] = function
    return function


@rule
def startup(case: Case) -> str | None:
    row = case.row
    if case["server"] or not (row.startup_s and row.median_s) or row.startup_s < row.median_s / 2:
        return None
    return f"an idle program takes {row.startup_s:.2f} s, and this one {row.median_s:.2f} s"


@rule
def small_io(case: Case) -> str | None:
    calls = case["io_calls"]
    if calls < 3 * MANY or case["io_bytes"] / calls > 16 * KIB or case.share("transitions") < 0.05:
        return None
    return f"{calls:,} reads and writes move {case['io_bytes'] // calls:,} bytes on average"


@rule
def fork(case: Case) -> str | None:
    if not case["forks"] or case.share("fork") < NOTABLE_SHARE:
        return None
    return f"{case['forks']} fork(s) take {case.parts['fork']:.2f} s"


@rule
def raw_syscalls(case: Case) -> str | None:
    count = case.aex("syscall") or case.row.counts.get("sync_signals") or 0
    source = ", ".join(case["raw_syscalls_from"]) or "the program"
    return f"{count:,} system calls from {source} had to trap" if count >= MANY else None


@rule
def clock(case: Case) -> str | None:
    reads = case.ocalls("gettime")
    often = reads >= MANY and reads > 100 * (case.row.median_s or 0) * case["threads"]
    return f"{reads:,} exits only read the clock" if often else None


@rule
def paging(case: Case) -> str | None:
    count = case.aex("paging")
    if count < 10 * MANY or case.share("paging") < NOTABLE_SHARE:
        return None
    return f"{count:,} pages were brought back into the EPC"


@rule
def small_epc(case: Case) -> str | None:
    row = case.row
    epc = (
        row.host.get("epc_bytes")
        if row.evidence == "measured"
        else (row.profile or {}).get("epc_size")
    )
    if not epc or row.settings.get(EDMM) or (row.enclave_size or 0) <= 2 * epc:
        return None
    return f"the enclave is {format_size(row.enclave_size or 0)}, and the EPC {epc // MIB}M"


@rule
def trusted_files(case: Case) -> str | None:
    if case["hashed_bytes"] < 64 * MIB or case.share("files") < NOTABLE_SHARE:
        return None
    return f"Gramine hashes {case['hashed_bytes'] // MIB:,} MB in each run"


@rule
def encrypted_files(case: Case) -> str | None:
    if case["encrypted_bytes"] < 8 * MIB or case.share("files") < NOTABLE_SHARE:
        return None
    return f"{case['encrypted_bytes'] // MIB:,} MB pass through encrypted files"


@rule
def few_rpc_threads(case: Case) -> str | None:
    rpc, threads = case.row.rpc_threads or 0, case["threads"]
    return f"{rpc} RPC threads serve {threads} threads" if 0 < rpc < threads + 2 else None


@rule
def exitless_slower(case: Case) -> str | None:
    row = case.row
    for other in siblings(row, case.rows, "sgx") if row.rpc_threads else ():
        if other.settings == row.settings | {RPC_THREADS: 0} and differ(row.times_s, other.times_s):
            ratio = (row.median_s or 0) / (other.median_s or 1)
            return (
                f"with {row.rpc_threads} RPC threads it takes {ratio:.2f} times as long"
                if ratio > 1
                else None
            )
    return None


@rule
def lock_contention(case: Case) -> str | None:
    waits, direct = case.ocalls("futex"), direct_twin(case.row, case.rows)
    if case["threads"] < 2 or waits < 5 * MANY or 4 * waits < (case.row.eexit or 0):
        return None
    also = (
        f"; gramine-direct, without SGX, is at {direct.slowdown:.2f}x"
        if direct and direct.slowdown
        else ""
    )
    return f"{waits:,} exits are threads waiting for or waking each other{also}"


@rule
def few_cores(case: Case) -> str | None:
    cores, waits = case.row.host["cores"], case.ocalls("futex") + case.ocalls("sched_yield")
    if case["threads"] <= 2 * cores or waits < 5 * MANY:
        return None
    return f"{case['threads']} threads share {cores} core(s), with {waits:,} exits to take turns"


@rule
def malloc_arenas(case: Case) -> str | None:
    crowded = (case.row.enclave_size or 0) < case["memory"] and case["reserved"] >= ARENA
    if (
        case["threads"] < 2
        or not crowded
        or case["raw_syscalls"]
        or "MALLOC_ARENA_MAX" in case["tuning_variables"]
    ):
        return None
    return f"natively it sets {case['reserved'] // MIB:,} MB aside, which does not fit the enclave"


@rule
def thread_churn(case: Case) -> str | None:
    started = case["threads_started"]
    if started < max(100, 10 * case["threads"]):
        return None
    return f"{started:,} threads are started, {case['threads']} at a time"


@rule
def cpu_count(case: Case) -> str | None:
    cores = case.row.host["cores"]
    capped = {"OMP_NUM_THREADS", "GOMAXPROCS"} & case["tuning_variables"].keys()
    # Allocators count CPUs too, so it takes a runtime that is known to start a thread for each.
    runtime = {"libgomp", "libopenblas"} & set(case["libraries"]) or case["raw_syscalls"]
    if capped or not (runtime and case["reads_cpu_count"]) or case["threads"] < max(2, cores):
        return None
    return f"it asks for the number of CPUs ({cores} here) and runs {case['threads']} threads"


@rule
def edmm(case: Case) -> str | None:
    pages = case.row.counts.get("edmm_added", 0)
    if pages < 10 * MANY or case.share("paging") < NOTABLE_SHARE:
        return None
    return f"{pages:,} pages are added while the program runs, in {case.parts['paging']:.2f} s"


@rule
def no_aes_ni(case: Case) -> str | None:
    if "libcrypto" not in case["libraries"]:
        return None
    mask = case["tuning_variables"].get("OPENSSL_ia32cap", "")
    match = re.match(r"(~?)0x([0-9a-fA-F]+)", mask)
    if match and bool(int(match[2], 16) & _AES_NI_BIT) == bool(match[1]):
        return f"OPENSSL_ia32cap={mask} hides AES-NI from OpenSSL"
    if (
        case.parts["unexplained"] > max(1.0, 2 * case.parts["native"])
        and case.share("unexplained") > 0.5
    ):
        return (
            f"it uses OpenSSL, and {case.parts['unexplained']:.1f} s are not spent on "
            "exits or paging"
        )
    return None


@rule
def debug_build(case: Case) -> str | None:
    return "this Gramine is a debug build" if case.row.tools.get("gramine_debug") else None


@rule
def logging(case: Case) -> str | None:
    level = case.row.settings.get("loader.log_level")
    return f"loader.log_level is {level}" if level in ("debug", "trace", "all") else None


_FAILURES = {"too few threads": "thread_slots", "refuse sgx.enable_stats": "stats_refused"}


def advise(row: Row, rows: Sequence[Row]) -> list[Advice]:
    """All that applies to one SGX row."""
    if row.cause:
        return [
            advice(name, row.cause, row.basis)
            for sign, name in _FAILURES.items()
            if sign in row.cause
        ]
    if not (parts := breakdown(row, rows)):
        return []
    case = Case(row, rows, parts)
    return [advice(name, sign, row.basis) for name, test in RULES.items() if (sign := test(case))]
