"""Mending a derived manifest from how it failed, or saying why nothing can."""

import math
import os
import stat
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from exitcost.core import settings as keys
from exitcost.core.failure import Failure, FailureKind
from exitcost.core.settings import NO_SETTINGS, Settings, Value
from exitcost.diagnosis.denials import Denials
from exitcost.diagnosis.signs import SIGNS, KnownFailure
from exitcost.host.machine import memory_bytes
from exitcost.manifests.libraries import LINKER_CACHE
from exitcost.manifests.sizing import DEFAULT_FILE_LIMIT, LARGEST_ENCLAVE, safe_size
from exitcost.support.sizes import MIB, format_size, power_of_two
from exitcost.tracing.footprint import Footprint
from exitcost.tracing.syscalls import can_mock, explain, family_of

HOST_STACK = 8 * MIB
_TRUSTED_FILES = "sgx.trusted_files"
REPAIRABLE = (
    keys.ENCLAVE_SIZE,
    keys.EDMM,
    keys.MAX_THREADS,
    keys.FILE_LIMIT,
    keys.STACK,
    keys.MOCKED_CALLS,
    _TRUSTED_FILES,
    *(key for sign in SIGNS for key in sign.repair),
)
_MOST_GROWTH = 8
"""An enclave grows to this many times its traced size. Beyond it, memory is not the cause."""
_UNCLEAR = {
    FailureKind.DENIED,
    FailureKind.EXIT,
    FailureKind.OUTPUT,
    FailureKind.ANSWERS,
    FailureKind.CRASH,
    FailureKind.KILLED,  # which a program may also choose as its exit code, as .NET does
    FailureKind.HANG,
    FailureKind.UNSUPPORTED,
}
"""It takes another run to find the cause of these failures."""
_RESERVING_OPTIONS = {
    "mariadbd": "--innodb-buffer-pool-size-max, to that of --innodb-buffer-pool-size",
    "java": "-Xmx",
    "node": "--disable-wasm-trap-handler, if it uses WebAssembly or fetch",
    "libcoreclr.so": "the variable DOTNET_GCHeapHardLimit to a heap size (0x10000000 is 256 MB)",
}
"""Maps the name of a program, or of its runtime's library, to what makes it reserve less."""


@dataclass(frozen=True)
class Repairs:
    """The settings, files and folders that a derived manifest turned out to need as well."""

    settings: Settings = NO_SETTINGS
    read: frozenset[str] = frozenset()
    folders: frozenset[str] = frozenset()

    def applied_to(self, footprint: Footprint) -> Footprint:
        """Return the footprint with these files and folders added."""
        more = {
            "read": footprint.read | self.read,
            "temporary_folders": footprint.temporary_folders | self.folders,
        }
        return footprint.model_copy(update=more)

    def notes(self) -> Iterator[str]:
        """Describe the repairs that change what the program does, or where it can run."""
        if names := mocked_calls(self.settings):
            yield f"Gramine lacks {', '.join(names)}, so they report success and do nothing."
        for sign in SIGNS:
            if sign.note and sign.repair and sign.repair.items() <= self.settings.items():
                yield sign.note
        if self.settings.edmm:
            yield "The program reserves far more than it uses, so it gets EDMM, which needs SGX2."


def mocked_calls(settings: Settings) -> list[str]:
    """Return the names of the system calls that these settings mock."""
    entries = settings.entries(keys.MOCKED_CALLS)
    return [str(entry.get("name")) for entry in entries if isinstance(entry, dict)]


def _closed_to_its_owner(path: str, bit: int) -> str | None:
    """Return the file, or the folder of a new one, if its mode lacks this permission bit."""
    place = path if os.path.exists(path) or bit == stat.S_IRUSR else os.path.dirname(path)
    return place if os.path.exists(place) and not os.stat(place).st_mode & bit else None


@dataclass(frozen=True)
class FailedRun:
    """One failed run under `settings`, which include the repairs `made` so far."""

    failure: Failure
    footprint: Footprint
    settings: Settings
    needed_calls: Callable[[], list[str] | None]
    """Finds the missing calls that cause the failure, or None if it cannot tell."""
    denials: Callable[[], Denials]
    """Finds what Gramine refused. Like `needed_calls`, it costs a run."""
    made: Repairs = Repairs()
    pinned: Collection[str] = ()
    """The keys that no repair may change, since the user set them or this Gramine lacks them."""
    in_enclave: bool = True
    has_edmm: bool = True
    public_name: Callable[[str], str] = str
    differing_call: Callable[[], str | None] = lambda: None
    """Names the call whose result under Gramine is proven to cause the failure. It costs runs."""

    def _with(self, changes: Mapping[str, Value]) -> Repairs | None:
        new = {key: value for key, value in changes.items() if self.settings.get(key) != value}
        if not new or any(key in self.pinned for key in new):
            return None
        return replace(self.made, settings=self.made.settings | new)

    def _because(self, kind: FailureKind, cause: str) -> Failure:
        seen = f" ({self.failure.seen})" if self.failure.seen else ""
        if self.failure.kind == FailureKind.KILLED:  # whose words are a guess at another cause
            seen = f" (exit code {self.failure.exit_code})"
        return replace(self.failure, kind=kind, cause=cause + seen)

    def _room_to_reserve(self, length: int) -> Repairs | Failure:
        """Make room for a program that insists on reserving addresses which it does not use."""
        footprint = self.footprint
        whole = safe_size(footprint, most_reserved=footprint.set_aside)
        size = min(max(whole, 2 * self.settings.enclave_size), LARGEST_ENCLAVE)
        sized = {keys.ENCLAVE_SIZE: format_size(size)}
        lazy = self.has_edmm and footprint.whole.events["lazy_bytes"] >= length
        limit = "more than an enclave can give"
        share = length / self.settings.enclave_size
        native_share = footprint.largest_reserved / memory_bytes()
        if share > 1 and math.isclose(share, native_share, rel_tol=0.05):
            limit = f"{share:.2g} times the memory that it sees, so no enclave is large enough"
        elif 2 * length < LARGEST_ENCLAVE:
            if lazy and (repairs := self._with(sized | {keys.EDMM: True})):
                return repairs
            if 2 * size <= memory_bytes() and (repairs := self._with(sized)):
                return repairs
            limit = f"which takes an enclave of {format_size(size)}, best with {keys.EDMM}"
        names = {os.path.basename(os.path.realpath(path)) for path in footprint.programs}
        names.update(map(os.path.basename, footprint.read))
        option = next((text for name, text in _RESERVING_OPTIONS.items() if name in names), None)
        fix = f"set {option}" if option else "look for an option that has it reserve less"
        amount = f"{length / (1 << 30):,.0f} GB"
        cause = f"it reserves {amount} of addresses in one piece, {limit}; {fix}"
        return self._because(FailureKind.MEMORY, cause)

    def _more_memory(self, refused: int) -> Repairs | Failure | None:
        size, footprint = self.settings.enclave_size, self.footprint
        if 2 * refused >= size and 2 * footprint.largest_reserved >= size:
            return self._room_to_reserve(refused)
        if keys.ENCLAVE_SIZE in self.pinned or 4 * size > memory_bytes():
            return None
        if footprint.traced and size >= _MOST_GROWTH * safe_size(footprint):
            cause = f"it lacks memory even in {format_size(size)}, far more than it maps natively"
            return self._because(FailureKind.MEMORY, cause)
        return self._with({keys.ENCLAVE_SIZE: format_size(2 * size)})

    def _more_descriptors(self) -> Repairs | Failure | None:
        limit = int(str(self.settings.get(keys.FILE_LIMIT, DEFAULT_FILE_LIMIT)))
        if not (self.footprint.traced and limit >= 4 * self.footprint.descriptors):
            return self._with({keys.FILE_LIMIT: power_of_two(4 * limit)})
        cause = "Gramine ran out of the host's file descriptors; raise `ulimit -n`"
        return self._because(FailureKind.DESCRIPTORS, cause)

    def _more_stack(self) -> Repairs | None:
        small = self.settings.stack_size < HOST_STACK
        return self._with({keys.STACK: format_size(HOST_STACK)}) if small else None

    def _mock(self, calls: Collection[str]) -> Repairs | None:
        names = {name for call in calls for name in family_of(call)}
        mocks = self.settings.entries(keys.MOCKED_CALLS) + [
            {"name": name, "return": 0} for name in sorted(names - {*mocked_calls(self.settings)})
        ]
        return self._with({keys.MOCKED_CALLS: mocks}) if calls else None

    def _without(self, calls: list[str]) -> Repairs | Failure:
        cause = explain(calls, bool(self.footprint.whole.events["semaphore"]))
        mock = self._mock(calls) if all(map(can_mock, calls)) else None
        return mock or self._because(FailureKind.UNSUPPORTED, cause)

    def _more_files(self, denials: Denials) -> Repairs | Failure | None:
        modes = {path: _closed_to_its_owner(path, stat.S_IRUSR) for path in denials.read}
        modes |= {path: _closed_to_its_owner(path, stat.S_IWUSR) for path in denials.written}
        closed = {path: place for path, place in modes.items() if place}
        listed = self.made.read | self.footprint.read
        read = set(filter(os.path.isfile, denials.read - closed.keys())) - listed
        folders = set(map(os.path.dirname, denials.written - closed.keys())) - self.made.folders
        if read or folders:
            return replace(
                self.made, read=self.made.read | read, folders=self.made.folders | folders
            )
        if not (closed and self.failure.kind == FailureKind.DENIED):
            return None
        place = self.public_name(min(closed.values()))
        cause = f"Gramine goes by the owner's permissions, even for root; chmod u+rw {place}"
        return self._because(FailureKind.DENIED, cause)

    def _linker_cache(self) -> Repairs | None:
        """Let a program find the host's libraries after a script replaced our LD_LIBRARY_PATH."""
        trusted, cache = self.settings.entries(_TRUSTED_FILES), f"file:{LINKER_CACHE}"
        if cache in trusted or LINKER_CACHE not in self.footprint.read:
            return None
        return self._with({_TRUSTED_FILES: [*trusted, cache]})

    def _by_sign(self) -> Repairs | Failure | None:
        match self.failure.kind:
            case FailureKind.MEMORY if self.in_enclave:
                reserves = 2 * self.footprint.largest_reserved >= self.settings.enclave_size
                return self._more_memory(self.denials().mapping if reserves else 0)
            case FailureKind.THREADS:
                return self._with({keys.MAX_THREADS: min(2 * self.settings.max_threads, 4096)})
            case FailureKind.DESCRIPTORS:
                return self._more_descriptors()
            case FailureKind.STACK:
                return self._more_stack()
        if isinstance(self.failure, KnownFailure) and self.failure.kind == self.failure.sign.kind:
            return self._with(self.failure.sign.repair)
        return None

    def _by_inquiry(self) -> Repairs | Failure | None:
        """Find the cause with further runs. Each repair follows from something Gramine refused."""
        if needed := self.needed_calls():
            return self._without(needed)
        denials = self.denials()
        step = self._more_files(denials)
        if not step and denials.linker_cache and self.failure.kind == FailureKind.DENIED:
            step = self._linker_cache()
        if not step and needed is None:
            step = self._mock(list(filter(can_mock, denials.calls)))
        if not step and denials.descriptors:
            step = self._more_descriptors()
        if not step and denials.mapping and self.in_enclave:
            step = self._more_memory(denials.mapping)
        if not step and denials.fault:
            step = self._more_stack()
        # The sign of a denied file already says more than the call would.
        if (
            not step
            and self.failure.kind != FailureKind.DENIED
            and (cause := self.differing_call())
        ):
            step = self._because(FailureKind.UNSUPPORTED, cause)
        return step or self._unexplained(calls_ruled_out=needed is not None)

    def _unexplained(self, calls_ruled_out: bool) -> Failure:
        failure, events = self.failure, self.footprint.whole.events
        if calls_ruled_out and failure.kind == FailureKind.UNSUPPORTED:
            failure = replace(failure, kind=FailureKind.EXIT, cause=failure.seen or failure.cause)
        hints = []
        if events["shared_mapping"] and events["fork"]:
            hints.append("its processes share a mapping, of which Gramine gives each its own copy")
        if events["shared_file"]:
            hints.append("it uses /dev/shm, which Gramine does not have")
        hint = f"; perhaps because {', or '.join(hints)}" if hints else ""
        return replace(failure, cause=failure.cause + hint)

    def next_step(self) -> Repairs | Failure:
        """Return the repairs to try, or else the failure with the best cause that we can find."""
        step = self._by_inquiry() if self.failure.kind in _UNCLEAR else self._by_sign()
        return step or self.failure
