"""Counts the OCALLs that Gramine would make for a trace, under the emulator's names for them."""

from collections import Counter
from collections.abc import Iterator

from exitcost.core.counts import Facts
from exitcost.core.settings import Settings
from exitcost.estimation.facts import file_uses, trusted_chunks
from exitcost.manifests.files import python_sources
from exitcost.manifests.source import Protection
from exitcost.model.costs import enclaves_built
from exitcost.support.sizes import KIB, PAGE
from exitcost.tracing.footprint import Activity, Footprint, chunks

_OPEN = Counter(open=1, fstat=1, close=1)
_RECORD = Counter(write=1, read=2)
"""One TLS record, of which the reader takes first the header and then the body."""

# These are the emulator's counts for programs that do nothing else.
_PIPE = Counter(
    read=16, write=8, close=3, clone_thread=1, exit=1, listen=1, accept=1, connect=1, shutdown=1
)
_THREAD = _PIPE + _RECORD + Counter(futex=3, fsetnonblock=2, clone_thread=1, exit=1, poll=1)
_START = Counter(
    read=67, write=39, close=12, cpuid=10, fsetnonblock=8, exit=7, clone_thread=6,
    listen=5, accept=4, connect=4, shutdown=4, mmap=3, gettime=3, poll=2,
)  # fmt: skip
_OWN_LIBC = Counter(pread=24, open=12, fstat=8)
"""Gramine's libc is larger than the host's, and is searched for without the linker's cache."""
_FORK = Counter(
    read=190, write=96, close=10, cpuid=10, fsetnonblock=10, exit=10, poll=10, recv=10, send=10,
    clone_thread=9, futex=9, accept=7, connect=7, listen=6, shutdown=5, mmap=3, gettime=2,
    create_process=1,
)  # fmt: skip

_FOR_EVENT = {
    "lookup": _OPEN,
    "lookup_failed": Counter(open=1),
    "open": _OPEN,
    "open_again": Counter(mmap=1, munmap=1),
    "listing": Counter(open=1, close=1, getdents=2),
    "exec": Counter(sched_yield=1),
    "thread": _THREAD,
    "fork": _FORK,
    "pipe_record": _RECORD,
    "futex_wait": Counter(futex=1),
    "futex_wake": Counter(futex=1),
    "socket_read": Counter(recv=1),
    "socket_write": Counter(send=1),
    "stream_read": Counter(read=1),
    "stream_write": Counter(write=1),
    "anon_inode_read": Counter(read=1),
    "anon_inode_write": Counter(write=1),
}
_FOR_CALLS = {
    "poll ppoll select pselect6 epoll_wait epoll_pwait": Counter(poll=1),
    "nanosleep clock_nanosleep wait4 waitid": Counter(futex=1),
    "unlink unlinkat rmdir": _OPEN + Counter(delete=1),
    "rename renameat renameat2": _OPEN + Counter(open=1, rename=1),
    "chmod fchmodat": _OPEN + Counter(fchmod=1),
    "mkdir mkdirat": Counter(mkdir=1, open=1, close=1),
    "fsync fdatasync": Counter(fsync=1),
    "socket": Counter(socket=1, close=1),
    "accept accept4": Counter(accept=1, close=1),
    "tgkill": Counter(resume_thread=1),
    **{
        name: Counter([name])
        for name in ("ftruncate", "fchmod", "bind", "listen", "connect", "setsockopt", "shutdown")
    },
    **{name: Counter([name]) for name in ("sched_yield", "sched_setaffinity")},
}

Terms = Iterator[tuple[int, Counter[str]]]
"""Pairs of how often something happens, and the OCALLs that it makes each time."""


def _calls(activity: Activity) -> Terms:
    for event, ocalls in _FOR_EVENT.items():
        yield activity.events[event], ocalls
    for names, ocalls in _FOR_CALLS.items():
        yield sum(activity.calls[name] for name in names.split()), ocalls
    yield activity.events["listing_bytes"] // KIB, Counter(getdents=1)


def _edmm(activity: Activity, facts: Facts) -> Terms:
    """Yield the OCALLs by which the host takes part in removing and restricting pages."""
    yield enclaves_built(facts), Counter(edmm=80)
    yield facts.threads_started, Counter(edmm=15)
    yield activity.calls["munmap"], Counter(edmm=2)
    yield activity.calls["mprotect"], Counter(edmm=1)
    yield sum(use.maps for use in activity.files.values()), Counter(edmm=2)


def _files(footprint: Footprint, protection: Protection, settings: Settings) -> Terms:
    for path, use in file_uses(footprint, settings).items():
        reads, writes = use.reads + use.maps, use.writes
        if path in protection.trusted:
            reads = trusted_chunks(path, use)[0]
            yield use.lookups, _OPEN
        elif path in protection.encrypted:
            reads, writes = (use.read_bytes + use.mapped_bytes) // PAGE, use.written_bytes // PAGE
        yield 1, Counter(pread=reads, pwrite=writes)
    if not footprint.load:  # Python opens each source, and then fails to save what it compiled
        yield len(python_sources(footprint)), _OPEN + Counter(open=1)


def count_ocalls(
    footprint: Footprint, protection: Protection, settings: Settings, facts: Facts
) -> Counter[str]:
    """Count the OCALLs of the timed part of a run, as they would be without Exitless."""
    total: Counter[str] = Counter()
    if not footprint.load:
        total.update(_START)
    if any("/libc.so" in path for path in footprint.timed.files):
        total.update(_OWN_LIBC)
    for times, ocalls in (
        (facts.pipes, _PIPE),
        (facts.fork_bytes // PAGE, _RECORD),
        (chunks(footprint.timed.events["fork_file_bytes"]), Counter(pread=1)),
        *_calls(footprint.timed),
        *(_edmm(footprint.timed, facts) if settings.edmm else ()),
        *_files(footprint, protection, settings),
    ):
        total.update({kind: times * count for kind, count in ocalls.items()})
    return +total
