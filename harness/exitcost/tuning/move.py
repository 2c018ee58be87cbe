"""One change to a manifest, and several on top of one another."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from exitcost.core.settings import ENCLAVE_SIZE, Settings, Value
from exitcost.support.sizes import parse_size

WORTH_TRYING = 0.03
"""A part of the run below this share cannot yield a gain that we could tell from noise."""
SIZE_GROUP, TRIM_GROUP = "size", "trim"
SIZED_HERE = "sized for this input, so tune on your largest"


@dataclass(frozen=True)
class Move:
    """One change. Of the moves in a `group`, at most one is made."""

    group: str
    settings: Mapping[str, Value] = field(hash=False)
    reason: str
    weakens: str | None = None
    """The protection that it gives up."""
    caveat: str | None = None
    at_start: bool = False
    """Whether it shortens start-up, which a server's load does not show."""


def merged(base: Settings, moves: Sequence[Move]) -> Settings:
    """A move that needs a larger enclave gets it, whatever the order."""
    settings = base | {key: value for move in moves for key, value in move.settings.items()}
    sizes = [move.settings[ENCLAVE_SIZE] for move in moves if ENCLAVE_SIZE in move.settings]
    return settings | ({ENCLAVE_SIZE: max(sizes, key=parse_size)} if sizes else {})


def together(moves: Sequence[Move]) -> Move:
    """One move that makes all of these."""

    def joined(texts: Iterable[str | None]) -> str:
        return "; ".join(dict.fromkeys(filter(None, texts)))

    return Move(
        "together",
        merged(Settings(), moves),
        f"proven only together: {joined(move.reason for move in moves)}",
        joined(move.weakens for move in moves) or None,
        joined(move.caveat for move in moves) or None,
        all(move.at_start for move in moves),
    )
