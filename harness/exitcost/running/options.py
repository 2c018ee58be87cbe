"""How to measure, as opposed to what."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from exitcost.emulation.profile import Profile, load_profile
from exitcost.manifests.settings import Settings
from exitcost.results.store import Record

Mode = Literal["native", "direct", "sgx"]
MODES: tuple[Mode, ...] = get_args(Mode)
SgxChoice = Literal["auto", "hardware", "emulator", "estimate"]


def _ignore(_news: object) -> None:
    pass


@dataclass(frozen=True)
class Options:
    """Shared by every command that runs a workload."""

    out: Path
    profile: Profile = field(default_factory=load_profile)
    sgx: SgxChoice = "auto"
    debug_gramine: Path | None = None
    """The prefix of a second Gramine that can print statistics."""
    cpus: frozenset[int] | None = None
    progress: Callable[[str], None] = _ignore
    """Told what is happening now."""
    note: Callable[[str], None] = _ignore
    """Told what the user should know."""
    stored: Callable[[Record], None] = _ignore
    """Given each run once it is in the store."""


@dataclass(frozen=True)
class Variant:
    """One mode, with the settings that differ from the manifest's own."""

    mode: Mode
    settings: Settings = field(default_factory=dict)
