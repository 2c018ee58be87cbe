"""The advice that names a file or a function, from the patterns that a profile found."""

from exitcost.advice.remedies import Advice, Remedy
from exitcost.core.profile_summary import CostlyPattern, PatternFound, ProfileSummary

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
        "Gramine hashes all of a trusted file when a process first opens it, and again as it is "
        "read. Make it smaller, read it once, or let `exitcost tune` try other protection.",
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
_FULLY_AVOIDABLE = (
    CostlyPattern.REOPENED_FILE,
    CostlyPattern.SMALL_WRITES,
    CostlyPattern.SMALL_READS,
)


def named_advice(
    summary: ProfileSummary, scale: float, cost_s: float, per_request: bool, evidence: str
) -> list[Advice]:
    """Return advice on each pattern that takes more than 0.5% of `cost_s`.

    `cost_s` is the time of a run or of one request. `scale` converts the summary's seconds to it.
    """

    def worded(found: PatternFound) -> Advice:
        seconds, exits = found.saving_s * scale, found.eexit / (summary.eexit or 1)
        time = f"{seconds * 1e6:,.0f} us a request" if per_request else f"{seconds:.2f} s"
        if found.habit == CostlyPattern.HASHED_FILE:
            sign = f"hashing {found.subject} takes {time}, for {found.function}"
        else:
            sign = (
                f"{found.subject} {_VERBS[found.habit]} {found.calls:,} times, "
                f"from {found.function}: {exits:.0%} of the exits"
            )
        bound = "about" if found.habit in _FULLY_AVOIDABLE else "at most"
        saving = f"That would save {bound} {time}, or {seconds / cost_s:.0%} of the time."
        remedy = next(each for each in _REMEDIES if each.id == found.habit)
        return remedy.advice(sign, evidence, saving)

    return [worded(each) for each in summary.culprits if each.saving_s * scale > cost_s / 200]
