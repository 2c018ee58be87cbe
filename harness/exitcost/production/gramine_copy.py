"""Copies this machine's Gramine into a production folder, so that a Dockerfile can use it.

There are two trees, in which each file has the path that it has here. `runtime` starts an enclave
and goes into the image. `tools` runs the folder's Makefile while the image is built. Both bring
their own C library, so they ask nothing of the program's image.
"""

import json
import os
import re
import shlex
import shutil
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from exitcost.errors import ExitcostError
from exitcost.host.gramine import Gramine
from exitcost.support.elf import is_elf, shebang
from exitcost.support.process import capture, check_output

_PROGRAMS = "cat chmod cut env find grep make mkdir mktemp mv od rm sha256sum tail tr".split()  # noqa: SIM905
"""The Makefile runs these, besides the shell and Gramine's tools, to build and sign a manifest."""
_UNUSED = re.compile(r"__pycache__|tests?|idlelib|tkinter|(site|dist)-packages|config-.*")
_WHAT_PYTHON_LOADS = """
import glob, json, os, runpy, sys
for tool in sys.argv[1:]:
    runpy.run_path(tool)
import cryptography.hazmat.backends, graminelibos
cryptography.hazmat.backends.default_backend()
site = os.path.dirname(graminelibos.__path__[0])
paths = [os.path.dirname(os.__file__), *glob.glob(glob.escape(site) + "/graminelibos*-info")]
for name, module in list(sys.modules.items()):
    if "." not in name and getattr(module, "__file__", None):
        paths += getattr(module, "__path__", [module.__file__])
with open("/proc/self/maps") as maps:
    mapped = [line[line.index("/"):].strip() for line in maps if ".so" in line]
print(json.dumps({"site": site, "paths": paths, "mapped": mapped}))
"""
"""Gramine's Python runs this script, and so names the packages and libraries that its tools use."""


@dataclass(frozen=True)
class CopiedGramine:
    """Holds what the Dockerfile must know of the copy."""

    start: list[str]
    """This command starts the enclave `app`."""
    library_path: str
    tools_library_path: str
    python_path: str


def _files(path: str) -> Iterator[str]:
    """Yield a file, or the files of a folder of Python code without its caches and tests."""
    if os.path.isfile(path):
        yield path
    for parent, folders, names in os.walk(path):
        folders[:] = [name for name in folders if not _UNUSED.fullmatch(name)]
        yield from filter(os.path.isfile, (os.path.join(parent, name) for name in names))


def _libraries(files: Iterable[str]) -> set[str]:
    """Return the libraries and the dynamic linker that these files need."""
    listing = capture(["ldd", *filter(is_elf, files)]).stdout
    found = re.findall(r"^\t(?:\S+ => )?(/.*) \(0x", os.fsdecode(listing), re.MULTILINE)
    return set(map(os.path.normpath, found))


def _search_path(libraries: Collection[str]) -> str:
    """Name the folders of these libraries, since the image has no ld.so.cache that lists them."""
    return ":".join(sorted(set(map(os.path.dirname, libraries))))


def _place(source: str, tree: Path, path: str) -> None:
    target = tree / path.lstrip("/")
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    target.chmod(0o755 if os.access(source, os.X_OK) else 0o644)


def _program(name: str) -> str:
    if not (path := shutil.which(name)):
        raise ExitcostError(f"A folder for an image needs a copy of {name}. Install it.")
    return path


def _copy_tools(gramine: Gramine, tree: Path) -> tuple[str, str]:
    """Copy the tools, and return their LD_LIBRARY_PATH and their PYTHONPATH."""
    scripts = [gramine.tool("manifest"), gramine.tool("sgx-sign")]
    python, *words = shebang(scripts[0])
    if os.path.basename(python) == "env":
        python = _program(words[0])
    env = gramine.tool_environment()
    # The first folder has a patch that only exitcost's own runs get.
    env["PYTHONPATH"] = env["PYTHONPATH"].partition(":")[2]
    failure = "Cannot copy Gramine's tools: {}. Check the Gramine installation."
    loaded = json.loads(
        check_output([python, "-c", _WHAT_PYTHON_LOADS, *scripts], failure, env=env)
    )
    commands = [*scripts, *map(_program, _PROGRAMS)]
    files = {f"/usr/bin/{os.path.basename(path)}": path for path in commands}
    files |= {"/bin/sh": "/bin/sh", python: python}
    files |= {path: path for place in loaded["paths"] for path in _files(place)}
    libraries = _libraries(files.values())
    known = set(map(os.path.realpath, [*libraries, *files.values()]))
    libraries |= set(loaded["mapped"]) - known  # OpenSSL loads its providers by their paths.
    files |= {path: path for path in libraries}
    for path, source in files.items():
        _place(source, tree, path)
    if not (usual := tree / "usr/bin/python3").exists():
        usual.write_text(f'#!/bin/sh\nexec {shlex.quote(python)} "$@"\n')
        usual.chmod(0o755)
    return _search_path(libraries), loaded["site"]


def copy_gramine(gramine: Gramine, folder: Path) -> CopiedGramine:
    """Copy Gramine into `runtime` and `tools` within a folder."""
    loader, pal = str(gramine.lib / "sgx/loader"), str(gramine.lib / "sgx/libpal.so")
    libraries = _libraries([loader])
    enclave = [pal, str(gramine.lib / "libsysdb.so"), *_files(str(gramine.runtime.resolve()))]
    for path in (loader, *libraries, *enclave):
        _place(path, folder / "runtime", path)
    tools_library_path, python_path = _copy_tools(gramine, folder / "tools")
    start = [loader, pal, "init", "app"]
    return CopiedGramine(start, _search_path(libraries), tools_library_path, python_path)
