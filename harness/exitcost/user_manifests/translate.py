"""Bringing a manifest, from Graphene's time on, to the keys of the installed Gramine."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from exitcost.core.setting_values import RENAMED, checked_value, tunable
from exitcost.core.settings import ENV, EXINFO
from exitcost.host.gramine import NEWEST, Gramine
from exitcost.manifests.checks import file_path
from exitcost.manifests.tables import TomlTable, add, put, take, views
from exitcost.support.text import flatten
from exitcost.user_manifests.templates import PACKAGED

Version = tuple[int, int]
Notes = Iterator[str]
_GRAPHENE = (1, 0)
_REMOVED = {
    "loader.syscall_symbol": _GRAPHENE,
    "net": _GRAPHENE,
    "sgx.static_address": _GRAPHENE,
    "sgx.trusted_checksum": _GRAPHENE,
    "sgx.trusted_children": _GRAPHENE,
    "sgx.ra_client_key": _GRAPHENE,
    "sgx.ra_accept_group_out_of_date": _GRAPHENE,
    "sgx.ra_accept_configuration_needed": _GRAPHENE,
    "fs.root.path": _GRAPHENE,
    "fs.experimental__enable_sysfs_topology": (1, 3),
    "loader.pal_internal_mem_size": (1, 4),
    "sgx.nonpie_binary": (1, 5),
    "sgx.ra_client_spid": (1, 9),
    "sgx.ra_client_linkable": (1, 9),
}
_MOVED = {
    "loader.execname": "loader.argv0_override",
    "loader.debug_file": "loader.log_file",
    "sys.brk.size": "sys.brk.max_size",
    "sgx.enable_avx": "sgx.require_avx",
    "sgx.enable_avx512": "sgx.require_avx512",
    "sgx.enable_mpx": "sgx.require_mpx",
    "sgx.protected_files_key": "fs.insecure__keys.default",
    "sgx.insecure__protected_files_key": "fs.insecure__keys.default",
}
_FEATURES = ("avx", "avx512", "amx", "mpx", "pkru")
_PROTECTED = {
    "sgx.protected_files": {},
    "sgx.protected_mrenclave_files": {"key_name": "_sgx_mrenclave"},
    "sgx.protected_mrsigner_files": {"key_name": "_sgx_mrsigner"},
}
_ARGV_SOURCES = {"argv", "argv_src_file", "insecure__use_cmdline_argv"}
_OTHER_SWITCHES = ("loader.insecure__use_cmdline_argv", "sgx.ra_client_linkable")
_OLD_RUNTIME = re.compile(r"file:(?:(?:.*/)?Runtime|.*/graphene/runtime/glibc)(?=/|$)")
_SYSTEM_LIBRARY = re.compile(r"(/usr)?/+lib.*\.so")


def _is_on(value: object) -> bool:
    return bool(checked_value("sgx.debug", value))


def _names(table: TomlTable, version: Version) -> Notes:
    for old, new in _MOVED.items():
        if (value := take(table, old)) is not None:
            put(table, new, value)
            yield f"{old} is now {new}."
    for old, (new, when) in RENAMED.items():
        if (value := take(table, old)) is not None:
            table["sgx"].setdefault(new.removeprefix("sgx."), value)
            yield f"{old} is now {new} (renamed in Gramine {when})."
    for name in _FEATURES if version >= (1, 6) else ():
        if (required := take(table, f"sgx.require_{name}")) is not None:
            otherwise = "disabled" if name in ("mpx", "pkru") else "unspecified"
            put(table, f"sgx.cpu_features.{name}", "required" if _is_on(required) else otherwise)
            yield f"sgx.require_{name} is now sgx.cpu_features.{name} (since Gramine 1.6)."
    if (kind := take(table, "loader.debug_type")) is not None:
        level = table["loader"].setdefault("log_level", "error" if kind == "none" else "debug")
        yield f'loader.debug_type is now loader.log_level, here "{level}".'


def _attestation(table: TomlTable, version: Version) -> Notes:
    sgx = table.get("sgx", {})
    if str(kind := sgx.get("remote_attestation")).lower() in ("0", "1", "true", "false"):
        on = "epid" if sgx.get("ra_client_spid") else "dcap"
        kind = sgx["remote_attestation"] = on if _is_on(kind) else "none"
        yield f'sgx.remote_attestation names its kind since Gramine 1.3, here "{kind}".'
    if kind == "epid" and version >= (1, 9):
        sgx["remote_attestation"] = "dcap"
        yield (
            'sgx.remote_attestation is "dcap", as Gramine 1.9 has no EPID. Whatever verifies the '
            "enclave must change too."
        )


def _removed(table: TomlTable, version: Version) -> Notes:
    for key, since in _REMOVED.items():
        if version >= since and take(table, key) is not None:
            yield f"{key} was left out: Gramine needs none since {since[0]}.{since[1]}."
    if _is_on(take(table, "sgx.allow_file_creation") or False):
        yield (
            "sgx.allow_file_creation was left out, as Gramine has nothing like it. List the "
            "folders that the program writes to."
        )


def _types(table: TomlTable, version: Version) -> Notes:
    flat = flatten(table)
    typed = {key: value for key, value in tunable(flat).items() if not key.startswith(ENV)}
    switches = (*_OTHER_SWITCHES, *(f"sgx.require_{name}" for name in _FEATURES))
    typed |= {key: _is_on(flat[key]) for key in switches if key in flat}
    changed = [key for key, value in typed.items() if type(value) is not type(flat[key])]
    for key in changed:
        put(table, key, typed[key])
    variables = table.get("loader", {}).get("env", {})
    variables |= {name: str(value) for name, value in variables.items() if type(value) is int}
    if switched := [key for key in changed if isinstance(typed[key], bool)]:
        yield f"Gramine takes true or false, not 1 or 0, for {', '.join(switched)}."
    if version < (1, 6) and (value := take(table, EXINFO)) is not None:
        put(table, "sgx.require_exinfo", value)


def _lists(table: TomlTable) -> Notes:
    if (mounts := take(table, "fs.mount")) is not None:
        # Their names gave them no order, and an inner one must come after its outer one.
        add(table, "fs.mounts", *sorted(mounts.values(), key=lambda mount: len(mount["path"])))
        yield "fs.mount.NAME tables became the list fs.mounts in Gramine 1.2."
    for key in ("sgx.trusted_files", "sgx.allowed_files", *_PROTECTED):
        if isinstance(files := table.get("sgx", {}).get(key.removeprefix("sgx.")), dict):
            put(table, key, list(dict.fromkeys(flatten(files).values())))
            yield f"{key}.NAME became the list {key} in Gramine 1.0."
    for mount in table.setdefault("fs", {}).setdefault("mounts", []):
        if not mount.get("path", "/").startswith("/"):
            mount["path"] = os.path.normpath(f"/{mount['path']}")
            yield f"A mount's path must be absolute, so one is now {mount['path']}."


def _shown_at(table: TomlTable, directory: Path, uri: str) -> tuple[str, bool]:
    """Return the enclave's path for a host file, and whether a mount shows it there already."""
    paths = list(views(table, directory, file_path(uri)))
    return (paths[0], True) if paths else (os.path.normpath(directory / file_path(uri)), False)


def _protected_files(table: TomlTable, directory: Path) -> Notes:
    for key, named in _PROTECTED.items():
        for uri in (files := take(table, key)) or []:
            path = _shown_at(table, directory, uri)[0]
            add(table, "fs.mounts", {"type": "encrypted", "path": path, "uri": uri, **named})
        if files:
            yield f'{key} became mounts with type = "encrypted" in Gramine 1.2.'


def _program(table: TomlTable, path: Path, program: str | None, version: Version) -> Notes:
    loader, directory = table.setdefault("loader", {}), path.parent
    named = take(table, "loader.exec") or table.get("libos", {}).get("entrypoint")
    if not named and "preload" in loader:  # Graphene went by the manifest's own name
        beside = directory / path.name.partition(".manifest")[0]
        program = beside.name if beside != path and beside.is_file() else program
        named = program and f"file:{program}"
    if isinstance(named, str) and named.startswith("file:"):
        inside, shown = _shown_at(table, directory, named)
        put(table, "libos.entrypoint", inside)
        if not shown:
            add(table, "fs.mounts", {"path": inside, "uri": named})
        if named not in table.get("sgx", {}).get("trusted_files", []):
            add(table, "sgx.trusted_files", named)
        yield f"The program is now libos.entrypoint, by its path in the enclave: {inside}."
    if version >= (1, 5) and (name := take(table, "loader.argv0_override")) is not None:
        if any(map(loader.get, _ARGV_SOURCES)):
            yield "loader.argv0_override was left out: Gramine needs none since 1.5."
        else:
            loader["argv"] = [name]
            yield "loader.argv0_override became the first of loader.argv in Gramine 1.3."


def _runtime(table: TomlTable, directory: Path, gramine: Gramine | None) -> Notes:
    runtime = gramine.runtime if gramine else f"{PACKAGED}/runtime/glibc"
    sgx = table.get("sgx", {})

    def moved(uri: str) -> str:
        return _OLD_RUNTIME.sub(lambda _: f"file:{runtime}", uri)

    mounts = [m for m in table["fs"]["mounts"] if _OLD_RUNTIME.match(m.get("uri", ""))]
    for mount in mounts:
        mount["uri"] = moved(mount["uri"])
    if mounts:
        yield "Graphene's Runtime folder was replaced by that of Gramine's libc."
    kept, gone = list[object](), []
    for entry in sgx.get("trusted_files", []):
        path = file_path(entry)
        if _OLD_RUNTIME.match(f"file:{path}"):  # today's libc is made of other files
            if f"file:{runtime}/" not in kept:
                kept.append(f"file:{runtime}/")
        elif _SYSTEM_LIBRARY.match(path) and not os.path.exists(path):
            gone.append(os.path.basename(path))
        else:
            kept.append(f"file:{path.rstrip('/')}/" if (directory / path).is_dir() else entry)
    if sgx.get("trusted_files"):
        sgx["trusted_files"] = kept
    if gone:
        yield f"Trusted libraries that this system lacks were left out: {', '.join(gone)}."


def _statistics(table: TomlTable, gramine: Gramine | None) -> Notes:
    """Graphene's enclaves were debug ones unless told otherwise, and any build could count."""
    if not table.get("sgx", {}).get("enable_stats"):
        return
    if gramine and gramine.prints_stats and table["sgx"].setdefault("debug", True):
        yield "sgx.enable_stats needs sgx.debug, so that is on."
    else:
        take(table, "sgx.enable_stats")
        yield (
            "sgx.enable_stats was left out: it needs a debug enclave and, since 1.8, a debug "
            "build of Gramine. exitcost has its own counts."
        )


def _library_os(table: TomlTable, gramine: Gramine | None, version: Version) -> Notes:
    loader = table["loader"]
    if (preload := take(table, "loader.preload")) is not None:
        loader["entrypoint"] = f"file:{gramine.lib}/libsysdb.so" if gramine else preload
        add(table, "sgx.trusted_files")  # This makes the list if there is none.
        if version < (1, 8):
            add(table, "sgx.trusted_files", loader["entrypoint"])
        yield "loader.preload became loader.entrypoint in Gramine 1.1."
    if version >= (1, 8) and isinstance(loader.get("entrypoint"), str):
        del loader["entrypoint"]
        yield "loader.entrypoint was left out: Gramine fills it in since 1.8."


def translate(
    table: TomlTable, path: Path, gramine: Gramine | None, program: str | None = None
) -> tuple[TomlTable, list[str]]:
    """Change `table` in place, and explain each change. Gramine up to 1.6 ignores old keys.

    `program` stands in for the program where a manifest of Graphene's names none.
    """
    version = gramine.version if gramine else NEWEST
    graphene = bool({"preload", "exec"} & table.get("loader", {}).keys())
    old_stats = graphene or not isinstance(table.get("sgx", {}).get("enable_stats", False), bool)
    notes = [
        *_names(table, version),
        *_attestation(table, version),
        *_removed(table, version),
        *_types(table, version),
        *_lists(table),
        *_program(table, path, program, version),
        *_protected_files(table, path.parent),
    ]
    if graphene:
        notes += _runtime(table, path.parent, gramine)
    if old_stats:
        notes += _statistics(table, gramine)
    notes += _library_os(table, gramine, version)
    return table, notes
