"""Moves that tell a language's runtime or a library that it is in an enclave."""

import os
from collections.abc import Iterator, Mapping

from exitcost.analysis.summary import Summary
from exitcost.core import settings as keys
from exitcost.core.settings import Value
from exitcost.manifests.bytecode import interpreter, modules
from exitcost.manifests.sizing import safe_size
from exitcost.model.costs import Part
from exitcost.support.elf import first_bytes
from exitcost.support.sizes import GIB, KIB, MIB, format_size, power_of_two
from exitcost.tuning.move import SIZE_GROUP, SIZED_HERE, Move, Subject, saved_by_shrinking

_THESE_CORES = "measured on this machine's cores"
_FEWER_WAKE_UPS = {Part.TRANSITIONS: 0.5, Part.LIBRARY_OS: 0.2, Part.PROGRAM: 0.3}
_GO_NOTE = b"\x04\0\0\0Go\0\0"  # the type and owner of the ELF note with a Go build's id
_JAVA = "-XX:+UseSerialGC -XX:-UsePerfData -XX:CompressedClassSpaceSize=128m"
_V8_POOL = "--v8-pool-size=1"
_MOST_CODE_RANGE = GIB  # a larger reservation is WebAssembly's, which needs the compiler


def _variables(values: Mapping[str, object]) -> dict[str, Value]:
    return {keys.ENV + name: str(value) for name, value in values.items()}


def _loads(subject: Subject, *starts: str) -> bool:
    footprint = subject.footprint
    return any(os.path.basename(p).startswith(starts) for p in footprint.read | footprint.programs)


def _python(row: Summary, subject: Subject) -> Iterator[Move]:
    sources = filter(os.path.isfile, modules(subject.footprint))
    size = sum(map(os.path.getsize, sources))
    if interpreter(subject.footprint) and size > 100 * KIB:
        yield Move(
            "bytecode",
            {keys.PYTHON_BYTECODE: True},
            f"Gramine gives files no times, so Python compiles {size // KIB:,} KB on every start",
            caveat="a module that is edited or was not traced is compiled as before",
            at_start=True,
            saves={Part.PROGRAM: 0.8, Part.LIBRARY_OS: 0.2},
        )


def _malloc(row: Summary, subject: Subject) -> Iterator[Move]:
    again = row.facts.mapped_bytes - row.facts.peak_bytes
    if again >= max(256 * MIB, row.facts.memory) and not _loads(subject, "libjvm", "libjemalloc"):
        yield Move(
            "malloc",
            _variables({"MALLOC_MMAP_MAX_": 0, "MALLOC_TRIM_THRESHOLD_": 64 * GIB})
            | subject.room_for(subject.footprint.largest, row.settings),
            f"{again // MIB:,} MB is given back and mapped again, and Gramine clears all of it",
            caveat="malloc then never gives memory back",
            saves={Part.LIBRARY_OS: 0.5, Part.PAGING: 0.5},
        )


def _sqlite(row: Summary, subject: Subject) -> Iterator[Move]:
    if not _loads(subject, "libsqlite3."):
        return
    files = subject.footprint.timed.files
    sizes = {
        path: subject.left_behind.get(path) or os.path.getsize(path)
        for path, use in files.items()
        if use.reads >= 1000 and (path in subject.left_behind or os.path.isfile(path))
    }
    again = [path for path, size in sizes.items() if files[path].read_bytes > 2 * size > 4 * MIB]
    if again and subject.can_preload and keys.SQLITE_CACHE not in row.settings:
        largest = max(again, key=sizes.__getitem__)
        cache = min(power_of_two(1.2 * sizes[largest]), GIB)
        yield Move(
            "sqlite",
            {keys.SQLITE_CACHE: format_size(cache)}
            | subject.room_for(2 * min(cache, sizes[largest]), row.settings),
            f"SQLite's cache is too small for {subject.short(largest)}, so it reads pages "
            f"{files[largest].reads:,} times",
            caveat="preloads a small library, and each connection may take that much memory; a "
            "larger cache speeds up the native program too",
            saves={Part.TRANSITIONS: 0.8, Part.FILES: 0.8, Part.LIBRARY_OS: 0.5},
        )


def _java(row: Summary, subject: Subject) -> Iterator[Move]:
    if not _loads(subject, "libjvm"):
        return
    reason = "the collector's threads wake each other through exits, and reserved memory is cleared"
    serial = "one thread then collects, which pauses a large heap for longer"
    yield Move(
        "java",
        {keys.JAVA_OPTIONS: _JAVA},
        reason,
        caveat=serial,
        at_start=True,
        saves=_FEWER_WAKE_UPS,
    )
    if not row.facts.server:
        yield Move(
            "java",
            {keys.JAVA_OPTIONS: f"{_JAVA} -XX:TieredStopAtLevel=1"},
            f"{reason}; the run ends before the second compiler pays",
            caveat=f"{serial}; hot code is slower in a longer run",
            saves=_FEWER_WAKE_UPS,
        )


def _runs_node(subject: Subject) -> bool:
    names = set(map(os.path.basename, subject.footprint.programs))
    return _loads(subject, "libnode") or bool(names & {"node", "nodejs"})


def runtime_size_moves(row: Summary, subject: Subject) -> Iterator[Move]:
    """Yield a smaller enclave for a runtime that can be told to reserve less."""
    code_range = subject.footprint.largest_reserved
    theirs = row.facts.server or "NODE_OPTIONS" in subject.variables
    if theirs or not _runs_node(subject) or code_range > _MOST_CODE_RANGE:
        return
    if (size := safe_size(subject.footprint, code_range, one_arena=True)) < subject.fitted:
        yield Move(
            SIZE_GROUP,
            _variables({"NODE_OPTIONS": f"--jitless {_V8_POOL}", "MALLOC_ARENA_MAX": 1})
            | {keys.ENCLAVE_SIZE: format_size(size)},
            f"V8 reserves {code_range // MIB} MB for compiled code, and Gramine clears all of it",
            caveat="JavaScript is then only interpreted, so hot code is many times slower, and "
            f"WebAssembly and fetch() are gone, of which Node may warn; {SIZED_HERE}",
            saves=saved_by_shrinking(size, row.settings),
        )


def _node(row: Summary, subject: Subject) -> Iterator[Move]:
    if not _runs_node(subject):
        return
    yield Move(
        "node",
        _variables({"NODE_OPTIONS": _V8_POOL, "UV_THREADPOOL_SIZE": 1}),
        "V8's and libuv's threads wake each other through exits",
        caveat="file and crypto calls then run one at a time",
        saves=_FEWER_WAKE_UPS,
    )


def _go(row: Summary, subject: Subject) -> Iterator[Move]:
    if not any(_GO_NOTE in first_bytes(path, 4 * KIB) for path in subject.footprint.programs):
        return
    yield Move(
        "go",
        _variables({"GOMAXPROCS": 1}),
        "Go's scheduler wakes its threads with raw system calls, which trap",
        saves=_FEWER_WAKE_UPS,
        caveat=_THESE_CORES,
    )
    yield Move(
        "collector",
        _variables({"GOGC": 400, "GODEBUG": "asyncpreemptoff=1"}),
        "each collection stops Go's threads with signals and raw system calls",
        caveat="the heap grows to five times what is live, and a loop without calls delays others",
        saves=_FEWER_WAKE_UPS,
    )


def _thread_pools(row: Summary, subject: Subject) -> Iterator[Move]:
    if (threads := row.facts.threads) <= 1:
        return
    if _loads(subject, "libgomp"):
        waits = "libgomp's waits are raw system calls"
        if subject.has_patched_libgomp and _loads(subject, "libgomp-"):
            yield Move(
                "libgomp",
                {keys.PATCHED_LIBGOMP: True},
                f"{waits} in the bundled copy",
                saves=_FEWER_WAKE_UPS,
            )
        for count in sorted({1, threads // 2}):
            yield Move(
                "openmp",
                _variables({"OMP_NUM_THREADS": count}),
                waits,
                caveat=_THESE_CORES,
                saves=_FEWER_WAKE_UPS,
            )
        spinning = _variables({"OMP_WAIT_POLICY": "active"})
        yield Move(
            "openmp", spinning, waits, caveat="idle threads then spin", saves=_FEWER_WAKE_UPS
        )
    for name, libraries in (
        ("OPENBLAS_NUM_THREADS", ("libopenblas", "libscipy_openblas")),
        ("MKL_NUM_THREADS", ("libmkl_",)),
    ):
        if _loads(subject, *libraries):
            reason = "BLAS threads wait by yielding, which is an exit, and each clears its buffer"
            yield Move(
                "blas", _variables({name: 1}), reason, caveat=_THESE_CORES, saves=_FEWER_WAKE_UPS
            )


_RUNTIMES = (_python, _malloc, _sqlite, _java, _node, _go, _thread_pools)
"""Each of these yields its moves only if the program uses its runtime."""


def runtime_moves(row: Summary, subject: Subject) -> list[Move]:
    """Return the moves that replace no variable of the user's, other than a count of threads."""
    moves = [move for runtime in _RUNTIMES for move in runtime(row, subject)]
    variables = {key: value for key, value in row.settings.items() if key.startswith(keys.ENV)}
    taken = {
        key
        for key, value in (_variables(subject.variables) | variables).items()
        if not (key.endswith(("_NUM_THREADS", "MAXPROCS")) and value != "1")
    }
    return [move for move in moves if not taken & move.settings.keys()]
