"""The rules that turn a row's counts into advice.

To add one, write a function under `@rule(title, action, *parts)`. It returns None, or the sign that
it saw, or a `Finding` if it can also tell how much of the part it saves. Then add a row that shows
the sign to SICK in tests/test_advice_rules.py.

A rule never recommends what is already on, nor anything that weakens protection. Before it tries
a setting of its own, it asks `case.takes_settings`.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from exitcost.advice.case import AdviceInput
from exitcost.advice.patterns import named_findings
from exitcost.advice.ranking import Entry, in_order_of_cost
from exitcost.advice.remedies import Advice, Bound, Finding, Remedy
from exitcost.analysis.breakdown import counted_requests, direct_twin, shown_parts
from exitcost.analysis.statistics import SMALLEST_GAIN, Ratio
from exitcost.analysis.summaries import siblings
from exitcost.analysis.summary import Summary
from exitcost.core import settings as keys
from exitcost.core.counts import Counts, Facts
from exitcost.core.failure import FailureKind
from exitcost.core.profile_summary import CostlyPattern, Profiled
from exitcost.core.settings import RPC_THREADS, Storage
from exitcost.core.terms import Evidence, Mode
from exitcost.model.costs import Part, added_seconds, gramine_seconds, sgx_seconds
from exitcost.model.enclave_code import BYPASS_GUESSED
from exitcost.model.startup import enclave_pages
from exitcost.support.sizes import KIB, MIB, PAGE, format_size, power_of_two

MANY = 1000
ARENA = 64 * MIB
_AES_NI_BIT = 1 << 57
_BATCH = 10
_SMALLEST_ENCLAVE = 32 * MIB
_USUAL_CODE = 64 * MIB
"""A C library or an interpreter alone has Gramine hash up to about this much."""
_SLOWER_CODE = (Part.LIBRARY_OS, Part.PROGRAM, Part.TRANSITIONS)

Check = Callable[[AdviceInput], Finding | str | None]


class Rule(NamedTuple):
    """A remedy, the parts of the breakdown in which its cause can show, and its check."""

    remedy: Remedy
    parts: tuple[Part, ...]
    check: Check


RULES: dict[str, Rule] = {}


def rule(title: str, action: str, *parts: Part) -> Callable[[Check], Check]:
    """Register a check, whose name becomes the advice's `id`. It is about its largest part."""

    def register(check: Check) -> Check:
        RULES[check.__name__] = Rule(Remedy(check.__name__, title, action), parts, check)
        return check

    return register


def _share_of_files(case: AdviceInput, *, hashed: int = 0, encrypted: int = 0) -> float:
    """Return the share of the time for files that the model gives to these bytes."""
    facts = case.facts
    some = facts.model_copy(update={"hashed_bytes": hashed, "encrypted_bytes": encrypted})
    if not hashed:
        some = some.model_copy(update={"trusted_reads": 0})
    whole = gramine_seconds(Counts(), facts)[Part.FILES]
    return gramine_seconds(Counts(), some)[Part.FILES] / whole if whole else 0


def _needed_size(case: AdviceInput) -> int:
    """Return the enclave size that has room for the program. A derived manifest limits arenas."""
    facts = case.facts
    if case.row.settings.storage and facts.safe_size:
        return facts.safe_size
    return max(facts.safe_size, facts.memory)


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
    "The enclave is larger than the program needs",
    "Every page of an enclave is added before the program starts.",
    Part.STARTUP,
    Part.FORK,
)
def large_enclave(case: AdviceInput) -> Finding | None:
    row, facts = case.row, case.facts
    if not (case.takes_settings and row.profile and facts.safe_size) or row.settings.edmm:
        return None
    size, needed = row.settings.enclave_size, power_of_two(_needed_size(case))
    if needed >= size or not case.matters(Part.STARTUP, Part.FORK, share=0.05):
        return None
    before, after = (
        sgx_seconds(enclave_pages(settings, row.profile, 1, 0), Facts(), row.profile.cost_us)
        for settings in (row.settings, row.settings | {keys.ENCLAVE_SIZE: format_size(needed)})
    )
    if not before[Part.STARTUP]:
        return None
    share = 1 - after[Part.STARTUP] / before[Part.STARTUP]
    # A fork also copies the parent's memory, which a smaller enclave does not spare.
    forking = case.share(Part.FORK) > case.share(Part.STARTUP)
    return Finding(
        f"it has {format_size(size)}, and {format_size(needed)} would do for this input",
        share,
        Bound.AT_MOST if forking else Bound.ABOUT,
        f"Try --enclave-size {format_size(needed)}, and check it on your largest input.",
    )


@rule(
    "The program's memory needs a large enclave",
    "Every page of an enclave is added before the program starts, whether it is used or not. Give "
    "the program a smaller buffer, heap or cache, so that a smaller enclave will do.",
    Part.STARTUP,
)
def large_mappings(case: AdviceInput) -> Finding | None:
    settings, memory = case.row.settings, case.facts.memory
    if settings.edmm or memory < ARENA or not case.matters(Part.STARTUP):
        return None
    needed = min(settings.enclave_size, power_of_two(_needed_size(case)))
    sign = f"it maps {memory // MIB:,} MB, which takes an enclave of {format_size(needed)}"
    smaller = max(0, needed - _SMALLEST_ENCLAVE) / settings.enclave_size
    return Finding(sign, smaller * case.share_with(Part.STARTUP, Part.PAGING))


@rule(
    "Most of the enclave is never used",
    "With --set sgx.edmm_enable=true, pages are added only when the program maps them.",
    Part.STARTUP,
)
def unused_pages(case: AdviceInput) -> Finding | None:
    row, facts = case.row, case.facts
    if not (case.takes_settings and case.can_turn_on_edmm and row.profile and facts.mapped_bytes):
        return None
    prices, size = row.profile.cost_us, row.settings.enclave_size
    # EDMM pays for each page that is mapped, and again when it is protected or given back.
    without = size * (prices.add_page + prices.remove_page)
    with_edmm = (facts.mapped_bytes + 8 * MIB) * (prices.edmm_add + prices.edmm_change)
    if 2 * with_edmm >= without or facts.forks or not case.matters(Part.STARTUP):
        return None
    sign = f"it has {format_size(size)}, and the program maps {facts.mapped_bytes / MIB:,.0f} MB"
    return Finding(sign, 1 - with_edmm / without)


@rule(
    "Python compiles its modules on every start",
    "Gramine gives files no times, so Python rejects its cached bytecode. "
    "Try --set python_bytecode=true.",
    Part.PROGRAM,
    Part.LIBRARY_OS,
)
def python_bytecode(case: AdviceInput) -> Finding | None:
    row, facts = case.row, case.facts
    part_s = max(case.parts[Part.PROGRAM], case.parts[Part.LIBRARY_OS])
    if not (case.takes_settings and row.profile and part_s) or facts.compiled_bytes < 100 * KIB:
        return None
    compiled = facts.model_copy(update={"compiled_bytes": 0})
    before, after = (added_seconds(Counts(), f, row.profile.cost_us) for f in (facts, compiled))
    sign = f"it compiles {facts.compiled_bytes // KIB:,} KB of source"
    return Finding(sign, min(1, (before - after) / part_s), Bound.ABOUT)


@rule(
    "The manifest lists many trusted files",
    "Every process parses an entry for each. Try --set trim_trusted=true, which lists only the "
    "files that this run used.",
    Part.MANIFEST,
)
def long_manifest(case: AdviceInput) -> str | None:
    if not case.takes_settings or case.row.settings.get(keys.TRIM_TRUSTED):
        return None
    if not case.matters(Part.MANIFEST):
        return None
    return f"reading it takes {case.time(case.parts[Part.MANIFEST])}"


@rule(
    "Every request leaves the enclave",
    "Each exit costs far more than a system call does natively.",
    Part.TRANSITIONS,
)
def request_exits(case: AdviceInput) -> Finding | None:
    exits, requests = case.row.eexit_per_request, counted_requests(case.row)
    if not exits or exits < 1 or not case.matters(Part.TRANSITIONS):
        return None
    commonest = Counter(case.row.counts.ocalls).most_common(4)
    kinds = ", ".join(f"{n / requests:.1f} {kind}" for kind, n in commonest if n >= requests / 20)
    detail = f" ({kinds})" if kinds else ""
    more, messages = [], case.ocalls("send") + case.ocalls("recv")
    batched = messages > 0 and case.ocalls("recv") < requests / 2
    if not batched:
        more.append(
            f"Let clients send {_BATCH} requests at a time, in a pipeline or a batch. The native "
            "work then shrinks too, which is not counted here."
        )
    if case.ocalls("accept") >= requests / 10:
        more.append("Keep connections open.")
    if case.ocalls("send") >= 1.5 * requests:
        more.append("Answer in one write.")
    if case.ocalls("write") + case.ocalls("pwrite") >= requests / 2:
        more.append("Buffer what is written to logs.")
    only_messages = not batched and case.share_of_exits(messages) >= 0.9
    return Finding(
        f"{exits:,.1f} exits{detail} take {case.time(case.parts[Part.TRANSITIONS])}",
        (1 - 1 / _BATCH) * case.share_with(Part.TRANSITIONS, Part.LIBRARY_OS),
        Bound.ABOUT if only_messages else Bound.AT_MOST,
        " ".join(more) or "Make fewer system calls for each request.",
    )


@rule(
    "The server takes memory into use during the load",
    "Each page is paid for once, so this weighs less on a longer load.",
    Part.PAGING,
)
def cold_server(case: AdviceInput) -> Finding | None:
    pages, settings = case.aex("first_touch"), case.row.settings
    if not case.facts.server or pages < 10 * MANY or not case.matters(Part.PAGING, share=0.05):
        return None
    sign = f"{pages * PAGE // MIB:,} MB are touched for the first time during the load"
    if settings.preheat or settings.edmm or not case.takes_settings:
        return Finding(sign, bound=None)
    return Finding(sign, more="With --set sgx.preheat_enclave=true it is paid at start-up.")


@rule(
    "Small reads and writes", "Each one leaves the enclave. Use larger buffers.", Part.TRANSITIONS
)
def small_io(case: AdviceInput) -> Finding | None:
    calls, summary = case.facts.io_calls, case.row.profile_summary
    if case.row.throughput or calls < 3 * MANY:  # `request_exits` covers servers
        return None
    if case.facts.io_bytes / calls > 16 * KIB or not case.matters(Part.TRANSITIONS, share=0.05):
        return None
    sign = f"{calls:,} reads and writes move {case.facts.io_bytes // calls:,} bytes on average"
    named = {found.habit for found in summary.culprits} if summary else set()
    if named & {CostlyPattern.SMALL_READS, CostlyPattern.SMALL_WRITES, CostlyPattern.REOPENED_FILE}:
        return Finding(sign, share=0)  # the advice that names the files claims the saving
    # The exits of an encrypted file go by its bytes, so larger buffers spare none of those.
    bound = Bound.AT_MOST if case.facts.encrypted_bytes else Bound.ABOUT
    return Finding(sign, case.share_of_exits(calls), bound, case.stdio_hint)


@rule(
    "Each fork builds a whole enclave",
    "Use threads or long-lived workers, and `exec` in shell wrappers.",
    Part.FORK,
)
def fork(case: AdviceInput) -> str | None:
    if not case.facts.forks or not case.matters(Part.FORK):
        return None
    return f"{case.facts.forks} fork(s) take {case.time(case.parts[Part.FORK])}"


@rule("Raw system calls", "They bypass Gramine's libc, so each one traps.", Part.TRANSITIONS)
def raw_syscalls(case: AdviceInput) -> Finding | None:
    count = case.aex("syscall") or case.row.counts.sync_signals or 0
    if count < MANY:
        return None
    source = ", ".join(case.facts.raw_syscalls_from) or "the program"
    more = "Make them through a dynamically linked libc; for Go, build with gccgo."
    if "libgomp" in source:
        more = "Use libiomp, or Gramine's patched libgomp."
    sign = f"{case.amount(count, 'system calls')} from {source} had to trap"
    return Finding(sign, case.share_of_exits(count), more=more)


@rule("Reading the clock leaves the enclave", "Read it less often.", Part.TRANSITIONS)
def clock(case: AdviceInput) -> Finding | None:
    row, reads = case.row, case.ocalls("gettime")
    if reads < MANY or reads <= 100 * (row.median_s or 0) * case.facts.threads:
        return None
    more = "In a QEMU guest, turn on invtsc and vmware-cpuid-freq." if row.as_on_hardware else ""
    if row.profile and not row.profile.fast_clock:
        more = "Or use Ice Lake or later, but not under Hyper-V as on Azure."
    sign = f"{case.amount(reads, 'exits')} only read the clock"
    return Finding(sign, case.share_of_exits(reads), more=more)


@rule(
    "The working set exceeds the EPC",
    "Work on smaller pieces at a time, improve locality, or use a machine with a larger EPC.",
    Part.PAGING,
)
def paging(case: AdviceInput) -> str | None:
    count = case.aex("paging")
    if count < 10 * MANY or not case.matters(Part.PAGING):
        return None
    return f"{case.amount(count, 'pages')} were brought back into the EPC"


@rule(
    "The enclave is far larger than the EPC",
    "Every page is added and swapped out before the program starts, which can look like a hang. "
    "Use a machine with a larger EPC.",
    Part.STARTUP,
)
def small_epc(case: AdviceInput) -> Finding | None:
    row, size = case.row, case.row.settings.enclave_size
    epc = row.profile.epc_size if row.profile else None
    if row.evidence == Evidence.MEASURED:
        epc = row.host.epc_bytes
    if not (epc and row.profile) or row.settings.edmm or size <= 2 * epc:
        return None
    prices = row.profile.cost_us
    evicting = prices.evict_page * (1 - epc / size)
    share = evicting / (evicting + prices.add_page + prices.remove_page or 1)
    return Finding(f"the enclave is {format_size(size)}, and the EPC {epc // MIB}M", share)


@rule(
    "Gramine hashes the program and its libraries",
    "Each process checks them as it starts, so this weighs less on a longer run.",
    Part.FILES,
)
def code_hashing(case: AdviceInput) -> Finding | None:
    facts = case.facts
    size = facts.hashed_bytes - facts.hashed_data_bytes
    share = _share_of_files(case, hashed=size)
    if facts.server or share < 0.3 or not case.matters(Part.FILES):
        return None
    sign = f"{case.volume(size)} are hashed in each run"
    if facts.forks:
        return Finding(sign, share * facts.forks / (facts.forks + 1), more="Start fewer processes.")
    if size > _USUAL_CODE:
        return Finding(sign, share, more="Load or import only the libraries that the run needs.")
    return Finding(sign, share, None)


@rule(
    "Trusted files are hashed again and again",
    "Gramine hashes all of a file when a process first opens it, and again as it is read.",
    Part.FILES,
)
def trusted_files(case: AdviceInput) -> Finding | None:
    facts, settings = case.facts, case.row.settings
    size = facts.hashed_bytes if facts.server else facts.hashed_data_bytes
    share = _share_of_files(case, hashed=size)
    if share < 0.3 or not case.matters(Part.FILES):
        return None
    more = "Leave out of the files what the program does not need."
    if case.takes_settings and not facts.server and keys.FAST_LOAD not in settings:
        more += " For a large input, --set fast_load=FILE checks it several times as fast."
    if settings.storage == Storage.TRUSTED and not settings.encrypts and case.takes_settings:
        more += " Or compare --storage encrypted, which decrypts only what is read."
    sign = f"Gramine hashes {case.volume(size)}"
    return Finding(sign if case.row.throughput else f"{sign} of data in each run", share, more=more)


@rule(
    "Encrypted files cost an exit and a cipher pass for every 4 KB",
    "Keep hot data in memory, and avoid rewriting files.",
    Part.FILES,
)
def encrypted_files(case: AdviceInput) -> Finding | None:
    size = case.facts.encrypted_bytes
    if size < 8 * MIB or not case.matters(Part.FILES):
        return None
    sign = f"{case.volume(size)} pass through encrypted files"
    return Finding(sign, _share_of_files(case, encrypted=size))


@rule("Too few RPC threads", "Gramine's helpers and each blocked call hold one.", *_SLOWER_CODE)
def few_rpc_threads(case: AdviceInput) -> Finding | None:
    rpc, threads = case.row.rpc_threads or 0, case.facts.threads
    if not 0 < rpc < threads + 2:
        return None
    more = f"Use {threads + 3} of them, or none."
    return Finding(f"{rpc} RPC threads serve {threads} threads", more=more)


@rule(
    "Exitless makes it slower",
    "It needs dense calls and a free core for each busy thread. Turn it off.",
    *_SLOWER_CODE,
)
def exitless_slower(case: AdviceInput) -> Finding | None:
    row = case.row
    if not row.rpc_threads or not (part_share := max(map(case.share, _SLOWER_CODE))):
        return None
    for other in siblings(row, case.rows, Mode.SGX):
        plain = other.settings == row.settings | {RPC_THREADS: 0}
        ratio = Ratio.of(row.costs_s, other.costs_s) if plain else None
        if ratio and ratio.interval and ratio.interval[0] > 1 + SMALLEST_GAIN:
            sign = f"with {row.rpc_threads} RPC threads it takes {ratio.value:.2f} times as long"
            # A prediction gives each RPC thread a core, so it need not have all of that loss.
            bound = Bound.AT_MOST if row.predicted else Bound.ABOUT
            return Finding(sign, (1 - 1 / ratio.value) / part_share, bound)
    return None


@rule(
    "Threads wait for each other",
    "Each wait passes through Gramine's futex code and leaves the enclave, and Exitless does "
    "not cover it. Use fewer threads, or hand over work in batches.",
    *_SLOWER_CODE,
)
def lock_contention(case: AdviceInput) -> Finding | None:
    waits, direct = case.ocalls("futex"), direct_twin(case.row, case.rows)
    if case.facts.threads < 2 or waits < 5 * MANY or 4 * waits < (case.row.counts.eexit or 0):
        return None
    sign = f"{case.amount(waits, 'exits')} are threads waiting for or waking each other"
    if direct and direct.slowdown:
        sign += f"; gramine-direct, without SGX, is at {direct.slowdown:.2f}x"
    return Finding(sign, case.share_of_exits(waits))


@rule(
    "More busy threads than cores",
    "That hurts far more under Gramine than natively. Give it more cores or fewer threads.",
    *_SLOWER_CODE,
)
def few_cores(case: AdviceInput) -> str | None:
    cores, waits = case.row.host.cores, case.ocalls("futex") + case.ocalls("sched_yield")
    if case.facts.threads <= 2 * cores or waits < 5 * MANY:
        return None
    turns = case.amount(waits, "exits")
    return f"{case.facts.threads} threads share {cores} core(s), with {turns} to take turns"


@rule(
    "The enclave has no room for malloc's arenas",
    "glibc wants 64 MB for each thread and retries on every allocation. Set "
    "MALLOC_ARENA_MAX=1, or raise sgx.enclave_size.",
    Part.LIBRARY_OS,
)
def malloc_arenas(case: AdviceInput) -> str | None:
    facts = case.facts
    if facts.threads < 2 or facts.raw_syscalls or "MALLOC_ARENA_MAX" in facts.tuning_variables:
        return None
    if case.row.settings.enclave_size >= _needed_size(case) or facts.reserved < ARENA:
        return None
    return f"natively it sets {facts.reserved // MIB:,} MB aside, which may not fit the enclave"


@rule(
    "Threads are started over and over",
    "Each costs Gramine dozens of exits and a TLS handshake. Keep a fixed pool.",
    *_SLOWER_CODE,
    Part.PIPES,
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
    capped |= {key for key in case.row.settings if key.endswith("_NUM_THREADS")}
    # Allocators count CPUs too, so it takes a runtime that is known to start a thread for each.
    runtime = {"libgomp", "libopenblas"} & set(case.facts.libraries) or case.facts.raw_syscalls
    if capped or not (runtime and case.facts.reads_cpu_count) or case.facts.threads < max(2, cores):
        return None
    return f"it asks for the number of CPUs ({cores} here) and runs {case.facts.threads} threads"


@rule(
    "EDMM moves the cost of pages into the run",
    "Turn sgx.edmm_enable off for a program that allocates much or runs long.",
    Part.PAGING,
)
def edmm(case: AdviceInput) -> str | None:
    pages = case.row.counts.edmm_added
    if pages < 10 * MANY or not (case.takes_settings and case.matters(Part.PAGING)):
        return None
    time = case.time(case.parts[Part.PAGING])
    return f"{case.amount(pages, 'pages')} are added while it runs, in {time}"


@rule(
    "OpenSSL may not use AES-NI", "Remove the OPENSSL_ia32cap mask.", Part.PROGRAM, Part.LIBRARY_OS
)
def no_aes_ni(case: AdviceInput) -> str | None:
    mask = case.facts.tuning_variables.get("OPENSSL_ia32cap", "")
    match = re.match(r"(~?)0x([0-9a-fA-F]+)", mask)
    if not match or "libcrypto" not in case.facts.libraries:
        return None
    has_bit = bool(int(match[2], 16) & _AES_NI_BIT)
    hidden = has_bit if match[1] else not has_bit  # a mask with ~ names the bits to clear
    return f"OPENSSL_ia32cap={mask} hides AES-NI from OpenSSL" if hidden else None


def _predicted_to_add(case: AdviceInput, part: Part) -> str | None:
    ahead = case.row.predicted
    if not ahead or ahead.parts[part] < 0.15 or case.share(part) < 0.05:
        return None
    return f"it is predicted to take {case.share(part):.0%} of the time on {ahead.machine}"


@rule(
    "Enclave code runs without speculative store bypass",
    "Loads then wait for the addresses of earlier stores, and no setting changes that. In hot "
    "loops such as histograms and hash inserts, unroll, and work out several addresses before "
    "the first store.",
    Part.STORE_BYPASS,
)
def store_bypass(case: AdviceInput) -> str | None:
    notes = case.row.predicted.notes if case.row.predicted else []
    guessed = any(note.startswith(BYPASS_GUESSED) for note in notes)
    return None if guessed else _predicted_to_add(case, Part.STORE_BYPASS)


@rule(
    "Scattered accesses pay for memory encryption",
    "Partition the data into pieces that fit the cache, sort accesses by address, or use a "
    "denser structure. Scans cost almost nothing.",
    Part.MEMORY_ENCRYPTION,
)
def memory_encryption(case: AdviceInput) -> str | None:
    return _predicted_to_add(case, Part.MEMORY_ENCRYPTION)


@rule("Gramine's debug hooks run on every exit", "Take times on a release build.", Part.LIBRARY_OS)
def debug_build(case: AdviceInput) -> str | None:
    return "this Gramine is a debug build" if case.row.tools.gramine_debug else None


@rule("Logging is on", 'Each line is an exit. Set loader.log_level = "error".', *_SLOWER_CODE)
def logging(case: AdviceInput) -> str | None:
    level = case.row.settings.get("loader.log_level")
    return f"loader.log_level is {level}" if case.row.settings.logs_much else None


FAILURE_REMEDIES = {
    FailureKind.THREADS: Remedy(
        "thread_slots",
        "Out of thread slots",
        "Raise sgx.max_threads to the program's threads plus three.",
    ),
    FailureKind.STATS_REFUSED: Remedy(
        "stats_refused",
        "This build of Gramine refuses statistics",
        "Remove sgx.enable_stats and let exitcost count, or name a debug build with "
        "--debug-gramine.",
    ),
}


def _advice(case: AdviceInput) -> list[Advice]:
    findings: list[Entry] = list(named_findings(case))
    for remedy, parts, check in RULES.values():
        if found := check(case):
            part = max(parts, key=case.share, default=None)
            findings.append((remedy, part, Finding(found) if isinstance(found, str) else found))
    return in_order_of_cost(case, findings)


def advise(row: Summary, rows: Sequence[Summary]) -> list[Advice]:
    """Return the advice for one SGX row, starting with the largest part that SGX adds."""
    if row.failure:
        remedy = FAILURE_REMEDIES.get(row.failure.kind)
        return [remedy.advice(row.failure.cause, row.basis)] if remedy else []
    parts = shown_parts(row, rows)
    return _advice(AdviceInput(row, rows, parts)) if parts else []


def advise_on_profile(done: Profiled, wall_s: float) -> list[Advice]:
    """Return the advice for a profiled run that took `wall_s`, as `advise` does for a row."""
    case = AdviceInput.of_profile(done, wall_s)
    return [replace(item, evidence=done.basis) for item in _advice(case)]
