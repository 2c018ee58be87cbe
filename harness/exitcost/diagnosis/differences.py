"""Pairing Gramine's suspicious calls with the native ones, and putting a difference into words."""

import errno
import os
import re
import stat
import struct
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from exitcost.diagnosis.suspects import SELECTORS, Oddity, Suspect
from exitcost.tracing.strace import Call, descriptor_target, path_arguments

_CONSTANT = re.compile(r"\b[A-Z][A-Z0-9_]+\b")
_NUMBER = re.compile(r"\b(?:0x[0-9a-f]+|[1-9]\d*|0)\b")
_FAMILY = re.compile(r"^(?:AF|PF|SOCK)_")
_TEXT = re.compile(r'"(?:[^"\\]|\\.)*"|<(?:[^>\\]|\\.)*>')
_OWN_PROCESS = re.compile(r"^/proc/\d+(?=/)")
_SOCKET_PATH = re.compile(r'sun_path=("(?:[^"\\]|\\.)*")')
_STAT_BUFFER = {"stat": 2, "lstat": 2, "fstat": 2, "newfstatat": 3}
_NO_SOCKET_FILE = (
    "a Unix socket has no file under Gramine; have the program leave that path alone, "
    "or listen on a TCP port of 127.0.0.1"
)
_STALE_SIZE = (
    "each of Gramine's processes remembers a file's size, and misses what another one writes; "
    "write the file beforehand, or have the child open it itself, as with `tee FILE` for `> FILE`"
)
# The first pattern that matches the call and its error, as a cause shows them, gives the way round.
_WAYS_ROUND = {
    "AF_NETLINK": "Gramine has no netlink, through which programs list network interfaces; "
    "give the program its address, or turn off the feature that looks for one",
    "AF_UNIX, SOCK_(SEQPACKET|DGRAM)": "Gramine's Unix sockets are streams only; use SOCK_STREAM",
    "SCM_RIGHTS": "Gramine cannot pass a descriptor through a socket; open it before the fork, "
    "or use threads",
    r"^[gs]etsockopt": "Gramine lacks this socket option; turn off the setting that asks for it",
    r'"/proc/(self/)?mount': "Gramine has no list of mounts; if the program only reads it, "
    "mount a file of your own at that path with fs.mounts",
    r'"/(proc|sys)/': "Gramine has only a part of /proc and /sys; "
    "turn off the feature that reads it, or give the program the value as an option",
    '"/dev/fd/': "Gramine has no /dev/fd, which the shell's <(...) and >(...) need; "
    "use a plain pipe or a temporary file",
    r"^rename.* fails with ENOSYS": "Gramine renames only files; make the folder under its final "
    "name, or move the files in it one by one",
    r'^open.*"\) fails with EACCES': "list the file in sgx.trusted_files or sgx.allowed_files",
    r'"\) fails with ENOENT': "Gramine does not see this file; check fs.mounts",
}


@dataclass(frozen=True)
class DifferingCall:
    """A call that worked natively, but had a suspicious result under Gramine."""

    suspect: Suspect
    native: Call
    when: str
    """Chooses the call among those of its name in a thread, in strace's notation."""
    only_paths: Sequence[str]
    """If there are any, strace counts only the calls on these paths."""

    def injection(self) -> list[str]:
        """Return the options with which strace gives a native run a result like Gramine's."""
        name = self.native.name
        if self.suspect.oddity == Oddity.ERROR:
            effect = f"error={-self.suspect.result}"
        elif self.suspect.oddity == Oddity.CONTENT:
            effect = "retval=0"
        else:  # the start of a struct stat, up to a size of 0
            mode = stat.S_IFREG | 0o600
            empty = struct.pack("<3Q4I2Q", 1, 1, 1, mode, os.getuid(), os.getgid(), 0, 0, 0)
            effect = f"poke_exit=@arg{_STAT_BUFFER[name]}={empty.hex()}"
        paths = [f"--trace-path={path}" for path in self.only_paths]
        return [f"-einject={name}:{effect}:when={self.when}", *paths]

    def _arguments(self, public_name: Callable[[str], str]) -> list[str]:
        """Return the path and the constants of the call. No other argument is safe to share."""
        if path := self.suspect.request.path:
            name = os.fsencode(public_name(path)).decode(errors="replace")
            return [f'"{name}"']
        if selectors := _selectors(self.native):
            return ["|".join(_CONSTANT.findall(s) or _NUMBER.findall(s)) for s in selectors]
        return sorted(set(re.findall(r"\bSCM_[A-Z]+", _TEXT.sub("", self.native.arguments))))

    def cause(self, public_name: Callable[[str], str]) -> str:
        """Name the call, what Gramine made of it, and the way round if we know one."""
        call = f"{self.native.name}({', '.join(self._arguments(public_name))})"
        if self.suspect.oddity == Oddity.STALE_SIZE:
            return f"{call} gives a stale size: {_STALE_SIZE}"
        if self.suspect.oddity == Oddity.CONTENT:
            what = f"{call} lacks something that the program needs"
        else:
            error = errno.errorcode[-self.suspect.result]
            what = f"{call} fails with {error}, though it works natively"
        if self.suspect.on_socket:
            return f"{what}: {_NO_SOCKET_FILE}"
        known = (text for pattern, text in _WAYS_ROUND.items() if re.search(pattern, what))
        return f"{what}: {next(known, 'turn off the feature that makes this call')}"


def _selectors(call: Call) -> list[str]:
    words = _TEXT.sub("", call.arguments).split(", ")
    return [words[n] for n in SELECTORS.get(call.name, ()) if n < len(words)]


def _meanings(argument: str) -> set[str | int]:
    """Return an argument's names and numbers. Gramine prints either, and strace prints both."""
    names = {_FAMILY.sub("", name) for name in _CONSTANT.findall(argument)} - {"OP"}
    return {*names, *(int(number, 0) for number in _NUMBER.findall(argument))}


def _path_of(call: Call) -> str:
    """Return the path that a native call names, or else that of its descriptor."""
    start = re.match(r'(?:[^",{\[]*(?:<(?:[^>\\]|\\.)*>)?, )?"(?:[^"\\]|\\.)+"', call.arguments)
    if start:
        return path_arguments(start[0])[0][1]
    target = descriptor_target(call.arguments) if re.match(r"\d+<", call.arguments) else ""
    return _OWN_PROCESS.sub("/proc/self", target) if target.startswith("/") else ""


def native_names(suspect: Suspect) -> list[str]:
    """Return the calls with which the host's libc may make the request that Gramine's libc made."""
    name = suspect.request.name
    return [name, "newfstatat"] if name == "fstat" else [name]


def _absolute(directory: Path, path: str) -> str:
    if not path:
        return ""
    return _OWN_PROCESS.sub("/proc/self", os.path.normpath(directory / path))


class NativeCalls:
    """The calls of a native run, among which we look for those that match Gramine's."""

    def __init__(self, calls: Iterable[Call], directory: Path) -> None:
        self._place = cache(partial(_absolute, directory))
        self._by_name: dict[str, list[tuple[Call, str]]] = {}
        self._sockets: set[str] = set()
        for call in calls:
            self._by_name.setdefault(call.name, []).append((call, _path_of(call)))
            if call.name == "bind" and (bound := _SOCKET_PATH.search(call.arguments)):
                self._sockets.update(self._place(path) for _, path in path_arguments(bound[1]))

    def _matches(self, suspect: Suspect, call: Call, path: str) -> bool:
        request = suspect.request
        if request.selectors:
            pairs = zip(request.selectors, _selectors(call), strict=False)
            return all(_meanings(ours) <= _meanings(native) for ours, native in pairs)
        if suspect.on_socket and self._place(path) in self._sockets:  # its name may be random
            return True
        return self._place(path) == self._place(request.path)

    def difference(self, suspect: Suspect) -> DifferingCall | None:
        """Pair the nth such request under Gramine with the nth native one, if that one worked."""
        calls = [call for name in native_names(suspect) for call in self._by_name.get(name, [])]
        same = [(call, path) for call, path in calls if self._matches(suspect, call, path)]
        if not same or (suspect.earlier >= len(same) and not suspect.always):
            return None
        native, path = same[min(suspect.earlier, len(same) - 1)]
        if native.result is None or native.result < 0:
            return None
        if suspect.oddity == Oddity.CONTENT and native.result == suspect.result:
            return None
        # strace knows a descriptor in /proc/self by the process's id, which we cannot foresee.
        by_process = suspect.oddity == Oddity.CONTENT and path.startswith("/proc/self/")
        only_paths: list[str] = []
        if path and not by_process and self._place(path) == self._place(suspect.request.path):
            calls, only_paths = same, sorted({spelling for _, spelling in same})
        if suspect.oddity == Oddity.STALE_SIZE:
            return DifferingCall(suspect, native, "1+", only_paths)
        in_thread = [
            call for call, _ in calls if (call.tid, call.name) == (native.tid, native.name)
        ]
        last = next(n for n, call in enumerate(in_thread, 1) if call is native)
        if suspect.always and len(calls) == len(same):  # the program may try it several times
            return DifferingCall(suspect, native, f"1..{suspect.earlier + 1}", only_paths)
        return DifferingCall(suspect, native, str(last), only_paths)

    def all_match(self, suspect: Suspect, calls: Sequence[Call]) -> bool:
        """Tell whether there are calls, and each makes the suspect's request."""
        return bool(calls) and all(self._matches(suspect, c, _path_of(c)) for c in calls)


def _new_words(printed: bytes, usual: bytes) -> Counter[bytes]:
    known = {re.sub(rb"\d+", b"", line) for line in usual.splitlines()}
    lines = {re.sub(rb"\d+", b"", line) for line in printed.splitlines()} - known
    return Counter(re.findall(rb"[A-Za-z]+", b" ".join(lines)))


def complain_alike(suspect: Suspect, first: bytes, second: bytes, usual: bytes) -> bool:
    """Tell whether two failed runs printed mostly the same words, beyond the `usual` lines."""
    ours, theirs = _new_words(first, usual), _new_words(second, usual)
    if not ours and not theirs:
        # An empty file only stands in for Gramine's, so an exit code alone proves too little.
        return suspect.oddity != Oddity.CONTENT
    return 3 * (ours & theirs).total() >= 2 * (ours | theirs).total()
