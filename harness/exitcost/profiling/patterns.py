"""Finds the patterns of system calls that cost a program most, and what avoiding each saves."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from exitcost.analysis.hotspots import calling_frame, file_of, function_of, hotspots, total
from exitcost.core.attribution import PIPE, Attribution, CallSite, Origin, Work
from exitcost.core.profile_summary import CostlyPattern, PatternFound, ProfileSummary
from exitcost.tracing.footprint import CHUNK, FileUse

_OFTEN = 200
_WORTH_SAYING = 0.03
_MOST_KEPT = 5
_LARGE_PIECE = 64 * 1024
_LONG_HASH_S = 0.25
_OPENS = {"open", "openat", "creat"}
_WRITES = {"write", "writev", "pwrite64", "pwritev", "sendto", "sendmsg"}
_READS = {"read", "readv", "pread64", "preadv", "recvfrom", "recvmsg"}
_PER_CALL = (Work.TRANSITIONS, Work.LIBRARY_OS, Work.HOST_CALLS)
_WAITS = {"poll", "ppoll", "select", "pselect6", "epoll_wait", "epoll_pwait", "execve"}


class _Finding(NamedTuple):
    pattern: CostlyPattern
    sites: list[CallSite]
    calls: int
    saved: dict[Work, float]


def _time(sites: Sequence[CallSite], works: Sequence[Work] = tuple(Work)) -> float:
    return sum(site.time_s for site in sites if site.work in works)


def _saved(
    sites: Sequence[CallSite], works: Sequence[Work] = tuple(Work), share: float = 1
) -> dict[Work, float]:
    """Return this share of the sites' time in each of these kinds of work."""
    return {work: share * seconds for work in works if (seconds := _time(sites, [work]))}


def _calls(sites: Sequence[CallSite], names: set[str]) -> int:
    return sum(site.calls for site in sites if site.syscall in names)


def _in_pieces(
    pattern: CostlyPattern, sites: list[CallSite], piece: float | None, unavoidable: int
) -> Iterator[_Finding]:
    """Yield a finding if many small calls could be merged into a few large ones.

    `piece` is the mean size of a call, if the trace shows it. `unavoidable` calls would remain.
    """
    whole = total("", sites)
    if whole.calls < max(_OFTEN, 1.5 * unavoidable) or (piece or 0) >= CHUNK:
        return
    avoidable = 1 - unavoidable / whole.calls
    saved = _saved(sites, _PER_CALL, avoidable * (1 - (piece or 0) / _LARGE_PIECE))
    if any(site.work == Work.ENCRYPTION for site in sites):  # its exits go by bytes, not calls
        return
    if piece:  # each read of a trusted file hashes a whole chunk
        saved |= _saved(sites, [Work.HASHING], avoidable * (1 - piece / CHUNK))
    if piece or whole.eexit < 4 * whole.calls:
        yield _Finding(pattern, sites, whole.calls, saved)


def _of_file(sites: list[CallSite], use: FileUse | None, unavoidable: int) -> Iterator[_Finding]:
    def making(names: set[str]) -> list[CallSite]:
        return [site for site in sites if site.syscall in names]

    written = use.written_bytes / use.writes if use and use.writes else None
    yield from _in_pieces(CostlyPattern.SMALL_WRITES, making(_WRITES), written, unavoidable)
    if (opens := _calls(sites, _OPENS)) >= _OFTEN:
        avoided = [site for site in sites if site.syscall not in _WRITES | {"sendfile"}]
        yield _Finding(CostlyPattern.REOPENED_FILE, avoided, opens, _saved(avoided))
        return
    read = use.read_bytes / use.reads if use and use.reads else None
    small = list(_in_pieces(CostlyPattern.SMALL_READS, making(_READS), read, unavoidable))
    yield from small
    if not small and _time(sites, [Work.HASHING]) >= _LONG_HASH_S:
        yield _Finding(CostlyPattern.HASHED_FILE, sites, opens, _saved(sites, [Work.HASHING]))


def _with_own_code(finding: _Finding, every: Sequence[CallSite]) -> _Finding:
    """Add to a reopened file's saving the time in the Python line or libc code that opens it."""
    if finding.pattern != CostlyPattern.REOPENED_FILE:
        return finding
    asking = set(filter(None, map(calling_frame, finding.sites)))
    saved_s = sum(
        site.time_s
        for site in every
        if site.work == Work.PROGRAM
        and (frame := calling_frame(site))
        and frame in asking
        and (frame.line is not None or site.frames[-1].origin == Origin.RUNTIME)
    )
    own_s = finding.saved.get(Work.PROGRAM, 0) + saved_s
    return finding._replace(saved=finding.saved | {Work.PROGRAM: own_s})


def _findings(run: Attribution, uses: Mapping[str, FileUse]) -> Iterator[tuple[str, _Finding]]:
    by_file, by_call = defaultdict(list), defaultdict(list)
    for site in run.sites:
        if site.syscall == "sendfile" or (site.syscall and not site.file):
            by_call[site.syscall].append(site)
        elif site.file:
            by_file[site.file].append(site)
    for file, sites in by_file.items():
        is_socket = file.startswith("sockets ")
        replies = _calls(sites, _READS) if is_socket else 0  # each message still needs one
        for finding in _of_file(sites, uses.get(file), replies):
            if not (is_socket and finding.pattern == CostlyPattern.SMALL_READS):
                yield file, _with_own_code(finding, run.sites)
    for call, sites in by_call.items():
        calls = total(call, sites).calls
        read = [site for site in sites if (site.file or "").startswith("/")]
        if calls >= _OFTEN and call == "sendfile" and read:
            file = hotspots(read, file_of)[0].name
            yield file, _Finding(CostlyPattern.SENDFILE, sites, calls, _saved(sites))
        elif calls >= _OFTEN and call not in _WAITS:
            yield call, _Finding(CostlyPattern.FREQUENT_CALL, sites, calls, _saved(sites))


def _function(sites: Sequence[CallSite]) -> str:
    """Return the function that has most of the time of these sites, whatever the line."""
    times: dict[str, float] = defaultdict(float)
    for site in sites:
        frame = calling_frame(site)
        named = frame and not frame.name.startswith(("0x", "("))
        name = f"{frame.name} in {os.path.basename(frame.module)}" if frame and named else None
        times[name or function_of(site).removeprefix("(").removesuffix(")")] += site.time_s
    return max(times, key=times.__getitem__)


def _subject(file: str) -> str:
    if file == PIPE:
        return "a pipe"
    if file.startswith("/"):
        return os.path.basename(file)
    return file.replace("sockets", "a socket", 1)


def summarise_profile(
    run: Attribution, uses: Mapping[str, FileUse], public: Callable[[str], str] = str
) -> ProfileSummary:
    """Return what the store keeps of a profile: the time of each kind of work, and the patterns.

    `uses` is the native trace's traffic to each file. `public` turns a path into a name that may be
    shared.
    """
    least_s, exits = _WORTH_SAYING * _time(run.sites), sum(site.eexit for site in run.sites)
    patterns = [
        PatternFound(
            habit=found.pattern,
            subject=_subject(public(subject)),
            function=_function(found.sites),
            calls=found.calls,
            eexit=total("", found.sites).eexit,
            saving_s=round(sum(found.saved.values()), 6),
            saving_by_work={work: round(seconds, 6) for work, seconds in found.saved.items()},
        )
        for subject, found in _findings(run, uses)
        if sum(found.saved.values()) > least_s or total("", found.sites).eexit > exits / 4
    ]
    return ProfileSummary(
        seconds={work: round(_time(run.sites, [work]), 6) for work in Work},
        cpu_s=run.cpu_s,
        eexit=exits,
        culprits=sorted(patterns, key=lambda each: -each.saving_s)[:_MOST_KEPT],
    )
