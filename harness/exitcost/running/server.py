"""One life of a server: start, wait until ready, load, check, stop."""

import csv
import ipaddress
import struct
import time
from dataclasses import replace
from pathlib import Path

from exitcost.errors import ExitcostError
from exitcost.running.execute import Execution, Launch, run_command
from exitcost.support.process import Session, capture, last_line
from exitcost.workloads.model import Server, argv_of
from exitcost.workloads.staging import Stage

_LISTENING = "0A"
_STOP_TIMEOUT = 20
_TERMINATED = 128 + 15


def _listening_on(port: int | None) -> list[ipaddress.IPv4Address | ipaddress.IPv6Address]:
    """Asks the kernel, because a trial connection would be load that the server has to serve."""
    found = []
    for table in filter(Path.exists, (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))):
        with table.open() as rows:
            next(rows)
            for row in rows:
                _, local, _, state = row.split()[:4]
                if state != _LISTENING:
                    break  # listening sockets come first
                host, _, number = local.partition(":")
                if int(number, 16) == port:
                    words = [int(host[i : i + 8], 16) for i in range(0, len(host), 8)]
                    address = ipaddress.ip_address(struct.pack(f"={len(words)}I", *words))
                    found.append(getattr(address, "ipv4_mapped", None) or address)
    return found


def _is_ready(stage: Stage, server: Server) -> bool:
    addresses = _listening_on(stage.port)
    for address in addresses:
        if not address.is_loopback:
            raise ExitcostError(
                f"{stage.workload.name} listened on {address}, where other machines can reach it, "
                "and was stopped. Add its option to bind to 127.0.0.1."
            )
    if not addresses or not server.ready:
        return bool(addresses)
    argv = argv_of(server.ready, stage.values)
    return capture(argv, cwd=stage.directory, env=stage.helper_environment, timeout=10).code == 0


def redis_benchmark_metrics(report: str) -> dict[str, float]:
    """Requests a second, p50 and p99 for each command, from `redis-benchmark --csv`."""
    columns = {"rps": "rps", "p50_latency_ms": "p50_ms", "p99_latency_ms": "p99_ms"}
    rows = csv.DictReader(line for line in report.splitlines() if line.startswith('"'))
    return {
        f"{row['test'].split()[0]} {name}": float(row[column])
        for row in rows
        for column, name in columns.items()
        if row.get(column)
    }


def _serve(stage: Stage, launch: Launch, session: Session, result: Execution) -> None:
    server, folder = stage.workload.server, result.stdout.parent
    assert server
    began = time.monotonic()
    while not _is_ready(stage, server):
        result.exit_code = session.wait(0.005)
        if result.exit_code is not None or time.monotonic() > began + launch.timeout:
            result.problem = "the server never became ready"
            return
    result.startup_s = time.monotonic() - began

    helper = replace(
        launch, argv=argv_of(server.client, stage.values), env=stage.helper_environment
    )
    before, cpu_before = launch.probe(), session.cpu_seconds()
    client = run_command(helper, stage.directory, folder, "client")
    result.window = (before, launch.probe())
    if client.timing:
        result.timing = replace(client.timing, cpu_s=session.cpu_seconds() - cpu_before)
    steps = {"client": client}
    if client.exit_code == 0 and server.check:
        check = replace(helper, argv=argv_of(server.check, stage.values), timer=None)
        steps["check"] = run_command(check, stage.directory, folder, "check")
    for name, step in steps.items():
        if step.exit_code != 0:
            words = last_line(step.stderr.read_bytes()) or f"exit code {step.exit_code}"
            result.exit_code, result.problem = step.exit_code, f"the {name} failed: {words}"
            return
    if server.report:
        result.metrics = redis_benchmark_metrics(client.stdout.read_text(errors="replace"))

    if session.wait(0) is not None:
        result.exit_code, result.problem = session.wait(0), "the server ended by itself"
        return
    session.terminate()
    # A signal that reaches one of Gramine's helper threads waits for the program's next call.
    for _ in range(_STOP_TIMEOUT):
        if (code := session.wait(1)) is not None:
            result.exit_code = 0 if code == _TERMINATED else code
            return
        session.terminate()
    result.problem = "the server did not stop on SIGTERM"


def run_server(stage: Stage, launch: Launch, folder: Path) -> Execution:
    """The client is what is timed, and the output of the check is what is compared."""
    result = Execution(folder / "check.out", folder / "server.log")
    result.stdout.touch()
    if _listening_on(stage.port):
        raise ExitcostError(f"Another program took port {stage.port}. Run the command again.")
    with (
        result.stderr.open("wb") as log,
        Session(
            launch.argv, cwd=stage.directory, env=launch.env, stdout=log, stderr=log
        ) as session,
    ):
        _serve(stage, launch, session, result)
    return result
