"""Moves that change where files are kept and how they are checked."""

import os
from collections.abc import Iterator

from exitcost.analysis.summary import Summary
from exitcost.core import settings as keys
from exitcost.core.settings import Storage, Value
from exitcost.manifests.additions import SPARE_TMPFS, memory_for_copies
from exitcost.manifests.risks import ALLOWED_IS_UNPROTECTED
from exitcost.model.costs import Part, Parts
from exitcost.support.elf import is_elf
from exitcost.support.files import is_within
from exitcost.support.sizes import GIB, KIB, MIB
from exitcost.tracing.footprint import FileUse, chunks
from exitcost.tuning.move import TRIM_GROUP, WORTH_TRYING, Move, Subject

_MANY_CALLS = 500
_MOST_COPIES, _MOST_MEMORY = 64, GIB
_TEMPORARY_VARIABLES = ("TMPDIR", "SQLITE_TMPDIR", "TMP", "TEMP")
_PUBLIC_KEY = "the key in the manifest is public until you provision your own"


def trim_moves(subject: Subject) -> Iterator[Move]:
    """Yield the move that is tried first, as it makes every later enclave quicker to sign."""
    if folders := subject.large_folders:
        more = f" and {len(folders) - 2} more" if len(folders) > 2 else ""
        yield Move(
            TRIM_GROUP,
            {keys.TRIM_TRUSTED: True},
            f"every process parses an entry for each file in {', '.join(folders[:2])}{more}",
            caveat="a code path that this run did not take may need more files",
            at_start=True,
            saves={Part.MANIFEST: 0.9, Part.STARTUP: 0.2},
        )


def _passing_files(subject: Subject) -> dict[str, dict[str, FileUse]]:
    """Return, for each folder, the files that the program made and removed again."""
    footprint, folders = subject.footprint, dict[str, dict[str, FileUse]]()
    lasting = {*subject.left_behind, *footprint.changed, *footprint.removed}
    gone = footprint.written - lasting
    for folder in sorted(footprint.temporary_folders | set(map(os.path.dirname, gone))):
        if not any(is_within(folder, held) for held in (*subject.tmpfs, *folders)):
            folders[folder] = {
                path: use
                for path, use in footprint.timed.files.items()
                if use.writes and path not in lasting and is_within(path, os.path.realpath(folder))
            }
    return folders


def _redirected(folder: str, subject: Subject) -> dict[str, Value]:
    """Point at a spare tmpfs the variables that send temporary files to this folder."""
    values = {"TMPDIR": "/tmp", **subject.variables}
    return {
        keys.ENV + name: SPARE_TMPFS
        for name in _TEMPORARY_VARIABLES
        if isinstance(value := values.get(name), str)
        and os.path.normpath(subject.directory / value) == folder
    }


def _tmpfs_move(row: Summary, subject: Subject) -> Iterator[Move]:
    """A folder that holds anything lasting is never covered, so no result can be lost."""
    footprint = subject.footprint
    lasting = {*footprint.read, *footprint.programs, *footprint.inspected, str(subject.directory)}
    lasting |= {*subject.left_behind, *footprint.changed, *footprint.removed}
    settings, mounts, uses = dict[str, Value](), list[str](), list[FileUse]()
    for folder, files in _passing_files(subject).items():
        if not any(is_within(path, folder) for path in lasting):
            mounts.append(subject.short(folder))
        elif variables := _redirected(folder, subject):
            settings |= variables
            mounts.append(SPARE_TMPFS)
            # A file under a name of its own, such as a journal, stays where it is.
            files = {path: use for path, use in files.items() if path not in footprint.written}
        else:
            continue
        uses += files.values()
    calls, written = sum(u.reads + u.writes for u in uses), [u.written_bytes for u in uses]
    # Gramine's tmpfs doubles a file's memory as it grows, and meanwhile holds the old too.
    if calls >= _MANY_CALLS and (memory := 2 * sum(written) + max(written)) <= 4 * _MOST_MEMORY:
        settings[keys.TMPFS] = [*row.settings.entries(keys.TMPFS), *dict.fromkeys(mounts)]
        yield Move(
            "tmpfs",
            settings | subject.room_for(memory, row.settings),
            f"{calls:,} reads and writes go to files that do not outlast the run",
            caveat="they then take enclave memory, and no other process sees them",
            saves={Part.FILES: 0.5, Part.TRANSITIONS: 0.5},
        )


def _is_read_again(path: str, use: FileUse) -> bool:
    size = os.path.getsize(path) * max(1, use.lookups)
    return use.read_bytes + use.mapped_bytes >= 2 * size or use.chunks > 5 * chunks(size)


def _in_memory_move(row: Summary, subject: Subject) -> Iterator[Move]:
    footprint, protection = subject.footprint, subject.protection
    inputs = {path: os.path.realpath(path) for path in footprint.read if ":" not in path}
    checked = protection.trusted | protection.encrypted
    reads = {
        path: use.chunks
        for path, real in sorted(inputs.items())
        if real in checked
        and (use := footprint.timed.files.get(real))
        and os.path.isfile(real)
        and not is_elf(real)
        and _is_read_again(real, use)
    }
    most = sorted(reads, key=lambda path: -reads[path])[:_MOST_COPIES]
    paths = [path for path in most if reads[path] >= reads[most[0]] / 100]
    if sum(reads.values()) >= _MANY_CALLS and (memory := memory_for_copies(paths)) <= _MOST_MEMORY:
        names: Value = [subject.short(path) for path in paths]
        yield Move(
            "inputs",
            {keys.IN_MEMORY: names} | subject.room_for(memory, row.settings),
            f"Gramine fetches and checks {subject.short(paths[0])} again on every read",
            caveat="preloads a small library, which gives each process a copy in enclave memory",
            saves={Part.FILES: 0.8, Part.TRANSITIONS: 0.3},
        )


def _storage_moves(row: Summary, share: Parts, subject: Subject) -> Iterator[Move]:
    storage, data = row.settings.storage, row.facts.hashed_data_bytes + row.facts.encrypted_bytes
    if storage in (None, Storage.ALLOWED) or data <= MIB or share[Part.FILES] < WORTH_TRYING:
        return
    large = [
        subject.short(path)
        for path in sorted(subject.footprint.read)
        if os.path.realpath(path) in subject.protection.data
        and is_within(path, subject.directory)
        and os.path.getsize(path) > MIB
    ]
    if large and not row.settings.encrypts:
        yield Move(
            "inputs",
            {keys.ENCRYPT: list(large)},
            f"{large[0]} is hashed twice on first sight and again on every read",
            None if subject.secret_key else _PUBLIC_KEY,
            "the host can swap it for any file that had its name and key",
            saves={Part.FILES: 0.4},
        )
    reason = f"{storage} data costs {data // MIB} MB of cryptography"
    yield Move(
        "storage",
        {keys.STORAGE: "allowed"},
        reason,
        ALLOWED_IS_UNPROTECTED,
        saves={Part.FILES: 0.9},
    )


def file_moves(row: Summary, share: Parts, subject: Subject) -> Iterator[Move]:
    """Yield the moves for files. `share` gives each part's share of the run's time."""
    settings, facts = row.settings, row.facts
    small = facts.io_calls >= _MANY_CALLS and facts.io_bytes / facts.io_calls < 64 * KIB
    if small and subject.can_preload and not facts.server and keys.STDIO_BUFFER not in settings:
        yield Move(
            "stdio",
            {keys.STDIO_BUFFER: "256K"},
            f"{facts.io_calls:,} small reads and writes each leave the enclave",
            caveat="preloads a small library, and output appears later",
            saves={Part.TRANSITIONS: 0.7, Part.FILES: 0.3, Part.LIBRARY_OS: 0.3},
        )
    if subject.can_preload and keys.IN_MEMORY not in settings:
        yield from _in_memory_move(row, subject)
    yield from _tmpfs_move(row, subject)
    yield from _storage_moves(row, share, subject)
