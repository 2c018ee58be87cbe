"""A design is a derived manifest taken apart, with a protected place for each of its files."""

import os
import tomllib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from exitcost.core import settings as keys
from exitcost.core.settings import Settings, Storage, Value
from exitcost.errors import ExitcostError
from exitcost.manifests.bytecode import modules
from exitcost.manifests.checks import file_path
from exitcost.manifests.derived import DerivedManifest
from exitcost.manifests.mounting import outermost
from exitcost.production.beyond import TrustedCode, trusted_code, with_time_zones
from exitcost.production.environment import short_path, starter, without_users_values
from exitcost.production.headroom import stated_headroom, with_affordable_slots
from exitcost.production.inputs import guard_inputs
from exitcost.production.layout import WORK, Backing, Layout, lay_out
from exitcost.production.packages import install_prefixes
from exitcost.production.privacy import Privacy
from exitcost.production.sorting import SortedFiles, sort_files
from exitcost.support.cache import cache_prefix
from exitcost.support.files import is_within
from exitcost.support.text import flatten
from exitcost.tracing.footprint import Footprint
from exitcost.workloads.staging import StagedWorkload

NO_RUNTIME = "{{ gramine.runtimedir() }}"
"""A derived manifest names Gramine's libc like this where Gramine is not installed."""
PRIVATE_FILES = "private.files"
"""This folder within the encrypted one holds the private files. No mount's name has a dot."""
PORTABLE_WORK = "/exitcost/work"
"""The enclave sees the working folder here, unless the program needs its real path."""
_USUAL_PORT = 8080
_SLOW_TO_PARSE = 10_000
"""Gramine takes time for its list of trusted files that grows with the square of the length."""


@dataclass(frozen=True)
class Port:
    """The port that exitcost gave a server, which the template makes a variable."""

    traced: int
    default: int
    words: frozenset[str]
    """These arguments and values of variables hold the port."""


@dataclass(frozen=True)
class Design:
    """Holds all that the folder is written from. A `trusted` folder ends in a slash."""

    name: str
    work: str
    enclave_work: str
    """The program sees the working folder under this path."""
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
    left_out: dict[str, tuple[str, ...]]
    """Maps trusted folders to the relative paths within them that are not trusted."""
    own_files: list[str]
    """The enclave takes these files and whole folders from the working folder, by relative path."""
    own_folders: list[str]
    """The enclave must find these folders there too, even if it takes nothing from them."""
    refused_inputs: list[str]
    """A runtime could load an input as code if its path matched one of these shell patterns."""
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
    port: Port | None
    limits: list[str]
    """These sentences say how far beyond its trace the enclave holds."""
    image: bool = False
    """This is true if the program's files are those of a container image."""
    fast: dict[str, str | None] = field(default_factory=dict)
    """Maps each file of `fast_load` to its index among the helpers. A secret file has none."""
    fast_script: str | None = None

    @property
    def keyed(self) -> bool:
        """This is true if anything is encrypted."""
        return self.starter is not None

    @property
    def needs_hosts(self) -> bool:
        """This is true if the folder must bring a hosts file, for finding the key server."""
        return self.keyed and "/etc/hosts" not in self.trusted


def _working_folder(staged: StagedWorkload) -> str:
    """Return the folder whose files are the program's own.

    Most images start their program in /, which holds the system. Such a program has no folder of
    its own, so we name one that is empty.
    """
    if staged.image and staged.directory == Path("/"):
        return PORTABLE_WORK
    return str(staged.directory)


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


def helper_names(paths: Collection[str]) -> dict[str, str]:
    """Give each of our files a name of its own in the folder."""
    names: dict[str, str] = {}
    for path in sorted(paths):
        if not any(is_within(path, other) for other in names):
            name = os.path.basename(path)
            names[path] = f"{len(names)}-{name}" if name in names.values() else name
    return names


def _environment(
    given: Mapping[str, object],
    staged: StagedWorkload,
    programs: set[str],
    settings: Settings,
    code: set[str],
) -> dict[str, str]:
    """Return the variables that are signed. `code` has the traced files that are no inputs."""
    env = {name: value for name, value in given.items() if isinstance(value, str)}
    if f"{keys.ENV}PATH" not in settings:
        found = {path for path in code if os.access(path, os.X_OK)} | programs
        found |= set(filter(None, [staged.which(staged.argv[0])]))
        env["PATH"] = short_path(env["PATH"], found, str(staged.directory))
    if any(path.endswith(".py") for path in code):
        env["PYTHONDONTWRITEBYTECODE"] = "1"  # without file times, a stale .pyc would look fresh
    if "MALLOC_ARENA_MAX" not in given:
        env["MALLOC_ARENA_MAX"] = "1"  # or each thread beyond the trace would take 64 MB
    for name, value in staged.workload.env.items():
        if value == "{port}" and name not in env:
            env[name] = str(staged.port)
    return env


def _port(staged: StagedWorkload, argv: list[str], env: Mapping[str, str]) -> Port | None:
    """Find where `{port}` was filled in, which a number that only equals the port was not."""
    workload = staged.workload
    if not (workload.server and staged.port):
        return None
    _, on_other_port = replace(staged, port=staged.port + 1).entry()
    words = {word for word, other in zip(argv, on_other_port, strict=False) if word != other}
    words |= {env[name] for name, text in workload.env.items() if "{port}" in text and name in env}
    if not words:
        return None
    return Port(staged.port, workload.server.port or _USUAL_PORT, frozenset(words))


def _search_path(staged: StagedWorkload, variable: str, value: str | None) -> list[str]:
    """Return the folders of a list of paths, in which an empty entry is the working folder."""
    value = staged.environment.get(variable) if value is None else value
    if not value:
        return []
    return [os.path.normpath(staged.directory / folder) for folder in value.split(":")]


def _widened(
    files: SortedFiles,
    traced: set[str],
    staged: StagedWorkload,
    footprint: Footprint,
    privacy: Privacy,
) -> TrustedCode:
    needs = files.needs
    apart = {needs.work, str(Path.home()), *needs.tmpfs, *needs.passing, *needs.spare}
    apart |= needs.secret | needs.checked | files.readable | files.private
    apart |= {volume.target for volume in staged.workload.volumes}
    search_path = ":".join(_search_path(staged, "LD_LIBRARY_PATH", None))
    return trusted_code(traced, files.own, footprint, apart, privacy, search_path)


def _from_work(paths: Iterable[str], layout: Layout, work: str) -> list[str]:
    """Return the relative names of those paths that the enclave takes from the working folder."""
    inside = {path for path in paths if is_within(path, work) and path != work}
    return sorted(os.path.relpath(p, work) for p in inside if layout.backing(p) == Backing.HOST)


def _limits(settings: Settings, footprint: Footprint, code: TrustedCode) -> list[str]:
    limits = [stated_headroom(settings, footprint)]
    if settings.get(keys.TRIM_TRUSTED):
        limits.append(f"With {keys.TRIM_TRUSTED}, only the code that the trace used is trusted.")
    if code.count > _SLOW_TO_PARSE:
        limits.append(
            f"It trusts {code.count:,} files, which makes each start and each fork slow, above all "
            "with EDMM. Install only what the program needs."
        )
    for folder in code.too_large:
        limits.append(
            f"{folder} has too many files to be trusted whole, so the program may not be able to "
            "load code from it that the trace did not. Install only what the program needs."
        )
    return limits


def design(
    derived: DerivedManifest,
    settings: Settings,
    results: Collection[str],
    enclave_work: str,
    *,
    idle: bool = False,
) -> Design:
    """Return the design. `results` are the real paths of the files that a native run leaves."""
    staged, footprint, cached = derived.staged, derived.footprint, cache_prefix()
    work = _working_folder(staged)
    runtime = str(derived.gramine.runtime) if derived.gramine else NO_RUNTIME
    prefixes = install_prefixes({*footprint.programs, staged.entry()[0]}, work)
    privacy = Privacy(work, tuple(prefixes), staged.image.digest if staged.image else None)
    # Compiled modules are trusted, so none may be made from a private source or taken along.
    private_modules = set(filter(privacy.is_private, modules(footprint)))
    public = with_time_zones(_without_modules(footprint, private_modules))
    derived = replace(
        derived,
        staged=without_users_values(staged, footprint),
        # Its temporary folders are not allowed here, so they need none of the derived mounts.
        footprint=public.model_copy(update={"temporary_folders": set()}),
    )
    settings = with_affordable_slots(settings, footprint)
    has_folder = work == str(staged.directory)
    # A derived manifest encrypts only the working folder. The sorting below encrypts all data.
    for_derived = settings if has_folder else settings | {keys.STORAGE: Storage.TRUSTED.value}
    table = tomllib.loads(derived.text(for_derived, idle=idle))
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
        derived.plan(for_derived),
        settings,
        (listed - helpers) | private_modules,
        tmpfs,
        privacy,
        results,
    )
    traced = {p for p in files.trusted if not is_within(p, runtime) and f"file:{p}" != libos}
    code = TrustedCode(traced)
    if not settings.get(keys.TRIM_TRUSTED):
        code = _widened(files, traced, staged, footprint, privacy)
    whole = {path.rstrip("/") for path in code.entries if path.endswith("/")}
    layout = lay_out(replace(files.needs, code=files.needs.code | code.files | whole))
    if not has_folder:
        layout = replace(layout, mounts={p: kind for p, kind in layout.mounts.items() if p != work})
    env = _environment(given, derived.staged, footprint.programs, settings, traced | files.private)
    more = filter(derived.plan(for_derived).libraries.may_search, code.library_folders)
    libraries = [*env["LD_LIBRARY_PATH"].split(":"), *more]
    env["LD_LIBRARY_PATH"] = ":".join(dict.fromkeys(libraries))
    generated = footprint.written & footprint.python_code
    guard = guard_inputs(
        layout,
        footprint,
        code.files | whole | private_modules | generated,
        {v: _search_path(staged, v, env.get(v)) for v in ("PYTHONPATH", "LD_LIBRARY_PATH")},
    )
    env = guard.env | env
    variables = sorted(given.keys() - env.keys())
    first = str(starter()) if layout.names or files.private or variables else None
    if first:
        helpers.add(first)
    helpers.update(guard.helpers)
    shown = {*code.files, *files.needs.code, *footprint.inspected, *map(file_path, others)}
    shown = {p.rstrip("/") for p in shown if is_within(p, work) and "/__pycache__/" not in p}
    shown = {p for p in shown - files.private if not any(is_within(p, f) for f in whole)} | whole
    own_files = _from_work(outermost(shown - {work}), layout, work)
    listed_folders = (p for p in files.needs.listed if not any(is_within(p, f) for f in shown))
    mounted = (path for path in map(file_path, others) if ours(path))
    return Design(
        name=staged.workload.name,
        work=work,
        enclave_work=enclave_work,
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
        other_mounts=others + guard.mounts,
        trusted=sorted(code.entries | helpers),
        left_out=code.folders,
        own_files=own_files,
        own_folders=_from_work(listed_folders, layout, work),
        refused_inputs=guard.refused,
        secret=sorted(files.needs.secret),
        checked=sorted(files.needs.checked),
        private={path: _private_name(path, work) for path in sorted(files.private)},
        readable=sorted(files.readable),
        prefixes=prefixes,
        helpers=helper_names({*mounted, *(path.rstrip("/") for path in helpers)}),
        runtime=runtime,
        libos=libos and file_path(libos),
        port=_port(staged, argv, env) if not idle else None,
        limits=_limits(settings, footprint, code),
        image=staged.image is not None,
    )
