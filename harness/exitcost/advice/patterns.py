"""Finding the habits of a program that cost most, with what giving each up would save."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from exitcost.advice.remedies import Advice, advice
from exitcost.analysis.hotspots import culpable_frame, file_of, function_of, hotspots, total
from exitcost.core.attribution import PIPE, Attribution, CallSite, Origin, Work
from exitcost.core.profile_summary import CostlyPattern, PatternFound, ProfileSummary
from exitcost.tracing.footprint import CHUNK, FileUse

_OFTEN, _WORTH_SAYING, _MOST = 200, 0.03, 5
_LARGE_PIECE, _LONG_HASH_S = 64 * 1024, 0.25
_OPENS = {"open", "openat", "creat"}
_WRITES = {"write", "writev", "pwrite64", "pwritev", "sendto", "sendmsg"}
_READS = {"read", "readv", "pread64", "preadv", "recvfrom", "recvmsg"}
_PER_CALL = (Work.TRANSITIONS, Work.LIBRARY_OS, Work.HOST_CALLS)
_WAITS = {"poll", "ppoll", "select", "pselect6", "epoll_wait", "epoll_pwait", "execve"}
_VERBS = {
    CostlyPattern.REOPENED_FILE: "is opened",
    CostlyPattern.SMALL_WRITES: "is written to",
    CostlyPattern.SMALL_READS: "is read",
    CostlyPattern.SENDFILE: "goes through sendfile",
    CostlyPattern.FREQUENT_CALL: "is called",
}


class _Finding(NamedTuple):
    habit: CostlyPattern
    sites: list[CallSite]
    calls: int
    saving_s: float


def _time(sites: Sequence[CallSite], works: Sequence[Work] = tuple(Work)) -> float:
    return sum(site.time_s for site in sites if site.work in works)


def _calls(sites: Sequence[CallSite], names: set[str]) -> int:
    return sum(site.calls for site in sites if site.syscall in names)


def _in_pieces(
    habit: CostlyPattern, sites: list[CallSite], piece: float | None, unavoidable: int
) -> Iterator[_Finding]:
    """`piece` is the mean size of a call, where the trace tells it."""
    whole = total("", sites)
    if whole.calls < max(_OFTEN, 1.5 * unavoidable) or (piece or 0) >= CHUNK:
        return
    saving_s = _time(sites, _PER_CALL) * (1 - (piece or 0) / _LARGE_PIECE)
    if any(site.work == Work.ENCRYPTION for site in sites):  # its exits go by bytes, not calls
        return
    if piece:  # each read of a trusted file hashes a whole chunk
        saving_s += _time(sites, [Work.HASHING]) * (1 - piece / CHUNK)
    if piece or whole.eexit < 4 * whole.calls:
        yield _Finding(habit, sites, whole.calls, saving_s * (1 - unavoidable / whole.calls))


def _of_file(sites: list[CallSite], use: FileUse | None, unavoidable: int) -> Iterator[_Finding]:
    def making(names: set[str]) -> list[CallSite]:
        return [site for site in sites if site.syscall in names]

    written = use.written_bytes / use.writes if use and use.writes else None
    yield from _in_pieces(CostlyPattern.SMALL_WRITES, making(_WRITES), written, unavoidable)
    if (opens := _calls(sites, _OPENS)) >= _OFTEN:
        avoided = [site for site in sites if site.syscall not in _WRITES | {"sendfile"}]
        yield _Finding(CostlyPattern.REOPENED_FILE, avoided, opens, _time(avoided))
        return
    read = use.read_bytes / use.reads if use and use.reads else None
    small = list(_in_pieces(CostlyPattern.SMALL_READS, making(_READS), read, unavoidable))
    yield from small
    if not small and (hashing_s := _time(sites, [Work.HASHING])) >= _LONG_HASH_S:
        yield _Finding(CostlyPattern.HASHED_FILE, sites, opens, hashing_s)


def _with_own_code(finding: _Finding, every: Sequence[CallSite]) -> _Finding:
    """Opening a file also takes time in the line of Python, or the part of libc, that asks."""
    if finding.habit != CostlyPattern.REOPENED_FILE:
        return finding
    asking = set(filter(None, map(culpable_frame, finding.sites)))
    saved_s = sum(
        site.time_s
        for site in every
        if site.work == Work.PROGRAM
        and (frame := culpable_frame(site))
        and frame in asking
        and (frame.line is not None or site.frames[-1].origin == Origin.RUNTIME)
    )
    return finding._replace(saving_s=finding.saving_s + saved_s)


def _findings(run: Attribution, uses: Mapping[str, FileUse]) -> Iterator[tuple[str, _Finding]]:
    by_file, by_call = defaultdict(list), defaultdict(list)
    for site in run.sites:
        if site.syscall == "sendfile" or (site.syscall and not site.file):
            by_call[site.syscall].append(site)
        elif site.file:
            by_file[site.file].append(site)
    for file, sites in by_file.items():
        is_socket = file.startswith("sockets ")  # where each message still needs its answer
        for finding in _of_file(sites, uses.get(file), _calls(sites, _READS) * is_socket):
            if not (is_socket and finding.habit == CostlyPattern.SMALL_READS):
                yield file, _with_own_code(finding, run.sites)
    for call, sites in by_call.items():
        calls = total(call, sites).calls
        read = [site for site in sites if (site.file or "").startswith("/")]
        if calls >= _OFTEN and call == "sendfile" and read:
            file = hotspots(read, file_of)[0].name
            yield file, _Finding(CostlyPattern.SENDFILE, sites, calls, _time(sites))
        elif calls >= _OFTEN and call not in _WAITS:
            yield call, _Finding(CostlyPattern.FREQUENT_CALL, sites, calls, _time(sites))


def _function(sites: Sequence[CallSite]) -> str:
    """The one that has most of the time, whatever the line."""
    times: dict[str, float] = defaultdict(float)
    for site in sites:
        frame = culpable_frame(site)
        named = frame and not frame.name.startswith(("0x", "("))
        name = f"{frame.name} in {os.path.basename(frame.module)}" if frame and named else None
        times[name or function_of(site).removeprefix("(").removesuffix(")")] += site.time_s
    return max(times, key=times.__getitem__)


def _subject(file: str) -> str:
    if file == PIPE:
        return "a pipe"
    return (
        os.path.basename(file) if file.startswith("/") else file.replace("sockets", "a socket", 1)
    )


def digest_of(
    run: Attribution, uses: Mapping[str, FileUse], public: Callable[[str], str] = str
) -> ProfileSummary:
    """`uses` are the traffic to each file in the native trace, and `public` gives its name."""
    least_s, exits = _WORTH_SAYING * _time(run.sites), sum(site.eexit for site in run.sites)
    culprits = [
        PatternFound(
            habit=found.habit,
            subject=_subject(public(subject)),
            function=_function(found.sites),
            calls=found.calls,
            eexit=total("", found.sites).eexit,
            saving_s=round(found.saving_s, 6),
        )
        for subject, found in _findings(run, uses)
        if found.saving_s > least_s or total("", found.sites).eexit > exits / 4
    ]
    return ProfileSummary(
        seconds={work: round(_time(run.sites, [work]), 6) for work in Work},
        cpu_s=run.cpu_s,
        eexit=exits,
        culprits=sorted(culprits, key=lambda each: -each.saving_s)[:_MOST],
    )


def named_advice(
    digest: ProfileSummary, scale: float, cost_s: float, per_request: bool, evidence: str
) -> list[Advice]:
    """`cost_s` is the time of a run or of one request, and `scale` brings the digest's to that."""

    def worded(culprit: PatternFound) -> Advice:
        seconds, exits = culprit.saving_s * scale, culprit.eexit / (digest.eexit or 1)
        time = f"{seconds * 1e6:,.0f} us a request" if per_request else f"{seconds:.2f} s"
        if culprit.habit == CostlyPattern.HASHED_FILE:
            sign = f"hashing {culprit.subject} takes {time}, for {culprit.function}"
        else:
            sign = (
                f"{culprit.subject} {_VERBS[culprit.habit]} {culprit.calls:,} times, "
                f"from {culprit.function}: {exits:.0%} of the exits"
            )
        sure = culprit.habit in (
            CostlyPattern.REOPENED_FILE,
            CostlyPattern.SMALL_WRITES,
            CostlyPattern.SMALL_READS,
        )
        saving = f"{'about' if sure else 'at most'} {time}, or {seconds / cost_s:.0%} of the time"
        return advice(culprit.habit, sign, evidence, f"That would save {saving}.")

    return [worded(each) for each in digest.culprits if each.saving_s * scale > cost_s / 200]
