"""Advice that the counts call for. Each rule is a function, silent unless its sign is there."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from exitcost.advice.patterns import named_advice
from exitcost.advice.remedies import Advice, advice
from exitcost.analysis.breakdown import breakdown, counted_requests, direct_twin
from exitcost.analysis.statistics import SMALLEST_GAIN, Ratio
from exitcost.analysis.summaries import siblings
from exitcost.analysis.summary import Summary
from exitcost.core.counts import Facts
from exitcost.core.failure import FailureKind
from exitcost.core.settings import RPC_THREADS, Storage
from exitcost.core.terms import Evidence, Mode
from exitcost.model.costs import Part, Parts
from exitcost.model.enclave_code import BYPASS_GUESSED
from exitcost.support.sizes import KIB, MIB, PAGE, format_size

MANY = 1000
NOTABLE_SHARE = 0.15
ARENA = 64 * MIB
_AES_NI_BIT = 1 << 57


@dataclass(frozen=True)
class AdviceInput:
    """One good SGX row, with the rows around it and its breakdown."""

    row: Summary
    rows: Sequence[Summary]
    parts: Parts

    def share(self, part: Part) -> float:
        """The fraction of the run that a part takes."""
        return self.parts[part] / sum(self.parts.values())

    def ocalls(self, kind: str) -> int:
        """The exits of one kind, where the counts tell kinds apart."""
        return self.row.counts.ocalls.get(kind, 0)

    def aex(self, cause: str) -> int:
        """The AEXs of one cause, where the counts tell causes apart."""
        return self.row.counts.aex_by_cause.get(cause, 0)

    @property
    def facts(self) -> Facts:
        """What the trace showed, for a load as large as the one that was counted."""
        return self.row.facts.for_requests(self.row.counted_requests)

    def amount(self, count: float, what: str) -> str:
        """A count in words: for one request, where the client tells how many there were."""
        if not self.row.throughput:
            return f"{count:,.0f} {what}"
        return f"{count / counted_requests(self.row):,.1f} {what} a request"

    def volume(self, size: int) -> str:
        """The same for bytes."""
        return self.amount(size / KIB, "KB") if self.row.throughput else f"{size // MIB:,} MB"

    def time(self, part: Part) -> str:
        """That of a part, in words."""
        seconds = self.parts[part]
        return f"{seconds * 1e6:,.0f} us a request" if self.row.throughput else f"{seconds:.2f} s"


Rule = Callable[[AdviceInput], str | None]
RULES: dict[str, Rule] = {}


def rule(function: Rule) -> Rule:
    """Register a rule under its name, a key of REMEDIES. It returns the sign that it saw."""
    RULES[function.__name__] = function
    return function


@rule
def startup(case: AdviceInput) -> str | None:
    row = case.row
    if (
        case.facts.server
        or not (row.startup_s and row.median_s)
        or row.startup_s < row.median_s / 2
    ):
        return None
    return f"an idle program takes {row.startup_s:.2f} s, and this one {row.median_s:.2f} s"


@rule
def request_exits(case: AdviceInput) -> str | None:
    exits, requests = case.row.eexit_per_request, counted_requests(case.row)
    if not exits or exits < 1 or case.share(Part.TRANSITIONS) < NOTABLE_SHARE:
        return None
    commonest = Counter(case.row.counts.ocalls).most_common(4)
    kinds = ", ".join(f"{n / requests:.1f} {kind}" for kind, n in commonest if n >= requests / 20)
    return f"{exits:,.1f} exits{f' ({kinds})' * bool(kinds)} take {case.time(Part.TRANSITIONS)}"


@rule
def cold_server(case: AdviceInput) -> str | None:
    pages = case.aex("first_touch")
    if not case.facts.server or pages < 10 * MANY or case.share(Part.PAGING) < 0.05:
        return None
    return f"{pages * PAGE // MIB:,} MB are touched for the first time during the load"


@rule
def small_io(case: AdviceInput) -> str | None:
    calls = 0 if case.row.throughput else case.facts.io_calls  # `request_exits` covers those
    if (
        calls < 3 * MANY
        or case.facts.io_bytes / calls > 16 * KIB
        or case.share(Part.TRANSITIONS) < 0.05
    ):
        return None
    return f"{calls:,} reads and writes move {case.facts.io_bytes // calls:,} bytes on average"


@rule
def fork(case: AdviceInput) -> str | None:
    if not case.facts.forks or case.share(Part.FORK) < NOTABLE_SHARE:
        return None
    return f"{case.facts.forks} fork(s) take {case.time(Part.FORK)}"


@rule
def raw_syscalls(case: AdviceInput) -> str | None:
    count = case.aex("syscall") or case.row.counts.sync_signals or 0
    source = ", ".join(case.facts.raw_syscalls_from) or "the program"
    return (
        f"{case.amount(count, 'system calls')} from {source} had to trap" if count >= MANY else None
    )


@rule
def clock(case: AdviceInput) -> str | None:
    reads = case.ocalls("gettime")
    often = reads >= MANY and reads > 100 * (case.row.median_s or 0) * case.facts.threads
    return f"{case.amount(reads, 'exits')} only read the clock" if often else None


@rule
def paging(case: AdviceInput) -> str | None:
    count = case.aex("paging")
    if count < 10 * MANY or case.share(Part.PAGING) < NOTABLE_SHARE:
        return None
    return f"{case.amount(count, 'pages')} were brought back into the EPC"


@rule
def small_epc(case: AdviceInput) -> str | None:
    row = case.row
    epc = (
        row.host.epc_bytes
        if row.evidence == Evidence.MEASURED
        else row.profile and row.profile.epc_size
    )
    if not epc or row.settings.edmm or (row.enclave_size or 0) <= 2 * epc:
        return None
    return f"the enclave is {format_size(row.enclave_size or 0)}, and the EPC {epc // MIB}M"


@rule
def trusted_files(case: AdviceInput) -> str | None:
    if case.facts.hashed_bytes < 64 * MIB or case.share(Part.FILES) < NOTABLE_SHARE:
        return None
    return f"Gramine hashes {case.volume(case.facts.hashed_bytes)}" + " in each run" * (
        not case.row.throughput
    )


@rule
def encrypted_files(case: AdviceInput) -> str | None:
    if case.facts.encrypted_bytes < 8 * MIB or case.share(Part.FILES) < NOTABLE_SHARE:
        return None
    return f"{case.volume(case.facts.encrypted_bytes)} pass through encrypted files"


@rule
def few_rpc_threads(case: AdviceInput) -> str | None:
    rpc, threads = case.row.rpc_threads or 0, case.facts.threads
    return f"{rpc} RPC threads serve {threads} threads" if 0 < rpc < threads + 2 else None


@rule
def exitless_slower(case: AdviceInput) -> str | None:
    row = case.row
    for other in siblings(row, case.rows, Mode.SGX) if row.rpc_threads else ():
        plain = other.settings == row.settings | {RPC_THREADS: 0}
        ratio = Ratio.of(row.costs_s, other.costs_s) if plain else None
        if ratio and ratio.interval and ratio.interval[0] > 1 + SMALLEST_GAIN:
            return f"with {row.rpc_threads} RPC threads it takes {ratio.value:.2f} times as long"
    return None


@rule
def lock_contention(case: AdviceInput) -> str | None:
    waits, direct = case.ocalls("futex"), direct_twin(case.row, case.rows)
    if case.facts.threads < 2 or waits < 5 * MANY or 4 * waits < (case.row.counts.eexit or 0):
        return None
    also = (
        f"; gramine-direct, without SGX, is at {direct.slowdown:.2f}x"
        if direct and direct.slowdown
        else ""
    )
    return f"{case.amount(waits, 'exits')} are threads waiting for or waking each other{also}"


@rule
def few_cores(case: AdviceInput) -> str | None:
    cores, waits = case.row.host.cores, case.ocalls("futex") + case.ocalls("sched_yield")
    if case.facts.threads <= 2 * cores or waits < 5 * MANY:
        return None
    turns = case.amount(waits, "exits")
    return f"{case.facts.threads} threads share {cores} core(s), with {turns} to take turns"


@rule
def malloc_arenas(case: AdviceInput) -> str | None:
    derived = case.row.settings.storage and case.facts.safe_size  # which limits the arenas
    room = case.facts.safe_size if derived else max(case.facts.safe_size, case.facts.memory)
    crowded = (case.row.enclave_size or 0) < room and case.facts.reserved >= ARENA
    if (
        case.facts.threads < 2
        or not crowded
        or case.facts.raw_syscalls
        or "MALLOC_ARENA_MAX" in case.facts.tuning_variables
    ):
        return None
    return (
        f"natively it sets {case.facts.reserved // MIB:,} MB aside, which may not fit the enclave"
    )


@rule
def thread_churn(case: AdviceInput) -> str | None:
    started = case.facts.threads_started
    if started < max(100, 10 * case.facts.threads):
        return None
    return f"{started:,} threads are started, {case.facts.threads} at a time"


@rule
def cpu_count(case: AdviceInput) -> str | None:
    cores = case.row.host.cores
    capped = {"OMP_NUM_THREADS", "GOMAXPROCS"} & case.facts.tuning_variables.keys()
    # Allocators count CPUs too, so it takes a runtime that is known to start a thread for each.
    runtime = {"libgomp", "libopenblas"} & set(case.facts.libraries) or case.facts.raw_syscalls
    if capped or not (runtime and case.facts.reads_cpu_count) or case.facts.threads < max(2, cores):
        return None
    return f"it asks for the number of CPUs ({cores} here) and runs {case.facts.threads} threads"


@rule
def edmm(case: AdviceInput) -> str | None:
    pages = case.row.counts.edmm_added
    if pages < 10 * MANY or case.share(Part.PAGING) < NOTABLE_SHARE:
        return None
    return f"{case.amount(pages, 'pages')} are added while it runs, in {case.time(Part.PAGING)}"


@rule
def no_aes_ni(case: AdviceInput) -> str | None:
    if "libcrypto" not in case.facts.libraries:
        return None
    mask = case.facts.tuning_variables.get("OPENSSL_ia32cap", "")
    match = re.match(r"(~?)0x([0-9a-fA-F]+)", mask)
    if match and bool(int(match[2], 16) & _AES_NI_BIT) == bool(match[1]):
        return f"OPENSSL_ia32cap={mask} hides AES-NI from OpenSSL"
    slower_s = case.parts[Part.UNEXPLAINED] + case.parts[Part.PROGRAM]
    if slower_s > max(1.0, 2 * case.parts[Part.NATIVE], sum(case.parts.values()) / 2):
        return f"it uses OpenSSL, and {slower_s:.1f} s are not spent on exits or paging"
    return None


def _predicted_to_add(case: AdviceInput, part: Part) -> str | None:
    ahead = case.row.predicted
    if not ahead or (added := ahead.parts[part]) < NOTABLE_SHARE or added < ahead.slowdown / 20:
        return None
    return f"it is predicted to add {added:.0%} of the native time on {ahead.machine}"


@rule
def store_bypass(case: AdviceInput) -> str | None:
    notes = case.row.predicted.notes if case.row.predicted else []
    guessed = any(note.startswith(BYPASS_GUESSED) for note in notes)
    return None if guessed else _predicted_to_add(case, Part.STORE_BYPASS)


@rule
def memory_encryption(case: AdviceInput) -> str | None:
    return _predicted_to_add(case, Part.MEMORY_ENCRYPTION)


@rule
def debug_build(case: AdviceInput) -> str | None:
    return "this Gramine is a debug build" if case.row.tools.gramine_debug else None


@rule
def logging(case: AdviceInput) -> str | None:
    level = case.row.settings.get("loader.log_level")
    return f"loader.log_level is {level}" if case.row.settings.logs_much else None


_FAILURES = {FailureKind.THREADS: "thread_slots", FailureKind.STATS_REFUSED: "stats_refused"}


def _with_other_storage(item: Advice, case: AdviceInput) -> Advice:
    """Encryption can spare the hashing of data, but not that of code."""
    mostly_data = 2 * case.facts.hashed_data_bytes > case.facts.hashed_bytes
    if item.id == "trusted_files" and mostly_data and case.row.settings.storage == Storage.TRUSTED:
        return replace(item, action=f"{item.action} Or compare --storage encrypted.")
    return item


def advise(row: Summary, rows: Sequence[Summary]) -> list[Advice]:
    """All that applies to one SGX row."""
    if row.failure:
        name = _FAILURES.get(row.failure.kind)
        return [advice(name, row.failure.cause, row.basis)] if name else []
    if not (parts := breakdown(row, rows)):
        return []
    case = AdviceInput(row, rows, parts)
    signs = {name: test(case) for name, test in RULES.items()}
    general = [advice(name, sign, row.parts_basis) for name, sign in signs.items() if sign]
    general = [_with_other_storage(item, case) for item in general]
    if not (row.digest and row.digest_scale and row.cost_s):
        return general
    named = named_advice(row.digest, row.digest_scale, row.cost_s, bool(row.throughput), row.basis)
    return named + general
