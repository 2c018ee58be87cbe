"""wrk, an HTTP client that runs for a set time, and wrk2, which also sends at a set rate."""

import re
from collections.abc import Sequence

from exitcost.clients.printed import NUMBER, Printed, to_float
from exitcost.clients.report import MS, Client, ClientReport, seconds

_PER_SECOND = {"us": 1e6, "ms": MS, "s": 1, "m": 1 / 60, "h": 1 / 3600}
_SOCKET_ERRORS = ("connect", "read", "write", "timeout")


def _percentile(rank: int, printed: Printed) -> float | None:
    """Take the first such line, since wrk2's -U adds a second table that leaves out queueing."""
    for line in printed.matching(rf"{rank}([.,]0+)?%"):
        match = re.fullmatch(rf"[\d.,]+% ?{NUMBER}(us|ms|s|m|h)", line.text)
        if not match:
            raise line.unreadable(f"p{rank}")
        return seconds(to_float(match[1]), _PER_SECOND[match[2]])
    return None


def _errors(printed: Printed) -> int:
    errors = sum(printed.counts("errors", "Non-2xx or 3xx responses: {}"))
    for kind in _SOCKET_ERRORS:
        errors += sum(printed.counts("errors", f"Socket errors:.* {kind} {{}},?", "Socket errors"))
    return errors


def read(argv: Sequence[str], printed: Printed) -> ClientReport | None:
    """An answer that comes after --timeout is an error. A script's own last lines are skipped."""
    printed = printed.since(r"Running \S+ test @").since("Thread Stats").until("Transfer/sec:")
    if (throughput := printed.number("throughput", "Requests/sec: {}")) is None:
        return None
    requests = printed.count("requests", "{} requests in", r"\S+ requests in ")
    errors = _errors(printed)
    return ClientReport(
        requests=requests,
        throughput=throughput,
        p50_s=_percentile(50, printed),
        p99_s=_percentile(99, printed),
        # If a filter dropped the line of requests, it may have dropped those of errors too.
        errors=errors if errors or requests is not None else None,
        paced=bool(printed.matching(r"Latency Distribution \(HdrHistogram")),
    )


CLIENT = Client(("wrk", "wrk2"), read, latency_hint="--latency", rate_options=("-R", "--rate"))
