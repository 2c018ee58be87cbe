"""hey, an HTTP client that prints p99 from 100 answers on."""

import re
from collections.abc import Sequence

from exitcost.clients.printed import Printed
from exitcost.clients.report import Client, ClientReport, seconds

_MOST_LISTED = 1_000_000  # later answers count only towards the summary's rate
_CSV_HEADING = "response-time,.*,status-code,offset$"
_CSV_ROW = re.compile(r"(\d{1,9}\.\d+),(?:-?[\d.]+,){5}(\d{3}),(\d{1,9}\.\d+)")


def _read_csv(printed: Printed) -> ClientReport:
    """There is a row for each answer, and no sign of a request that got none."""
    latencies, starts, ends, refused = [], [], [], 0
    for line in printed.matching(r"[^ ,]*\d,"):
        if not (row := _CSV_ROW.fullmatch(line.text)):
            raise line.unreadable("a request")
        latencies.append(float(row[1]))
        starts.append(float(row[3]))
        ends.append(starts[-1] + latencies[-1])
        if int(row[2]) >= 400:
            refused += 1
    latencies.sort()
    answered, elapsed = len(latencies), max(ends, default=0) - min(starts, default=0)
    return ClientReport(
        requests=answered if answered < _MOST_LISTED else None,
        throughput=answered / elapsed if elapsed else None,
        p50_s=seconds(latencies[answered // 2]) if answered else None,
        p99_s=seconds(latencies[answered * 99 // 100]) if answered >= 100 else None,
        errors=refused or None,
    )


def read(argv: Sequence[str], printed: Printed) -> ClientReport | None:
    """Errors are requests without an answer and, as for wrk, statuses from 400 up."""
    printed = printed.since(f"Summary:|{_CSV_HEADING}")
    if printed.matching(_CSV_HEADING):
        return _read_csv(printed)
    if (throughput := printed.number("throughput", "Requests/sec: {}")) is None:
        return None
    if not printed.matching("Status code distribution:"):  # a filter dropped the counts
        return ClientReport(throughput=throughput)
    statuses = printed.until("Error distribution:")
    failures = Printed(printed.lines[len(statuses.lines) :])
    unanswered = sum(failures.counts("errors", r"\[{}\]", r"\[\d"))
    answered = sum(statuses.counts("requests", r"\[\d+\] {} responses"))
    if answered == _MOST_LISTED:
        elapsed = printed.number("the duration", "Total: {} secs") or 0
        answered = max(answered, round(throughput * elapsed) - unanswered)
    return ClientReport(
        requests=answered,
        throughput=throughput,
        # Some versions print the percent sign twice.
        p50_s=seconds(printed.number("p50", "50%%? in {} secs", "50%")),
        p99_s=seconds(printed.number("p99", "99%%? in {} secs", "99%")),
        errors=unanswered + sum(statuses.counts("errors", r"\[[4-9]\d\d\] {} responses")),
    )


CLIENT = Client(("hey",), read, rate_options=("-q", "--q"))
