"""What one native run needed and did."""

from collections import Counter

from pydantic import BaseModel, Field

CHUNK = 16384
"""Gramine reads and hashes trusted files, and encrypts pipes, in pieces of this size."""


def chunks(length: int, offset: int = 0) -> int:
    """How many pieces a range of bytes touches."""
    return -(-(offset % CHUNK + length) // CHUNK) if length > 0 else 0


class FileUse(BaseModel, extra="forbid"):
    """The traffic to one regular file."""

    lookups: int = 0
    """The processes that came across it, if only in a listing."""
    reads: int = 0
    read_bytes: int = 0
    writes: int = 0
    written_bytes: int = 0
    maps: int = 0
    mapped_bytes: int = 0
    chunks: int = 0
    """Touched by each read and mapping, summed."""


class Activity(BaseModel):
    """The work of a run, or of a server's load phase."""

    calls: Counter[str] = Field(default_factory=Counter)
    events: Counter[str] = Field(default_factory=Counter)
    """Calls by what they mean for Gramine: `pipe_write`, `thread`, `raw_syscall` and so on."""
    files: dict[str, FileUse] = {}
    """By real path."""


class Footprint(BaseModel):
    """Paths are absolute and as the program named them, since Gramine does not see symlinks."""

    traced: bool = True
    programs: set[str] = set()
    read: set[str] = set()
    inspected: set[str] = set()
    listed: set[str] = set()
    written: set[str] = set()
    changed: set[str] = set()
    """Those of `written` that the program found in place."""
    removed: set[str] = set()
    """Files that the program found in place and deleted or renamed."""
    folders_made: set[str] = set()
    temporary_folders: set[str] = set()
    """Where it made files under random names."""
    raw_syscalls_from: set[str] = set()
    threads: int = 1
    """The most at once in one process."""
    memory: int = 0
    """The most that one process had mapped."""
    reserved: int = 0
    """The part of `memory` that was only set aside."""
    held: int = 0
    """The most that one process had mapped for use, with what it filled of malloc's arenas."""
    set_aside: int = 0
    """The most that one process had only set aside, malloc's arenas apart."""
    largest: int = 0
    """The largest single mapping that was not only set aside."""
    largest_reserved: int = 0
    """The largest that was, malloc's arenas apart."""
    fixed_end: int = 0
    """The highest address of a program that is not position-independent."""
    arenas: int = 0
    """The most that glibc's malloc made for the threads of one process."""
    descriptors: int = 0
    """One more than the highest file descriptor."""
    whole: Activity = Field(default_factory=Activity)
    load: Activity | None = None
    requests: int | None = None
    load_s: float | None = None

    @property
    def forks(self) -> int:
        """In the whole run."""
        return self.whole.events["fork"]

    @property
    def timed(self) -> Activity:
        """The activity that falls within the timed part of a run."""
        return self.load or self.whole
