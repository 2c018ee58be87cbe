"""Reads what `exitcost tune` stored in tuning.json."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from exitcost.core.frozen import FrozenModel
from exitcost.core.settings import Settings
from exitcost.core.terms import Evidence, Status
from exitcost.errors import ExitcostError
from exitcost.model.costs import Part, Parts
from exitcost.results.older import public_tuning
from exitcost.support.sizes import MIB
from exitcost.support.text import read_text

TUNING_FORMAT = 2


class Recommendation(FrozenModel):
    """One change, with its gain and its price."""

    settings: Settings
    applied: bool
    reason: str
    evidence: Evidence
    status: Status
    cause: str | None
    gain: float | None
    gain_ci: tuple[float, float] | None
    gain_in: Literal["run", "startup"] = "run"
    eexit: tuple[int | None, int | None]
    cpu_price_s: float | None
    security_price: str | None
    caveat: str | None


class RemainingCost(FrozenModel):
    """A cost that tuning left. `share` is its share of what SGX still adds."""

    part: Part
    share: float
    reason: str


class Floor(FrozenModel):
    """The slowdown that no safe change got below, and the costs that make it up."""

    slowdown: float
    range: tuple[float, float] | None
    basis: str
    costs: list[RemainingCost]


class TuningRecord(FrozenModel):
    """The result of one tuning. `slowdown` holds the figures before and after it."""

    app: str
    evidence: Evidence
    basis: str
    settings: Settings
    speedup: float
    speedup_ci: tuple[float, float] | None
    slowdown: tuple[float | None, float | None]
    recommendations: list[Recommendation]
    exitless: Recommendation
    breakdown: Parts | None
    advice: list[dict[str, str | float | None]]
    baseline: str | None = None
    """The `config` of the row that it started from."""
    stage: str | None = None
    """The stage whose runs prove it."""
    startup_speedup: float | None = None
    """Only a server has this, since its `speedup` covers its load alone."""
    startup_speedup_ci: tuple[float, float] | None = None
    untried: list[Settings] = []
    """Changes that there was no time to try or to confirm."""
    floor: Floor | None = None


def stored_tunings(*folders: str | Path) -> Iterator[TuningRecord]:
    """Yield the tunings in these folders or the folders within them, oldest first."""
    for folder in map(Path, folders):
        paths = list(folder.glob("tuning*.json")) or list(folder.glob("*/tuning*.json"))
        for path in sorted(paths, key=lambda path: path.stat().st_mtime):
            try:
                content = json.loads(read_text(path, 16 * MIB))
                if (version := content["format"]) > TUNING_FORMAT:
                    raise ExitcostError(
                        f"{path} has format {version}, which is newer than this exitcost. "
                        "Upgrade it."
                    )
                if version == 1:
                    content = public_tuning(content)
                yield TuningRecord.model_validate(content)
            except (ValueError, KeyError, TypeError, AttributeError):
                continue  # a file of the user's with a similar name
