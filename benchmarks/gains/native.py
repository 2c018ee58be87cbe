"""Gives a native program those of the tuner's changes that work outside an enclave too."""

from pathlib import Path

from exitcost.core.settings import ENV, SQLITE_CACHE, STDIO_BUFFER, Settings
from exitcost.manifests.additions import HELPERS, additions, copied_to
from exitcost.tracing.footprint import Footprint
from exitcost.workloads.model import Workload


def with_same_moves(workload: Workload, choice: Settings) -> Workload | None:
    """Return the workload with the variables and helpers of `choice`, or None if it has none."""
    variables = {
        key.removeprefix(ENV): str(value)
        for key, value in choice.items()
        if key.startswith(ENV) and not str(value).startswith(HELPERS)
    }
    helped = Settings({key: choice[key] for key in (STDIO_BUFFER, SQLITE_CACHE) if key in choice})
    if helped:
        added = additions(helped, Path("/"), Footprint(), None, {}, copied_to(None))
        variables |= added.env | {"LD_PRELOAD": ":".join(added.trusted)}
    return workload.model_copy(update={"env": workload.env | variables}) if variables else None
