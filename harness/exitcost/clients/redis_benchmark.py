"""redis-benchmark, which runs several tests in turn, each of the same number of requests."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import harmonic_mean

from exitcost.clients.printed import NUMBER, Printed, to_float
from exitcost.clients.report import MS, Client, ClientReport, seconds

_DEFAULT_REQUESTS = "100000"
_RATE = rf"(?:{NUMBER}|inf)"  # inf for a test that took under a millisecond
# Up to 6.0 a row has no latencies. Quotes in a title are not escaped.
_CSV = re.compile(rf'"(.+?)","{_RATE}"(?:(?:,"[^"]*"){{2}},"{NUMBER}","[^"]*","{NUMBER}",".*")?')
_QUIET = re.compile(rf"(.+): {_RATE} requests per second(?:, p50={NUMBER} msec)?")
_ONE_LINE = re.compile(r'(?!"test","rps"|throughput summary:)(".*","|.+: \S+ requests per second)')
_HEADING = re.compile("====== (.+) ======")
_OWN_TESTS = """PING_INLINE PING_BULK PING_MBULK SET GET INCR LPUSH RPUSH LPOP RPOP SADD HSET SPOP
    ZADD ZPOPMIN LRANGE_100 LRANGE_300 LRANGE_500 LRANGE_600 MSET XADD"""


@dataclass(frozen=True)
class _Test:
    title: str
    rps: float | None = None
    p50_ms: float | None = None
    p99_ms: float | None = None
    requests: float | None = None


def _long_test(title: str, body: Printed) -> _Test:
    """Up to 6.0 there is no summary of the latencies, and the rate has a line of its own."""
    rate = "(?:throughput summary: )?"
    latencies = body.since("avg min p50 p95 p99 max").lines[1:2]
    summary = Printed(latencies if body.matching("avg min p50 p95 p99 max") else [])
    return _Test(
        title,
        body.number("throughput", rate + "{}", rate + r"(?!inf)\S+ requests per second"),
        summary.number("p50", r"\S+ \S+ {}", "."),
        summary.number("p99", r"\S+ \S+ \S+ \S+ {}", "."),
        body.count("requests", "{}", r"\S+ requests completed"),
    )


def _tests(printed: Printed) -> Iterator[_Test]:
    """Yield them in the order printed. A warm-up may be in another form than the load."""
    lines = printed.lines
    starts = [n for n, line in enumerate(lines) if _HEADING.fullmatch(line.text)]
    ends = dict(pairwise([*starts, len(lines)]))
    for position, line in enumerate(lines):
        if heading := _HEADING.fullmatch(line.text):
            yield _long_test(heading[1], Printed(lines[position : ends[position]]))
        elif _ONE_LINE.match(line.text):
            if not (match := _CSV.fullmatch(line.text) or _QUIET.fullmatch(line.text)):
                raise line.unreadable("throughput")
            title, *figures = match.groups()
            yield _Test(title, *(to_float(figure) if figure else None for figure in figures))


def _last_run(argv: Sequence[str], tests: list[_Test]) -> list[_Test]:
    """Nothing marks where a run starts, so go back while `argv` accounts for the tests."""
    command = " ".join(" ".join(argv).split())
    if tests and command.endswith(f" {tests[-1].title}") and "-t" not in argv:
        return tests[-1:]  # a command of the user's own
    chosen = tuple(dict(pairwise(argv)).get("-t", "").upper().split(","))
    run: dict[str, _Test] = {}
    for test in reversed(tests):
        title = test.title.replace("LPUSH (needed to benchmark LRANGE)", "LRANGE")
        named = title.startswith(chosen) or any(name.startswith(title) for name in chosen)
        if test.title in run or (not named and all(map(str.isidentifier, chosen))):
            break
        run[test.title] = test
    return list(reversed(run.values()))


def _metrics(argv: Sequence[str], tests: list[_Test]) -> dict[str, float]:
    """A title may repeat a command that a script hides, so it is a label only if we know it."""
    known = {*_OWN_TESTS.split(), *argv}
    return {
        f"{label} {name}": value
        for test in tests
        if (label := test.title.partition(" ")[0]) in known
        for name in ("rps", "p50_ms", "p99_ms")
        if (value := getattr(test, name)) is not None
    }


def read(argv: Sequence[str], printed: Printed) -> ClientReport | None:
    """It keeps no count of errors: from 6.2 on, the first one ends it."""
    if not (tests := _last_run(argv, list(_tests(printed)))):
        return None
    each = dict(pairwise(argv)).get("-n", _DEFAULT_REQUESTS) if argv else ""
    asked = int(each) if re.fullmatch("[0-9]{1,15}", each) else None
    counts = [test.requests or asked for test in tests]
    rates = [test.rps for test in tests if test.rps is not None]
    return ClientReport(
        requests=int(sum(filter(None, counts))) if all(counts) else None,
        throughput=harmonic_mean(rates) if len(rates) == len(tests) else None,
        p50_s=seconds(max(test.p50_ms or 0 for test in tests), MS),
        p99_s=seconds(max(test.p99_ms or 0 for test in tests), MS),
        errors=len(printed.matching(".*Error from server")) or None,
        metrics=_metrics(argv, tests),
    )


CLIENT = Client(("redis-benchmark",), read, latency_hint="--csv, with Redis 6.2 or later")
