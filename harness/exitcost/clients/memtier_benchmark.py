"""memtier_benchmark, a client of Redis and memcached that prints a table with a row of totals."""

import re
from collections.abc import Sequence

from exitcost.clients.printed import Printed
from exitcost.clients.report import MS, Client, ClientReport, seconds

_HEADING = "Type Ops/sec"
_COLUMN = re.compile(r"\S+/sec|(?:Avg\. |p[\d.]+ )?Latency")
_ERROR = "(server .* handle )?error response|error: |connection dropped|(TLS c|C)onnection error: "


def _total(key: str, column: str, table: Printed) -> float | None:
    """The version and the options decide which columns there are."""
    columns = _COLUMN.findall(table.matching(_HEADING)[0].text)
    if column not in columns:
        return None
    before = columns.index(column)
    after = len(columns) - before - 1
    return table.number(key, "Totals" + r" \S+" * before + " {}" + r" \S+" * after + "$", "Totals")


def _requests(progress: Printed) -> int | None:
    """Each of its runs ends with a line of progress in which no thread is left."""
    last = r"\[RUN #\d+ [^]]*\] 0 threads[^:]*:"
    counts = progress.counts("requests", last + " {} ops,")
    return sum(counts) if counts else None


def read(argv: Sequence[str], printed: Printed) -> ClientReport | None:
    """The table counts no errors: each is a line on standard error. A miss is not one."""
    table = printed.since(_HEADING)  # with --run-count, the last table is the average
    if not (table.matching(_HEADING) and table.matching("Totals")):
        return None
    progress = printed.since(r"\[RUN #1\] Preparing")
    requests, errors = _requests(progress), len(progress.matching(_ERROR))
    return ClientReport(
        requests=requests,
        throughput=_total("throughput", "Ops/sec", table),
        p50_s=seconds(_total("p50", "p50 Latency", table), MS),
        p99_s=seconds(_total("p99", "p99 Latency", table), MS),
        # Without any progress, standard error went elsewhere and we cannot tell.
        errors=errors if errors or requests is not None else None,
    )


CLIENT = Client(
    ("memtier_benchmark",),
    read,
    latency_hint="--print-percentiles=50,99, which old versions lack",
    rate_options=("--rate-limiting",),
)
