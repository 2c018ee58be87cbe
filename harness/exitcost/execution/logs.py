"""Collecting what a failed run printed."""

from collections.abc import Iterator, Sequence

from exitcost.core.failure_log import FailureLog, Quote, read_ends
from exitcost.execution.command import Execution
from exitcost.support.masking import Mask


def _streams(execution: Execution, prefix: str) -> Iterator[tuple[str, bytes]]:
    for path in sorted(execution.stdout.parent.iterdir()):
        if path.suffix in (".out", ".err", ".log"):
            yield prefix + path.name, read_ends(path)


def failure_log(
    execution: Execution, quotes: Sequence[Quote], mask: Mask, native: Execution | None = None
) -> FailureLog:
    """Collect the streams of the program and any client, and of a `native` run to compare with."""
    streams = list(_streams(execution, ""))
    if native:
        streams += _streams(native, "native ")
    return FailureLog.of(quotes, streams, mask)
