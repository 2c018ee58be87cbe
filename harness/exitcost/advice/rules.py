"""The rules that turn a row's counts into advice.

To add one, write a function under `@rule(title, action)`. It returns the sign that it saw, or None.
Then add a row that shows the sign to SICK in tests/test_advice_rules.py.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from exitcost.advice.patterns import named_advice
from exitcost.advice.remedies import Advice, Remedy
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
    """What a rule looks at: one good SGX row, the rows around it, and its breakdown."""

    row: Summary
    rows: Sequence[Summary]
    parts: Parts

    def share(self, part: Part) -> float:
        """Return the fraction of the run's time that a part takes."""
        return self.parts[part] / sum(self.parts.values())

    def ocalls(self, kind: str) -> int:
        """Return the number of exits of one kind, or 0 if the counts do not tell kinds apart."""
        return self.row.counts.ocalls.get(kind, 0)

    def aex(self, cause: str) -> int:
        """Return the number of AEXs with one cause, or 0 if the counts do not tell causes apart."""
        return self.row.counts.aex_by_cause.get(cause, 0)

    @property
    def facts(self) -> Facts:
        """What the trace showed, scaled to a load as large as the one that was counted."""
        return self.row.facts.for_requests(self.row.counted_requests)

    def amount(self, count: float, what: str) -> str:
        """Put a count in words. It is per request if the client reports its throughput."""
        if not self.row.throughput:
            return f"{count:,.0f} {what}"
        return f"{count / counted_requests(self.row):,.1f} {what} a request"

    def volume(self, size: int) -> str:
        """Put a number of bytes in words, as `amount` does a count."""
        return self.amount(size / KIB, "KB") if self.row.throughput else f"{size // MIB:,} MB"

    def time(self, part: Part) -> str:
        """Put the time of a part in words."""
        seconds = self.parts[part]
        return f"{seconds * 1e6:,.0f} us a request" if self.row.throughput else f"{seconds:.2f} s"


Check = Callable[[AdviceInput], str | None]


class Rule(NamedTuple):
    """A remedy, and the check that returns its sign when it applies."""

    remedy: Remedy
    check: Check


RULES: dict[str, Rule] = {}


def rule(title: str, action: str) -> Callable[[Check], Check]:
    """Register a check as a rule. The function's name becomes the advice's `id`."""

    def register(check: Check) -> Check:
        RULES[check.__name__] = Rule(Remedy(check.__name__, title, action), check)
        return check

    return register


@rule(
    "Start-up dominates the figures",
    "Judge the work apart from start-up, give each enclave more work, or keep one running.",
)
def startup(case: AdviceInput) -> str | None:
    row = case.row
    if case.facts.server or not (row.startup_s and row.median_s):
        return None
    if row.startup_s < row.median_s / 2:
        return None
    return f"an idle program takes {row.startup_s:.2f} s, and this one {row.median_s:.2f} s"


@rule(
    "Every request leaves the enclave",
    "Keep connections open, pipeline or batch requests, answer in one write, and buffer logs. "
    "Exitless can help where there are spare cores.",
)
def request_exits(case: AdviceInput) -> str | None:
    exits, requests = case.row.eexit_per_request, counted_requests(case.row)
    if not exits or exits < 1 or case.share(Part.TRANSITIONS) < NOTABLE_SHARE:
        return None
    commonest = Counter(case.row.counts.ocalls).most_common(4)
    kinds = ", ".join(f"{n / requests:.1f} {kind}" for kind, n in commonest if n >= requests / 20)
    detail = f" ({kinds})" if kinds else ""
    return f"{exits:,.1f} exits{detail} take {case.time(Part.TRANSITIONS)}"


@rule(
    "The figures include the server's first requests",
    "They pay once for memory and files, and weigh on a short load. Use --warm-up, or a longer "
    "load.",
)
def cold_server(case: AdviceInput) -> str | None:
    pages = case.aex("first_touch")
    if not case.facts.server or pages < 10 * MANY or case.share(Part.PAGING) < 0.05:
        return None
    return f"{pages * PAGE // MIB:,} MB are touched for the first time during the load"


@rule(
    "Small reads and writes",
    "Each one leaves the enclave. Use larger buffers; for stdio, try --set stdio_buffer=256K.",
)
def small_io(case: AdviceInput) -> str | None:
    calls = case.facts.io_calls
    if case.row.throughput or calls < 3 * MANY:  # `request_exits` covers servers
        return None
    if case.facts.io_bytes / calls > 16 * KIB or case.share(Part.TRANSITIONS) < 0.05:
        return None
    return f"{calls:,} reads and writes move {case.facts.io_bytes // calls:,} bytes on average"


@rule(
    "Each fork builds a whole enclave",
    "Use threads or long-lived workers, `exec` in shell wrappers, and a small enclave or EDMM.",
)
def fork(case: AdviceInput) -> str | None:
    if not case.facts.forks or case.share(Part.FORK) < NOTABLE_SHARE:
        return None
    return f"{case.facts.forks} fork(s) take {case.time(Part.FORK)}"


@rule(
    "Raw system calls",
    "They bypass Gramine's libc. For OpenMP use Gramine's patched libgomp or libiomp; for Go, "
    "gccgo; link other programs dynamically.",
)
def raw_syscalls(case: AdviceInput) -> str | None:
    count = case.aex("syscall") or case.row.counts.sync_signals or 0
    source = ", ".join(case.facts.raw_syscalls_from) or "the program"
    if count < MANY:
        return None
    return f"{case.amount(count, 'system calls')} from {source} had to trap"


@rule(
    "Reading the clock leaves the enclave",
    "Read it less often, or use Ice Lake or later, but not under Hyper-V as on Azure. In a QEMU "
    "guest, turn on invtsc and vmware-cpuid-freq.",
)
def clock(case: AdviceInput) -> str | None:
    reads = case.ocalls("gettime")
    often = reads >= MANY and reads > 100 * (case.row.median_s or 0) * case.facts.threads
    return f"{case.amount(reads, 'exits')} only read the clock" if often else None


@rule(
    "The working set exceeds the EPC",
    "Work on smaller pieces at a time, improve locality, or use a machine with a larger EPC.",
)
def paging(case: AdviceInput) -> str | None:
    count = case.aex("paging")
    if count < 10 * MANY or case.share(Part.PAGING) < NOTABLE_SHARE:
        return None
    return f"{case.amount(count, 'pages')} were brought back into the EPC"


@rule(
    "The enclave is far larger than the EPC",
    "Every page is added and swapped out before the program starts, which can look like a hang. "
    "Lower sgx.enclave_size, or use a newer server.",
)
def small_epc(case: AdviceInput) -> str | None:
    row = case.row
    epc = row.profile.epc_size if row.profile else None
    if row.evidence == Evidence.MEASURED:
        epc = row.host.epc_bytes
    if not epc or row.settings.edmm or (row.enclave_size or 0) <= 2 * epc:
        return None
    return f"the enclave is {format_size(row.enclave_size or 0)}, and the EPC {epc // MIB}M"


@rule(
    "Trusted files are hashed again and again",
    "Each process hashes a whole file on first sight and 16 KB for every read. Read in large "
    "pieces, split large files, or start fewer processes.",
)
def trusted_files(case: AdviceInput) -> str | None:
    if case.facts.hashed_bytes < 64 * MIB or case.share(Part.FILES) < NOTABLE_SHARE:
        return None
    hashes = f"Gramine hashes {case.volume(case.facts.hashed_bytes)}"
    return hashes if case.row.throughput else f"{hashes} in each run"


@rule(
    "Encrypted files cost an exit and a cipher pass for every 4 KB",
    "Keep hot data in memory or tmpfs, and avoid rewriting files.",
)
def encrypted_files(case: AdviceInput) -> str | None:
    if case.facts.encrypted_bytes < 8 * MIB or case.share(Part.FILES) < NOTABLE_SHARE:
        return None
    return f"{case.volume(case.facts.encrypted_bytes)} pass through encrypted files"


@rule(
    "Too few RPC threads",
    "Gramine's helpers and each blocked call hold one. Use as many as sgx.max_threads, or none.",
)
def few_rpc_threads(case: AdviceInput) -> str | None:
    rpc, threads = case.row.rpc_threads or 0, case.facts.threads
    return f"{rpc} RPC threads serve {threads} threads" if 0 < rpc < threads + 2 else None


@rule(
    "Exitless makes it slower",
    "It needs dense calls and a free core for each busy thread. Turn it off.",
)
def exitless_slower(case: AdviceInput) -> str | None:
    row = case.row
    for other in siblings(row, case.rows, Mode.SGX) if row.rpc_threads else ():
        plain = other.settings == row.settings | {RPC_THREADS: 0}
        ratio = Ratio.of(row.costs_s, other.costs_s) if plain else None
        if ratio and ratio.interval and ratio.interval[0] > 1 + SMALLEST_GAIN:
            return f"with {row.rpc_threads} RPC threads it takes {ratio.value:.2f} times as long"
    return None


@rule(
    "Threads wait for each other",
    "Each wait passes through Gramine's futex code and leaves the enclave, and Exitless does not "
    "cover it. Use fewer threads, or hand over work in batches.",
)
def lock_contention(case: AdviceInput) -> str | None:
    waits, direct = case.ocalls("futex"), direct_twin(case.row, case.rows)
    if case.facts.threads < 2 or waits < 5 * MANY or 4 * waits < (case.row.counts.eexit or 0):
        return None
    sign = f"{case.amount(waits, 'exits')} are threads waiting for or waking each other"
    if direct and direct.slowdown:
        sign += f"; gramine-direct, without SGX, is at {direct.slowdown:.2f}x"
    return sign


@rule(
    "More busy threads than cores",
    "That hurts far more under Gramine than natively. Give it more cores or fewer threads.",
)
def few_cores(case: AdviceInput) -> str | None:
    cores, waits = case.row.host.cores, case.ocalls("futex") + case.ocalls("sched_yield")
    if case.facts.threads <= 2 * cores or waits < 5 * MANY:
        return None
    turns = case.amount(waits, "exits")
    return f"{case.facts.threads} threads share {cores} core(s), with {turns} to take turns"


@rule(
    "The enclave has no room for malloc's arenas",
    "glibc wants 64 MB for each thread and retries on every allocation. Set MALLOC_ARENA_MAX=1, "
    "or raise sgx.enclave_size.",
)
def malloc_arenas(case: AdviceInput) -> str | None:
    facts = case.facts
    if facts.threads < 2 or facts.raw_syscalls or "MALLOC_ARENA_MAX" in facts.tuning_variables:
        return None
    derived = case.row.settings.storage and facts.safe_size  # such a manifest limits the arenas
    room = facts.safe_size if derived else max(facts.safe_size, facts.memory)
    if (case.row.enclave_size or 0) >= room or facts.reserved < ARENA:
        return None
    return f"natively it sets {facts.reserved // MIB:,} MB aside, which may not fit the enclave"


@rule(
    "Threads are started over and over",
    "Each costs Gramine dozens of exits and a TLS handshake. Keep a fixed pool.",
)
def thread_churn(case: AdviceInput) -> str | None:
    started = case.facts.threads_started
    if started < max(100, 10 * case.facts.threads):
        return None
    return f"{started:,} threads are started, {case.facts.threads} at a time"


@rule(
    "Its threads may follow the number of CPUs",
    "Then a larger machine needs more thread slots and memory. Fix the number, with "
    "OMP_NUM_THREADS, GOMAXPROCS or the program's own option.",
)
def cpu_count(case: AdviceInput) -> str | None:
    cores = case.row.host.cores
    capped = {"OMP_NUM_THREADS", "GOMAXPROCS"} & case.facts.tuning_variables.keys()
    # Allocators count CPUs too, so it takes a runtime that is known to start a thread for each.
    runtime = {"libgomp", "libopenblas"} & set(case.facts.libraries) or case.facts.raw_syscalls
    if capped or not (runtime and case.facts.reads_cpu_count) or case.facts.threads < max(2, cores):
        return None
    return f"it asks for the number of CPUs ({cores} here) and runs {case.facts.threads} threads"


@rule(
    "EDMM moves the cost of pages into the run",
    "Turn sgx.edmm_enable off for a program that allocates much or runs long.",
)
def edmm(case: AdviceInput) -> str | None:
    pages = case.row.counts.edmm_added
    if pages < 10 * MANY or case.share(Part.PAGING) < NOTABLE_SHARE:
        return None
    return f"{case.amount(pages, 'pages')} are added while it runs, in {case.time(Part.PAGING)}"


@rule(
    "Encryption may be missing AES-NI",
    "Remove any OPENSSL_ia32cap mask and disabled sgx.cpu_features, and compare `openssl speed`.",
)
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


@rule(
    "Enclave code runs without speculative store bypass",
    "Loads then wait for the addresses of earlier stores, and no setting changes that. In hot "
    "loops such as histograms and hash inserts, unroll, and work out several addresses before the "
    "first store.",
)
def store_bypass(case: AdviceInput) -> str | None:
    notes = case.row.predicted.notes if case.row.predicted else []
    guessed = any(note.startswith(BYPASS_GUESSED) for note in notes)
    return None if guessed else _predicted_to_add(case, Part.STORE_BYPASS)


@rule(
    "Scattered accesses pay for memory encryption",
    "Partition the data into pieces that fit the cache, sort accesses by address, or use a denser "
    "structure. Scans cost almost nothing.",
)
def memory_encryption(case: AdviceInput) -> str | None:
    return _predicted_to_add(case, Part.MEMORY_ENCRYPTION)


@rule("Gramine's debug hooks run on every exit", "Take times on a release build.")
def debug_build(case: AdviceInput) -> str | None:
    return "this Gramine is a debug build" if case.row.tools.gramine_debug else None


@rule("Logging is on", 'Each line is an exit. Set loader.log_level = "error".')
def logging(case: AdviceInput) -> str | None:
    level = case.row.settings.get("loader.log_level")
    return f"loader.log_level is {level}" if case.row.settings.logs_much else None


FAILURE_REMEDIES = {
    FailureKind.THREADS: Remedy(
        "thread_slots",
        "Out of thread slots",
        "Raise sgx.max_threads to the program's threads plus three, or turn on sgx.edmm_enable.",
    ),
    FailureKind.STATS_REFUSED: Remedy(
        "stats_refused",
        "This build of Gramine refuses statistics",
        "Remove sgx.enable_stats and let exitcost count, or name a debug build with "
        "--debug-gramine.",
    ),
}


def _with_other_storage(item: Advice, case: AdviceInput) -> Advice:
    """Encryption can spare the hashing of data, but not that of code."""
    mostly_data = 2 * case.facts.hashed_data_bytes > case.facts.hashed_bytes
    if item.id == "trusted_files" and mostly_data and case.row.settings.storage == Storage.TRUSTED:
        return replace(item, action=f"{item.action} Or compare --storage encrypted.")
    return item


def advise(row: Summary, rows: Sequence[Summary]) -> list[Advice]:
    """Return all the advice that applies to one SGX row."""
    if row.failure:
        remedy = FAILURE_REMEDIES.get(row.failure.kind)
        return [remedy.advice(row.failure.cause, row.basis)] if remedy else []
    if not (parts := breakdown(row, rows)):
        return []
    case = AdviceInput(row, rows, parts)
    general = [
        _with_other_storage(remedy.advice(sign, row.parts_basis), case)
        for remedy, check in RULES.values()
        if (sign := check(case))
    ]
    if not (row.profile_summary and row.summary_scale and row.cost_s):
        return general
    named = named_advice(
        row.profile_summary, row.summary_scale, row.cost_s, bool(row.throughput), row.basis
    )
    return named + general
