"""Deciding which of a program's variables are signed, and which travel in an encrypted file.

Only what exitcost derives and what the user sets in the manifest is signed. The starter, in
harness/c/enclave/starter/, gives the program all other variables once the enclave has its key.
"""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from exitcost.host.compiler import compiled
from exitcost.support.files import C_SOURCES
from exitcost.tracing.footprint import Footprint
from exitcost.workloads.staging import StagedWorkload

_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD")
"""These choose the code, so they are signed, but cut down to what the trace shows was used."""


def starter() -> Path:
    """Compile the starter if need be, and return its path in the cache."""
    return compiled(C_SOURCES / "enclave/starter", "starter", ["-fPIE", "-pie"])


def short_path(path: str, used: Collection[str], work: str) -> str:
    """Cut a PATH down to the folders in which a program was found."""
    folders = {os.path.dirname(file) for file in used}
    kept = (f for f in path.split(":") if f and os.path.normpath(os.path.join(work, f)) in folders)
    return ":".join(dict.fromkeys(kept)) or "/usr/bin"


def _loaded(preload: str, staged: StagedWorkload, footprint: Footprint) -> str:
    """Cut an LD_PRELOAD down to the libraries that the program loaded."""
    names = set(map(os.path.basename, footprint.read))
    entries = preload.replace(":", " ").split()
    return ":".join(e for e in entries if e in names or staged.path(e) in footprint.read)


def _python_chose_locale() -> bool:
    """Started in the C locale, Python sets LC_CTYPE for itself, and so for the traced program."""
    inherited = b"\0LC_CTYPE=" in b"\0" + Path("/proc/self/environ").read_bytes()
    return os.environ.get("LC_CTYPE") == "C.UTF-8" and not inherited


def without_users_values(staged: StagedWorkload, footprint: Footprint) -> StagedWorkload:
    """Return the workload with the user's variables in `passthrough`, which holds only names.

    A manifest that is derived from it has none of their values.
    """
    workload, given = staged.workload, staged.environment
    ours = {"PWD", "DATAPATH", "TMPDATAPATH"} if workload.suite == "madagascar" else {"PWD"}
    if _python_chose_locale():
        ours.add("LC_CTYPE")
    if workload.is_built_in:
        ours |= workload.env.keys()
    else:
        ours -= workload.env.keys()
    env = {name: given[name] for name in sorted(given) if name in ours or name in _SEARCH_PATHS}
    if "LD_PRELOAD" in env:
        env["LD_PRELOAD"] = _loaded(env["LD_PRELOAD"], staged, footprint)
    if "TMPDIR" in given:
        used = set(map(os.path.dirname, footprint.written | footprint.folders_made))
        if staged.path(given["TMPDIR"]) not in used | footprint.temporary_folders:
            env["TMPDIR"] = "/tmp"  # or a mount for later input would have to name the user's
    return replace(staged, env=env, passthrough=tuple(sorted(given.keys() - env.keys())))
