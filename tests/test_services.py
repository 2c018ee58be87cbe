"""Real servers under real clients."""

import os
import socket
import subprocess

import pytest

from exitcost.services.server import client_limited, split_cores
from exitcost.workloads.catalog import load_workload, missing_programs
from helpers import answer, exitcost, refusal, rows_by_mode, write

PYTHON = "/usr/bin/python3"
SERVER = """
import os, sys, socketserver, http.server
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm, wbufsize = "HTTP/1.1", True, -1
    def do_GET(self):
        body = str(sorted(os.sched_getaffinity(0))).encode()
        self.send_response(200 if self.path in ("/", "/" + os.uname().release) else 500)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)
    def log_message(self, *_): pass
if os.uname().release not in os.environ.get("HOST", os.uname().release):
    print("madvise: Function not implemented", flush=True)
class Server(socketserver.TCPServer):
    allow_reuse_address = True
    def handle_error(self, *_): pass
Server(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""
AB = "ab -q -n 200 http://127.0.0.1:{port}/"
NATIVE = ("--mode", "native")
pytestmark = pytest.mark.needs(PYTHON, "ab", "wrk", "curl")


def serve(*arguments):
    return ("--", PYTHON, "-I", "-S", write("serve.py", SERVER), *(arguments or ["{port}"]))


def own_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def test_row_holds_what_the_client_printed_and_is_held_to_targets():
    client = "wrk -t1 -c1 -d1s --latency http://127.0.0.1:{port}/"
    targets = ("--require", "throughput>=1", "--require", "P99 <= 1 us", "--runs", "3")
    result = answer("run", *NATIVE, "--client", client, *targets, "--out", "o", *serve(), code=1)
    (row,) = result["results"]
    assert 0 < row["p50_s"] <= row["p99_s"] and row["errors"] == 0 and row["throughput"] > 10
    assert row["output_matches"] is None  # there was no check
    assert [item["verdict"] for item in result["targets"]] == ["met", "missed"]


def test_errors_fail_the_run_unless_they_are_allowed():
    bad = ("--client", AB + "bad", *NATIVE)
    assert "200 errors" in refusal("run", *bad, *serve())
    assert rows_by_mode(*bad, "--allow-errors", *serve())["native"]["errors"] == 200


@pytest.mark.parametrize("where", ["", "> figures"])
def test_own_client_reports_by_its_output_or_a_metrics_file(where):
    write("serve.py", SERVER)
    client = f"printf 'requests 50\\\\nthroughput 25\\\\np99_ms 7\\\\n' {where}"
    text = (
        f'command = "{PYTHON} serve.py {{port}}"\nmetrics = "figures"\nserver.client = "{client}"'
    )
    row = rows_by_mode(write("w.toml", text), *NATIVE)["native"]
    assert (row["throughput"], row["p99_s"], row["p50_s"]) == (25, 0.007, None)


@pytest.mark.parametrize(
    ("client", "cause"),
    [
        ("echo; echo errors 1,200 $WORD", "errors in line 2 of the client's standard output"),
        ("echo $WORD; echo $WORD >&2; exit 7", "the client failed with exit code 7"),
        (AB + " >/dev/null", "ab printed no report"),
    ],
)
def test_trouble_with_a_client_is_told_in_our_words(client, cause):
    arguments = ("run", *NATIVE, "--client", client, *serve())
    message = exitcost(*arguments, code=2, env={"WORD": "confidential"}).stderr
    assert cause in message and "confidential" not in message


def test_server_that_we_stop_has_not_failed_and_only_our_lines_are_stored():
    stubborn = "import os, signal\nsignal.signal(signal.SIGTERM, lambda *_: os._exit(1))" + SERVER
    command = ("--", PYTHON, write("serve.py", stubborn), "{port}")
    row = rows_by_mode("--client", "echo balance 12; echo Errors=0", *NATIVE, *command)["native"]
    assert (row["status"], row["metrics"]) == ("ok", {"errors": 0})


def test_port_of_its_own_is_found_and_init_writes_the_client_down():
    exitcost("init", "-o", "w.toml", "--client", AB, *serve(own_port()))
    assert rows_by_mode("w.toml", *NATIVE)["native"]["throughput"] > 0


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it takes two cores")
def test_server_and_client_get_different_cores():
    server, client = split_cores(frozenset(os.sched_getaffinity(0)), exitless=False)
    script = f"""test "$(curl -s --noproxy '*' 127.0.0.1:{{port}})" = "{sorted(server)}" && """
    script += f"{PYTHON} -c 'import os; assert os.sched_getaffinity(0) == {set(client)}'"
    assert not server & client
    assert rows_by_mode("--client", script, *NATIVE, *serve())["native"]["status"] == "ok"


@pytest.mark.parametrize(
    ("client", "server", "limited"),
    [
        (0.98, 0.6, True),
        (0.6, 0.35, True),
        (0.5, 0.99, False),
        (0.95, 0.97, False),
        (0.1, 0.05, False),
    ],
)
def test_client_is_the_limit_only_while_the_server_has_room(client, server, limited):
    assert client_limited(client, 1, server, 1) == limited


def test_estimate_is_for_one_request_though_a_traced_load_is_smaller():
    client = "wrk -t1 -c1 -d1s http://127.0.0.1:{port}/"
    native, sgx = answer("estimate", "--runs", "1", "--client", client, *serve())["results"]
    assert sgx["throughput"] == pytest.approx(native["throughput"] / sgx["slowdown"])
    assert 1.9 < sgx["per_request"]["eexit"] < 4 and "--latency" in " ".join(native["warnings"])
    assert sum(sgx["breakdown"].values()) == pytest.approx(1 / sgx["throughput"])
    assert abs(sgx["breakdown"]["unexplained"]) < 1e-9


@pytest.mark.gramine
@pytest.mark.parametrize(
    ("app", "size"),
    [
        ("nginx", "seconds=1"),
        ("mariadb", "transactions=50"),
        ("python-api", "seconds=1"),
        ("node-api", "seconds=1"),
        ("sqlite", "n=2000"),
    ],
)
def test_built_in_app_runs_in_an_enclave(app, size):
    if missing := missing_programs(load_workload(app)):
        pytest.skip(f"{missing[0]} is not installed")
    row = rows_by_mode(app, "--set", size, "--mode", "sgx", "--sgx", "emulator")["sgx"]
    assert row["output_matches"] and row["slowdown"]
    if app != "sqlite":  # nginx's exits are all its worker's
        assert row["throughput"] and row["p99_s"] and row["per_request"]["eexit"] >= 2
        assert row["counts"]["pages_added"] == 0


MANIFEST = """
libos.entrypoint = "/usr/bin/redis-server"
loader.argv = ["redis-server", "--bind", "127.0.0.1", "--save", "", "--port", "%s"]
loader.env.LD_LIBRARY_PATH = "{{ gramine.runtimedir() }}:/usr/lib/x86_64-linux-gnu"
fs.root.uri = "file:/"
sgx.max_threads = 12
sgx.trusted_files = ["file:{{ gramine.runtimedir() }}/", "file:/usr/bin/redis-server"]
sgx.allowed_files = ["file:/usr/lib/x86_64-linux-gnu/"]
fs.mounts = [{ path = "/lib64", uri = "file:{{ gramine.runtimedir() }}" }]
"""


@pytest.mark.gramine
@pytest.mark.needs("redis-server")
@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize(
    "app", [[], ["redis", "--set", "requests=500"]], ids=["alone", "with an app"]
)
def test_server_runs_with_its_own_manifest(fixed, app):
    manifest = write("r.manifest.template", MANIFEST % (own_port() if fixed else "{{ port }}"))
    load = app or ["--client", "redis-benchmark -p {port} -t set -n 500"]
    row = rows_by_mode(*load, "--manifest", manifest, "--mode", "sgx", "--sgx", "emulator")["sgx"]
    assert row["throughput"] and row["per_request"]["eexit"] >= 2


@pytest.mark.gramine
def test_unknown_client_with_a_time_limit_gives_no_slowdown():
    script = "timeout 2 wrk -t1 -c1 -d9s http://127.0.0.1:$1/ >/dev/null; true"
    client = write("load", f"#!/bin/sh\n{script}\n", 0o755)
    row = rows_by_mode(
        "--client", f"./{client} {{port}}", "--mode", "direct", "--runs", "3", *serve()
    )["direct"]
    assert row["slowdown"] is None and "time-limited" in " ".join(row["warnings"])


@pytest.mark.gramine
def test_program_whose_processes_share_memory_is_told_why_it_cannot_run():
    write(
        "s.c",
        "#include <stdio.h>\n#include <sys/shm.h>\nint main(void) { int id = shmget(0, 9, 0600);\n"
        'if (id < 0) return perror("shmget"), 1; return shmctl(id, IPC_RMID, 0); }',
    )
    subprocess.run(["cc", "s.c", "-o", "s"], check=True)
    cause = rows_by_mode("--mode", "direct", "--", "./s", code=1)["direct"]["cause"]
    assert "shmget, for memory that processes share" in cause


def test_changed_client_script_gives_new_runs():
    def throughput(value):
        write("load", f"#!/bin/sh\necho throughput {value}\n", 0o755)
        return rows_by_mode("--client", "./load", "--out", "o", *NATIVE, *serve())["native"][
            "throughput"
        ]

    assert [throughput(5), throughput(7)] == [5, 7]


def test_warm_up_is_a_load_that_does_not_count():
    client = "echo x >> loads; echo throughput $(wc -l < loads)"
    assert (
        rows_by_mode("--client", client, "--warm-up", *NATIVE, *serve())["native"]["throughput"]
        == 2
    )


@pytest.mark.gramine
def test_server_that_answers_500_only_under_gramine_gets_no_figure():
    client = ("--client", AB + os.uname().release, "--mode", "direct")
    row = rows_by_mode(*client, *serve(), code=1)["direct"]
    assert (row["status"], row["errors"], row["slowdown"]) == ("failed", 200, None)


@pytest.mark.gramine
def test_server_that_only_warns_of_a_missing_call_is_measured():
    client, host = ("--client", AB, "--mode", "direct"), {"HOST": os.uname().release}
    assert rows_by_mode(*client, *serve(), env=host)["direct"]["throughput"]
