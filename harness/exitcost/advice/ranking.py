"""Puts the advice for a row in order of cost, each piece with its expected saving."""

from collections.abc import Sequence
from dataclasses import replace

from exitcost.advice.case import AdviceInput
from exitcost.advice.remedies import Advice, Bound, Finding, Remedy
from exitcost.analysis.breakdown import PREDICTED_PARTS, largest_cost
from exitcost.model.costs import Part

_GENERAL = {
    Part.STARTUP: (
        "Building the enclave costs most",
        "Every page of an enclave is added before the program starts. That is paid once for each "
        "process, so it weighs less on a longer run.",
        None,
    ),
    Part.TRANSITIONS: (
        "Leaving the enclave costs most",
        "Most system calls leave the enclave and enter it again. Make fewer of them.",
        Bound.AT_MOST,
    ),
    Part.FILES: (
        "Protecting files costs most",
        "Gramine hashes or decrypts all that is read from protected files.",
        None,
    ),
    Part.FORK: (
        "Starting processes costs most",
        "Each gets an enclave of its own. Start fewer of them.",
        Bound.AT_MOST,
    ),
    Part.PAGING: (
        "Taking memory into use costs most",
        "The first use of each page leaves the enclave. Allocate less, and reuse what is there.",
        Bound.AT_MOST,
    ),
    Part.MANIFEST: (
        "Reading the manifest costs most",
        "Every process parses an entry for each trusted file.",
        None,
    ),
    Part.PIPES: (
        "Encrypting pipes costs most",
        "Gramine encrypts all that goes through pipes and UNIX sockets. Send less through them, or "
        "do the stages in one process.",
        Bound.AT_MOST,
    ),
    Part.LIBRARY_OS: (
        "Gramine's own code costs most",
        "Gramine's library OS handles every system call, and clears all memory that is mapped.",
        None,
    ),
    Part.PROGRAM: (
        "The program's own code takes longer",
        "It may take another path under Gramine, or find colder caches after each exit.",
        None,
    ),
    Part.STORE_BYPASS: (
        "Enclave code runs without speculative store bypass",
        "Loads then wait for the addresses of earlier stores.",
        None,
    ),
    Part.MEMORY_ENCRYPTION: (
        "Memory encryption costs most",
        "The CPU decrypts whatever it does not find in its caches.",
        None,
    ),
}
"""The title, the action and the saving's bound for a largest part that no rule explains."""
_LEAST_WEIGHT = 0.1
Entry = tuple[Remedy, Part | None, Finding]


def _weight(finding: Finding) -> float:
    """Return how much of its part a finding explains. One that is only a limit counts half."""
    return finding.share if finding.bound == Bound.ABOUT else min(1, finding.share) / 2


def _worded(case: AdviceInput, remedy: Remedy, part: Part | None, finding: Finding) -> Advice:
    action = f"{remedy.action} {finding.more}".strip()
    item = Advice(remedy.id, remedy.title, finding.sign, action, case.row.parts_basis)
    if not (part and finding.share) or (part_s := case.parts.get(part, 0)) <= 0:
        return item
    item = replace(
        item, part=part, part_s=part_s, base="predicted" if case.row.predicted else "here"
    )
    seconds = finding.share * part_s
    if finding.bound and case.parts.get(Part.UNEXPLAINED, 0) < 0:
        # Modelled parts overlap on several cores, so one alone can exceed all that SGX adds.
        seconds = min(seconds, max(0, sum(case.parts.values()) - case.parts[Part.NATIVE]))
    figure = case.time_and_share(seconds)
    if not finding.bound:
        nothing = "Nothing" if case.takes_settings else "Beyond what tuning tries, nothing"
        verdict = f"It takes {figure}. {nothing} is known to help with this part."
        return replace(item, action=f"{action} {verdict}")
    saving = f"That would save {finding.bound} {figure}."
    if finding.share > 1:
        saving += " The saving is spread over several parts of the breakdown."
    return replace(
        item,
        action=f"{action} {saving}",
        saving_s=seconds,
        saving_share=seconds / sum(case.parts.values()),
        saving_bound=finding.bound,
    )


def _with_best_saving(items: list[Advice]) -> list[Advice]:
    """Let the first piece, which may be shown alone, point to a later one that saves more."""
    sure = [item for item in items if item.saving_bound == Bound.ABOUT]
    best = max(sure, key=lambda item: item.saving_share or 0, default=None)
    if not best or (best.saving_share or 0) <= max(0.05, items[0].saving_share or 0):
        return items
    pointer = f'More can be saved elsewhere: about {best.saving_share:.0%}, under "{best.title}".'
    return [replace(items[0], action=f"{items[0].action} {pointer}"), *items[1:]]


def in_order_of_cost(case: AdviceInput, findings: Sequence[Entry]) -> list[Advice]:
    """Put the findings in words, those about the largest part first. That part always has one."""
    found, largest = list(findings), largest_cost(case.parts)
    explained = any(part == largest and _weight(each) >= _LEAST_WEIGHT for _, part, each in found)
    if not explained and case.parts[largest] > 0:
        title, action, bound = _GENERAL[largest]
        sign = f"{case.share(largest):.0%} of the time goes to {PREDICTED_PARTS[largest]}"
        found.append((Remedy("largest_cost", title, action), largest, Finding(sign, 1, bound)))

    def cost(entry: Entry) -> tuple[bool, float, float]:
        _, part, finding = entry
        return part == largest, case.share(part) if part else 0, _weight(finding)

    found.sort(key=cost, reverse=True)
    return _with_best_saving([_worded(case, *entry) for entry in found])
