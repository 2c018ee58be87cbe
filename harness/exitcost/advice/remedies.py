"""What a piece of advice consists of."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from exitcost.model.costs import Part


class Bound(StrEnum):
    """How sure a saving is."""

    ABOUT = "about"
    AT_MOST = "at most"


@dataclass(frozen=True)
class Advice:
    """Advice for one run. `sign` is what was seen, and `evidence` is what that rests on."""

    id: str
    title: str
    sign: str
    action: str
    evidence: str
    part: Part | None = None
    """The part of the breakdown that it is about, if any."""
    part_s: float | None = None
    saving_s: float | None = None
    """The seconds that it should save, or None if nothing is known to help."""
    saving_share: float | None = None
    """The saving as a share of the whole time of a run or request."""
    saving_bound: Bound | None = None
    base: Literal["predicted", "here"] | None = None
    """Whether the seconds are those of the predicted machine or of this host."""


@dataclass(frozen=True)
class Remedy:
    """The words of a piece of advice that are the same for every run."""

    id: str
    title: str
    action: str

    def advice(self, sign: str, evidence: str) -> Advice:
        """Return this advice for a log or a failed run, which has no breakdown."""
        return Advice(self.id, self.title, sign, self.action, evidence)


@dataclass(frozen=True)
class Finding:
    """What a rule saw in one run, and how much of its part that explains."""

    sign: str
    share: float = 1
    """The share of the part that the remedy removes, or that is left if nothing helps."""
    bound: Bound | None = Bound.AT_MOST
    """This is None if nothing is known to help."""
    more: str = ""
    """Sentences that follow the remedy's action, and that suit only this run."""
