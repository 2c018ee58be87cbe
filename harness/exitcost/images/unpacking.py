"""skopeo fetches an image and umoci unpacks it, once, into the cache.

umoci keeps each layer's `..`, links and whiteouts inside the folder, and checks the layers' hashes.
We always run it in its rootless mode, so every file belongs to the user and none is a device.
"""

import gzip
import hashlib
import json
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from exitcost.errors import ExitcostError
from exitcost.images.image import Image
from exitcost.images.references import sources
from exitcost.support.cache import cache_path, cached_folder
from exitcost.support.elf import first_bytes
from exitcost.support.files import discard, require_space
from exitcost.support.process import Captured, capture, last_text_line

_DEADLINE_S = 3600
_DOCKER_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_POLICIES = ("~/.config/containers/policy.json", "/etc/containers/policy.json")


class _HowToRun(BaseModel):
    entrypoint: list[str] | None = Field(None, alias="Entrypoint")
    cmd: list[str] | None = Field(None, alias="Cmd")
    env: list[str] | None = Field(None, alias="Env")
    working_folder: str | None = Field(None, alias="WorkingDir")


class _ImageConfiguration(BaseModel):
    os: str
    architecture: str
    config: _HowToRun | None = None


def missing_tools() -> list[str]:
    """Return the programs that images need and this machine lacks. Their packages are so named."""
    return [tool for tool in ("skopeo", "umoci", "patchelf") if not shutil.which(tool)]


def _skopeo(*arguments: str) -> Captured:
    """Run skopeo under the machine's trust policy. Without this option it insists on having one."""
    has_policy = any(os.path.exists(os.path.expanduser(path)) for path in _POLICIES)
    options = [] if has_policy else ["--insecure-policy"]
    return capture(["skopeo", *options, *arguments], timeout=_DEADLINE_S)


@contextmanager
def _readable(source: str) -> Iterator[str]:
    """Yield a name that skopeo can read. Version 1.9 fails on what `docker save | gzip` writes."""
    transport, _, rest = source.partition(":")
    path, colon, name = rest.partition(":")
    if transport != "docker-archive" or first_bytes(path, 2) != b"\x1f\x8b":
        yield source
        return
    with tempfile.NamedTemporaryFile(dir=cache_path("runs", "")) as plain:
        try:
            with gzip.open(path) as compressed:
                shutil.copyfileobj(compressed, plain)
        except (EOFError, gzip.BadGzipFile, zlib.error):
            raise ExitcostError(f"{path} is damaged or cut short. Save the image again.") from None
        plain.flush()
        yield f"{transport}:{plain.name}{colon}{name}"


def _complaint(done: Captured) -> str:
    """Return the end of a tool's error. Go programs put the first cause last."""
    line = last_text_line(done.stderr).decode(errors="replace")
    if logged := re.search(r'msg="(.*)"', line):
        line = logged[1].replace('\\"', '"')
    words = ": ".join(line.lstrip("\N{VECTOR OR CROSS PRODUCT} ").split(": ")[-3:])
    return words[-300:].rstrip(". ") or done.last_words


def _not_found(reference: str, complaints: list[str]) -> ExitcostError:
    # An OCI archive is no Docker archive, and to say so would hide what is wrong with it.
    telling = [text for text in complaints if "manifest.json: file does not" not in text]
    if several := re.search("expected 1 item|more than one image", " ".join(complaints)):
        form = "docker-archive:PATH:NAME:TAG" if "item" in several[0] else "oci[-archive]:PATH:TAG"
        return ExitcostError(f"{reference} holds several images. Choose one with {form}.")
    if reference.startswith("/"):
        return ExitcostError(
            f"{reference} is damaged, or is no image ({(telling or complaints)[0]}). Make it "
            "again with `docker save` or `podman save`; `export` writes no image."
        )
    return ExitcostError(
        f"Cannot find the image {reference} ({complaints[-1]}). Check its name, or give an "
        "archive from `docker save`."
    )


@cache  # so that all the jobs of one command run the same image
def _find(reference: str) -> tuple[str, bytes]:
    """Return skopeo's name for the image, and the image's configuration."""
    candidates, complaints = sources(reference), []
    if missing := missing_tools():
        raise ExitcostError(
            f"Running an image needs {', '.join(missing)}. Run `apt install {' '.join(missing)}`."
        )
    for source in candidates:
        with _readable(source) as readable:
            done = _skopeo("inspect", "--config", "--raw", readable)
        if done.code == 0:
            return source, done.stdout
        complaints.append(_complaint(done))
    raise _not_found(reference, complaints)


def _how_to_run(reference: str, text: bytes) -> _HowToRun:
    try:
        configuration = _ImageConfiguration.model_validate_json(text)
    except ValidationError:
        raise ExitcostError(
            f"The configuration of {reference} is damaged. Build or save the image again."
        ) from None
    platform = f"{configuration.os}/{configuration.architecture}"
    if platform != "linux/amd64":
        raise ExitcostError(
            f"{reference} is an image for {platform}, and SGX runs only linux/amd64. Build or "
            "pull it with --platform linux/amd64."
        )
    return configuration.config or _HowToRun.model_validate({})


def _write_index(blobs: Path) -> None:
    """Make an OCI layout of what skopeo has copied. Its own conversion would compress it again."""

    def of_kind(blob: Mapping[str, object], kind: str) -> dict[str, object]:
        media_type = f"application/vnd.oci.image.{kind}"
        return {"mediaType": media_type, "digest": blob["digest"], "size": blob["size"]}

    copied = json.loads((blobs / "manifest.json").read_bytes())
    config = of_kind(copied["config"], "config.v1+json")
    layers = [of_kind(layer, "layer.v1.tar") for layer in copied["layers"] or []]
    text = json.dumps({"schemaVersion": 2, "config": config, "layers": layers}).encode()
    (blobs / (sha256 := hashlib.sha256(text).hexdigest())).write_bytes(text)
    manifest = of_kind({"digest": f"sha256:{sha256}", "size": len(text)}, "manifest.v1+json")
    manifest["annotations"] = {"org.opencontainers.image.ref.name": "image"}
    layout = blobs.parents[1]
    (layout / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [manifest]}))
    (layout / "oci-layout").write_text(json.dumps({"imageLayoutVersion": "1.0.0"}))


def _fill(reference: str, source: str, folder: Path) -> None:
    """Leave the image's files in `rootfs`, and its user in `user.json`."""

    def require(done: Captured) -> None:
        if done.code != 0:
            require_space(folder)
            raise ExitcostError(
                f"Cannot unpack {reference}, which may be damaged ({_complaint(done)}). Build or "
                "save the image again."
            )

    def umoci(verb: str, *arguments: str) -> None:
        options = ["--rootless", "--image", "passing/layout:image"]
        require(
            capture(["umoci", "raw", verb, *options, *arguments], cwd=folder, timeout=_DEADLINE_S)
        )

    (passing := folder / "passing").mkdir()
    try:
        (blobs := passing / "layout/blobs/sha256").mkdir(parents=True)
        with _readable(source) as readable:
            # umoci cannot read layers that zstd has compressed.
            require(_skopeo("copy", "--quiet", "--dest-decompress", readable, f"dir:{blobs}"))
        if not (blobs / folder.name).exists():
            raise ExitcostError(f"{reference} changed while it was read. Run the command again.")
        _write_index(blobs)
        umoci("unpack", "rootfs")
        umoci("runtime-config", "--rootfs", "rootfs", "passing/config.json")
        process = json.loads((passing / "config.json").read_bytes())["process"]
    finally:
        discard(passing)  # the configuration holds the values of variables
    home = _variables(process["env"]).get("HOME", "/")
    user = [process["user"]["uid"], process["user"]["gid"], home]
    (folder / "user.json").write_text(json.dumps(user))


def _variables(entries: list[str]) -> dict[str, str]:
    return {name: value for name, _, value in (entry.partition("=") for entry in entries) if name}


def unpack(reference: str) -> Image:
    """Return the image of a `located` reference. It lasts for as long as the cache is in use."""
    source, text = _find(reference)
    how, sha256 = _how_to_run(reference, text), hashlib.sha256(text).hexdigest()
    folder = cached_folder("images", sha256, partial(_fill, reference, source))
    uid, gid, home = json.loads((folder / "user.json").read_bytes())
    return Image(
        reference=reference,
        source=source,
        digest=f"sha256:{sha256}",
        root=folder / "rootfs",
        entrypoint=[] if how.entrypoint == [""] else how.entrypoint or [],
        cmd=how.cmd or [],
        env={"PATH": _DOCKER_PATH, "HOME": home} | _variables(how.env or []),
        working_folder=Path(os.path.normpath(Path("/", how.working_folder or ""))),
        uid=uid,
        gid=gid,
    )
