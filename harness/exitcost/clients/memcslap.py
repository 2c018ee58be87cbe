"""memcslap of libmemcached, which prints only how many keys succeeded, and in what time."""

from collections.abc import Sequence

from exitcost.clients.printed import Printed
from exitcost.clients.report import Client, ClientReport

_RESULT = r"Time to \w+ \S+ keys by"


def read(argv: Sequence[str], printed: Printed) -> ClientReport | None:
    """Each thread tries as many keys as were generated; those missing from the sum are errors."""
    if printed.matching(r"Took \S+ seconds to (load|read) data"):
        return ClientReport()  # version 1.0 counts nothing, so the load is timed
    printed = printed.since("Time to generate")
    if (done := printed.count("requests", r"Time to \w+ {} keys by", _RESULT)) is None:
        return None
    elapsed = printed.number("the duration", r".* threads: {} seconds\.", _RESULT)
    keys = printed.count("the keys", "Time to generate {}")
    threads = printed.count("the threads", "Time to start {}")
    return ClientReport(
        requests=done,
        throughput=done / elapsed if elapsed else None,
        errors=keys * threads - done if keys and threads and keys * threads >= done else None,
    )


CLIENT = Client(("memcslap",), read)
