"""The load generators whose reports we read.

To add one, write a module in this package that defines `CLIENT`. It is found by that name.
"""

import importlib
import pkgutil
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from exitcost.clients.command import commands_in
from exitcost.clients.own import own_figures, own_report, parse_metrics
from exitcost.clients.printed import Printed, UnreadableReport
from exitcost.clients.report import Client, ClientReport

__all__ = [
    "CLIENTS",
    "ClientReport",
    "Printed",
    "UnreadableReport",
    "own_figures",
    "own_report",
    "parse_metrics",
    "read_report",
    "recognise",
]


def _find_clients() -> dict[str, Client]:
    clients: dict[str, Client] = {}
    for entry in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{entry.name}")
        if client := getattr(module, "CLIENT", None):
            clients |= dict.fromkeys(client.names, client)
    return clients


CLIENTS: Mapping[str, Client] = _find_clients()


def recognise(argv: Sequence[str]) -> str | None:
    """Return the name of the last known client that a command runs."""
    return next((name for name, *_ in reversed(commands_in(argv)) if name in CLIENTS), None)


def read_report(name: str, argv: Sequence[str], printed: Printed) -> ClientReport | None:
    """Read the last report that the client printed. Return None if it printed none."""
    client = CLIENTS[name]
    command = next((words for words in reversed(commands_in(argv)) if words[0] in client.names), [])
    report = client.read(command, printed)
    for option in client.rate_options:
        # A rate of 0 stands for no limit.
        if report and re.search(rf" {option}[= ]?(?![= ]|0( |$))", " ".join(command)):
            return replace(report, paced=True)
    return report
