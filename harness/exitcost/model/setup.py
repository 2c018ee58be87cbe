"""Where a program and its client run on the machine that a prediction is for."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from exitcost.core.frozen import FrozenModel

Count = Annotated[int, Field(ge=1, le=10_000, strict=True)]


class Setup(FrozenModel):
    """A profile's `setup`. The defaults describe the set-up in which the program was measured."""

    model_config = ConfigDict(extra="forbid")

    cores: Count | None = None
    """The machine's cores, or None if it has enough. More cores never make a program faster."""
    client: Literal["local", "remote"] = "local"
    """A local client shares the cores. A remote one takes none, and never limits the server."""
    workers: Count = 1
    """How many copies of the measured server share the load."""
    client_threads: Count = 1
    """How many copies of the measured client make the load."""
    link_us: Annotated[float, Field(ge=0, le=1e6, strict=True)] = 0
    """How long the bytes of one request and its reply occupy the network."""
