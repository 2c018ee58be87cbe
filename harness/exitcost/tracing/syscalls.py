"""Gramine 1.9 answers these system calls with ENOSYS. This module knows the ways round them."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

# libc, or nearly every program that makes these, does without them.
_DISPENSABLE = """
    capget clone3 copy_file_range epoll_pwait2 faccessat2 get_mempolicy getresgid getresuid
    getrusage membarrier mremap prctl readahead renameat2 rseq set_mempolicy statx
    sync_file_range
"""
_OTHERS = """
    acct add_key adjtimex bpf capset clock_adjtime clock_settime execveat fanotify_init
    fanotify_mark fremovexattr fsetxattr futex_waitv futimesat inotify_add_watch inotify_init
    inotify_init1 inotify_rm_watch io_cancel io_destroy io_getevents io_pgetevents io_setup
    io_submit io_uring_enter io_uring_register io_uring_setup ioprio_get ioprio_set kcmp keyctl
    lchown link linkat lremovexattr lsetxattr memfd_create memfd_secret migrate_pages mount
    move_pages mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink msgctl
    msgget msgrcv msgsnd name_to_handle_at open_by_handle_at openat2 perf_event_open personality
    pidfd_getfd pidfd_open pidfd_send_signal pivot_root pkey_alloc pkey_free pkey_mprotect
    preadv preadv2 process_madvise process_vm_readv process_vm_writev ptrace pwritev pwritev2
    removexattr request_key rt_sigqueueinfo rt_tgsigqueueinfo sched_getattr sched_setattr
    seccomp semctl semget semop semtimedop setfsgid setfsuid setns setregid setresgid setresuid
    setreuid settimeofday setxattr shmat shmctl shmdt shmget signalfd signalfd4 splice symlink
    symlinkat sync syncfs syslog tee timer_create timer_delete timer_getoverrun timer_gettime
    timer_settime timerfd_create timerfd_gettime timerfd_settime times umount2 unshare
    userfaultfd utime utimensat utimes vmsplice
"""
MISSING = frozenset((_DISPENSABLE + _OTHERS).split())


class Need(NamedTuple):
    """Says what the calls that match `pattern` are for, and what to do without them."""

    pattern: str
    purpose: str
    way_round: str
    can_mock: bool = False
    """This is true if a program may safely be told that the calls worked."""


_MOCK = "list the calls in sys.debug__mock_syscalls"
_WITH_THREADS = "use threads, or pass the data through pipes or sockets"
_NEEDS = (
    # posix_spawn, as make uses it, sets the ids to what they already are, and stops if it cannot.
    Need("setres[ug]id", "setting user ids", _MOCK, can_mock=True),
    Need("utime|utimes|utimensat|futimesat", "setting the times of files", _MOCK, can_mock=True),
    Need("link|linkat", "hard links", "copy or rename the file instead"),
    Need("symlink|symlinkat", "making symbolic links", "make them beforehand, or copy the file"),
    Need(r"timerfd_\w+", "timer descriptors", "use the timeout of poll or epoll_wait"),
    Need(r"timer_\w+", "POSIX timers", "use setitimer, alarm or a thread that sleeps"),
    Need("signalfd4?", "signal descriptors", "use a handler that writes to a pipe"),
    Need(r"inotify_\w+", "watching files", "turn the watcher off, or have it poll"),
    Need(
        "shm(get|at|dt|ctl)",
        "memory that processes share",
        "use a program that works with threads, as MariaDB does where PostgreSQL cannot",
    ),
    Need("sem(get|op|timedop|ctl)", "System V semaphores", _WITH_THREADS),
    Need(r"msg(get|snd|rcv|ctl)|mq_\w+", "message queues", _WITH_THREADS),
    Need(r"io_\w+", "asynchronous I/O", "turn it off, as with MariaDB's innodb-use-native-aio=0"),
    Need("memfd_create", "files in memory", "use a file in a tmpfs mount"),
    Need("preadv2?|pwritev2?", "scattered I/O at an offset", "use pread and pwrite"),
    Need("splice|tee|vmsplice", "moving data within the kernel", "use read and write"),
    Need("getrusage|times", "reading CPU time", "use clock_gettime"),
    Need("[lf]?(set|remove)xattr", "extended attributes", "have the program leave them out"),
)
_SEMAPHORES = (
    "it needs semaphores that processes share (sem_open), which Gramine lacks; use threads, "
    "as with Python's ThreadPoolExecutor, or processes that talk through a Pipe, "
    "in place of multiprocessing's Pool, Queue and Lock"
)


def _need_of(call: str) -> Need | None:
    return next((need for need in _NEEDS if re.fullmatch(need.pattern, call)), None)


def family_of(call: str) -> frozenset[str]:
    """Return the missing calls that serve the same purpose, on which a program may fall back."""
    need = _need_of(call)
    return frozenset(c for c in MISSING if _need_of(c) == need) if need else frozenset({call})


def can_mock(call: str) -> bool:
    """Return whether pretending that the call worked leaves every file's content the same."""
    return bool((need := _need_of(call)) and need.can_mock)


def explain(calls: Sequence[str], makes_semaphores: bool = False) -> str:
    """Say why a program that needs these calls fails, and what its user can do."""
    if makes_semaphores and "link" in calls:  # with which sem_open names one
        return _SEMAPHORES
    names, needs = ", ".join(calls), set(map(_need_of, calls))
    if len(needs) == 1 and (need := needs.pop()):
        return f"it needs {names}, for {need.purpose}, which Gramine lacks; {need.way_round}"
    return f"it needs {names}, which Gramine lacks; turn off the feature that uses it"


def troublesome(calls: Iterable[str]) -> list[str]:
    """Return the missing calls that may stop a program or change its result."""
    return sorted(set(calls) & set(_OTHERS.split()))


def dispensable(calls: Iterable[str]) -> list[str]:
    """Return the missing calls that programs usually get by without."""
    return sorted(set(calls) & set(_DISPENSABLE.split()))
