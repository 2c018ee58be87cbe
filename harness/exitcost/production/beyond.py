"""Other input takes other paths through a program, so code beyond the trace is trusted too."""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from pathlib import PurePosixPath

from exitcost.manifests.files import is_glibc
from exitcost.production.packages import INSTALLED, is_environment
from exitcost.production.privacy import Privacy
from exitcost.production.runtimes import LIBRARIES, PYTHON, Runtime, runtimes_of
from exitcost.support.elf import first_bytes
from exitcost.support.files import is_within
from exitcost.support.process import capture
from exitcost.support.roots import image_namespaces
from exitcost.support.sizes import MIB
from exitcost.support.tree import walk
from exitcost.tracing.footprint import Footprint

MOST_FILES = 30_000
"""This limits all folders together, as Gramine parses every entry at each start and fork."""
_MOST_IN_OTHER_FOLDERS, _FEWEST_USED = 3000, 6
_SHARED = {"bin", "sbin", "lib", "lib64", "share", "x86_64-linux-gnu", *INSTALLED}
_STANDARD_LIBRARY = re.compile(r"(.*/lib(64)?/(python|pypy)[\d.]+t?)/encodings/.*")
_NOT_STANDARD = re.compile(r"(site|dist)-packages|test|idlelib|turtledemo|config-.*")
_TIME_ZONES, _NOT_ZONES = "/usr/share/zoneinfo", re.compile("posix|right|localtime")
_LINKERS = ("/lib/ld-musl-x86_64.so.1", "/lib64/ld-linux-x86-64.so.2")
_MIME_TYPES = "/etc/mime.types"
_UNWINDER = "libgcc_s.so.1"  # glibc loads it only once a thread is cancelled or exits early


@dataclass(frozen=True)
class _Content:
    """`files` are those of a folder that are trusted. `left_out` has paths relative to it."""

    files: frozenset[str]
    left_out: tuple[str, ...]


@dataclass
class TrustedCode:
    """Holds all that is trusted, both what the trace used and what other input may need."""

    files: set[str]
    """These files lie in none of `folders`."""
    folders: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Maps each folder that is trusted whole to the relative paths that are left out of it."""
    library_folders: list[str] = field(default_factory=list)
    too_large: list[str] = field(default_factory=list)
    """These folders of packages did not fit within MOST_FILES."""
    count: int = 0
    """This many files are trusted in all."""

    @property
    def entries(self) -> set[str]:
        """These are the files and the folders, of which each ends in a slash."""
        return self.files | {f"{folder}/" for folder in self.folders}


@cache
def _content(folder: str, privacy: Privacy, skipped: re.Pattern[str] | None = None) -> _Content:
    """List a folder as the template's macro does. `skipped` matches names at its top."""
    files, left_out = set[str](), list[str]()
    pending = [(folder, False)]
    while pending and len(files) <= MOST_FILES:
        parent, closed = pending.pop()
        for entry in os.scandir(parent):
            name = entry.path.removeprefix(f"{folder}/")
            if entry.name == "__pycache__" or not name.isprintable():
                continue
            if not (entry.is_file() or entry.is_dir(follow_symlinks=False)):
                continue
            doubtful = closed or not entry.stat().st_mode & stat.S_IROTH
            if (
                (skipped and parent == folder and skipped.fullmatch(name))
                or not os.access(entry.path, (os.R_OK | os.X_OK) if entry.is_dir() else os.R_OK)
                or (doubtful and privacy.is_private(entry.path))
            ):
                left_out.append(name)
            elif entry.is_dir():
                pending.append((entry.path, doubtful))
            else:
                files.add(entry.path)
    return _Content(frozenset(files), tuple(sorted(left_out)))


def with_time_zones(footprint: Footprint) -> Footprint:
    """Let a program that used a time zone use any, since TZ may differ from the traced one."""
    places = ("/etc/localtime", _TIME_ZONES)
    if not any(is_within(path, place) for path in footprint.read for place in places):
        return footprint
    both = set(filter(os.path.isfile, ("/etc/localtime", f"{_TIME_ZONES}/UTC")))
    return footprint.model_copy(update={"read": footprint.read | both})


def site_folders(footprint: Footprint) -> list[str]:
    """Return the folders of installed packages that Python searched."""
    names = ("site-packages", "dist-packages")
    found = (path for path in footprint.listed if os.path.basename(path) in names)
    return sorted(filter(os.path.isdir, found))


def _installations(
    files: Collection[str], footprint: Footprint
) -> dict[str, re.Pattern[str] | None]:
    """Map each folder of installed code to the names at its top that are left out."""
    matches = filter(None, map(_STANDARD_LIBRARY.fullmatch, sorted(files)))
    found: dict[str, re.Pattern[str] | None] = {match[1]: _NOT_STANDARD for match in matches}
    if any(is_within(path, _TIME_ZONES) for path in files):
        found[_TIME_ZONES] = _NOT_ZONES
    found |= dict.fromkeys(site_folders(footprint))
    for path in sorted(files):
        top, name, _ = path.partition("/node_modules/")
        if name:
            found[f"{top}/node_modules"] = None
    return found


def _much_used(files: Collection[str], work: str) -> list[str]:
    """Return the folders outside `work` that look like packages, the most used first."""
    used = defaultdict[PurePosixPath, int](int)
    for path in files:
        for folder in PurePosixPath(path).parents:
            used[folder] += 1
    return [
        str(folder)
        for folder in sorted(used, key=lambda folder: (-used[folder], folder))
        if used[folder] >= _FEWEST_USED and not is_within(str(folder), work)
        if len(folder.parts) >= 4 and folder.name not in _SHARED and not is_environment(folder)
    ]


def _listings(libraries: tuple[str, ...], image: str | None) -> Iterator[list[str]]:
    """Yield the commands that list what these libraries need."""
    if not image:
        for start in range(0, len(libraries), 200):
            yield ["ldd", *libraries[start : start + 200]]
    elif linker := next(filter(os.path.exists, _LINKERS), None):  # An image may have no ldd.
        yield from ([linker, "--list", library] for library in libraries)


@cache
def _linked_libraries(libraries: tuple[str, ...], search_path: str, image: str | None) -> set[str]:
    """Ask the dynamic linker what these libraries need. It runs none of their code."""
    found, env = set(), {"PATH": "/usr/bin:/bin", "LD_LIBRARY_PATH": search_path}
    for argv in _listings(libraries, image):
        listing = capture(argv, env=env, timeout=600, namespaces=image_namespaces()).stdout
        found |= set(re.findall(r"=> (/.*) \(0x", os.fsdecode(listing)))
    return {os.path.normpath(path) for path in found if not is_glibc(path)}


def _words(script: str) -> set[str]:
    text = os.fsdecode(first_bytes(script, 4 * MIB))
    return {*re.findall(r"\w+", text), *re.findall(r"[\w$-]+", text)}


def _named_scripts(folder: str, words: Collection[str], runtime: Runtime) -> Iterator[str]:
    """Yield the scripts at or below a folder whose paths are made of these words.

    A Python package counts whole, as programs often find its modules by listing it.
    """
    pending = [folder]
    while pending:
        parent = pending.pop()
        if runtime == PYTHON and os.path.isfile(f"{parent}/__init__.py") and parent != folder:
            yield from (path for path, _ in walk(f"{parent}/") if path.endswith(".py"))
        elif os.access(parent, os.R_OK | os.X_OK):
            for entry in os.scandir(parent):
                if entry.name.partition(".")[0] not in words or entry.name in INSTALLED:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                elif runtime.takes(entry.path):
                    yield entry.path


def _own_scripts(traced: Collection[str], runtime: Runtime, data: Collection[str]) -> set[str]:
    """Return the user's scripts that the traced ones name, directly or through others.

    No script is taken from a folder in which the program read such files only as data.
    """
    found = set(filter(runtime.takes, traced))
    folders = set(map(os.path.dirname, found))
    with_data = {os.path.dirname(path) for path in data if runtime.takes(path)} - folders
    words, new = {"index", "package"}, set(found)  # Node looks for these two by itself.
    while new:
        words = words.union(*map(_words, new))
        named = {path for folder in folders for path in _named_scripts(folder, words, runtime)}
        new = {
            path
            for path in named - found
            if os.path.isfile(path) and path.isprintable() and "/__pycache__/" not in path
            if not any(is_within(path, folder) for folder in with_data)
        }
        found |= new
    return found


def trusted_code(
    traced: Collection[str],
    own: Collection[str],
    footprint: Footprint,
    apart: Collection[str],
    privacy: Privacy,
    search_path: str,
) -> TrustedCode:
    """Widen the `traced` files, of which `own` are not installed ones.

    No folder that is trusted whole holds a path of `apart`. Libraries are looked for on
    `search_path`, and then where the system has them.
    """
    code, covered = TrustedCode(set(traced)), set[str]()

    def take(folder: str, room: int, skipped: re.Pattern[str] | None = None) -> int:
        """Trust a folder if it has no more than `room` files, and return how many that added."""
        if not os.access(folder, os.R_OK | os.X_OK):
            return 0
        content = _content(folder, privacy, skipped)
        if len(content.files) > room:
            return 0
        held = [path for path in apart if is_within(path, folder)]
        names = (os.path.relpath(path, folder) for path in held)
        code.folders[folder] = tuple(sorted({*content.left_out, *names}))
        covered.update(p for p in content.files if not any(is_within(p, other) for other in held))
        return len(content.files)

    for folder, skipped in _installations(traced, footprint).items():
        if not is_within(privacy.work, folder) and folder not in apart:
            take(folder, MOST_FILES - len(covered), skipped)
            if folder not in code.folders:
                code.too_large.append(folder)
    room = _MOST_IN_OTHER_FOLDERS
    for folder in _much_used(code.files - covered, privacy.work):
        holds_other = any(is_within(path, folder) for path in (*apart, *code.folders))
        if not (holds_other or any(is_within(folder, other) for other in code.folders)):
            room -= take(folder, room)
    more = set()
    for runtime in runtimes_of(footprint):
        if runtime.searches:
            more |= _own_scripts(own, runtime, apart)
        if runtime == PYTHON:
            more.add(_MIME_TYPES)  # The module mimetypes fails if it sees but cannot read this.
    native = (path for path in covered if any(fnmatchcase(path, name) for name in LIBRARIES))
    libraries = _linked_libraries(tuple(sorted(native)), search_path, privacy.image) - covered
    loaded = set(map(os.path.basename, traced))  # A namesake could be loaded in its place.
    libraries = {path for path in libraries if os.path.basename(path) not in loaded}
    libcs = (path for path in footprint.read if path.endswith("/libc.so.6"))
    libraries |= {os.path.join(os.path.dirname(path), _UNWINDER) for path in libcs}
    usable = {p for p in more | libraries if os.path.isfile(p) and not privacy.is_private(p)}
    code.files = (code.files | usable.difference(apart)) - covered
    code.count = len(code.files) + len(covered)
    code.library_folders = sorted(set(map(os.path.dirname, libraries & usable)))
    return code
