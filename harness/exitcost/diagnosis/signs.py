"""Telling why a run under Gramine failed from what it printed, without quoting the program."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from exitcost.core.failure import TOO_SMALL, Failure, FailureKind
from exitcost.core.failure_log import Quote
from exitcost.core.settings import EXINFO, JOBLIB_PROCESSES, Value
from exitcost.execution.command import Execution
from exitcost.host.obstacles import HOST_SIGNS
from exitcost.support.process import last_text_line


@dataclass(frozen=True)
class Sign:
    """A message that tells why a run failed. To diagnose a new cause, add one to `SIGNS`."""

    pattern: str
    """A regular expression, which counts only if it matches nothing that the native run printed."""
    cause: str
    """Our words, which people share. `{}` takes the pattern's group, so that must be no secret."""
    kind: FailureKind = FailureKind.REFUSED
    """A sign needs a kind of its own only if other code acts on it."""
    repair: Mapping[str, Value] = field(default_factory=dict)
    """The settings with which a derived manifest is tried again."""
    note: str | None = None
    """What the user is told if the repair is kept."""
    spoils: bool = False
    """Whether a run that shows the sign has failed even if its output is right."""


@dataclass(frozen=True)
class KnownFailure(Failure):
    """A failure together with the sign that it showed."""

    sign: Sign = field(kw_only=True, compare=False)


# The first sign that matches is the diagnosis.
SIGNS = (
    *(Sign(f"(?i){text}", cause, FailureKind.MACHINE) for text, cause in HOST_SIGNS.items()),
    Sign(
        r"no available TCS pages",
        "too few threads; raise sgx.max_threads to the program's threads plus three",
        FailureKind.THREADS,
    ),
    Sign(
        r"EDMM feature was requested",
        "this machine or profile has no EDMM; turn sgx.edmm_enable off",
        FailureKind.EDMM,
    ),
    Sign(r"(?m)^exitcost emulator: (.*)", "{}", FailureKind.EMULATOR),
    Sign(
        r"version .(GLIBC_\d\.\d\d?). not found",
        "the program needs {}, newer than Gramine's libc; use an older build of it",
        FailureKind.LIBC,
    ),
    Sign(
        r"error: failed allocating 0x\w+-0x",
        "gramine-direct cannot fork it: the child takes one host mapping for each page that is "
        "only reserved, and vm.max_map_count allows about 256 MB of those; raise that limit, "
        "give Node --jitless, or use --mode sgx, which has no such limit",
        FailureKind.FORK,
    ),
    Sign(
        r"failed creating checkpoint: Cannot allocate",
        "Gramine cannot fork it, as it found no room for its list of the pages to copy; use "
        "threads, or start the child before much memory is mapped or reserved",
        FailureKind.FORK,
    ),
    Sign(
        r"Out-of-memory in library OS|failed to allocate initial PAL|failed allocating enough mem"
        r"|[Cc]annot allocate|failed to map segment|cannot map zero-fill|[Oo]ut of memory|ENOMEM"
        r"|MemoryError|bad_alloc|[Mm]emory exhausted|[Cc]ould not (?:reserve|allocate)"
        r"|failed to reserve|insufficient memory|[Nn]ot enough memory|unable to allocate",
        TOO_SMALL,
        FailureKind.MEMORY,
    ),
    Sign(
        r"Too many open files|EMFILE",
        "too many open files; raise sys.fds.limit, and `ulimit -n` above it",
        FailureKind.DESCRIPTORS,
    ),
    Sign(
        r"(?i)stack ?overflow(?!\.com)|stack level too deep|C stack usage",
        "the stack is too small; raise sys.stack.size",
        FailureKind.STACK,
    ),
    Sign(
        r"Host injected malicious signal 2|no faulting address reported",
        "the program took a memory fault; if it handles those, set sgx.use_exinfo = true",
        FailureKind.EXINFO,
        repair={EXINFO: True},
    ),
    Sign(
        r"Hash of trusted file '.*' does not match",
        "a trusted file changed after its hash was taken; make the manifest again",
        FailureKind.HASH,
    ),
    Sign(
        r"Disallowing .*?'|cannot open shared object file|Permission denied",
        "file not allowed; list it in sgx.trusted_files or sgx.allowed_files",
        FailureKind.DENIED,
    ),
    Sign(
        r"Cannot connect to AESM",
        'remote attestation needs the AESM service; set sgx.remote_attestation = "none"',
        FailureKind.ATTESTATION,
    ),
    Sign(
        r"timestamp out of range|1970-01-01|Jan +1 +1970",
        "Gramine gives every file the time 0; have the program leave times out, as gzip -n "
        "and tar --mtime do",
        FailureKind.FILE_TIMES,
    ),
    Sign(
        r"\[CRITICAL\] WORKER TIMEOUT",
        "Gramine gives every file the time 0, so gunicorn, whose workers show that they live "
        "through a file's times, kills them; give it --timeout 0",
        FailureKind.FILE_TIMES,
        spoils=True,  # new workers answer the client, so we would time the restarts
    ),
    Sign(
        r"Function not implemented",
        "it may need a system call that Gramine lacks",
        FailureKind.UNSUPPORTED,
    ),
    Sign(
        r"joblib will operate in serial mode",
        "joblib warns that it runs one job at a time, as Gramine has no semaphores between "
        'processes; set loader.env.JOBLIB_MULTIPROCESSING = "0" to silence it',
        FailureKind.JOBLIB,
        repair={JOBLIB_PROCESSES: "0"},
        note="Gramine has no semaphores between processes, so joblib runs one job at a time.",
    ),
)
_NOISE = re.compile(
    rb"^(?:-{20,}|Gramine (?:is starting|detected|will continue)|  - \w+\.|Emulating a raw"
    rb"|\s*Warning: Ignoring non-zero).*$",
    re.MULTILINE,
)
_COMPLAINT = re.compile(rb"(?i)(?!\s|.{0,80}\b(warning|note)\b).{0,80}(error|exception|fatal)\W")
_DIGITS = re.compile(rb"\d+")


def ending(path: Path, size: int = 65536) -> bytes:
    """Return the end of a run's output, without Gramine's routine notices."""
    with path.open("rb") as stream:
        stream.seek(max(0, path.stat().st_size - size))
        return _NOISE.sub(b"", stream.read())


def messages(execution: Execution) -> bytes:
    """Return the ends of standard error and standard output."""
    return ending(execution.stderr) + b"\n" + ending(execution.stdout)


def _first_sign(text: str, native: str) -> tuple[re.Match[str], Sign] | None:
    for sign in SIGNS:
        if (match := re.search(sign.pattern, text)) and not re.search(sign.pattern, native):
            return match, sign
    return None


def known_failure(output: bytes, native: bytes = b"") -> KnownFailure | None:
    """Diagnose the first sign in the output that the native run does not show too."""
    found = _first_sign(output.decode(errors="replace"), native.decode(errors="replace"))
    if not found:
        return None
    match, sign = found
    detail = next(filter(None, match.groups()), "")
    return KnownFailure(sign.kind, sign.cause.replace("{}", detail.strip()), sign=sign)


def exit_failure(code: int) -> Failure:
    """Describe the failure of a run that showed no known sign."""
    if code == 128 + 11:
        return Failure(
            FailureKind.CRASH, "the program crashed with SIGSEGV; try a larger sys.stack.size"
        )
    if code == 128 + 9:
        return Failure(
            FailureKind.KILLED, "it was killed, perhaps for lack of memory; try a smaller enclave"
        )
    return Failure(FailureKind.EXIT, f"exit code {code}")


def _complaint(output: bytes, native: bytes) -> bytes | None:
    """Return the first error message that the native run lacks. Later ones follow from it."""
    usual = {_DIGITS.sub(b"", line) for line in native.splitlines()}
    lines = (line for line in output.splitlines()[-40:] if _COMPLAINT.match(line))
    return next((line for line in lines if _DIGITS.sub(b"", line) not in usual), None)


def telling_lines(execution: Execution, native: bytes = b"") -> list[Quote]:
    """Quote what best explains a failure: a known sign, a new error, or else the last line."""
    text, usual = messages(execution).decode(errors="replace"), native.decode(errors="replace")
    if found := _first_sign(text, usual):
        match = found[0]
        start = text.rfind("\n", 0, match.start()) + 1
        return [("it printed", text[start:].partition("\n")[0].encode())]
    output = ending(execution.stderr).strip() or ending(execution.stdout)
    return [("it printed", _complaint(output, native) or last_text_line(output))]


def _no_end(execution: Execution) -> str:
    if execution.slept_s:
        stage = " before it is ready" if execution.problem and not execution.startup_s else ""
        return (
            f"it hangs{stage}: all its threads slept for {execution.slept_s:.0f} s, far longer "
            "than natively (a longer --timeout waits longer)"
        )
    cause = f"it hangs or crawls: no end after {execution.timeout:.0f} s (--timeout)"
    return "; ".join(filter(None, [cause, execution.problem]))


def _plain_failure(execution: Execution) -> Failure:
    code, problem = execution.exit_code, execution.problem
    if code is None and execution.spun:
        return Failure(FailureKind.SPIN, "it spins, and makes no more calls")
    if code is None:
        kind = FailureKind.HANG if execution.slept_s else FailureKind.TIMEOUT
        return Failure(kind, _no_end(execution))
    if problem and not code:
        return Failure(FailureKind.ANSWERS, problem)
    failure = exit_failure(code)
    return replace(failure, cause="; ".join(filter(None, [problem, failure.cause])))


def failure_of(execution: Execution, known: Failure | None) -> Failure:
    """Describe a run that did not end as the native one. `known` is any sign that it showed."""
    code, plain = execution.exit_code, _plain_failure(execution)
    # Programs warn of missing calls and carry on, so that sign explains only a plain error.
    if known and known.kind == FailureKind.UNSUPPORTED and (code is None or code > 128):
        known = None
    if known and known.kind == FailureKind.JOBLIB:  # which spoils the output and nothing else
        known = None
    return replace(known or plain, exit_code=code, seen=plain.cause)
