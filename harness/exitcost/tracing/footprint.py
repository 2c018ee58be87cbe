"""A footprint records what one native run needed and did."""

import os
from collections import Counter

from pydantic import BaseModel, Field

CHUNK = 16384
"""Gramine reads and hashes trusted files, and encrypts pipes, in pieces of this size."""


def chunks(length: int, offset: int = 0) -> int:
    """Return how many chunks a range of bytes touches."""
    return -(-(offset % CHUNK + length) // CHUNK) if length > 0 else 0


class FileUse(BaseModel, extra="forbid"):
    """Counts the traffic to one regular file."""

    lookups: int = 0
    """This many processes came across the file, if only in a listing."""
    reads: int = 0
    read_bytes: int = 0
    writes: int = 0
    written_bytes: int = 0
    maps: int = 0
    mapped_bytes: int = 0
    chunks: int = 0
    """This is the sum of the chunks that each read and each mapping touched."""
    chunks_in_threads: int = 0
    """Threads other than a process's first read this many of `chunks`."""


class Activity(BaseModel):
    """Counts the work of a run, or of one phase of a server's life."""

    calls: Counter[str] = Field(default_factory=Counter)
    events: Counter[str] = Field(default_factory=Counter)
    """Counts calls by what they mean for Gramine, such as `pipe_write` or `thread`."""
    files: dict[str, FileUse] = {}
    """The keys are real paths."""


class Headroom(BaseModel):
    """Says how much room an enclave gets beyond the trace. Only a production enclave has any."""

    memory: int = 0
    """These bytes are added to what the trace needed."""
    largest: int = 0
    """A single mapping of this size must fit."""
    threads: int = 0
    """One process may have this many threads at once."""


class Footprint(BaseModel):
    """Paths are absolute and as the program named them, since Gramine does not see symlinks."""

    traced: bool = True
    programs: set[str] = set()
    read: set[str] = set()
    inspected: set[str] = set()
    listed: set[str] = set()
    written: set[str] = set()
    changed: set[str] = set()
    """These files of `written` existed before the run."""
    removed: set[str] = set()
    """These files existed before the run, and the program deleted or renamed them."""
    folders_made: set[str] = set()
    temporary_folders: set[str] = set()
    """The program made files with random names in these folders."""
    opened_by: dict[str, set[str]] = {}
    """Maps each file of `read` to the names of the programs that opened it."""
    python_code: set[str] = set()
    """Python imported these files, or ran them as its script."""
    raw_syscalls_from: set[str] = set()
    threads: int = 1
    """One process had at most this many threads at once."""
    processes: int = 1
    """At most this many processes were alive at once."""
    memory: int = 0
    """One process had at most this many bytes mapped."""
    reserved: int = 0
    """This part of `memory` was only reserved, and not for use."""
    held: int = 0
    """One process had at most this much mapped for use, with the used part of malloc's arenas."""
    set_aside: int = 0
    """One process had at most this much reserved, apart from malloc's arenas."""
    largest: int = 0
    """This is the size of the largest single mapping that was for use."""
    largest_reserved: int = 0
    """This is the size of the largest single reservation, apart from malloc's arenas."""
    fixed_end: int = 0
    """A program that is not position-independent ends at this address."""
    arenas: int = 0
    """glibc's malloc made at most this many arenas for the threads of one process."""
    descriptors: int = 0
    """This is one more than the highest file descriptor."""
    whole: Activity = Field(default_factory=Activity)
    start: Activity | None = None
    """A server did this until it was ready."""
    load: Activity | None = None
    requests: int | None = None
    load_s: float | None = None
    headroom: Headroom = Field(default_factory=Headroom)

    @property
    def used(self) -> int:
        """One process had at most this many bytes in use, rather than only reserved."""
        return max(self.held, self.memory - self.reserved)

    @property
    def forks(self) -> int:
        """The whole run made this many new processes."""
        return self.whole.events["fork"]

    @property
    def timed(self) -> Activity:
        """This activity falls within the timed part of a run."""
        return self.load or self.whole

    def until_ready(self) -> "Footprint":
        """Return a server's footprint as if it had ended when it became ready."""
        assert self.start
        used = {path for path, use in self.start.files.items() if use.reads or use.maps}
        read = {path for path in self.read if os.path.realpath(path) in used}
        return self.model_copy(update={"whole": self.start, "load": None, "read": read})
