"""ApacheBench, an HTTP client whose percentiles are whole milliseconds."""

import re
from collections.abc import Sequence

from exitcost.clients.printed import Line, Printed
from exitcost.clients.report import MS, Client, ClientReport, seconds


def _without_html(line: Line) -> Line:
    """With -w, each line of the report is a row of a table."""
    if not line.text.startswith("<tr"):
        return line
    return line._replace(text=" ".join(re.sub("<[^<>]*>", " ", line.text).split()))


def _errors(printed: Printed) -> int | None:
    """ab fails an answer whose length differs from the first one's, which is no error."""
    failed = printed.count("errors", "Failed requests: {}")
    other_length = sum(printed.counts("errors", r"\(Connect:.* Length: {},", r"\(Connect:"))
    others = sum(printed.counts("errors", "(?:Write errors|Non-2xx responses): {}"))
    if failed is None:
        return others or None
    return max(0, failed - other_length) + others


def read(argv: Sequence[str], printed: Printed) -> ClientReport | None:
    """With -v, the server's answers come before the report."""
    printed = Printed([_without_html(line) for line in printed.since("This is ApacheBench").lines])
    printed = printed.since("Server Software:")
    if (requests := printed.count("requests", "Complete requests: {}")) is None:
        return None
    return ClientReport(
        requests=requests,
        throughput=printed.number("throughput", "Requests per second: {}"),
        p50_s=seconds(printed.count("p50", "50% {}"), MS),
        p99_s=seconds(printed.count("p99", "99% {}"), MS),
        errors=_errors(printed),
    )


CLIENT = Client(("ab",), read)
