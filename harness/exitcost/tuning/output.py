"""The files that a tuning leaves in its results folder."""

import difflib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from exitcost.errors import ExitcostError
from exitcost.manifests.settings import OWN_KEYS
from exitcost.manifests.source import ManifestSource
from exitcost.results.store import FORMAT
from exitcost.support.files import unused_path, write_new
from exitcost.support.sizes import MIB
from exitcost.support.text import read_text
from exitcost.tuning.tuner import Tuning


def _keep(folder: Path, stem: str, suffix: str, text: str) -> Path:
    """An earlier file that differs may have been edited, so it stays and we take a new name."""
    path = folder / f"{stem}{suffix}"
    if not path.is_file() or path.read_bytes() != text.encode():
        path = unused_path(folder, stem, suffix)
    write_new(path, text)
    return path.resolve()


def write_tuning(tuning: Tuning, source: ManifestSource, folder: Path) -> dict[str, Any]:
    """Write the manifest, its diff and the result, which is also returned."""
    before, after = (source.export(row.settings, folder) for row in (tuning.baseline, tuning.tuned))
    diff = "".join(
        difflib.unified_diff(before.splitlines(True), after.splitlines(True), "baseline", "tuned")
    )
    result: dict[str, Any] = {"format": FORMAT} | tuning.to_json()
    settings = tuning.tuned.settings
    result |= {
        "settings": {key: value for key, value in settings.items() if key not in OWN_KEYS},
        **{key: settings.get(key) for key in OWN_KEYS},
        "manifest": str(_keep(folder, "tuned", ".manifest.template", after)),
        "diff": str(_keep(folder, "tuned", ".diff", diff)),
    }
    stored = {key: value for key, value in result.items() if key != "results"}
    stored |= {key: Path(result[key]).name for key in ("manifest", "diff")}
    _keep(folder, "tuning", ".json", json.dumps(stored, indent=1) + "\n")
    return result


def stored_tunings(*folders: str | Path) -> Iterator[dict[str, Any]]:
    """The results of `tune` in these folders or the folders within them, oldest first."""
    for folder in map(Path, folders):
        paths = list(folder.glob("tuning*.json")) or list(folder.glob("*/tuning*.json"))
        for path in sorted(paths, key=lambda path: path.stat().st_mtime):
            try:
                tuning = json.loads(read_text(path, 16 * MIB))
                version = tuning["format"]
            except (ValueError, KeyError, TypeError):
                continue  # a file of the user's with a similar name
            if version != FORMAT:
                raise ExitcostError(
                    f"{path} has format {version}, which is newer than this exitcost. Upgrade it."
                )
            yield tuning
