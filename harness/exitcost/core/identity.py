"""Every key under which work is kept or resumed. Whatever can change a result belongs in one."""

import os
import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import exitcost
from exitcost.support.files import digest, sha256_of, sha256_of_input
from exitcost.support.roots import on_host
from exitcost.support.tree import walk

_TRACE_FORMAT = 7
"""Increase this when a footprint, or a size that is derived from it, changes its meaning."""


def _contents(paths: Iterable[str | Path]) -> list[str | None]:
    return [
        sha256_of_input(p) if os.path.isfile(p) and os.access(p, os.R_OK) else None for p in paths
    ]


def build_key(sources: Sequence[Path], flags: Sequence[str]) -> str:
    """Identify a compiled helper by its sources, its flags and the host's libc."""
    return digest(_contents(sources), flags, os.confstr("CS_GNU_LIBC_VERSION"))


def bytecode_key(python: str, sources: Sequence[str], level: int) -> str:
    """Identify compiled modules by the interpreter, the sources and the level of optimisation."""
    return digest(_contents([python, *sources]), sources, level)


def gramine_key(binaries: Sequence[Path]) -> str:
    """Identify a Gramine installation by its loaders and its library OS."""
    return digest(_contents(binaries))


@on_host()
def _secret(names: Iterable[str]) -> str:
    """Hash the values of host variables with a salt that no result holds, against guessing."""
    values = {name: os.environ.get(name) for name in names}
    return digest(values, _contents([Path("/etc/machine-id")]), os.getuid(), platform.node())


def commands_key(commands: Sequence[str], files: Sequence[Path], env: Mapping[str, str]) -> str:
    """Identify generated inputs or a client by the commands, and their variables and files."""
    named = re.findall(r"\$\{?(\w+)", " ".join(commands))
    hosts = [name for name in named if name in os.environ and name not in env]
    return digest(
        commands, [f.name for f in files], _contents(files), env, hosts and _secret(hosts)
    )


def folder_key(name: str, inputs: Path | None, directory: Path) -> str:
    """Name a workload's folder, lock and port. Nodes that share a cache get one each."""
    return digest(name, inputs, platform.node()) if inputs else digest(directory)


def trace_key(definition: object, can_trace: bool) -> str:
    """Name the cached trace of a workload. The trace is valid while its `program_key` is."""
    return digest(exitcost.__version__, _TRACE_FORMAT, definition, can_trace)


def program_key(
    definition: object,
    variables: Sequence[str],
    read: Iterable[str],
    inspected: Iterable[str],
    listed: Mapping[str, Sequence[str]],
    stdin: str | None,
) -> str:
    """Identify what a program does.

    That depends on its definition, the values of the host's variables that it gets, its standard
    input, the files that it reads, the sizes of those that it inspects, and the folders it lists.
    """
    paths = sorted(path for path in read if "/__pycache__/" not in path)
    looked = sorted(path for path in inspected if "/__pycache__/" not in path)
    sizes = [(path, os.path.getsize(path)) for path in looked if os.path.isfile(path)]
    piped = _contents([stdin] if stdin else [])
    return digest(definition, _secret(variables), piped, paths, _contents(paths), sizes, listed)


def signature_key(manifest: Path, gramine: str) -> str:
    """Identify a signature by the finished manifest, which has the hash of every trusted file."""
    return digest(sha256_of(manifest), gramine)


def trusted_files_key(trusted: Iterable[Path]) -> str:
    """Identify the files that a manifest trusts. Those in a folder count by size and time."""

    def content(path: Path) -> object:
        if not path.is_dir():
            return sha256_of_input(path)
        files = (Path(name) for name, _ in walk(f"{path}/"))  # the slash follows a link
        return sorted((f, f.stat().st_size, f.stat().st_mtime_ns) for f in files if f.is_file())

    return digest(list(map(content, trusted)))


def series_key(program: str, host: object, cpus: Iterable[int] | None) -> str:
    """Identify the runs that share a native baseline: one program on the same CPUs of a host."""
    return digest(program, host, cpus and sorted(cpus))


def config_key(series: str, mode: str, manifest: str, platform: Sequence[object]) -> str:
    """Identify the runs that may be pooled.

    `platform` holds the Gramine, the emulator's build, the profile, and the trusted files of the
    user's own manifest, which the native run may never read. The key is salted, so that nobody can
    guess a value in the manifest from it.
    """
    return digest(series, mode, manifest, platform, _secret([]))


def stage_key(prefix: str, points: Sequence[Mapping[str, object]]) -> str:
    """Identify runs that were interleaved by the settings that took part."""
    return prefix + digest([dict(point) for point in points], _secret([]))[:8]
