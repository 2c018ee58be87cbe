"""pgbench, PostgreSQL's client, which prints a mean latency but no percentiles."""

from collections.abc import Sequence

from exitcost.clients.printed import Printed
from exitcost.clients.report import Client, ClientReport

_CLIENT = "(?:pgbench: error: )?client"  # the prefix came with version 13


def read(argv: Sequence[str], printed: Printed) -> ClientReport | None:
    """Errors are transactions that failed, were skipped as too late, or ended their client."""
    printed = printed.since("transaction type:")
    requests = printed.count("requests", r"number of transactions actually processed: {}(?:/\d+)?")
    if requests is None:
        return None
    lost = printed.counts("errors", "number of (?:failed transactions|transactions skipped): {}")
    aborted = printed.counts("errors", f"{_CLIENT} {{}}", rf"{_CLIENT} \d+ (script \d+ )?aborted")
    return ClientReport(
        requests=requests,
        # Up to version 13 there are two rates, and the last leaves out the time to connect.
        throughput=printed.number("throughput", "tps = {}"),
        errors=sum(lost) + len(set(aborted)),
    )


CLIENT = Client(("pgbench",), read, rate_options=("-R", "--rate"))
