"""A design is a derived manifest taken apart, with a protected place for each of its files."""

import os
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from exitcost.core import settings as keys
from exitcost.core.settings import Settings, Value
from exitcost.errors import ExitcostError
from exitcost.manifests.bytecode import modules
from exitcost.manifests.checks import file_path
from exitcost.manifests.derived import DerivedManifest
from exitcost.production.environment import short_path, starter, without_users_values
from exitcost.production.layout import WORK, Layout, lay_out
from exitcost.production.packages import install_prefixes, whole_packages
from exitcost.production.privacy import Privacy
from exitcost.production.sorting import sort_files
from exitcost.support.cache import cache_prefix
from exitcost.support.files import is_within
from exitcost.support.text import flatten
from exitcost.tracing.footprint import Footprint

NO_RUNTIME = "{{ gramine.runtimedir() }}"
"""A derived manifest names Gramine's libc like this where Gramine is not installed."""
PRIVATE_FILES = "private.files"
"""This folder within the encrypted one holds the private files. No mount's name has a dot."""


@dataclass(frozen=True)
class Design:
    """Holds all that the folder is written from. A `trusted` folder ends in a slash."""

    name: str
    work: str
    program: str
    argv: list[str]
    argv_file: str | None
    env: dict[str, str]
    """These variables are signed."""
    variables: list[str]
    """The variables with these names travel in an encrypted file."""
    stated: list[str]
    """These of `variables` got their values from a workload file or the user's manifest."""
    starter: str | None
    """This program reads that file and starts the user's. It is None if nothing is encrypted."""
    settings: Settings
    layout: Layout
    other_mounts: list[dict[str, Value]]
    trusted: list[str]
    secret: list[str]
    checked: list[str]
    private: dict[str, str]
    """Maps the files that are encrypted because of their permissions to their stored names."""
    readable: list[str]
    """This data lies outside the working folder, and is trusted like code."""
    prefixes: list[str]
    helpers: dict[str, str]
    """Maps our own files in the cache to their names in the production folder."""
    runtime: str
    libos: str | None

    @property
    def keyed(self) -> bool:
        """This is true if anything is encrypted."""
        return self.starter is not None


def _private_name(path: str, work: str) -> str:
    if "\n" in path:
        raise ExitcostError(f"The private file {path!r} has a line break in its name. Rename it.")
    return f"{WORK}/{os.path.relpath(path, work)}" if is_within(path, work) else f"root{path}"


def _without_modules(footprint: Footprint, sources: Collection[str]) -> Footprint:
    """Return the footprint as if Python had read neither these sources nor their bytecode."""
    compiled = tuple(f"{path.parent}/__pycache__/{path.stem}." for path in map(Path, sources))
    read = {p for p in footprint.read if p not in sources and not p.startswith(compiled)}
    inspected = footprint.inspected - set(sources)
    return footprint.model_copy(update={"read": read, "inspected": inspected})


def _helper_names(paths: Collection[str]) -> dict[str, str]:
    names: dict[str, str] = {}
    for path in sorted(paths):
        if not any(is_within(path, other) for other in names):
            name = os.path.basename(path)
            names[path] = f"{len(names)}-{name}" if name in names.values() else name
    return names


def _environment(
    given: Mapping[str, object], derived: DerivedManifest, settings: Settings, trusted: set[str]
) -> dict[str, str]:
    staged = derived.staged
    env = {name: value for name, value in given.items() if isinstance(value, str)}
    if f"{keys.ENV}PATH" not in settings:
        found = {path for path in trusted if os.access(path, os.X_OK)} | derived.footprint.programs
        found |= set(filter(None, [staged.which(staged.argv[0])]))
        env["PATH"] = short_path(env["PATH"], found, str(staged.directory))
    if any(path.endswith(".py") for path in trusted):
        env["PYTHONDONTWRITEBYTECODE"] = "1"  # without file times, a stale .pyc would look fresh
    return env


def design(
    derived: DerivedManifest, settings: Settings, results: Collection[str], *, idle: bool = False
) -> Design:
    """Return the design. `results` are the real paths of the files that a native run leaves."""
    staged, footprint, cached = derived.staged, derived.footprint, cache_prefix()
    work = str(staged.directory)
    runtime = str(derived.gramine.runtime) if derived.gramine else NO_RUNTIME
    prefixes = install_prefixes({*footprint.programs, staged.entry()[0]}, work)
    privacy = Privacy(work, prefixes)
    # Compiled modules are trusted, so none may be made from a private source or taken along.
    private_modules = set(filter(privacy.is_private, modules(footprint)))
    public = _without_modules(footprint, private_modules)
    derived = replace(
        derived,
        staged=without_users_values(staged, footprint),
        # Without its temporary folders, no file loses its trust for lying in one.
        footprint=public.model_copy(update={"temporary_folders": set()}),
    )
    table = tomllib.loads(derived.text(settings, idle=idle))
    loader, given = table["loader"], table["loader"].pop("env")
    program, argv = table["libos"].pop("entrypoint"), loader.pop("argv", [])
    argv_file, libos = loader.pop("argv_src_file", None), loader.pop("entrypoint", None)
    mounts, listed = table["fs"]["mounts"], set(map(file_path, table["sgx"].pop("trusted_files")))
    table["sgx"].pop("allowed_files", None)
    del table["fs"]

    def ours(path: str) -> bool:
        return path.startswith(cached) and not is_within(path, work)

    tmpfs = {mount["path"] for mount in mounts if mount.get("type") == "tmpfs"}
    others = [
        mount
        for mount in mounts
        if mount["path"] not in (*tmpfs, file_path(mount))
        and not (mount.get("type") == "encrypted" and ours(file_path(mount)))
    ]
    helpers = set(filter(ours, listed))
    files = sort_files(
        derived.staged,
        footprint,
        derived.plan(settings),
        settings,
        (listed - helpers) | private_modules,
        tmpfs,
        privacy,
        results,
    )
    layout, trusted = lay_out(files.needs), set(files.trusted)
    env = _environment(given, derived, settings, trusted | files.private)
    variables = sorted(given.keys() - env.keys())
    first = str(starter()) if layout.names or files.private or variables else None
    if first:
        helpers.add(first)
    trusted = {path for path in trusted if not is_within(path, runtime) and f"file:{path}" != libos}
    if not settings.get(keys.TRIM_TRUSTED):
        data = {*files.needs.secret, *files.needs.checked, *files.readable}
        apart = {work, str(Path.home()), *layout.names, *tmpfs, *data}
        trusted = whole_packages(trusted, apart, privacy.is_private)
    mounted = (path for path in map(file_path, others) if ours(path))
    return Design(
        name=staged.workload.name,
        work=work,
        program=program,
        argv=argv,
        argv_file=argv_file and file_path(argv_file),
        env=env,
        variables=variables,
        stated=[name for name in variables if name in staged.workload.env],
        starter=first,
        settings=Settings(
            {k: v for k, v in flatten(table).items() if (k, v) != (keys.RPC_THREADS, 0)}
        ),
        layout=layout,
        other_mounts=others,
        trusted=sorted(trusted | helpers),
        secret=sorted(files.needs.secret),
        checked=sorted(files.needs.checked),
        private={path: _private_name(path, work) for path in sorted(files.private)},
        readable=sorted(files.readable),
        prefixes=prefixes,
        helpers=_helper_names({*mounted, *(path.rstrip("/") for path in helpers)}),
        runtime=runtime,
        libos=libos and file_path(libos),
    )
