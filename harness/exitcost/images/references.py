"""What users call an image, and the names under which skopeo may find it."""

import os
import re
import shutil
from pathlib import Path

from exitcost.errors import ExitcostError

_IN_FILES = ("docker-archive", "oci-archive", "oci", "dir")
_ELSEWHERE = ("docker://", "docker-daemon:", "containers-storage:")
_ARCHIVE = r"(\.oci)?\.(tar(\.\w+)?|tgz)$"


def located(reference: str, folder: Path) -> str:
    """Make any path in the reference absolute, taking it from `folder`.

    What looks like a path counts as one even if it is missing, so that it is never sent to a
    registry.
    """
    reference = reference.strip()
    transport, _, path = reference.partition(":")
    if transport in _IN_FILES and path:
        return f"{transport}:{os.path.abspath(folder / os.path.expanduser(path))}"
    place = folder / os.path.expanduser(reference)
    looks_like_path = reference.startswith((".", "~", "/")) or reference.endswith("/")
    exists = os.path.isfile(place) or os.path.isfile(place / "index.json")
    if looks_like_path or exists or re.search(_ARCHIVE, reference, re.IGNORECASE):
        return os.path.abspath(place)
    return reference


def short_name(reference: str) -> str:
    """Return the name of a workload that runs this image: no folder, registry, tag or suffix."""
    if "/" not in reference:
        reference = re.sub("^(docker-daemon|containers-storage):", "", reference)
    last = re.split("[:@]", reference.rpartition("/")[2])[0]
    return re.sub(_ARCHIVE, "", last, flags=re.IGNORECASE) or "image"


def _sources_of_path(path: str) -> list[str]:
    if not os.path.exists(path):
        raise ExitcostError(f"There is no image at {path}. Check the path.")
    if ":" in path:
        raise ExitcostError(f"skopeo cannot read {path}, as the path has a colon. Rename it.")
    if not os.path.isdir(path):
        return [f"docker-archive:{path}", f"oci-archive:{path}"]
    if not os.path.isfile(f"{path}/index.json"):
        raise ExitcostError(
            f"{path} is no OCI layout, as it has no index.json. If it holds a Dockerfile, build "
            "the image first, and give its name."
        )
    return [f"oci:{path}"]


def sources(reference: str) -> list[str]:
    """Return skopeo's names for a `located` reference, in the order in which to try them."""
    if reference.startswith("/"):
        return _sources_of_path(reference)
    if reference.startswith(_ELSEWHERE) or reference.partition(":")[0] in _IN_FILES:
        return [reference]
    found = [f"containers-storage:{reference}"]
    if shutil.which("docker"):
        has_tag = ":" in reference.rpartition("/")[2]
        found.append(f"docker-daemon:{reference if has_tag else f'{reference}:latest'}")
    return [*found, f"docker://{reference}"]
