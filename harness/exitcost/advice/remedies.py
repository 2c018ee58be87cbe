"""What a piece of advice consists of."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Advice:
    """Advice for one run. `sign` is what was seen, and `evidence` is what that rests on."""

    id: str
    title: str
    sign: str
    action: str
    evidence: str


@dataclass(frozen=True)
class Remedy:
    """The words of a piece of advice that are the same for every run."""

    id: str
    title: str
    action: str

    def advice(self, sign: str, evidence: str, more: str = "") -> Advice:
        """Return this advice for one run. `more` is a sentence to put after the action."""
        return Advice(self.id, self.title, sign, f"{self.action} {more}".rstrip(), evidence)
