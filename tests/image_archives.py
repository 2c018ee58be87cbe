"""Writing tiny container images by hand, so that a layer can hold anything at all."""

import gzip
import hashlib
import io
import json
import subprocess
import tarfile
from pathlib import Path

from exitcost.support.elf import dynamic_linker, linked_libraries

PROBE = Path(__file__).parent / "programs/in_image.c"


def entry(name, content=b"", *, kind=tarfile.REGTYPE, target="", mode=0o755):
    """One member of a layer."""
    member = tarfile.TarInfo(name)
    member.type, member.linkname, member.mode, member.size = kind, str(target), mode, len(content)
    return member, content


def folder(name):
    return entry(name, kind=tarfile.DIRTYPE)


def link(name, target):
    return entry(name, kind=tarfile.SYMTYPE, target=target)


def tar(entries):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for member, content in entries:
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def configuration(layers, architecture="amd64", **how_to_run):
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{sha256(layer)}" for layer in layers]}
    fields = {"architecture": architecture, "os": "linux", "config": how_to_run, "rootfs": rootfs}
    return json.dumps(fields).encode()


def docker_archive(path, *layers, **fields):
    """Write what `docker save` would. Each layer is a list of entries."""
    blobs = {f"{number}/layer.tar": tar(layer) for number, layer in enumerate(layers)}
    config = configuration(blobs.values(), **fields)
    name = f"{sha256(config)}.json"
    manifest = json.dumps([{"Config": name, "RepoTags": ["app:1"], "Layers": list(blobs)}])
    files = {**blobs, name: config, "manifest.json": manifest.encode()}
    Path(path).write_bytes(tar(entry(*file) for file in files.items()))
    return Path(path).absolute()


def oci_layout(path, *layers, **fields):
    """Write an OCI layout whose layers are compressed."""
    (blobs := Path(path, "blobs/sha256")).mkdir(parents=True)

    def stored(kind, content):
        (blobs / sha256(content)).write_bytes(content)
        media = f"application/vnd.oci.image.{kind}"
        return {"mediaType": media, "digest": f"sha256:{sha256(content)}", "size": len(content)}

    plain = list(map(tar, layers))
    manifest = {
        "schemaVersion": 2,
        "config": stored("config.v1+json", configuration(plain, **fields)),
        "layers": [stored("layer.v1.tar+gzip", gzip.compress(layer)) for layer in plain],
    }
    manifests = [stored("manifest.v1+json", json.dumps(manifest).encode())]
    Path(path, "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": manifests}))
    Path(path, "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    return Path(path).absolute()


def with_libraries(program, name):
    """The entries of one of the host's programs under `name`, with all that it loads."""
    needed = [*filter(None, [dynamic_linker(program)]), *linked_libraries(str(program))]
    files = {name: program} | {path.lstrip("/"): path for path in needed}
    return [entry(inside, Path(path).read_bytes()) for inside, path in files.items()]


def probe_layer(scratch, *compiler):
    """A layer with tests/programs/in_image.c as /opt/bin/probe."""
    program = scratch / "probe"
    subprocess.run([*compiler, "-Wall", "-Werror", str(PROBE), "-o", str(program)], check=True)
    return with_libraries(program, "opt/bin/probe")
