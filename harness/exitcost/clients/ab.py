"""ApacheBench, an HTTP client whose percentiles are whole milliseconds."""

import re
from collections.abc import Sequence

from exitcost.clients.printed import Line, Printed
from exitcost.clients.report import MS, Client, ClientReport, seconds


def _without_html(line: Line) -> Line:
    """Strip the table row that surrounds each line of the report under -w."""
    if not line.text.startswith("<tr"):
        return line
    return line._replace(text=" ".join(re.sub("<[^<>]*>", " ", line.text).split()))


def _errors(printed: Printed) -> int | None:
    """Count the errors. ab also fails an answer of another length, which we do not."""
    failed = printed.count("errors", "Failed requests: {}")
    other_length = sum(printed.counts("errors", r"\(Connect:.* Length: {},", r"\(Connect:"))
    others = sum(printed.counts("errors", "(?:Write errors|Non-2xx responses): {}"))
    if failed is None:
        return others or None
    return max(0, failed - other_length) + others


def read(argv: Sequence[str], printed: Printed) -> ClientReport | None:
    """Read the last report. With -v, the server's answers come before it."""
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
