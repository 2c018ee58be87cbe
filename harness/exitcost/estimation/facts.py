"""Gathers the figures from a trace that results keep for the breakdown and the advice."""

import hashlib
import os
import time
from functools import cache

from exitcost.core.counts import Facts
from exitcost.core.settings import ENV, PYTHON_BYTECODE, TUNING_VARIABLES, Settings
from exitcost.manifests.files import python_sources
from exitcost.manifests.sizing import arena_limit, safe_size
from exitcost.manifests.source import Protection
from exitcost.support.sizes import KIB, MIB
from exitcost.tracing.footprint import CHUNK, FileUse, Footprint, chunks
from exitcost.tracing.memory import ARENA
from exitcost.workloads.staging import StagedWorkload

_REFERENCE_NS_PER_BYTE = 2.1


@cache
def host_slowness() -> float:
    """Return the time of scalar code here, relative to the machine that the model was fitted on.

    MD5 stands in for Gramine's SHA-256, since neither uses the CPU's hashing instructions.
    """
    block, best = bytes(MIB), float("inf")
    for _ in range(7):
        began = time.perf_counter_ns()
        hashlib.md5(block, usedforsecurity=False).digest()
        best = min(best, time.perf_counter_ns() - began)
    return round(best / MIB / _REFERENCE_NS_PER_BYTE, 2)


def _size(path: str, use: FileUse) -> int:
    return os.path.getsize(path) if os.path.isfile(path) else use.read_bytes


def file_uses(footprint: Footprint, settings: Settings) -> dict[str, FileUse]:
    """Return the timed traffic to each file as it would be under Gramine with these settings."""
    uses = dict(footprint.timed.files)
    uses.pop("/etc/ld.so.cache", None)
    for source in () if footprint.load else python_sources(footprint):
        size = _size(source, FileUse())
        uses[os.path.realpath(source)] = FileUse(
            lookups=1, reads=2, read_bytes=size, chunks=chunks(size)
        )
    buffer = settings.stdio_buffer
    for path, use in uses.items() if buffer else ():
        fewer = {  # stdio moves whole pages, which tells it from other callers
            count: size // buffer + 1
            for count, size in (("reads", use.read_bytes), ("writes", use.written_bytes))
            if 3 * KIB < size / max(1, getattr(use, count)) < buffer
        }
        if "reads" in fewer:
            fewer["chunks"] = chunks(use.read_bytes) + chunks(use.mapped_bytes)
        uses[path] = use.model_copy(update=fewer)
    return uses


def trusted_chunks(path: str, use: FileUse) -> tuple[int, int]:
    """Return the chunks of a trusted file that are read, and the bytes that are hashed.

    Each process hashes the whole file twice on first sight, and then every chunk that it touches.
    """
    size = _size(path, use)
    return (
        chunks(size) * use.lookups + use.chunks,
        2 * size * use.lookups + use.chunks * min(size, CHUNK),
    )


def _hashed_in_threads(path: str, use: FileUse) -> int:
    if not use.chunks_in_threads:
        return 0
    return min(use.chunks_in_threads, use.chunks) * min(_size(path, use), CHUNK)


def _arenas_kept(footprint: Footprint, settings: Settings) -> int:
    """Count the threads that get a malloc arena of their own under MALLOC_ARENA_MAX."""
    name = "MALLOC_ARENA_MAX"
    limit = str(settings.get(ENV + name, arena_limit(footprint).get(name)))
    if not limit.isdecimal() or int(limit) == 0:  # glibc ignores such a value
        return footprint.arenas
    return min(footprint.arenas, int(limit) - 1)


def arenas_spared(footprint: Footprint, settings: Settings) -> int:
    """Count the arenas that the native run mapped, and that the manifest's limit rules out."""
    return 0 if footprint.load else footprint.arenas - _arenas_kept(footprint, settings)


def _peak_bytes(footprint: Footprint, settings: Settings) -> int:
    """Return the sum of each process's peak of mapped memory, as it would be in the enclave."""
    events = footprint.timed.events
    peak = events["peak_bytes"]
    if arenas_spared(footprint, settings):
        # The threads share fewer arenas, and malloc maps twice the size to align the last of them.
        kept = _arenas_kept(footprint, settings)
        arenas = (kept + 1) * ARENA if kept else 0
        largest = footprint.held + footprint.set_aside + arenas
        peak = min(peak, largest + max(0, peak - footprint.memory))
    return min(peak, settings.enclave_size * (1 + events["fork"]))


def _mapped_bytes(footprint: Footprint, settings: Settings) -> int:
    """Return all that is mapped in the enclave. Fewer arenas still hold all the data."""
    mapped = footprint.timed.events["mapped_bytes"]
    if spared := arenas_spared(footprint, settings):
        return max(mapped - 2 * ARENA * spared, _peak_bytes(footprint, settings))
    return mapped


def gather_startup_facts(
    staged: StagedWorkload, footprint: Footprint, protection: Protection, settings: Settings
) -> Facts:
    """Gather the facts of a server's start-up, which costs what a command with its calls would."""
    facts = gather_facts(staged, footprint.until_ready(), protection, settings)
    return facts.model_copy(update={"server": False})


def gather_facts(
    staged: StagedWorkload, footprint: Footprint, protection: Protection, settings: Settings
) -> Facts:
    """Gather the facts of the timed part, which for a server is its load phase."""
    uses, events = file_uses(footprint, settings), footprint.timed.events
    hashed = {
        path: trusted_chunks(path, uses[path])[1] for path in uses.keys() & protection.trusted
    }
    moved = {path: use.read_bytes + use.written_bytes for path, use in uses.items()}
    libraries = {os.path.basename(path).partition(".so")[0] for path in footprint.read}
    compiles = not (footprint.load or settings.get(PYTHON_BYTECODE))
    sources = python_sources(footprint) if compiles else ()
    fork_bytes, hashed_bytes = events["fork_bytes"], sum(hashed.values())
    if not settings.edmm:
        fork_bytes += events["fork_reserved_bytes"]
    if settings:
        fork_bytes += events["fork"] * settings.stack_size
    if hashed:
        hashed_bytes += events["fork_file_bytes"]
    return Facts(
        server=staged.workload.server is not None,
        traced=footprint.traced,
        threads=footprint.threads,
        threads_started=events["thread"],
        processes=footprint.processes if footprint.traced else 0,
        forks=events["fork"],
        fork_bytes=fork_bytes,
        mapped_bytes=_mapped_bytes(footprint, settings),
        peak_bytes=_peak_bytes(footprint, settings),
        opens_again=events["open_again"],
        pipes=sum(footprint.timed.calls[name] for name in ("pipe", "pipe2", "socketpair")),
        pipe_bytes=events["pipe_bytes"],
        compiled_bytes=sum(_size(path, FileUse()) for path in sources),
        memory=footprint.memory,
        reserved=footprint.reserved,
        safe_size=safe_size(footprint),
        syscalls=footprint.timed.calls.total(),
        raw_syscalls=events["raw_syscall"],
        raw_syscalls_from=sorted(footprint.raw_syscalls_from),
        io_calls=sum(use.reads + use.writes for use in uses.values())
        + events["stream_read"]
        + events["stream_write"],
        io_bytes=sum(moved.values()) + events["stream_bytes"],
        hashed_bytes=hashed_bytes,
        hashed_in_threads=sum(_hashed_in_threads(path, uses[path]) for path in hashed),
        trusted_reads=sum(uses[path].reads for path in hashed),
        hashed_data_bytes=sum(hashed[path] for path in hashed.keys() & protection.data),
        encrypted_bytes=sum(moved[path] for path in moved.keys() & protection.encrypted),
        reads_cpu_count=bool(
            footprint.whole.events["cpu_count"] or footprint.whole.calls["sched_getaffinity"]
        ),
        libraries=sorted(libraries & {"libgomp", "libcrypto", "libopenblas"}),
        tuning_variables={
            name: str(value)
            for name in TUNING_VARIABLES
            if (value := settings.get(ENV + name, staged.env.get(name))) is not None
        },
        host_slowness=host_slowness(),
        refitted=True,
        hashing_refitted=True,
    )
