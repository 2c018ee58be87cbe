"""Each client's parser on the real program's output, against servers on loopback."""

import contextlib
import itertools
import math
import os
import re
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from dataclasses import astuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from exitcost.clients import (
    CLIENTS,
    ClientReport,
    Printed,
    UnreadableReport,
    own_figures,
    own_report,
    parse_metrics,
    read_report,
    recognise,
)
from exitcost.support.process import ProcessTree, capture
from helpers import eventually, write

needs = pytest.mark.needs
POSTGRES = max(Path("/usr/lib/postgresql").glob("*/bin"), default=Path("/usr/bin"))
ENV = {"PATH": f"{os.environ['PATH']}:/usr/sbin:{POSTGRES}"}


def load(line):
    """A shell line's report, and the text that it was read from."""
    argv = ["/bin/sh", "-c", line]
    done = capture(argv, env=ENV, timeout=60)
    text = (done.stdout + done.stderr).decode()
    return read_report(recognise(argv), argv, Printed.of(done.stdout, done.stderr)), text


def read(name, text, argv=()):
    return read_report(name, argv, Printed.of(text.encode()))


def after(label, text):
    """The figure that follows the last `label`."""
    return float(re.search(r"[\d.]+", text.rsplit(label, 1)[1])[0])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def serving(command, ready):
    """Yields the port of a server, once `ready` succeeds."""
    port = free_port()
    with ProcessTree(command.format(port=port).split(), env=ENV):
        eventually(lambda: capture(ready.format(port=port).split(), env=ENV).code == 0)
        yield port


class Handler(BaseHTTPRequestHandler):
    """The path says what becomes of every fourth request."""

    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self):
        fault = self.path[1:] if next(self.server.served) % 4 == 0 else ""
        if fault == "drop":
            self.close_connection = True
            return
        time.sleep({"slow": 0.03, "stall": 1.1}.get(fault, 0))
        body = b"longer" if fault == "vary" else b"ok"
        self.send_response(500 if fault == "fail" else 200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def url():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.served = itertools.count(1)
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def redis():
    server = "redis-server --bind 127.0.0.1 --port {port}"
    with serving(server, "redis-cli -h 127.0.0.1 -p {port} ping") as port:
        yield f"redis-benchmark -h 127.0.0.1 -p {port}"


@pytest.fixture
def memcached():
    """It has 2 MB, and refuses what does not fit."""
    server = "memcached -l 127.0.0.1 -p {port} -U 0 -u root -M -m 2 -I 512k"
    with serving(server, "memcping --servers=127.0.0.1:{port}") as port:
        yield f"memcslap --servers=127.0.0.1:{port} --concurrency=2"


@pytest.fixture(scope="module")
def mariadb(tmp_path_factory):
    options = f"--no-defaults --datadir={tmp_path_factory.mktemp('db')} --innodb-log-file-size=8M"
    subprocess.run(["mariadb-install-db", *options.split()], env=ENV, check=True)
    server = f"mariadbd {options} --user=root --skip-grant-tables --socket= --port={{port}}"
    ready = "mariadb-admin --no-defaults -h 127.0.0.1 -P {port} ping"
    with serving(f"{server} --bind-address=127.0.0.1", ready) as port:
        client = f"sysbench --mysql-host=127.0.0.1 --mysql-port={port} --mysql-db=test"
        assert load(f"{client} oltp_read_only --table-size=100 prepare")[0] is None
        yield f"{client} --time=0"


@pytest.fixture(scope="module")
def postgres():
    # PostgreSQL refuses root, and nobody else may enter root's pytest folder.
    user = "setpriv --reuid=65534 --regid=65534 --clear-groups " * (os.getuid() == 0)
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, 65534)
        subprocess.run(f"{user}initdb -N -A trust -U test {folder}".split(), env=ENV, check=True)
        server = f"{user}postgres -D {folder} -F -h 127.0.0.1 -p {{port}} -k {folder}"
        # Its processes each start a session, so only a clean stop ends them all.
        with serving(server, "pg_isready -h 127.0.0.1 -p {port}") as port:
            yield f"pgbench -h 127.0.0.1 -p {port} -U test postgres -n -f script.sql"
            capture(f"{user}pg_ctl -D {folder} stop".split(), env=ENV)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (["/usr/bin/wrk", "-c4"], "wrk"),
        (["taskset", "-c", "0,1", "timeout", "-s", "INT", "5s", "./ab"], "ab"),
        (["env", "-u", "ab", "A=1", "nice", "-n", "5", "taskset", "ff", "hey"], "hey"),
        (["timeout", "9", "bash", "-o", "pipefail", "-ec", "pgbench | tee log"], "pgbench"),
        ("cd /tmp && exec sysbench run >log 2>&1", "sysbench"),
        ("2>/dev/null A='b c' \"/opt/my tools/memcslap\"|cat", "memcslap"),
        ("# don't skip\nab -n1 x\nnice \\\n  wrk x  # then; hey", "wrk"),
        ("for i in 1 2; do (redis-benchmark -q); done", "redis-benchmark"),
        ("echo ';' wrk 'a; ab' > hey", None),
        ("cd wrk; timeout 5 python3 load.py ab", None),
        (["sh", "wrk"], None),
        (["timeout"], None),
        ([], None),
    ],
)
def test_a_client_is_recognised_only_where_it_is_run(command, name):
    assert recognise(["/bin/sh", "-c", command] if isinstance(command, str) else command) == name


@needs("wrk")
def test_wrk(url):
    report, text = load(f"wrk -t1 -c1 -d1s {url}/fail; wrk -t1 -c1 -d1s --latency {url}/slow")
    assert text.count("Requests/sec") == 2
    assert f" {report.requests} requests in" in text.split("Latency Distribution")[1]
    assert (report.throughput, report.errors) == (after("Requests/sec:", text), 0)
    assert report.p50_s < report.p99_s == pytest.approx(after(" 99%", text) / 1000)


@needs("wrk")
@pytest.mark.parametrize("fault", ["fail", "drop"])
def test_wrk_errors(url, fault):
    report, _ = load(f"wrk -t1 -c1 -d1s {url}/{fault}")
    assert report.errors == pytest.approx(report.requests / (4 if fault == "fail" else 3), abs=1)
    assert (report.p50_s, report.p99_s) == (None, None)


@needs("wrk")
def test_wrk_time_outs(url):
    report, text = load(f"wrk -t1 -c1 -d2s --timeout 1s {url}/stall")
    assert report.errors == after("timeout", text) > 0


@pytest.mark.parametrize(
    ("printed", "seconds"),
    [
        ("231.00us", 231e-6),
        ("5.29ms", 0.00529),
        ("1.22s ", 1.22),
        ("1.50m ", 90),
        ("5,29ms", 0.00529),
    ],
)
def test_wrk_units(printed, seconds):
    text = f"     50%    0.00us\n     99%  {printed}\nRequests/sec:   6749.77\n"
    report = read("wrk", text)
    assert (report.p50_s, report.p99_s) == (None, pytest.approx(seconds))


WRK2 = """Running 1s test @ http://127.0.0.1:8000/
  1 threads and 1 connections
  Thread Stats   Avg      Stdev     Max   +/- Stdev
  Latency Distribution (HdrHistogram - Recorded Latency)
 50.000%    1.25ms
 99.000%    1.10s
 99.900%    1.20s
  Latency Distribution (HdrHistogram - Uncorrected Latency (measured without delayed starts))
 50.000%  300.00us
 99.000%  900.00us
  101 requests in 1.00s, 10.00KB read
  Non-2xx or 3xx responses: 25
Requests/sec:    100.50
Transfer/sec:      9.95KB
99% of a script's own lines are no figures
"""


def test_wrk2_gives_the_latency_that_includes_queueing():
    assert read("wrk", WRK2) == ClientReport(101, 100.5, 0.00125, 1.1, 25, paced=True)


@needs("wrk2")
def test_wrk2(url):
    report, text = load(f"wrk2 -t1 -c1 -d1s -R50 -U {url}/slow")
    assert (report.throughput, report.errors) == (after("Requests/sec:", text), 0)
    assert report.p99_s == pytest.approx(after("99.000%", text.split("Uncorrected")[0]) / 1000)


@pytest.mark.parametrize(
    ("options", "paced"),
    [("", False), ("--rate=0", False), ("--rate=50", True), ("--rate $R", True)],
)
def test_a_set_rate_is_noticed(options, paced):
    argv = ["sysbench", *options.split(), "run"]
    assert read("sysbench", "total number of events: 5", argv).paced == paced


@needs("ab")
def test_ab(url):
    report, text = load(f"ab -n 8 {url}/fail && ab -n 20 {url}/slow")
    assert (report.requests, report.errors) == (20, 0)
    assert report.throughput == after("Requests per second:", text)
    assert report.p99_s == after(" 99%", text) / 1000 >= 0.03
    assert report.p50_s == (after(" 50%", text) / 1000 or None)


@needs("ab")
def test_ab_errors(url):
    report, _ = load(f"ab -d -n 20 {url}/fail")
    assert (report.errors, report.p50_s, report.p99_s) == (5, None, None)
    report, text = load(f"ab -n 20 {url}/vary")
    assert (after("Failed requests:", text), report.errors) == (5, 0)


@needs("ab")
@pytest.mark.parametrize("form", ["-w", "-v 4", "-S"])
def test_ab_in_its_other_forms(url, form):
    reports = [load(f"ab {form} -n 20 {url}/{fault}")[0] for fault in ("fail", "vary")]
    assert [(report.requests, report.errors) for report in reports] == [(20, 5), (20, 0)]
    assert all(report.throughput for report in reports)


@needs("ab")
def test_ab_without_a_server():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/"
        assert load(f"ab -n 4 {url}")[0] is None
        assert load(f"ab -r -n 4 {url}")[0].errors >= 4


@needs("hey")
def test_hey(url):
    report, text = load(f"hey -n 8 -c 1 {url}/fail; hey -n 100 -c 4 {url}/slow")
    assert report == ClientReport(
        100, after("Requests/sec:", text), after("50% in", text), after("99% in", text), 0
    )


@needs("hey")
@pytest.mark.parametrize(("fault", "answered"), [("fail", 20), ("drop", 15)])
def test_hey_errors(url, fault, answered):
    report, _ = load(f"hey -n 20 -c 1 -disable-keepalive {url}/{fault}")
    assert (report.requests, report.errors, report.p99_s) == (answered, 5, None)


@needs("hey")
def test_hey_as_csv(url):
    report, text = load(f"hey -n 100 -c 4 -o csv {url}/slow")
    latencies = sorted(float(row.split(",")[0]) for row in text.split()[1:])
    assert (report.requests, report.p50_s, report.p99_s) == (100, latencies[50], latencies[99])
    assert report.errors is None and report.throughput <= 4.01 * 100 / sum(latencies)
    assert load(f"hey -n 20 -c 1 -o csv {url}/fail")[0].errors == 5


def test_hey_with_two_percent_signs():
    text = "Requests/sec:\t9.5\n  50%% in 0.0012 secs\n  99%% in 0.0300 secs\n"
    text += "Status code distribution:\n  [200]\t100 responses\n"
    assert read("hey", text) == ClientReport(100, 9.5, 0.0012, 0.03, 0)


@needs("sysbench")
def test_sysbench_memory_and_checkpoints():
    report, text = load("sysbench memory --memory-total-size=1M run")
    assert report.throughput == after("Total operations: 1024 (", text)
    with pytest.raises(UnreadableReport, match="leave out --report-checkpoints"):
        load("sysbench cpu --time=2 --rate=10 --report-checkpoints=1 run")


def test_sysbench_1_1():
    text = "Throughput:\n events/s (eps): 49.9000\n time elapsed: 1.0020s\n"
    assert read("sysbench", text + " total number of events: 50\n") == ClientReport(50, 49.9)


@needs("sysbench", "mariadbd")
def test_sysbench(mariadb):
    run = f"{mariadb} oltp_read_only --table-size=100 run"
    report, text = load(f"{run} --events=5 --histogram; {run} --events=50")
    assert report == ClientReport(50, after("(", text.rsplit("queries:", 1)[0]), None, None, 0)
    report, text = load(f"{run} --events=0 --time=2 --report-interval=1 --percentile=99")
    assert "[ 1s ]" in text
    assert report.requests == after("transactions:", text)
    assert (report.p50_s, report.p99_s) == (None, after("99th percentile:", text) / 1000)


@needs("sysbench")
@pytest.mark.parametrize("rank", [50, 99])
def test_sysbench_histogram_gives_the_percentile_that_sysbench_prints(rank):
    _, text = load(f"sysbench cpu --events=333 --histogram --percentile={rank} run")
    report = read("sysbench", re.sub(r".*th percentile.*", "", text))
    printed = after("th percentile:", text) / 1000
    assert getattr(report, f"p{rank}_s") == pytest.approx(printed, abs=6e-6)
    assert (report.throughput, report.errors) == (after("events per second:", text), None)


@needs("sysbench", "mariadbd")
def test_sysbench_errors(mariadb):
    write(
        "faulty.lua",
        """function thread_init() db, tries = sysbench.sql.driver():connect(), 0 end
        function event()
          tries = tries + 1
          db:query(tries <= 3 and "select * from missing" or "select 1")
        end""",
    )
    run = f"{mariadb} ./faulty.lua --events=10 run"
    report, _ = load(f"{run} --mysql-ignore-errors=all")
    assert (report.requests, report.errors) == (10, 3)
    assert load(run)[0] is None


@needs("pgbench", str(POSTGRES / "postgres"))
def test_pgbench(postgres):
    write("script.sql", "select 1;")
    report, text = load(f"{postgres} -t 5; {postgres} -T 2 -P 1 -R 200 -r -f script.sql")
    assert "progress: " in text
    rate = after("\ntps =", text)
    assert report == ClientReport(
        after("actually processed:", text), rate, None, None, 0, paced=True
    )


@needs("pgbench", str(POSTGRES / "postgres"))
@pytest.mark.parametrize(("state", "errors"), [("serialization_failure", 10), ("disk_full", 1)])
def test_pgbench_errors(postgres, state, errors):
    write("script.sql", f"\\if :client_id = 1\ndo 'begin raise {state}; end';\n\\endif\nselect 1;")
    report, _ = load(f"{postgres} -c 2 -t 10")
    assert (report.requests, report.errors) == (10, errors)


@needs("redis-server", "redis-benchmark")
@pytest.mark.parametrize("form", ["", "-q", "--csv"])
def test_redis_benchmark(redis, form):
    report, text = load(f"{redis} -n 500 -t incr,ping -q; {redis} -n 2000 -t set,get {form}")
    names = ["rps", "p50_ms"] + ["p99_ms"] * (form != "-q")
    assert list(report.metrics) == [f"{test} {name}" for test in ("SET", "GET") for name in names]
    metrics = report.metrics
    assert (report.requests, report.errors) == (4000, None)
    took = 2000 / metrics["SET rps"] + 2000 / metrics["GET rps"]
    assert report.throughput == pytest.approx(4000 / took)
    assert report.p50_s == max(metrics["SET p50_ms"], metrics["GET p50_ms"]) / 1000
    # The last line ends with p50, or with p50, p95, p99 and the maximum.
    last = [float(figure) for figure in re.findall(r"\d+\.\d+", text.strip().splitlines()[-1])]
    if form == "-q":
        assert ([metrics["GET rps"], metrics["GET p50_ms"]], report.p99_s) == (last, None)
    else:
        assert [metrics["GET p50_ms"], metrics["GET p99_ms"]] == last[-4::2]
        assert report.p99_s == max(metrics["SET p99_ms"], metrics["GET p99_ms"]) / 1000


@needs("redis-server", "redis-benchmark")
@pytest.mark.parametrize(
    ("options", "tests"),
    [("-t get", 1), ("-t set,get", 2), ("-t lrange_100", 2), ("-t ping", 2), ("echo 'a \"b'", 1)],
)
def test_redis_benchmark_leaves_out_a_warm_up(redis, options, tests):
    report, _ = load(f"{redis} -n 70 -t set,get --csv; {redis} -n 300 --csv {options}")
    assert report.requests == 300 * tests


@needs("redis-server", "redis-benchmark")
def test_redis_benchmark_labels_come_from_the_command_line(redis):
    assert "echo p50_ms" in load(f"{redis} -n 100 --csv echo a")[0].metrics
    report, _ = load(f"hidden=echo; {redis} -n 100 --csv $hidden a")
    assert report.p50_s and not report.metrics


@needs("redis-server", "redis-benchmark")
def test_redis_benchmark_ends_at_an_error(redis):
    report, _ = load(f"{redis} -n 100 -q lpush mylist a; {redis} -n 100 -q incr mylist")
    assert report.errors >= 1


@pytest.mark.parametrize(
    "text",
    [
        '"SET","13043.48"\n',
        "SET: -nan\rSET: 13043.48 requests per second\n",
        "SET: 0.00\r====== SET ======\n  300 requests completed in 0.01 seconds\n\n"
        "13043.48 requests per second\n",
    ],
)
def test_redis_benchmark_6_0(text):
    report = read("redis-benchmark", text, ["redis-benchmark", "-n", "300"])
    assert report == ClientReport(300, 13043.48, metrics={"SET rps": 13043.48})


@pytest.mark.parametrize(
    ("line", "requests"),
    [("redis-benchmark", 100000), ("redis-benchmark -n $N", None), ("./x", None)],
)
def test_redis_benchmark_requests_come_from_the_command(line, requests):
    report = read("redis-benchmark", '"SET","13043.48"\n', ["sh", "-c", line])
    assert (report.requests, report.throughput) == (requests, 13043.48)


@needs("memcached", "memcslap", "memcping")
@pytest.mark.parametrize("test", ["set", "get", "mget"])
def test_memcslap(memcached, test):
    report, text = load(f"{memcached} -e 1 -t set; {memcached} -e 30 -t {test}")
    elapsed = after("threads:", text)
    assert report == ClientReport(60, 60 / elapsed if elapsed else None, None, None, 0)


@needs("memcached", "memcslap", "memcping")
def test_memcslap_errors(memcached):
    report, _ = load(f"{memcached} -e 3000 -t set")
    assert 0 < report.errors == 6000 - report.requests


def test_memcslap_1_0_is_only_timed():
    text = "\tThreads connecting to servers 4\n\tTook 0.512 seconds to load data\n"
    assert read("memcslap", text) == ClientReport()


@needs("redis-server", "redis-benchmark", "memtier_benchmark")
def test_memtier_benchmark(redis):
    client = f"memtier_benchmark -s 127.0.0.1 -p {redis.split()[-1]} -t 1 -c 2 -n 50"
    report, text = load(f"{client} --command=unknown; {client} --run-count=2")
    rate, _, _, _, p50, p99 = map(float, text.rsplit("Totals", 1)[1].split()[:6])
    assert report == ClientReport(200, rate, p50 / 1000, p99 / 1000, 0)
    assert load(f"{client} --command=unknown")[0].errors == 100


MEMTIER = """Type  Ops/sec  Avg. Latency  p50 Latency  p99.900 Latency  p99 Latency  KB/sec
Gets     90.00  0.31000  0.25500  0.90000  0.46300  4.42
Totals  100.00  0.41000  0.50000  4.00000  2.00000  9.85
"""


def test_memtier_benchmark_finds_its_columns_and_errors():
    progress = (
        "[RUN #1] Preparing benchmark client...\n"
        "[RUN #1 50%,   1 secs]  1 threads:   100 ops,  100 (avg: 100) ops/sec\r"
        "server 127.0.0.1:6379 handle error response: -OOM\n"
        "[RUN #1 100%,   2 secs]  0 threads  2 conns:   200 ops,  100 (avg: 100) ops/sec\r"
    )
    assert read("memtier_benchmark", progress + MEMTIER) == ClientReport(200, 100, 5e-4, 0.002, 1)
    old = "Type Ops/sec Hits/sec Misses/sec Latency KB/sec\nTotals 7.50 0.00 1.00 0.3 9.1"
    assert read("memtier_benchmark", old) == ClientReport(throughput=7.5)


@pytest.mark.parametrize(
    ("name", "text", "key"),
    [
        ("wrk", "Requests/sec: 5.0\nNon-2xx or 3xx responses: 1,200", "errors"),
        ("wrk", "Requests/sec: 5.0\nSocket errors: connect 0, read private", "errors"),
        ("wrk", "Requests/sec: 5.0\n 99% 3.00ns", "p99"),
        ("ab", "Complete requests: 5\nFailed requests: private", "errors"),
        ("hey", "Summary:\n Requests/sec: 1,200.5", "throughput"),
        ("pgbench", "\nnumber of transactions actually processed: 1e3", "requests"),
        ("sysbench", "total number of events: 5\nignored errors: -1", "errors"),
        ("redis-benchmark", 'GET: 5.0 requests per second\n"private","nan"', "throughput"),
        ("memcslap", "\nTime to set 5 keys by 1 threads: 9 ms.", "the duration"),
        ("memtier_benchmark", "Type Ops/sec KB/sec\nTotals 1.0 2.0 3.0", "throughput"),
    ],
)
def test_a_line_that_does_not_parse_is_named_but_not_quoted(name, text, key):
    with pytest.raises(UnreadableReport) as error:
        read(name, text)
    assert str(error.value) == (
        f"cannot read {key} in line 2 of the client's standard output: "
        "it is not in a form that we know"
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [("wrk", "Requests/sec: 5.0"), ("hey", "Requests/sec: 5.0"), ("ab", "Complete requests: 5")],
)
def test_errors_that_a_filter_may_have_dropped_are_not_zero(name, text):
    assert read(name, text).errors is None


def printed_figures(content):
    return own_figures(Printed.of(content))


own_readers = pytest.mark.parametrize("figures", [printed_figures, parse_metrics])


@own_readers
@pytest.mark.parametrize(
    "text",
    [
        "requests 2000\nerrors 3\nthroughput 950.5\np99_ms 20\n",
        "\ufeffErrors=3\r\nREQUESTS = 2e3\r\n\r\n  RPS:\t950.5\r\nP99_s: .02",
        "errors 9\r\x1b[31merrors:3.0\x1b[0m\rrequests 2000\rthroughput 950.5 req/s\rp99 20ms",
        "Errors are listed below\n# run 1\nerrors 3\nrequests 2000\nrps 950.5/s\np99_ms 20 ms",
    ],
)
def test_own_lines_as_people_write_them(figures, text):
    assert own_report(figures(text.encode())) == ClientReport(2000, 950.5, None, 0.02, 3)


@own_readers
@pytest.mark.parametrize(
    "line",
    [
        "errors 1,200",
        "errors 1.200",
        "errors 1.000",
        "errors 1 200",
        "errors -1",
        "errors",
        "errors: none",
        "errors 3%",
        "errors 3 of 10",
        "errors,3",
        '{"errors": 3}',
        "requests 2k",
        "throughput 1,5",
        "throughput 5 MB/s",
        "rps nan",
        "p99_ms 7 s",
        "p50_ms <1",
        "p99 7 min",
    ],
)
def test_own_line_that_is_in_doubt_is_an_error(figures, line):
    key = re.search(r"\w+", line)[0]
    with pytest.raises(UnreadableReport, match=f"^cannot read {key} in line 2 of "):
        figures(f"requests 5\n{line}\n".encode())


def test_other_names_are_kept_only_from_a_metrics_file():
    content = b"errors 0\nsum_MB/s plain@64 1.5e3\nrequests404=2\nlag: -1\n"
    assert printed_figures(content) == {"errors": 0}
    others = {"sum_MB/s plain@64": 1500, "requests404": 2, "lag": -1}
    assert parse_metrics(content) == {"errors": 0} | others


@pytest.mark.parametrize(
    "content",
    [b"lag 1,5", b"lag;2", b"lag 2 ms", "lag 2".encode("utf-16"), b"lag 2\n" * 200_000],
    ids=["comma", "semicolon", "unit", "UTF-16", "long"],
)
def test_a_metric_is_never_dropped_in_silence(content):
    with pytest.raises(UnreadableReport, match="metrics file"):
        parse_metrics(content)


LINES = """Requests/sec: #;  # requests in;  99%  #ms;  99% in # secs;  [200]\t# responses
Error distribution:;  [#]\tEOF;Complete requests: #;Failed requests: #;   (Connect: #, Length: #
total number of events: #;total time: #s;  # |** #;number of transactions actually processed: #
Time to generate #;Time to start #;Time to set # keys by # threads: #;"SET","#";" ","#"
====== GET ======;  # requests completed;GET: # requests per second;# requests per second
  Total:\t#;Status code distribution:;Type Ops/sec p50 Latency;Totals # #;errors #;p99_ms=#
response-time,DNS,status-code,offset;#,0.1,0.1,0.1,0.1,0.1,200,#;avg min p50 p95 p99 max"""
FIGURES = st.sampled_from(["0", "7", "1.5", "1,5", "1000000", "9" * 400, "inf", "-nan", "", "٣"])
PLAUSIBLE = st.builds(str.replace, st.sampled_from(re.split("[;\n]", LINES)), st.just("#"), FIGURES)


@given(
    st.lists(
        PLAUSIBLE | st.binary().map(lambda b: b.decode(errors="replace")), min_size=2, max_size=20
    ).map("\n".join),
    st.text("ab -nt1\\'\"$();|&<>#=\n"),
)
def test_no_text_crashes_a_parser(text, line):
    for name in [*CLIENTS, None]:
        with contextlib.suppress(UnreadableReport):
            if name:
                report = read(name, text, ["sh", "-c", f"{name} {line}"])
            else:
                report = own_report(parse_metrics(text.encode()))
            figures = astuple(report or ClientReport())[:5]
            assert all(0 <= figure < math.inf for figure in figures if figure is not None)
