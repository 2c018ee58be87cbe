"""The advice that names a file or a function, from the patterns that a profile found."""

from collections import defaultdict
from collections.abc import Iterator

from exitcost.advice.case import AdviceInput
from exitcost.advice.remedies import Bound, Finding, Remedy
from exitcost.analysis.sampled import PART_OF_WORK, added_parts
from exitcost.core.attribution import Work
from exitcost.core.profile_summary import CostlyPattern, PatternFound, ProfileSummary
from exitcost.model.costs import Part, Parts

_REMEDIES = [
    Remedy(
        "reopened_file",
        "A file is opened again and again",
        "Read it once and keep what it holds, or keep it open.",
    ),
    Remedy(
        "small_writes",
        "Many small writes",
        "Buffer them: 64 KB at a time, or one write for each answer.",
    ),
    Remedy(
        "small_reads", "Many small reads", "Read 64 KB at a time, or keep more of it in memory."
    ),
    Remedy(
        "sendfile",
        "sendfile spares no copy in an enclave",
        "Gramine reads the file and sends it, each with its own exit. Turn sendfile off so that "
        "header and body go in one write, and keep small files in memory.",
    ),
    Remedy(
        "hashed_file",
        "Hashing one file takes long",
        "The time grows with the file's size, so leave out of it what the program does not need.",
    ),
    Remedy(
        "frequent_call", "One system call is made very often", "Make it less often, or in batches."
    ),
]
_VERBS = {
    CostlyPattern.REOPENED_FILE: "is opened",
    CostlyPattern.SMALL_WRITES: "is written to",
    CostlyPattern.SMALL_READS: "is read",
    CostlyPattern.SENDFILE: "goes through sendfile",
    CostlyPattern.FREQUENT_CALL: "is called",
}
_SMALL_PIECES = (CostlyPattern.SMALL_WRITES, CostlyPattern.SMALL_READS)
_FULLY_AVOIDABLE = (CostlyPattern.REOPENED_FILE, *_SMALL_PIECES)
_LEAST_SHARE = 0.005


def _saved_work(found: PatternFound, summary: ProfileSummary) -> dict[Work, float]:
    """Return the saving by kind of work. Format 2 stored only its sum, and the exits."""
    if found.saving_by_work:
        return found.saving_by_work
    if found.habit == CostlyPattern.HASHED_FILE:
        return {Work.HASHING: found.saving_s}
    exits_s = summary.seconds.get(Work.TRANSITIONS, 0) * found.eexit / (summary.eexit or 1)
    exits_s = min(exits_s, found.saving_s)
    return {Work.TRANSITIONS: exits_s, Work.HOST_CALLS: found.saving_s - exits_s}


def _saved_parts(found: PatternFound, summary: ProfileSummary, case: AdviceInput) -> Parts:
    """Convert a saving in the profiled run into seconds of the breakdown that is shown."""
    row, profiled, saved = case.row, added_parts(summary.seconds), defaultdict[Part, float](float)
    native_scale = row.summary_scale or 1
    if row.predicted and row.sampled:
        native_scale *= case.parts[Part.NATIVE] / row.sampled[Part.NATIVE]
    for work, seconds in _saved_work(found, summary).items():
        if work not in PART_OF_WORK:
            saved[Part.NATIVE] += seconds * native_scale
        elif profiled[part := PART_OF_WORK[work]]:
            saved[part] += seconds / profiled[part] * case.parts[part]
    return saved


def named_findings(case: AdviceInput) -> Iterator[tuple[Remedy, Part, Finding]]:
    """Yield each pattern with the added part that it saves most of.

    Its share can exceed 1, as a call that is avoided also spares other parts and native work.
    """
    if not ((summary := case.row.profile_summary) and case.row.summary_scale):
        return
    for found in summary.culprits:
        saved = _saved_parts(found, summary, case)
        saving_s, added = sum(saved.values()), [p for p in saved if p != Part.NATIVE and saved[p]]
        if not added or saving_s < _LEAST_SHARE * sum(case.parts.values()):
            continue
        if found.habit == CostlyPattern.HASHED_FILE:
            sign = f"{found.subject} is hashed for {found.function}"
        else:
            sign = (
                f"{found.subject} {_VERBS[found.habit]} {found.calls:,} times, "
                f"from {found.function}: {found.eexit / (summary.eexit or 1):.0%} of the exits"
            )
        part = max(added, key=saved.__getitem__)
        bound = Bound.ABOUT if found.habit in _FULLY_AVOIDABLE else Bound.AT_MOST
        from_c = found.habit in _SMALL_PIECES and not found.function.endswith(".py")
        more = case.stdio_hint if from_c else ""
        remedy = next(each for each in _REMEDIES if each.id == found.habit)
        yield remedy, part, Finding(sign, saving_s / case.parts[part], bound, more)
