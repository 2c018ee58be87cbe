"""Why a run under Gramine failed, from what it printed."""

import re
from dataclasses import dataclass
from pathlib import Path

from exitcost.support.process import last_line

TOO_SMALL = "enclave too small; raise sgx.enclave_size (--enclave-size)"
_SIGNS = (
    (
        "threads",
        r"no available TCS pages",
        "too few threads; raise sgx.max_threads to the program's threads plus three",
    ),
    (
        "edmm",
        r"EDMM feature was requested",
        "this machine or profile has no EDMM; turn sgx.edmm_enable off",
    ),
    ("emulator", r"exitcost emulator: (.*)", "{}"),
    (
        "libc",
        r"version .(GLIBC_[\d.]+). not found",
        "the program needs {}, newer than Gramine's libc; use an older build of it",
    ),
    (
        "memory",
        r"Out-of-memory in library OS|failed to allocate initial PAL|failed allocating enough mem"
        r"|[Cc]annot allocate|failed to map segment|cannot map zero-fill|[Oo]ut of memory|ENOMEM"
        r"|MemoryError|bad_alloc|[Mm]emory exhausted|[Cc]ould not (?:reserve|allocate)"
        r"|failed to reserve|insufficient memory|[Nn]ot enough memory|unable to allocate",
        TOO_SMALL,
    ),
    (
        "exinfo",
        r"Host injected malicious signal 2|no faulting address reported",
        "the program took a memory fault; if it handles those, set sgx.use_exinfo = true",
    ),
    (
        "hash",
        r"Hash of trusted file '(.*)' does not match",
        "trusted file {} changed after its hash was taken; make the manifest again",
    ),
    (
        "denied",
        r"Disallowing .*?'(.*)'|(\S+: cannot open shared object file)|(.{0,120}Permission denied)",
        "file not allowed ({}); list it in sgx.trusted_files or sgx.allowed_files",
    ),
    (
        "attestation",
        r"Cannot connect to AESM",
        'remote attestation needs the AESM service; set sgx.remote_attestation = "none"',
    ),
    (
        "unsupported",
        r"(.{0,120}Function not implemented)",
        "it needs a system call that Gramine lacks ({})",
    ),
)
_NOISE = re.compile(
    rb"^(?:-{20,}|Gramine (?:is starting|detected|will continue)|  - \w+\.|Emulating a raw"
    rb"|\s*Warning: Ignoring non-zero).*$",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Failure:
    """A `kind` for the code to act on, and a `cause` for people."""

    kind: str
    cause: str


def ending(path: Path, size: int = 65536) -> bytes:
    """The end of a run's output, without Gramine's routine notices."""
    with path.open("rb") as stream:
        stream.seek(max(0, path.stat().st_size - size))
        return _NOISE.sub(b"", stream.read())


def known_failure(output: bytes, native: bytes = b"") -> Failure | None:
    """The first sign of a known failure that the native run does not show too."""
    text, usual = output.decode(errors="replace"), native.decode(errors="replace")
    for kind, sign, cause in _SIGNS:
        if (match := re.search(sign, text)) and not re.search(sign, usual):
            detail = next(filter(None, match.groups()), "")
            return Failure(kind, cause.replace("{}", detail.strip()))
    return None


def exit_failure(code: int, output: bytes) -> Failure:
    """The failure of a run that showed no known sign."""
    if code == 128 + 11:
        return Failure("crash", "the program crashed with SIGSEGV; try a larger sys.stack.size")
    if code == 128 + 9:
        return Failure("killed", "it was killed, perhaps for lack of memory; try a smaller enclave")
    words = last_line(output)
    return Failure("exit", f"exit code {code}" + (f": {words}" if words else ""))
