"""sysbench, a database client that prints one percentile, by default the 95th."""

from collections.abc import Sequence
from itertools import accumulate

from exitcost.clients.printed import Printed
from exitcost.clients.report import MS, Client, ClientReport, seconds

_BAR = r"\S+ \|\** "


def _percentile(rank: int, printed: Printed) -> float | None:
    """Take it as printed, or else from the histogram by sysbench's own rule."""
    key = f"p{rank}"
    if latency := printed.number(key, f"{rank}th percentile: {{}}"):
        return seconds(latency, MS)
    totals = list(accumulate(printed.counts(key, _BAR + "{}", _BAR)))
    for latency, total in zip(printed.numbers(key, "{}", _BAR), totals, strict=True):
        if total >= int(totals[-1] * rank / 100 + 0.5):
            return seconds(latency, MS)
    return None


def _throughput(events: int, printed: Printed) -> float | None:
    """Each kind of test, and each version, has its own line for it."""
    counted = "(?:transactions|Total operations):"
    rate = printed.number("throughput", rf"{counted} \d+ \( ?{{}}", counted)
    rate = rate or printed.number("throughput", r"(?:events per second|events/s \(eps\)): {}")
    elapsed = printed.number("the duration", "(?:total time|time elapsed): {}s")
    return rate or (events / elapsed if elapsed else None)


def read(argv: Sequence[str], printed: Printed) -> ClientReport | None:
    """An "ignored error" is a transaction that failed and was started again."""
    printed = printed.since("Threads started!")
    if checkpoints := printed.matching(r"\[ \S+ \] Checkpoint report"):
        why = "a checkpoint resets the counts, so leave out --report-checkpoints"
        raise checkpoints[0].unreadable("the whole load", why)
    if (events := printed.count("requests", "total number of events: {}")) is None:
        return None
    return ClientReport(
        requests=events,
        throughput=_throughput(events, printed),
        p50_s=_percentile(50, printed),
        p99_s=_percentile(99, printed),
        errors=printed.count("errors", "ignored errors: {}"),
    )


CLIENT = Client(("sysbench",), read, "--histogram", rate_options=("--rate", "--tx-rate"))
