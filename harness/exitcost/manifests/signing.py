"""Gramine's own tools finish and sign each manifest."""

import os
import shutil
from pathlib import Path

import tomli_w

from exitcost.core.failure import TOO_SMALL, FailureKind, Refused
from exitcost.core.identity import signature_key
from exitcost.core.settings import Settings
from exitcost.host.gramine import Gramine
from exitcost.manifests.checks import check_enclave, check_files, check_version, file_path
from exitcost.manifests.fast_load import check_hidden
from exitcost.manifests.render import hide_jinja
from exitcost.support.cache import cached_folder
from exitcost.support.files import digest, locked, sha256_of_input
from exitcost.support.process import capture, check_output
from exitcost.support.roots import image_root
from exitcost.support.text import flatten, parse_toml
from exitcost.support.tree import walk


def _private_key(gramine: Gramine) -> Path:
    """Return a key that signs nothing but benchmarks. The user's own key is never read."""

    def generate(folder: Path) -> None:
        check_output(
            [gramine.tool("sgx-gen-private-key"), str(folder / "key.pem")],
            "Cannot make a signing key: {}. Check the Gramine installation.",
            env=gramine.tool_environment(),
        )
        (folder / "key.pem").chmod(0o600)

    return cached_folder("keys", "signing", generate) / "key.pem"


def _run_tool(gramine: Gramine, argv: list[str], directory: Path) -> None:
    if image_root() and gramine.version >= (1, 8):
        argv = [*argv, "--chroot", str(directory)]
    done = capture(argv, cwd=directory, env=gramine.tool_environment(), timeout=3600)
    if b"not large enough" in done.stderr:
        raise Refused(TOO_SMALL, FailureKind.MEMORY)
    if done.code != 0:
        raise Refused(f"{Path(argv[0]).name} failed: {done.last_words}; correct the manifest")


def _sign(folder: Path, directory: Path, gramine: Gramine) -> None:
    """Sign the manifest. The cache keeps only the signature, which reveals none of its content."""
    finished, signed = folder / "app.manifest", folder / "app.manifest.sgx"

    def sign() -> None:
        options = ["--manifest", str(finished), "--output", str(signed)]
        key = str(_private_key(gramine))
        _run_tool(gramine, [gramine.tool("sgx-sign"), "--key", key, *options], directory)

    def sign_and_keep(kept: Path) -> None:
        sign()
        # Before Gramine 1.8 the signer adds the files' hashes, so its work cannot be reused.
        if signed.read_bytes() == finished.read_bytes():
            shutil.copy(folder / "app.sig", kept)

    kept = cached_folder("enclaves", signature_key(finished, gramine.key), sign_and_keep)
    if (kept / "app.sig").exists():
        shutil.copy(finished, signed)
        shutil.copy(kept / "app.sig", folder)
    elif not signed.exists():
        sign()


def _with_hashes(text: str, directory: Path, outline: Path) -> str:
    """Give each trusted file its hash, because Gramine's tools cannot see the image.

    The tools still look at each path, where the host may have a folder or deny us access.
    So they get the `outline` as their root, which has the files' folders and nothing else.
    """
    table, paths = parse_toml(text, "The manifest"), []
    for entry in table["sgx"]["trusted_files"]:
        path = os.path.normpath(directory / file_path(entry))
        inside = (os.path.normpath(name) for name, _ in walk(f"{path}/"))  # which follows a link
        paths += sorted(filter(os.path.isfile, inside)) if os.path.isdir(path) else [path]
    for path in paths:
        Path(f"{outline}{path}").parent.mkdir(parents=True, exist_ok=True)
    hashed = [{"uri": f"file:{path}", "sha256": sha256_of_input(path)} for path in paths]
    table["sgx"]["trusted_files"] = hashed
    return hide_jinja(tomli_w.dumps(table))


def build_enclave(text: str, directory: Path, gramine: Gramine, work: Path, *, sign: bool) -> Path:
    """Return the name to give `gramine-direct`, or if `sign` then `gramine-sgx`, in `directory`.

    A manifest may hold secrets, so it goes into `work`, which lasts only as long as the command.
    """
    manifest = Settings(flatten(parse_toml(text, "The manifest")))
    check_files(manifest)
    check_hidden(manifest)
    check_version(manifest, gramine.version)
    if sign:
        check_enclave(manifest, gramine.version, gramine.prints_stats)
    for entry in manifest.entries("sgx.trusted_files"):
        if not os.access(path := directory / file_path(entry), os.R_OK):
            raise Refused(f"cannot read trusted file {path}; list only files that you can read")
    folder = work / f"enclave-{digest(text, gramine.key, sign)}"
    folder.mkdir(exist_ok=True)
    with locked(folder / "lock"):  # several threads may want the same enclave
        if not (folder / "done").exists():
            template, finished = folder / "app.manifest.template", folder / "app.manifest"
            if image_root():
                # The tools then run in this outline.
                outline = folder / "outline"
                text, directory = _with_hashes(text, directory, outline), outline
            template.write_text(text, encoding="utf-8")
            _run_tool(gramine, [gramine.tool("manifest"), str(template), str(finished)], directory)
            if sign:
                _sign(folder, directory, gramine)
            (folder / "done").touch()
    return folder / "app"
