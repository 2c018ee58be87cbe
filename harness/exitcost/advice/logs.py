"""The advice that a Gramine log alone can support."""

from exitcost.advice.remedies import Advice, advice
from exitcost.core.terms import Evidence
from exitcost.results.gramine_log import LogStats


def log_evidence(stats: LogStats) -> Evidence | None:
    """A log shows that it is emulated if it has our banner; it cannot prove hardware."""
    return Evidence.EMULATED if "emulated" in stats.signs else None


def advise_on_log(stats: LogStats) -> list[Advice]:
    """Thresholds are for each process, as the log has no run time to compare with."""
    totals, signs, processes = stats.totals, stats.signs, max(1, stats.processes)
    exits, traps = totals["eexit"], totals["sync_signals"]
    load_s = (stats.load_us or 0) / 1e6 / processes
    found = {
        "stats_refused": "stats_refused" in signs and "the loader refused sgx.enable_stats",
        "thread_slots": "no_threads" in signs and "no TCS page was left for a new thread",
        "memory": "no_memory" in signs and "the library OS ran out of memory",
        "startup": 0 < exits < 1500 * processes
        and f"{exits:,} exits are about what starting takes",
        "many_exits": exits >= 50_000 * processes and f"{exits:,} OCALLs",
        "raw_syscalls": traps >= 1000 * processes and f"{traps:,} synchronous signals",
        "many_aex": totals["aex"] - traps >= 100_000 * processes and f"{totals['aex']:,} AEXs",
        "fork": processes >= 3 and f"{processes} processes",
        "slow_load": load_s >= 2 and f"loading takes {load_s:.1f} s for each process",
        "clock": bool(signs & {"slow_clock", "trapped_clock"}) and "Gramine could not use the TSC",
        "logging": bool(signs & {"debug_log", "trace_log"}) and "the log has debug or trace lines",
    }
    evidence = log_evidence(stats) or "as logged"
    return [advice(name, sign, evidence) for name, sign in found.items() if sign]
