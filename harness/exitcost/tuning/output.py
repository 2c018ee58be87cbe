"""The files that a tuning leaves in its results folder."""

import difflib
import json
from pathlib import Path

from exitcost.core.settings import OWN_KEYS
from exitcost.production.folder import TEMPLATE
from exitcost.results.tunings import TUNING_FORMAT
from exitcost.support.files import unused_path, write_new
from exitcost.tuning.job import Tuned


def _keep(folder: Path, stem: str, suffix: str, text: str, *, private: bool) -> Path:
    """An earlier file that differs may have been edited, so it stays and we take a new name."""
    path = folder / f"{stem}{suffix}"
    if not path.is_file() or path.read_bytes() != text.encode():
        path = unused_path(folder, stem, suffix)
    write_new(path, text, private=private)
    return path.resolve()


def write_tuning(tuned: Tuned, folder: Path) -> dict[str, object]:
    """Write the manifest, its diff and the result, which is also returned."""
    tuning, before, after = tuned.tuning, tuned.before, tuned.after
    diff = "".join(
        difflib.unified_diff(before.splitlines(True), after.splitlines(True), "baseline", "tuned")
    )
    settings = tuning.tuned.settings
    result: dict[str, object] = {
        "format": TUNING_FORMAT,
        **tuning.record().model_dump(mode="json"),
        "settings": {key: value for key, value in settings.items() if key not in OWN_KEYS},
        **{key: settings.get(key) for key in OWN_KEYS},
    }
    paths = {  # these hold the values of variables
        "manifest": _keep(folder, "tuned", ".manifest.template", after, private=True),
        "diff": _keep(folder, "tuned", ".diff", diff, private=True),
    }
    stored = result | {key: path.name for key, path in paths.items()}
    if tuned.shipment:  # its template names files beside it
        paths["production"] = tuned.shipment.folder.resolve()
        paths["manifest"] = paths["production"] / TEMPLATE
    _keep(folder, "tuning", ".json", json.dumps(stored, indent=1) + "\n", private=False)
    return result | {key: str(path) for key, path in paths.items()}
