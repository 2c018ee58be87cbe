"""Inputs share folders with the program's own code. This module keeps them from running as code.

Python gets an import hook, which finds only signed modules in those folders. For other runtimes,
the Makefile refuses an input whose name the runtime could take for code.
"""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from exitcost.core.settings import Value
from exitcost.production.beyond import site_folders
from exitcost.production.layout import Layout
from exitcost.production.runtimes import LIBRARIES, NODE, PYTHON, runtimes_of
from exitcost.support.cache import cached_folder
from exitcost.support.elf import is_elf
from exitcost.support.files import RESOURCES, digest
from exitcost.support.roots import on_host
from exitcost.tracing.footprint import Footprint

_HOOK = ("exitcost_imports.pth", "exitcost_imports.py")


@dataclass
class InputGuard:
    """Holds what the manifest and the Makefile need in order to keep inputs from being loaded."""

    env: dict[str, str] = field(default_factory=dict)
    mounts: list[dict[str, Value]] = field(default_factory=list)
    helpers: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    """The Makefile refuses an input whose path matches one of these shell patterns."""


def _hook_files() -> list[str]:
    """Return copies of the import hook in the cache, which a run within an image can see too."""
    with on_host():
        texts = {name: (RESOURCES / "manifests/production" / name).read_text() for name in _HOOK}

    def write(folder: Path) -> None:
        for name, text in texts.items():
            (folder / name).write_text(text)

    folder = cached_folder("builds", digest(texts), write)
    return [str(folder / name) for name in _HOOK]


def guard_inputs(
    layout: Layout,
    footprint: Footprint,
    code: Collection[str],
    search_paths: Mapping[str, Collection[str]],
) -> InputGuard:
    """Return the guard for a program that may load `code`, whose folders end in a slash.

    `search_paths` has the folders of the program's PYTHONPATH and LD_LIBRARY_PATH.
    """
    guard = InputGuard()
    if not layout.data:
        return guard
    beside_inputs = sorted(p for p in code if layout.takes_input(os.path.dirname(p.rstrip("/"))))
    folders = [*search_paths["LD_LIBRARY_PATH"], *search_paths["PYTHONPATH"]]
    if any(map(layout.takes_input, folders)) or any(map(is_elf, beside_inputs)):
        guard.refused += LIBRARIES
    runtimes, sites = runtimes_of(footprint), site_folders(footprint)
    # Python loads the hook from a folder of packages, but searches PYTHONPATH before that.
    if (
        PYTHON in runtimes
        and sites
        and not any(map(layout.takes_input, search_paths["PYTHONPATH"]))
    ):
        runtimes.remove(PYTHON)
        guard.helpers = _hook_files()
        guard.env["EXITCOST_DATA"] = "\n".join(layout.data)
        guard.env["EXITCOST_CODE"] = "\n".join(sorted({*layout.code_mounts, *beside_inputs}))
        for site in sites:
            for file in guard.helpers:
                path = os.path.join(site, os.path.basename(file))
                guard.mounts.append({"path": path, "uri": f"file:{file}"})
        if not any("/.local/" in site for site in sites):
            guard.env["PYTHONNOUSERSITE"] = "1"  # HOME may be a folder of inputs.
    for runtime in runtimes:
        if runtime.searches:
            guard.refused += [*runtime.code.split(), *LIBRARIES]
    if NODE in runtimes:  # require("./name") prefers the file `name` to `name.js`.
        stems = (os.path.splitext(path)[0] for path in beside_inputs if NODE.takes(path))
        guard.refused += [f"./{layout.given(stem)}" for stem in stems]
    guard.refused = list(dict.fromkeys(guard.refused))
    return guard
