"""One SGX row as the rules of advice see it: its costs, and what may be recommended for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from exitcost.analysis.breakdown import counted_requests, largest_cost
from exitcost.analysis.sampled import added_parts
from exitcost.analysis.summaries import CONFIRM_STAGE, SEARCH_STAGE
from exitcost.analysis.summary import Service, Summary
from exitcost.core.counts import Counts, Facts
from exitcost.core.profile_summary import Profiled
from exitcost.model.costs import Part, Parts
from exitcost.support.sizes import KIB, MIB


@dataclass(frozen=True)
class AdviceInput:
    """One good SGX row, the rows around it, and the breakdown that the user is shown."""

    row: Summary
    rows: Sequence[Summary]
    parts: Parts

    @classmethod
    def of_profile(cls, done: Profiled, wall_s: float) -> Self:
        """Treat a profiled run as a row. Of its counts, only the number of exits is known."""
        requests, exits = done.attribution.requests, done.digest.eexit
        each = 1 / (requests or 1)
        parts = {part: s * each for part, s in added_parts(done.digest.seconds).items()}
        parts[Part.NATIVE] = wall_s * each - sum(parts.values())
        figures: dict[str, object] = {
            "median_s": wall_s,
            "counts": Counts(eexit=exits),
            "counted_requests": requests,
            "profile_summary": done.digest,
            "summary_scale": each,
        }
        if requests:
            figures["service"] = Service(throughputs=[requests / wall_s], eexits=[exits / requests])
        return cls(Summary.model_validate({**done.configuration, **figures}), [], parts)

    @property
    def facts(self) -> Facts:
        """What the trace showed, scaled to a load as large as the one that was counted."""
        return self.row.facts.for_requests(self.row.counted_requests)

    @property
    def takes_settings(self) -> bool:
        """Whether settings may be recommended.

        In a tuning they may not. The tuner has measured them itself, within what --production and
        --allow-insecure permit, and a guess must not contradict it.
        """
        return not self.row.first_stage.startswith((CONFIRM_STAGE, SEARCH_STAGE))

    @property
    def can_turn_on_edmm(self) -> bool:
        """Whether EDMM is off, and the machine has it."""
        row = self.row
        return bool(row.profile and row.profile.edmm and not row.settings.edmm)

    @property
    def stdio_hint(self) -> str:
        """The sentence that recommends larger stdio buffers, or nothing if they cannot help."""
        facts, settings = self.facts, self.row.settings
        if facts.server or facts.raw_syscalls or settings.stdio_buffer or not self.takes_settings:
            return ""
        return "If it uses C's stdio, --set stdio_buffer=256K does that for you."

    def share(self, part: Part) -> float:
        """Return the fraction of the run's time that a part takes."""
        return self.parts.get(part, 0) / sum(self.parts.values())

    def share_with(self, part: Part, other: Part) -> float:
        """Return two parts together as a multiple of the first, for a remedy that spares both."""
        return 1 + max(0, self.parts[other]) / self.parts[part] if self.parts[part] > 0 else 1

    def matters(self, *parts: Part, share: float = 0.15) -> bool:
        """Return whether one of these parts is the largest cost, or takes this share."""
        return largest_cost(self.parts) in parts or max(map(self.share, parts)) >= share

    def ocalls(self, kind: str) -> int:
        """Return the number of exits of one kind, or 0 if the counts do not tell kinds apart."""
        return self.row.counts.ocalls.get(kind, 0)

    def aex(self, cause: str) -> int:
        """Return the number of AEXs with one cause, or 0 if the counts do not tell causes apart."""
        return self.row.counts.aex_by_cause.get(cause, 0)

    def share_of_exits(self, count: float) -> float:
        """Return the share of all entries into the enclave that this many make up."""
        counts = self.row.counts
        return min(1, count / (counts.eenter or counts.eexit or 1))

    def amount(self, count: float, what: str) -> str:
        """Put a count in words. It is per request if the client reports its throughput."""
        if not self.row.throughput:
            return f"{count:,.0f} {what}"
        return f"{count / counted_requests(self.row):,.1f} {what} a request"

    def volume(self, size: int) -> str:
        """Put a number of bytes in words, as `amount` does a count."""
        return self.amount(size / KIB, "KB") if self.row.throughput else f"{size / MIB:,.0f} MB"

    def time(self, seconds: float) -> str:
        """Put a time in words, with the three digits that the breakdown shows."""
        text = f"{seconds:,.0f} s"
        for unit, size in (("s", 1), ("ms", 1e-3), ("us", 1e-6)):
            if seconds < 999.5 * size:
                text = f"{seconds / size:.3g} {unit}"
        return f"{text} a request" if self.row.throughput else text

    def time_and_share(self, seconds: float) -> str:
        """Put a time in words together with its share of the whole, and name that whole."""
        ahead = self.row.predicted
        whole = f"the time {ahead.label}" if ahead else "the time"
        return f"{self.time(seconds)}, or {seconds / sum(self.parts.values()):.0%} of {whole}"
