"""One life of a server: start, wait until ready, load, check, stop."""

import math
import os
import signal
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from exitcost.clients import (
    CLIENTS,
    ClientReport,
    Printed,
    UnreadableReport,
    own_figures,
    own_report,
    read_report,
    recognise,
)
from exitcost.core.counts import Served
from exitcost.core.usage import Cpu
from exitcost.execution.command import Execution, Launch, run_command
from exitcost.execution.stalls import Stall
from exitcost.host.core_times import server_waits
from exitcost.services.readiness import await_server
from exitcost.services.stats_dump import dumped_totals
from exitcost.support.process import ProcessTree
from exitcost.workloads.commands import argv_of
from exitcost.workloads.model import Server
from exitcost.workloads.staging import StagedWorkload

_STOP_TIMEOUT, _EXITLESS_STOP_TIMEOUT = 20, 5
Cpus = frozenset[int]
_SHARED_CORES = (
    "Exitless needs a second core, so in its runs the server shares the cores with the client."
)
_KILLED_WITH_EXITLESS = (
    "After its load, a server with Exitless did not stop on SIGTERM and was killed. Gramine can "
    "hang when a signal interrupts an Exitless call. The figures of the load still hold."
)
_PACED = (
    "The client sends at a set rate, so its throughput shows only whether the server kept up, "
    "and there is no slowdown. Compare the latencies."
)


def split_cores(cpus: Cpus, exitless: bool) -> tuple[Cpus, Cpus]:
    """Return the server's cores and the client's. They share if the server would have too few."""
    clients = frozenset(sorted(cpus)[-max(1, len(cpus) // 3) :])
    needed = 2 if exitless else 1
    return (cpus - clients, clients) if len(cpus - clients) >= needed else (cpus, cpus)


def client_limited(client: float, client_cores: int, server: float, server_cores: int) -> bool:
    """Tell from the cores that each kept busy whether the client, not the server, was the limit."""
    full = client >= 0.9 * client_cores and server < 0.9 * server_cores
    return full or (client > max(0.25, server) and server < 0.8)


class ServerLoad:
    """Runs a server under the load of its client."""

    def __init__(self, staged: StagedWorkload, server: Server) -> None:
        self._staged, self._server = staged, server

    def _serve(self, launch: Launch, tree: ProcessTree, result: Execution, cpus: Cpus) -> None:
        staged, server, folder = self._staged, self._server, result.stdout.parent
        stall = Stall(tree.members, launch.patience_s)
        if not (ready := await_server(staged, server, launch, tree, stall)):
            ended = tree.wait_for_all(0) is not None
            result.exit_code = tree.wait(0) if ended else None
            result.problem, result.slept_s = "the server never became ready", stall.slept_s
            return
        port, result.startup_s = ready
        result.when_ready = launch.probe()
        values = staged.values | {"port": port}
        helper = replace(
            launch,
            env=staged.client_environment,
            namespaces=launch.for_clients,
            cpus=cpus,
            watch=nullcontext,
            beside=tree.members,
        )
        load = replace(helper, argv=argv_of(server.client, values))
        if server.warm_up:
            run_command(replace(load, timer=None), staged.client_directory, folder, "warm-up")
        dump = partial(dumped_totals, tree.members, result.stderr)
        probe = dump if launch.dumps_stats else launch.probe
        before, cpu_before, sleeps = probe(), Cpu.of(*tree.cpu_times()), tree.sleeps()
        with launch.watch(tree.members):
            watched = replace(load, watch=launch.client_watch)
            client = run_command(watched, staged.client_directory, folder, "client")
        steps = {"client": client}
        result.window, result.elapsed_s = (before, probe()), client.elapsed_s
        if timing := client.timing:
            result.cpu, result.client_cpu = Cpu.of(*tree.cpu_times()) - cpu_before, timing.cpu
            result.sleeps, result.throttled_s = max(0, tree.sleeps() - sleeps), client.throttled_s
            result.timing = replace(timing, cpu_s=result.cpu.total)
            result.waits = server_waits(
                client.core_times, launch.cpus or cpus, result.cpu.total, client.elapsed_s
            )
            busy = [each.cpu_s / timing.wall_s for each in (timing, result.timing)]
            result.client_limited = client_limited(
                busy[0], len(cpus), busy[1], len(launch.cpus or cpus)
            )
        if client.exit_code == 0 and server.check:
            check = replace(helper, argv=argv_of(server.check, values), timer=None)
            steps["check"] = run_command(check, staged.client_directory, folder, "check")
        for name, step in steps.items():
            if step.exit_code != 0:
                result.problem = f"the {name} failed with exit code {step.exit_code}"
                if step.exit_code is None:
                    result.problem = f"the {name} did not end in time"
                result.exit_code = None if step.exit_code is None else 0
                result.slept_s = step.slept_s
        if tree.wait_for_all(0) is not None:
            result.exit_code = tree.wait(0)
            result.problem = "; ".join(filter(None, [result.problem, "the server ended by itself"]))
        elif not result.problem:
            self._stop(launch, tree, result)

    def _stop(self, launch: Launch, tree: ProcessTree, result: Execution) -> None:
        """A server that we stop has not failed, whatever its exit code.

        lighttpd, for one, exits with 1 if a connection happens to be still open.
        """
        wanted = self._staged.workload.exit_code
        success = wanted if isinstance(wanted, int) else 0
        if not launch.heeds_sigterm:
            result.exit_code = success
            return
        # Exitless can hang on any signal. The load is timed by now, so only a file could be lost.
        may_hang = launch.exitless and not self._staged.workload.outputs
        # A signal that reaches one of Gramine's helper threads waits for the program's next call.
        for _ in range(_EXITLESS_STOP_TIMEOUT if may_hang else _STOP_TIMEOUT):
            tree.terminate()
            if (code := tree.wait(1)) is not None:
                tree.wait_for_all(1)
                result.exit_code = success
                if code > 128 and code != 128 + signal.SIGTERM:  # it crashed on its way out
                    result.warnings.append(
                        f"After its load, a server stopped with exit code {code}."
                    )
                return
        if may_hang:
            result.exit_code = success
            result.warnings.append(_KILLED_WITH_EXITLESS)
        else:
            result.problem = "the server did not stop on SIGTERM"

    def run(self, launch: Launch, folder: Path) -> Execution:
        """Run the server once. We time the client, and compare the output of the check."""
        result = Execution(folder / "check.out", folder / "server.log", launch.timeout)
        result.stdout.touch()
        ours, clients = split_cores(frozenset(os.sched_getaffinity(0)), launch.exitless)
        if launch.exitless and len(ours) > 1 and ours == clients:
            result.warnings.append(_SHARED_CORES)
        launch = replace(launch, cpus=ours)
        with (
            result.stderr.open("wb") as log,
            launch.start(launch.argv, launch.directory or self._staged.directory, log, log) as tree,
        ):
            self._serve(launch, tree, result, clients)
        return result

    def _report(self, execution: Execution) -> ClientReport | None:
        argv, folder = argv_of(self._server.client, self._staged.values), execution.stdout.parent
        printed = Printed.of(*((folder / f"client.{kind}").read_bytes() for kind in ("out", "err")))
        name = self._server.report or recognise(argv)
        if not (name and (report := read_report(name, argv, printed))):
            # A script may also turn a known client's report into our lines.
            execution.metrics = own_figures(printed) | execution.metrics
            if not (own := own_report(execution.metrics)) and name:
                raise UnreadableReport(
                    f"{name} printed no report, so leave out what silences or redirects it"
                )
            return own
        if (hint := CLIENTS[name].latency_hint) and report.p99_s is None:
            execution.warnings.append(f"{name} tells its p99 only with {hint}.")
        if (own := own_report(execution.metrics)) and own.errors:
            return replace(report, errors=max(own.errors, report.errors or 0))
        return report

    def interpret(self, execution: Execution, launch: Launch) -> None:
        """Read the client's report. Errors fail a run, unless it is traced and so may time out."""
        try:
            if execution.problem or not (report := self._report(execution)):
                return
        except UnreadableReport as error:
            execution.problem = str(error)
            return
        if report.paced:
            execution.warnings.append(_PACED)
        seconds = execution.timing.wall_s if execution.timing else execution.elapsed_s
        requests, throughput = report.requests, report.throughput
        if requests is None and throughput is not None:
            requests = math.ceil(throughput * seconds)
        if throughput is None and requests is not None:
            throughput = requests / seconds
        execution.metrics |= report.metrics
        execution.served = Served(
            requests=requests,
            throughput=throughput,
            p50_s=report.p50_s,
            p99_s=report.p99_s,
            errors=report.errors,
            paced=report.paced,
        )
        if report.errors and not (self._server.allow_errors or launch.traced):
            execution.problem = (
                f"the client reported {report.errors:,} errors, which --allow-errors would accept"
            )
        elif 0 in (requests, throughput) and not launch.traced:
            execution.problem = "the client completed no request"
