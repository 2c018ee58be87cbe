"""Which settings exist, and reading their values as people write them."""

import re
from collections.abc import Mapping

from exitcost.core import settings as keys
from exitcost.core.settings import SHORT_NAMES, Settings, Storage, Value
from exitcost.errors import ExitcostError, suggestion
from exitcost.support.sizes import format_size, parse_size
from exitcost.support.text import flatten, parse_toml

_SIZE, _PATHS = "size", "paths"
_FEATURE = ("unspecified", "required", "disabled")
_KINDS: dict[str, object] = {
    keys.ENCLAVE_SIZE: _SIZE,
    keys.RPC_THREADS: int,
    keys.MAX_THREADS: int,
    keys.EDMM: bool,
    keys.EXINFO: bool,
    keys.PREHEAT: bool,
    keys.STACK: _SIZE,
    keys.CHECK_POINTERS: bool,
    keys.STORAGE: tuple(Storage),
    keys.STDIO_BUFFER: _SIZE,
    keys.SQLITE_CACHE: _SIZE,
    **dict.fromkeys(keys.SWITCHES, bool),
    **dict.fromkeys(keys.PATH_LISTS, _PATHS),
    keys.MOCKED_CALLS: list,
    "fs.mounts": list,
    "loader.gid": int,
    "loader.uid": int,
    "loader.insecure__disable_aslr": bool,
    "loader.insecure__use_host_env": bool,
    "loader.log_file": str,
    "loader.log_level": ("none", "error", "warning", "debug", "trace", "all"),
    "sgx.allowed_files": list,
    "sgx.trusted_files": list,
    **{f"sgx.cpu_features.{name}": _FEATURE for name in ("avx", "avx512", "amx")},
    **{f"sgx.cpu_features.{name}": _FEATURE[1:] for name in ("mpx", "pkru")},
    "sgx.debug": bool,
    "sgx.enable_stats": bool,
    "sgx.file_check_policy": ("strict", "allow_all_but_log"),
    keys.BLIND_FAULTS: bool,
    "sgx.isvprodid": int,
    "sgx.isvsvn": int,
    "sgx.profile.enable": ("none", "main", "all"),
    "sgx.profile.frequency": int,
    "sgx.profile.mode": ("aex", "ocall_inner", "ocall_outer"),
    "sgx.profile.with_stack": bool,
    "sgx.remote_attestation": ("none", "dcap", "epid"),
    **{f"sgx.seal_key.{name}_mask": str for name in ("flags", "xfrm", "misc")},
    "sgx.vtune_profile": bool,
    "sys.brk.max_size": _SIZE,
    "sys.disallow_subprocesses": bool,
    "sys.enable_extra_runtime_domain_names_conf": bool,
    "sys.enable_sigterm_injection": bool,
    "sys.experimental__enable_flock": bool,
    keys.FILE_LIMIT: int,
    "sys.insecure__allow_eventfd": bool,
}
_EXPECTED: dict[object, str] = {
    bool: "true or false",
    int: "a whole number",
    str: "text",
    list: "a list",
    _PATHS: "paths, with colons between",
}
RENAMED = {
    "sgx.rpc_thread_num": (keys.RPC_THREADS, "1.3"),
    "sgx.thread_num": (keys.MAX_THREADS, "1.4"),
    "sgx.support_exinfo": (keys.EXINFO, "1.4 and 1.6"),
    "sgx.require_exinfo": (keys.EXINFO, "1.6"),
}
_BOOLEANS = {"true": True, "on": True, "yes": True, "1": True}
_BOOLEANS |= {"false": False, "off": False, "no": False, "0": False}


def full_key(key: str, others: tuple[str, ...] = ()) -> str:
    """Return the current name of a setting. An error may also suggest one of `others`."""
    key = SHORT_NAMES.get(key, RENAMED.get(key, (key,))[0])
    if key in _KINDS or re.fullmatch(r"loader\.env\.[A-Za-z_]\w*", key, re.ASCII):
        return key
    hint = suggestion(
        key, [*_KINDS, *SHORT_NAMES, *others], "Use a key of Gramine's manifest syntax."
    )
    raise ExitcostError(f"There is no setting '{key}'. {hint}")


def checked_value(key: str, value: object) -> Value:
    """Convert a value that the user gave to the type and spelling that Gramine wants."""
    kind, text = _KINDS.get(key, str), str(value).strip().lower()
    if kind == _SIZE:
        return format_size(parse_size(value))
    if kind == _PATHS and isinstance(value, str):
        return [name for name in value.split(":") if name]
    if kind == _PATHS and isinstance(value, list) and all(v and isinstance(v, str) for v in value):
        return value
    if kind is bool and text in _BOOLEANS:
        return _BOOLEANS[text]
    if kind is int and re.fullmatch(r"[0-9]{1,10}", text):
        return int(text)
    if kind is str and isinstance(value, str | int | float):
        return str(value)
    if kind is list and text.startswith("[") and isinstance(value, str):
        value = parse_toml(f"list = {value}", f"The value of {key}")["list"]
    if kind is list and isinstance(value, list):
        return value
    if isinstance(kind, tuple) and text in kind:
        return text
    expected = " or ".join(kind) if isinstance(kind, tuple) else _EXPECTED[kind]
    raise ExitcostError(f"'{value}' is no value for {key}. Give {expected}.")


def checked_settings(table: Mapping[str, object]) -> Settings:
    """Read settings from a table that may be nested and may use old or short names."""
    named = {full_key(key): value for key, value in flatten(table).items()}
    return Settings({key: checked_value(key, value) for key, value in named.items()})


def tunable(manifest: Mapping[str, object]) -> Settings:
    """Pick the settings out of a manifest. Of its variables, take only those that we tune."""
    known = {*_KINDS, *(keys.ENV + name for name in keys.TUNING_VARIABLES)} - {*keys.OWN_KEYS}
    return checked_settings(
        {k: v for k, v in manifest.items() if k in known and not isinstance(v, list)}
    )
