"""Finishing and signing manifests with Gramine's own tools, cached by content."""

import os
from pathlib import Path

from exitcost.errors import ExitcostError
from exitcost.host.gramine import Gramine
from exitcost.manifests.checks import Refused, check_enclave, check_files, file_path
from exitcost.support.cache import cached_folder
from exitcost.support.files import digest, sha256_of_input
from exitcost.support.process import check_output
from exitcost.support.text import flatten, parse_toml


def _content_name(path: Path) -> object:
    if path.is_dir():
        files = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
        return sorted(
            (str(f), f.stat().st_size, f.stat().st_mtime_ns) for f in files if f.is_file()
        )
    try:
        return sha256_of_input(path)
    except OSError as error:
        raise Refused(
            f"cannot read trusted file {path}: {error.strerror}; list only files"
        ) from None


def _private_key(gramine: Gramine) -> Path:
    """A key that signs nothing but benchmarks. The user's own key is never read."""

    def generate(folder: Path) -> None:
        check_output(
            [gramine.tool("sgx-gen-private-key"), str(folder / "key.pem")],
            "Cannot make a signing key: {}. Check the Gramine installation.",
            env=gramine.tool_environment(),
        )
        (folder / "key.pem").chmod(0o600)

    return cached_folder("keys", "signing", generate) / "key.pem"


def _run_tool(gramine: Gramine, argv: list[str], directory: Path) -> None:
    try:
        check_output(argv, "{}", cwd=directory, env=gramine.tool_environment(), timeout=3600)
    except ExitcostError as error:
        if "not large enough" in str(error):
            raise Refused("enclave too small; raise sgx.enclave_size") from None
        raise Refused(f"{Path(argv[0]).name} failed: {error}; correct the manifest") from None


def build_enclave(text: str, directory: Path, gramine: Gramine, *, sign: bool) -> Path:
    """The name to give `gramine-direct`, or if `sign` then `gramine-sgx`, run in `directory`."""
    manifest = flatten(parse_toml(text, "The manifest"))
    check_files(manifest)
    if sign:
        check_enclave(manifest, gramine.version, gramine.prints_stats)
    trusted = [directory / file_path(entry) for entry in manifest.get("sgx.trusted_files", [])]

    def build(folder: Path) -> None:
        template, finished = folder / "app.manifest.template", str(folder / "app.manifest")
        template.write_text(text, encoding="utf-8")
        _run_tool(gramine, [gramine.tool("manifest"), str(template), finished], directory)
        if sign:
            options = ["--manifest", finished, "--output", f"{finished}.sgx"]
            key = str(_private_key(gramine))
            _run_tool(gramine, [gramine.tool("sgx-sign"), "--key", key, *options], directory)

    name = digest(text, [_content_name(path) for path in trusted], gramine.fingerprint, sign)
    return cached_folder("enclaves", name, build) / "app"
