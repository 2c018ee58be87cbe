"""exitcost derives a manifest from what the program did natively."""

import os
import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from pydantic import JsonValue

from exitcost.core import settings as keys
from exitcost.core.settings import Settings, Storage, Value
from exitcost.host.gramine import NEWEST, Gramine
from exitcost.manifests import fast_load
from exitcost.manifests.additions import additions, copied_to
from exitcost.manifests.allowed_folders import (
    AllowedFiles,
    apart_from_trusted,
    apart_wherever_copied,
)
from exitcost.manifests.checks import file_path
from exitcost.manifests.encrypted import PUBLIC_KEY, EncryptedFiles, encrypted_folder
from exitcost.manifests.files import FilePlan, plan_files
from exitcost.manifests.libraries import LINKER_CACHE, SPARE_LINKERS
from exitcost.manifests.render import Raw, render, toml_value
from exitcost.manifests.risks import production_warnings
from exitcost.manifests.sizing import arena_limit, file_limit, fitted_sizes
from exitcost.manifests.source import Protection, idle_program
from exitcost.manifests.trimming import trimmed
from exitcost.support.cache import cache_path
from exitcost.support.files import digest, is_within, replace_file, write_new
from exitcost.support.sizes import format_size
from exitcost.tracing.footprint import Footprint
from exitcost.tracing.memory import THREAD_STACK
from exitcost.workloads.staging import StagedWorkload

_LISTS = ("fs.mounts", "sgx.trusted_files", "sgx.allowed_files")
_RUNTIME = "\0"
_LIBC_DATA = {  # where the host's libc looks, and how that place is named inside a libc
    r"/usr/lib/locale": rb"(/[ -~]*)/locale-archive\0",
    r"/usr/lib.*/gconv": rb"(/[ -~]*/gconv)\0",
    r"/usr/share/zoneinfo": rb"(/[ -~]*/zoneinfo)\0",
    r"/usr/share/locale": rb"(/[ -~]*/share/locale)\0",
    r"/etc/localtime": rb"(/[ -~]*/localtime)\0",
    LINKER_CACHE: rb"(/[ -~]*/ld\.so\.cache)\0",
}


@cache
def _libc_places(runtime: Path) -> dict[str, str]:
    """Return where Gramine's libc looks for the data that the host's libc keeps in _LIBC_DATA."""
    parts = [runtime / "libc.so.6", runtime / "ld-linux-x86-64.so.2"]
    content = b"".join(part.read_bytes() for part in parts if part.exists())
    found = {host: re.search(rb"\0" + inside, content) for host, inside in _LIBC_DATA.items()}
    return {host: match[1].decode() for host, match in found.items() if match}


def _argv_file(argv: list[str], export_to: Path | None) -> str | None:
    """Write the arguments to a file if they hold control characters, and return its path.

    Gramine's tools escape most control characters in a way that its loader cannot read.
    """
    if not re.search(r"[\x0b\x0e\x0f\x1a-\x1f\x7f]", "".join(argv)):
        return None
    content, name = "".join(f"{word}\0" for word in argv), f"argv-{digest(argv)}"
    if export_to:
        write_new(path := export_to.resolve() / name, content)
    else:
        replace_file(path := cache_path("inputs", name), content)
    return str(path)


def _for_version(
    settings: Settings, footprint: Footprint, version: tuple[int, int]
) -> dict[str, Value]:
    """Return the plain manifest keys, under the names that this version of Gramine knows."""
    plain = {
        key: value
        for key, value in settings.items()
        if key not in keys.OWN_KEYS and not key.startswith(keys.ENV) and key not in _LISTS
    }
    if plain.get(keys.EDMM):
        plain[keys.EXINFO] = True  # lazily added pages are found by their fault address
    if version < (1, 7) and (footprint.whole.calls["eventfd2"] or not footprint.traced):
        plain["sys.insecure__allow_eventfd"] = True
    if version < (1, 6) and keys.EXINFO in plain:
        plain["sgx.require_exinfo"] = plain.pop(keys.EXINFO)
    if version < (1, 5):
        plain["sgx.nonpie_binary"] = True
    return plain


@dataclass(frozen=True)
class DerivedManifest:
    """The enclave sees the host's paths, but may open only the files that the program needs."""

    staged: StagedWorkload
    footprint: Footprint
    gramine: Gramine | None
    directory: None = None
    files_key: None = None

    @property
    def version(self) -> tuple[int, int]:
        """The version of Gramine to write for, which is the newest if none is installed."""
        return self.gramine.version if self.gramine else NEWEST

    @property
    def arguments(self) -> list[str]:
        """The list is empty, because the arguments are part of the manifest."""
        return []

    def defaults(self) -> Settings:
        """Return settings that fit the trace, with the workload's own on top."""
        calls = self.footprint.whole.calls
        derived: dict[str, Value] = {
            **fitted_sizes(self.footprint),
            keys.RPC_THREADS: 0,
            keys.STACK: format_size(THREAD_STACK),
            keys.STORAGE: self.staged.workload.storage.value,
        }
        if (limit := file_limit(self.footprint)) and self.version >= (1, 8):
            derived[keys.FILE_LIMIT] = limit
        if calls["SIGSEGV"]:
            derived[keys.EXINFO] = True
        if calls["flock"] and self.version >= (1, 5):
            derived["sys.experimental__enable_flock"] = True
        if self.staged.workload.server:
            derived["sys.enable_sigterm_injection"] = True
        return Settings(derived) | self.staged.workload.manifest

    def plan(self, settings: Settings) -> FilePlan:
        """Return how each file is protected under these settings."""
        plan = plan_files(self.staged, self.footprint, settings)
        # Gramine may bring patched copies of more than glibc, libgomp for one.
        own = [
            path
            for path in plan.code
            if self.gramine and (self.gramine.runtime / os.path.basename(path)).is_file()
        ]
        return replace(plan, runtime=plan.runtime + [os.path.basename(path) for path in own])

    def _fast_files(self, settings: Settings, plan: FilePlan) -> list[fast_load.FastFile]:
        trusted, directory = [*plan.code, *plan.trusted_data], self.staged.directory
        return fast_load.chosen(settings, directory, self.footprint, trusted, plan.encrypted)

    def protection(self, settings: Settings, footprint: Footprint) -> Protection:
        """Count all that the program reads as trusted, unless the plan says otherwise."""
        plan = self.plan(settings)
        unprotected = {*plan.allowed, *plan.encrypted} | ({LINKER_CACHE} - set(plan.code))
        trusted = {*footprint.read, *footprint.programs, *plan.code} - unprotected
        fast = settings.paths(keys.FAST_LOAD, self.staged.directory)
        return Protection.of(trusted, plan.encrypted, plan.trusted_data).without(fast)

    def encrypted_files(self, settings: Settings) -> EncryptedFiles | None:
        """Return the encrypted copies, if the storage or any single file is encrypted."""
        if not (settings.encrypts and self.gramine):
            return None
        # A program that copies a tree must find its empty folders too.
        listed = self.footprint.listed if settings.storage == Storage.ENCRYPTED else set()
        folders = [f for f in listed if is_within(f, self.staged.directory) and os.path.isdir(f)]
        plan = self.plan(settings)
        fast = [file.path for file in self._fast_files(settings, plan) if file.secret]
        return EncryptedFiles(
            self.staged, self.gramine, plan.encrypted, folders=sorted(folders), fast=fast
        )

    def text(self, settings: Settings, *, idle: bool = False) -> str:
        """Return plain TOML for this machine."""
        return self._render(settings, None, idle)

    def export(self, settings: Settings, folder: Path) -> str:
        """Return a template that asks gramine-manifest where Gramine is."""
        return self._render(settings, folder, False)

    def _mounts(self, plan: FilePlan, settings: Settings) -> list[JsonValue]:
        mounts: list[JsonValue] = []
        places = _libc_places(self.gramine.runtime) if self.gramine else {}
        for host, inside in places.items():
            used = (re.match(f"{host}(?=/|$)", path) for path in plan.code)
            if (match := next(filter(None, used), None)) and match[0] != inside:
                mounts.append({"path": inside, "uri": f"file:{match[0]}"})
        for linker in plan.libraries.linkers:
            spare = f"{SPARE_LINKERS}/{os.path.basename(linker)}"
            mounts.append({"path": spare, "uri": f"file:{linker}"})
        if settings.storage == Storage.ENCRYPTED:
            folder, store = str(self.staged.directory), encrypted_folder(self.staged)
            mounts.append({"type": "encrypted", "path": folder, "uri": f"file:{store}"})
            # Gramine itself lies below the folder if it was unpacked there, as in a home folder.
            code = [*plan.code, str(self.gramine.runtime)] if self.gramine else plan.code
            mounts += [{"path": p, "uri": f"file:{p}"} for p in code if is_within(p, folder)]
        else:
            for path in plan.encrypted:
                twin = encrypted_folder(self.staged) / os.path.relpath(path, self.staged.directory)
                mounts.append({"type": "encrypted", "path": path, "uri": f"file:{twin}"})
        return mounts + settings.entries("fs.mounts")

    def _allowed(self, plan: FilePlan, code: list[str], export_to: Path | None) -> AllowedFiles:
        trusted, directory = [*code, *plan.trusted_data], self.staged.directory
        if self.gramine:
            trusted.append(str(self.gramine.runtime))
        if export_to and self.staged.inputs:
            return apart_wherever_copied(plan.allowed, trusted, directory, export_to.resolve())
        return apart_from_trusted(plan.allowed, trusted, directory)

    def _render(self, settings: Settings, export_to: Path | None, idle: bool) -> str:
        staged, plan = self.staged, self.plan(settings)

        def located(text: str) -> Raw:
            if self.gramine and not export_to:
                return toml_value(text.replace(_RUNTIME, str(self.gramine.runtime)))
            return Raw(toml_value(text).replace("\\u0000", "{{ gramine.runtimedir() }}"))

        program, argv = (idle_program(), ["true"]) if idle else staged.entry()
        env: dict[str, object] = {**arena_limit(self.footprint), **staged.env}
        env |= {name: {"passthrough": True} for name in staged.passthrough}
        env["LD_LIBRARY_PATH"] = located(":".join([_RUNTIME, *plan.libraries.folders]))
        env |= {k.removeprefix(keys.ENV): v for k, v in settings.items() if k.startswith(keys.ENV)}
        place = copied_to(export_to)
        ours = additions(settings, staged.directory, self.footprint, self.gramine, env, place)
        fast, store = self._fast_files(settings, plan), encrypted_folder(staged)
        ours = ours.plus(
            fast_load.fast_additions(fast, staged.directory, store, self.gramine, env, place)
        )
        env |= ours.env
        argv_file = _argv_file(argv, export_to)
        extra = {kind: settings.entries(f"sgx.{kind}_files") for kind in ("trusted", "allowed")}
        if settings.get(keys.TRIM_TRUSTED):
            extra["trusted"] = trimmed(extra["trusted"], staged.directory, self.footprint)
        code = [*plan.code, *map(file_path, extra["trusted"]), *ours.trusted]
        code = fast_load.without_trust(code, staged.directory, fast)
        data = fast_load.without_trust(plan.trusted_data, staged.directory, fast)
        if argv_file:
            code.append(argv_file)
        runtime = plan.runtime
        if idle:
            code.append(program)
            runtime = sorted({*runtime, "ld-linux-x86-64.so.2", "libc.so.6"})
        apart = self._allowed(plan, [*code, *(file.host for file in fast)], export_to)
        allowed = [*apart.entries, *map(file_path, extra["allowed"])]
        # Gramine hashes a file as it mounts it, which is no part of an idle enclave's start.
        beneath = {} if idle else dict(apart.mounts)
        root = beneath.pop("/", "/")
        mounts = [{"path": path, "uri": f"file:{host}"} for path, host in beneath.items()]
        plain: dict[str, Value] = {"loader.uid": staged.user[0], "loader.gid": staged.user[1]}
        plain |= _for_version(settings, self.footprint, self.version)
        encrypted = settings.encrypts
        libos: str | None = None
        if self.version < (1, 8):
            libos = Raw('"file:{{ gramine.libos }}"')
            if self.gramine and not export_to:
                libos = f"file:{self.gramine.lib}/libsysdb.so"
        return render(
            staged.workload.suite or ("server" if staged.workload.server else "base"),
            name=staged.workload.name,
            warnings=production_warnings(plain, allowed, staged.passthrough, encrypted),
            libos=libos,
            program=program,
            argv=argv,
            argv_file=argv_file and f"file:{argv_file}",
            directory=str(staged.directory),
            tmpfs=str(staged.tmpfs),
            env=env,
            settings=plain,
            second_names=bool(apart.mounts),
            root=f"file:{root}",
            mounts=[*mounts, *self._mounts(plan, settings), *ours.mounts],
            key=PUBLIC_KEY.hex() if encrypted else None,
            runtime=[located(f"file:{_RUNTIME}/{name}") for name in runtime],
            code=[f"file:{path}" for path in dict.fromkeys(code)],
            data=[f"file:{path}" for path in data],
            allowed=[path if path.startswith("dev:") else f"file:{path}" for path in allowed],
        )
