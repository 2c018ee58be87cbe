"""Chooses the smallest size that meets every target."""

import datetime
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from exitcost.analysis.summaries import pick_rows
from exitcost.analysis.summary import Summary
from exitcost.core.terms import ExitCode
from exitcost.results.runs import RunRecord
from exitcost.sizes.candidates import Candidate, judge_on_size
from exitcost.sizes.catalogue import Availability, Family
from exitcost.sizes.needs import needs_of
from exitcost.sizes.predicting import SizePredictor
from exitcost.sizes.question import SizeQuestion
from exitcost.verdicts.targets import Target, Verdict


@dataclass(frozen=True)
class SizeChoice:
    """The answer to a question. `candidates` has every size, smallest first."""

    targets: list[Target]
    candidates: list[Candidate]
    native: Summary
    left_out: dict[str, Family]
    today: datetime.date

    def with_verdict(self, *verdicts: Verdict) -> list[Candidate]:
        """Return the sizes that have one of these verdicts and are not retired."""
        return [
            each
            for each in self.candidates
            if each.verdict in verdicts and each.availability != Availability.RETIRED
        ]

    @property
    def recommended(self) -> Candidate | None:
        """The smallest size that meets the targets at the cautious end of its range."""
        return next(iter(self.with_verdict(Verdict.MET)), None)

    @property
    def smallest_open(self) -> Candidate | None:
        """The smallest size that meets the targets and is not closed to new subscriptions."""
        meeting = self.with_verdict(Verdict.MET)
        return next((each for each in meeting if each.availability != Availability.CLOSED), None)

    @property
    def cheapest(self) -> Candidate | None:
        """The cheapest size that meets the targets, of those that the user gave a price."""
        priced = (each for each in self.with_verdict(Verdict.MET) if each.size.price is not None)
        return min(priced, key=lambda each: each.size.price or 0, default=None)

    @property
    def in_doubt(self) -> list[Candidate]:
        """The sizes that may or may not meet the targets."""
        return self.with_verdict(Verdict.TOO_CLOSE, Verdict.UNKNOWN)

    @property
    def exit_code(self) -> ExitCode:
        if self.recommended:
            return ExitCode.HOLDS
        return ExitCode.CANNOT_TELL if self.in_doubt else ExitCode.FAILS

    @property
    def rows(self) -> Sequence[Summary]:
        """The SGX rows that the sizes rest on."""
        return list({each.row.key: each.row for each in self.candidates}.values())


def choose(question: SizeQuestion, runs: Iterable[RunRecord], today: datetime.date) -> SizeChoice:
    """Answer a question from the stored runs. Availability is judged as of `today`."""
    own = [run for run in runs if run.configuration.key in question.rows]
    native, *rows = pick_rows(own, question.rows)
    targets, predictor = list(map(Target.parse, question.targets)), SizePredictor(rows, own)
    # Wrong output on one emulated machine casts doubt on the program, not on that machine.
    wrong = next((row for row in rows if row.output_matches is False), None)
    needs = {row.key: needs_of(row) for row in rows}
    candidates = []
    for size in question.catalogue.sizes():
        row = wrong or predictor.row_for(size)
        figures = [judge_on_size(target, size, row, native, needs[row.key]) for target in targets]
        availability = size.family.availability(today)
        candidates.append(Candidate(size, availability, row, needs[row.key], figures))
    return SizeChoice(targets, candidates, native, question.left_out, today)
