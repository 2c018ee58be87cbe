"""A manifest or template that the user already has."""

import copy
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import tomli_w

from exitcost.core import settings as keys
from exitcost.core.identity import trusted_files_key
from exitcost.core.setting_values import tunable
from exitcost.core.settings import Settings, Value
from exitcost.errors import ExitcostError
from exitcost.host.gramine import Gramine
from exitcost.manifests import fast_load
from exitcost.manifests.additions import additions, copied_to
from exitcost.manifests.checks import file_path
from exitcost.manifests.encrypted import EncryptedFiles, encrypted_folder
from exitcost.manifests.render import hide_jinja
from exitcost.manifests.risks import PROTECT_FILES
from exitcost.manifests.source import IDLE_PROGRAM, Protection
from exitcost.manifests.tables import add, put
from exitcost.manifests.trimming import trimmed
from exitcost.support.files import is_within
from exitcost.support.sizes import MIB, format_size
from exitcost.support.text import flatten, read_text
from exitcost.tracing.footprint import Footprint
from exitcost.user_manifests.fast_files import fast_files
from exitcost.user_manifests.graphene import parse_manifest
from exitcost.user_manifests.hardening import Hardening, harden, plan_hardening
from exitcost.user_manifests.templates import expand_template
from exitcost.user_manifests.translate import translate
from exitcost.workloads.catalog import command_workload
from exitcost.workloads.model import Workload
from exitcost.workloads.staging import StagedWorkload

MAX_MANIFEST_SIZE = 64 * MIB


@dataclass(frozen=True)
class UserManifest:
    """The user's manifest, in which we change only old keys and the settings being varied."""

    path: Path
    source: str
    defines: Mapping[str, str]
    command: Sequence[str]
    """The native command, if the user gave it."""
    gramine: Gramine | None
    footprint: Footprint = field(default_factory=Footprint)
    """What the native command needed and did, once it has been traced."""
    staged: StagedWorkload | None = None

    @classmethod
    def load(
        cls, path: Path, defines: Mapping[str, str], command: Sequence[str], gramine: Gramine | None
    ) -> Self:
        """Read the file; paths in it are relative to its folder."""
        return cls(path.resolve(), read_text(path, MAX_MANIFEST_SIZE), defines, command, gramine)

    @property
    def directory(self) -> Path:
        """Return the folder in which Gramine is started."""
        return self.path.parent

    def for_workload(self, staged: StagedWorkload) -> Self:
        """Return a copy with the workload's arguments, and its port, folder and knobs defined."""
        values = {name: str(value) for name, value in staged.values.items()}
        defines = {"directory": str(staged.directory), **values, **self.defines}
        return replace(self, defines=defines, command=staged.argv, staged=staged)

    def for_footprint(self, footprint: Footprint) -> Self:
        """Return a copy that knows the trace, on which some of our settings depend."""
        return replace(self, footprint=footprint)

    def for_gramine(self, gramine: Gramine | None) -> Self:
        """Return the same manifest, expanded for another installation of Gramine."""
        return self if gramine == self.gramine else replace(self, gramine=gramine)

    @cached_property
    def _translated(self) -> tuple[dict[str, Any], list[str]]:
        defines = {"port": "{port}", **self.defines}  # until the workload has one
        program = next((w if "/" in w else shutil.which(w) for w in self.command), None)
        text = expand_template(self.source, self.path, defines, self.gramine)
        try:
            table = parse_manifest(text, self.path, defines)
            return translate(table, self.path, self.gramine, program)
        except (AttributeError, KeyError, TypeError):
            raise ExitcostError(
                f"{self.path} has a value where Gramine wants a table or list. Check it with "
                "gramine-manifest."
            ) from None

    @property
    def notes(self) -> list[str]:
        """Return a sentence for each old key that was translated."""
        return self._translated[1]

    @cached_property
    def _flat(self) -> dict[str, Any]:
        return flatten(self._translated[0])

    @cached_property
    def files_key(self) -> str:
        """Return a cache key of the trusted files that exist. Signing reports the others."""
        paths = (self.directory / file_path(e) for e in self._flat.get("sgx.trusted_files", []))
        return trusted_files_key(path for path in paths if os.access(path, os.R_OK))

    def host_path(self, inside: str) -> str:
        """Return the host file behind a path in the enclave."""
        inside = os.path.normpath(os.path.join(self._flat.get("fs.start_dir", "/"), inside))
        root = {"path": "/", "uri": self._flat.get("fs.root.uri", "file:.")}
        mounts = [root, *self._flat.get("fs.mounts", [])]
        holding = [m for m in mounts if "uri" in m and is_within(inside, m.get("path", "?"))]
        mount = max(reversed(holding), key=lambda m: len(m["path"]))
        below = os.path.relpath(inside, mount["path"])
        return os.path.normpath(self.path.parent / file_path(mount["uri"]) / below)

    def _native_argument(self, word: str) -> str:
        start = self.host_path(".") == str(self.path.parent)
        if not word or word.startswith("-") or (start and not word.startswith("/")):
            return word
        host = self.host_path(word)
        exists = (
            os.path.isdir(os.path.dirname(host)) if word.startswith("/") else os.path.exists(host)
        )
        return host if exists else word

    @property
    def variables(self) -> dict[str, str]:
        """Return the variables that it sets, other than those that name paths in the enclave."""
        env = {
            key.removeprefix(keys.ENV).removesuffix(".value"): value
            for key, value in self._flat.items()
            if key.startswith(keys.ENV) and isinstance(value, str)
        }
        paths = ("LD_LIBRARY_PATH", "LD_PRELOAD", "PATH", "HOME", "PWD")
        return {name: value for name, value in env.items() if name not in paths}

    def workload(self) -> Workload:
        """Return the workload that runs the same program outside Gramine."""
        entrypoint = self._flat.get("libos.entrypoint")
        if not isinstance(entrypoint, str):
            raise ExitcostError(f"{self.path} has no libos.entrypoint. Add it.")
        arguments = map(self._native_argument, map(str, self._flat.get("loader.argv", [])[1:]))
        argv = self.command or [self.host_path(entrypoint), *arguments]
        name = self.path.name.partition(".manifest")[0]
        return command_workload(argv, self.path.parent).model_copy(
            update={"name": name, "env": self.variables}
        )

    @property
    def encrypts(self) -> bool:
        """Tell whether it has an encrypted mount."""
        return any(mount.get("type") == "encrypted" for mount in self._flat.get("fs.mounts", []))

    def sealed_folders(self) -> list[str]:
        """List the host's folders for its encrypted and tmpfs mounts, which we cannot read back."""
        mounts = [m for m in self._flat.get("fs.mounts", []) if isinstance(m, dict) and "path" in m]
        sealed = (m["path"] for m in mounts if m.get("type") in ("encrypted", "tmpfs"))
        return [os.path.realpath(p) for path in sealed for p in (path, self.host_path(path))]

    @property
    def whole(self) -> Settings:
        """Return every key that it has, after translation."""
        return Settings(self._flat)

    @cached_property
    def hardening(self) -> Hardening:
        """Return the changes that the setting PROTECT_FILES makes."""
        return plan_hardening(self._translated[0], self.directory, self.footprint)

    def encrypted_files(self, settings: Settings) -> EncryptedFiles | None:
        """Return the files that PROTECT_FILES encrypts. The user fills their own mounts."""
        if not (settings.get(PROTECT_FILES) and self.staged and self.gramine):
            return None
        plan = self.hardening
        return EncryptedFiles(self.staged, self.gramine, plan.written, plan.areas, plan.folders)

    def _entries(self, key: str, settings: Settings) -> list[Any]:
        """Return the manifest's own entries of a list, and then those that the settings add."""
        return [*self._flat.get(key, []), *settings.entries(key)]

    def protection(self, settings: Settings, footprint: Footprint) -> Protection:
        """Tell which of the traced files it trusts and which it encrypts."""

        def among(entries: list[Any]) -> set[str]:
            listed = {os.path.realpath(self.path.parent / file_path(entry)) for entry in entries}
            paths = map(Path, footprint.whole.files)
            return {str(p) for p in paths if listed & set(map(str, [p, *p.parents]))}

        trusted = among(self._entries("sgx.trusted_files", settings))
        trusted |= {path for path in footprint.whole.files if "/libc.so" in path}
        encrypted = among(
            [m for m in self._flat.get("fs.mounts", []) if m.get("type") == "encrypted"]
        )
        if settings.get(PROTECT_FILES):
            trusted |= set(self.hardening.read)
            encrypted |= among(list(self.hardening.areas)) - trusted
        data = {path for path in trusted if is_within(path, self.path.parent)} - footprint.programs
        fast = settings.paths(keys.FAST_LOAD, self.directory)
        return Protection.of(trusted, encrypted, data).without(fast)

    @property
    def arguments(self) -> list[str]:
        """Return the command's arguments, if the manifest takes them from the command line."""
        return list(self.command[1:]) if self._flat.get("loader.insecure__use_cmdline_argv") else []

    def defaults(self) -> Settings:
        """Return its own tunable settings, and Gramine's defaults for those that it leaves out."""
        usual: dict[str, Value] = {
            keys.ENCLAVE_SIZE: format_size(Settings(self._flat).enclave_size),
            keys.MAX_THREADS: 4,
            keys.RPC_THREADS: 0,
        }
        return Settings(usual) | tunable(self._flat)

    def text(self, settings: Settings, *, idle: bool = False) -> str:
        """Return the manifest as plain TOML."""
        return self._dump(settings, None, idle)

    def export(self, settings: Settings, folder: Path) -> str:
        """Return the manifest for the user to keep, and copy the helpers it needs to `folder`."""
        return self._dump(settings, folder, False)

    def _dump(self, settings: Settings, export_to: Path | None, idle: bool) -> str:
        if keys.STORAGE in settings or settings.encrypts:
            option = "--storage" if keys.STORAGE in settings else keys.ENCRYPT
            raise ExitcostError(
                f"{option} does not apply to --manifest. Change its mounts instead."
            )
        table, own = copy.deepcopy(self._translated[0]), self.defaults()
        changes = {k: v for k, v in settings.items() if k not in keys.OWN_KEYS and own.get(k) != v}
        if changes.pop(PROTECT_FILES, None) and self.staged:
            harden(table, self.directory, self.hardening, encrypted_folder(self.staged))
        if changes.get(keys.EDMM):
            changes |= {keys.EXINFO: True, keys.ENCLAVE_SIZE: settings[keys.ENCLAVE_SIZE]}
        preload = f"{keys.ENV}LD_PRELOAD"
        theirs = (
            settings.get(preload) or self._flat.get(preload) or self._flat.get(f"{preload}.value")
        )
        env: dict[str, object] = {"LD_PRELOAD": theirs}
        place = copied_to(export_to)
        ours = additions(settings, self.directory, self.footprint, self.gramine, env, place)
        for key in ("fs.mounts", "sgx.trusted_files"):  # first, as fast_load looks in them
            if key in changes:
                put(table, key, self._entries(key, settings))
                del changes[key]
        fast = fast_files(settings, table, self.directory, self.footprint)
        env = {**self.variables, **{k.removeprefix(keys.ENV): v for k, v in changes.items()}}
        ours = ours.plus(
            fast_load.fast_additions(fast, self.directory, None, self.gramine, env, place)
        )
        changes |= {keys.ENV + name: value for name, value in ours.env.items()}
        mounts, trusted = list(ours.mounts), list(ours.trusted)
        if idle:
            mounts.append({"path": IDLE_PROGRAM, "uri": f"file:{IDLE_PROGRAM}"})
            trusted.append(IDLE_PROGRAM)
            changes["libos.entrypoint"] = IDLE_PROGRAM
        for key, value in changes.items():
            put(table, key, self._flat.get(key, []) + value if isinstance(value, list) else value)
        listed = table.get("sgx", {}).get("trusted_files")
        if listed and settings.get(keys.TRIM_TRUSTED):
            table["sgx"]["trusted_files"] = trimmed(listed, self.directory, self.footprint)
        if fast:
            listed = table["sgx"]["trusted_files"]
            table["sgx"]["trusted_files"] = fast_load.without_trust(listed, self.directory, fast)
        for mount in mounts:
            add(table, "fs.mounts", mount)
        for path in trusted:
            add(table, "sgx.trusted_files", f"file:{path}")
        return hide_jinja(tomli_w.dumps(translate(table, self.path, self.gramine)[0]))
