"""Waiting until a server can take its load, without sending it any."""

import ipaddress
import re
import time
from contextlib import suppress

import psutil

from exitcost.errors import ExitcostError
from exitcost.execution.command import Launch
from exitcost.execution.stalls import Stall
from exitcost.support.process import ProcessTree, capture
from exitcost.workloads.commands import argv_of
from exitcost.workloads.model import Server
from exitcost.workloads.staging import StagedWorkload

_POLL_S, _QUIET_S = 0.005, 0.06


def _open_port(
    staged: StagedWorkload, server: Server, launch: Launch, tree: ProcessTree
) -> int | None:
    """Return the port once the server's own processes listen on it, so we measure no stranger."""
    addresses = []
    for member in tree.members():
        with suppress(psutil.Error):
            sockets = member.net_connections("tcp")
            addresses += [s.laddr for s in sockets if s.laddr and s.status == psutil.CONN_LISTEN]
    ports = sorted({address.port for address in addresses})
    # The user's own manifest may fix another port than the native command takes.
    given = staged.port if staged.workload.takes_port and not launch.directory else None
    named = [p for p in ports if str(p) in re.findall(r"\d+", str(server.client))]
    port = server.port or given or next(iter([*named, *ports]), None)
    for host in (ipaddress.ip_address(a.ip) for a in addresses if a.port == port):
        # The server of an image has a network of its own, which no other machine can reach.
        if not staged.image and not (getattr(host, "ipv4_mapped", None) or host).is_loopback:
            shown = staged.helper_mask(str(host))
            raise ExitcostError(
                f"{staged.workload.name} listened on {shown}, where other machines can reach it, "
                "and was stopped. Make it bind to 127.0.0.1."
            )
    return port if port in ports else None


def _settle(tree: ProcessTree, patience_s: float) -> float:
    """Return how long the server stays busy. A master listens before its workers are built."""
    began = changed = time.monotonic()
    cpu, members = tree.cpu_seconds(), len(tree.members())
    while (now := time.monotonic()) < changed + patience_s:
        time.sleep(_QUIET_S)
        last_cpu, cpu, last_members, members = cpu, tree.cpu_seconds(), members, len(tree.members())
        if members > last_members:
            changed = now
        elif cpu - last_cpu < _QUIET_S / 4:
            return now - began
    return 0  # it is always busy


def await_server(
    staged: StagedWorkload, server: Server, launch: Launch, tree: ProcessTree, stall: Stall
) -> tuple[int, float] | None:
    """Return its port and its start-up time, or None if it ended, hung or ran out of time."""
    began = time.monotonic()
    while tree.wait_for_all(_POLL_S) is None and time.monotonic() < began + launch.timeout:
        if stall.is_over():
            break
        if not (port := _open_port(staged, server, launch, tree)):
            continue
        if server.ready:
            probe = argv_of(server.ready, staged.values | {"port": port})
            env, where = staged.client_environment, staged.client_directory
            done = capture(probe, cwd=where, env=env, timeout=10, namespaces=launch.for_clients)
            if done.code != 0:
                continue
        ready_s = time.monotonic() - began
        return port, ready_s + _settle(tree, 1 + 3 * ready_s)
    return None
