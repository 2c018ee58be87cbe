"""Adds the files of `fast_load` to the design of a production folder."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from exitcost.core.settings import Settings
from exitcost.manifests import fast_load
from exitcost.manifests.derived import DerivedManifest
from exitcost.production.design import Design, helper_names
from exitcost.support.cache import cached_folder
from exitcost.support.files import digest, is_within, sha256_of
from exitcost.support.roots import on_host

STORE = "fast.load"
"""This folder within the encrypted one holds the helper's copies of secret files."""


@on_host()
def _script() -> str:
    """Return a copy of the script that makes indexes. It is in the cache, which an image sees."""

    def copy(folder: Path) -> None:
        shutil.copy(fast_load.SCRIPT, folder)

    key = digest(sha256_of(fast_load.SCRIPT))
    return str(cached_folder("builds", key, copy) / fast_load.SCRIPT.name)


def with_fast_load(design: Design, settings: Settings, derived: DerivedManifest) -> Design:
    """Return the design with the helper, its script and the indexes of trusted files.

    The served files stay among the design's trusted ones, and only the template leaves them out.
    """
    footprint, encrypted = derived.footprint, {*design.secret, *design.private}
    read = footprint.read - encrypted
    trusted = [p for p in read if any(is_within(p, t) for t in (*design.trusted, *design.checked))]
    files = fast_load.chosen(settings, derived.staged.directory, footprint, trusted, encrypted)
    if not files:
        return design
    helper, script = str(fast_load.helper(derived.gramine)), _script()
    indexes = {f.path: str(fast_load.cached_index(f.path)) for f in files if not f.secret}
    return replace(
        design,
        env=design.env | fast_load.variables([file.path for file in files], design.env),
        other_mounts=[*design.other_mounts, {"path": fast_load.HELPER, "uri": f"file:{helper}"}],
        trusted=sorted({*design.trusted, helper, *indexes.values()}),
        helpers=helper_names({*design.helpers, helper, script, *indexes.values()}),
        fast={file.path: indexes.get(file.path) for file in files},
        fast_script=script,
    )


def served_within(design: Design, folder: str) -> tuple[str, ...]:
    """Return the relative names of the served files in a folder, which must not be trusted."""
    return tuple(os.path.relpath(path, folder) for path in design.fast if is_within(path, folder))


def stored_stem(design: Design, path: str) -> str:
    """Return where in the encrypted folder a secret file's copy and index are, without suffix."""
    if path in design.private:
        return f"{STORE}/private/{design.private[path]}"
    return f"{STORE}/input/{design.layout.given(path)}"
