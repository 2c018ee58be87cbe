"""The advice that a Gramine log alone can support."""

from collections.abc import Iterator
from dataclasses import replace

from exitcost.advice.remedies import Advice, Remedy
from exitcost.advice.rules import FAILURE_REMEDIES, RULES
from exitcost.core.failure import FailureKind
from exitcost.core.terms import Evidence
from exitcost.results.gramine_log import LogStats

_MEMORY = Remedy("memory", "The enclave is too small", "Double sgx.enclave_size.")
_RAW_SYSCALLS = replace(
    RULES["raw_syscalls"].remedy,
    action="They bypass Gramine's libc. For OpenMP use Gramine's patched libgomp or libiomp; for "
    "Go, gccgo; link other programs dynamically.",
)
_CLOCK = replace(
    RULES["clock"].remedy,
    action="Read it less often, or use Ice Lake or later, but not under Hyper-V as on Azure. In a "
    "QEMU guest, turn on invtsc and vmware-cpuid-freq.",
)
_MANY_EXITS = Remedy(
    "many_exits",
    "Many exits",
    "Batch small reads, writes and sends. `exitcost run --manifest` shows which calls they are.",
)
_MANY_AEX = Remedy(
    "many_aex",
    "Many asynchronous exits",
    "Beyond 250 a second for each thread, they are first touches or paging. Try "
    "sgx.preheat_enclave for a server, and compare the working set with the EPC.",
)
_SLOW_LOAD = Remedy(
    "slow_load",
    "The enclave is slow to load",
    "Load time grows with sgx.enclave_size. Lower it, or try sgx.edmm_enable.",
)


def log_evidence(stats: LogStats) -> Evidence | None:
    """Return "emulated" for a log with the emulator's banner. No log can prove hardware."""
    return Evidence.EMULATED if "emulated" in stats.signs else None


def _findings(stats: LogStats) -> Iterator[tuple[Remedy, str]]:
    """Yield each remedy with its sign. Limits are per process, as a log has no run time."""
    totals, signs, processes = stats.totals, stats.signs, max(1, stats.processes)
    exits, traps = totals["eexit"], totals["sync_signals"]
    load_s = (stats.load_us or 0) / 1e6 / processes
    if "stats_refused" in signs:
        yield FAILURE_REMEDIES[FailureKind.STATS_REFUSED], "the loader refused sgx.enable_stats"
    if "no_threads" in signs:
        yield FAILURE_REMEDIES[FailureKind.THREADS], "no TCS page was left for a new thread"
    if "no_memory" in signs:
        yield _MEMORY, "the library OS ran out of memory"
    if 0 < exits < 1500 * processes:
        yield RULES["startup"].remedy, f"{exits:,} exits are about what starting takes"
    if exits >= 50_000 * processes:
        yield _MANY_EXITS, f"{exits:,} OCALLs"
    if traps >= 1000 * processes:
        yield _RAW_SYSCALLS, f"{traps:,} synchronous signals"
    if totals["aex"] - traps >= 100_000 * processes:
        yield _MANY_AEX, f"{totals['aex']:,} AEXs"
    if processes >= 3:
        yield RULES["fork"].remedy, f"{processes} processes"
    if load_s >= 2:
        yield _SLOW_LOAD, f"loading takes {load_s:.1f} s for each process"
    if signs & {"slow_clock", "trapped_clock"}:
        yield _CLOCK, "Gramine could not use the TSC"
    if signs & {"debug_log", "trace_log"}:
        yield RULES["logging"].remedy, "the log has debug or trace lines"


def advise_on_log(stats: LogStats) -> list[Advice]:
    """Return all the advice that the statistics and messages of a log call for."""
    evidence = log_evidence(stats) or "as logged"
    return [remedy.advice(sign, evidence) for remedy, sign in _findings(stats)]
