"""Searches every layer of a built image, and its history, for what must not be in it."""

import base64
import hashlib
import json
import os
import tarfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from exitcost.support.files import sha256_of
from exitcost.verification.folder_copy import CheckFailed, FolderCopy
from exitcost.verification.native import files_in

_CONFIGURATION = "the image's configuration or history"
_WRITTEN_BY_THE_BUILD = ("enclave/app.", "enclave/hosts")
_KEYS = {
    "SIGNING_KEY": "The signing key",
    "KEY": "The key of the files",
    "SERVER_KEY": "The key server's private key",
}
_LINES_OF_AN_ELLIPTIC_KEY = 3
_SHORTEST_VALUE = 8
"""A shorter value of a variable, such as 1 or true, stands in any image by chance."""


@dataclass(frozen=True)
class Forbidden:
    """Holds what an image must not have, each under the words by which a message names it."""

    pieces: Mapping[bytes, str]
    """No file may hold one of these."""
    files: Mapping[str, str]
    """No file may have one of these SHA-256 hashes."""
    variables: Mapping[str, str]
    """These values of variables, by name, must not have been written into the image."""


def _key_pieces(key: bytes) -> list[bytes]:
    """Return parts of a key by which to know it as a PEM file, in binary or in hexadecimal."""
    if b"PRIVATE KEY" not in key:
        return [key, key.hex().encode()]
    lines = [line for line in key.splitlines() if not line.startswith(b"-")]
    # The first lines of an elliptic key, and the last of an RSA key, hold the private numbers.
    line = lines[-2] if len(lines) > _LINES_OF_AN_ELLIPTIC_KEY else lines[0]
    return [line, base64.b64decode(line)]


def forbidden(copy: FolderCopy, variables: Mapping[str, str]) -> Forbidden:
    """Collect the secrets of a copy that was built with throwaway keys."""
    pieces = {b"EXITCOST_EMULATOR": "The emulator"}
    for setting, what in _KEYS.items():
        if path := copy.settings.get(setting):
            pieces |= dict.fromkeys(_key_pieces(Path(path).read_bytes()), what)
    trusted = copy.manifest().entries("sgx.trusted_files")
    public = {entry.get("sha256") for entry in trusted if isinstance(entry, Mapping)}
    files: dict[str, str] = {}
    for setting in ("INPUT", "PRIVATE"):
        if folder := copy.setting(setting):
            hashes = set(map(sha256_of, files_in(copy.path / folder)))
            if setting == "INPUT":  # With --storage trusted, inputs belong in the image.
                hashes -= public
            files |= dict.fromkeys(hashes, f"A plain copy from {folder}/")
    return Forbidden(pieces, files, variables)


def _contents(layout: Path) -> Iterator[tuple[str, bytes]]:
    """Yield the configuration and then the files of all layers, even deleted ones."""

    def blob(descriptor: Mapping[str, str]) -> Path:
        return layout / "blobs" / descriptor["digest"].replace(":", "/")

    index = json.loads((layout / "index.json").read_bytes())
    manifest = json.loads(blob(index["manifests"][0]).read_bytes())
    yield _CONFIGURATION, blob(manifest["config"]).read_bytes()
    for layer in manifest["layers"]:
        with tarfile.open(blob(layer)) as archive:
            for member in archive:
                if member.isfile() and (file := archive.extractfile(member)):
                    yield os.path.normpath(member.name), file.read()


def search_image(layout: Path, forbidden: Forbidden) -> list[str]:
    """Search the image in an OCI layout, and raise `CheckFailed` if it holds what it must not.

    Return notes on what needs the user's judgement.
    A variable often names a file, and the manifest has to list that file's path. A value that is
    part of a path in the image therefore passes. One that the program's own files hold gets a note,
    as it may be a version as well as a password.
    """
    paths, written, in_program = [], dict[str, str](), dict[str, str]()
    values = {n: value for n, value in forbidden.variables.items() if len(value) >= _SHORTEST_VALUE}
    for name, content in _contents(layout):
        paths.append(f"/{name}")
        place = name if name == _CONFIGURATION else f"the image's file /{name}"
        for piece, what in forbidden.pieces.items():
            if piece in content:
                raise CheckFailed(f"{what} is in {place}.")
        if content and (what := forbidden.files.get(hashlib.sha256(content).hexdigest(), "")):
            raise CheckFailed(f"{what} is in the image, as /{name}.")
        for variable, value in values.items():
            if os.fsencode(value) not in content:
                continue
            if name == _CONFIGURATION or name.startswith(_WRITTEN_BY_THE_BUILD):
                written.setdefault(variable, place)
            elif name.startswith("enclave/"):
                in_program.setdefault(variable, place)
    every_path = "\0".join(paths)
    for variable, place in written.items():
        if values[variable] not in every_path and not values[variable].startswith("/"):
            raise CheckFailed(
                f"The value of {variable} is in {place}. Take it out or, if it is no secret, "
                f"sign it as loader.env.{variable} in the template."
            )
    return [
        f"The value of {variable} also stands in {place}, which the host can read."
        for variable, place in in_program.items()
        if values[variable] not in every_path
    ]
