"""These checks refuse a manifest that Gramine would refuse at launch, or silently get wrong."""

import os
from collections.abc import Mapping

from exitcost.core.failure import FailureKind, Refused
from exitcost.core.settings import EDMM, ENCLAVE_SIZE, MAX_THREADS, PREHEAT, Settings
from exitcost.model.startup import SLOT_BYTES
from exitcost.support.files import is_within
from exitcost.support.sizes import GIB, MIB, PAGE, format_size, parse_size, power_of_two

EDMM_MIN_SIZE = 128 * MIB
"""Below this, Gramine 1.8+ puts its map of lazy pages off a page boundary, and faults for ever."""
_ARGV_SOURCES = ("loader.argv", "loader.argv_src_file", "loader.insecure__use_cmdline_argv")
_ADDED = {
    "sys.allowed_ioctls": (1, 5),
    "sys.disallow_subprocesses": (1, 5),
    "sys.experimental__enable_flock": (1, 5),
    "sgx.insecure__allow_memfaults_without_exinfo": (1, 7),
    "sys.debug__mock_syscalls": (1, 8),
    "sys.fds.limit": (1, 8),
}


def file_path(entry: object) -> str:
    """Return the host path of a mount, or of an entry of trusted or allowed files."""
    return str(entry.get("uri", "") if isinstance(entry, Mapping) else entry).removeprefix("file:")


def fewest_rpc_threads(version: tuple[int, int]) -> int:
    """Return how many RPC threads Exitless needs, as each of Gramine's helpers keeps one busy."""
    return 3 if version >= (1, 8) else 2


def check_files(manifest: Settings) -> None:
    """Refuse an allowed entry that covers a trusted one, since Gramine silently lets it win."""
    allowed = [os.path.normpath(file_path(item)) for item in manifest.entries("sgx.allowed_files")]
    exact = set(allowed)
    for entry in manifest.entries("sgx.trusted_files"):
        path = folder = os.path.normpath(file_path(entry))
        while folder not in exact and (parent := os.path.dirname(folder)) != folder:
            folder = parent
        inside = (
            [a for a in allowed if is_within(a, path)] if file_path(entry).endswith("/") else []
        )
        if folder in exact or any(map(os.path.isfile, inside)):
            raise Refused(
                f"the allowed entry {folder if folder in exact else inside[0]} would silently "
                f"cancel the check of trusted {path}; allow outputs by exact name, or in another "
                "folder"
            )
    if sum(bool(manifest.get(key)) for key in _ARGV_SOURCES) > 1:
        raise Refused(f"{', '.join(_ARGV_SOURCES)} exclude each other; keep one")
    if parse_size(manifest.get("sys.brk.max_size", 0)) % PAGE:
        raise Refused("sys.brk.max_size is not a multiple of 4K; round it up")


def check_version(manifest: Settings, version: tuple[int, int]) -> None:
    """Refuse keys that this Gramine does not know. Up to 1.7 it would silently ignore them."""
    for key, since in _ADDED.items():
        if version < since and manifest.get(key):
            raise Refused(f"{key} came with Gramine {since[0]}.{since[1]}; do without, or upgrade")
    if version >= (1, 9) and manifest.get("sgx.remote_attestation") == "epid":
        raise Refused('Gramine 1.9 has no EPID attestation; set sgx.remote_attestation to "dcap"')


def size_for_edmm(manifest: Settings) -> str:
    """Return the manifest's size, raised to the least that works with EDMM."""
    return format_size(max(manifest.enclave_size, EDMM_MIN_SIZE))


def check_size(size: int) -> None:
    """Refuse a size that is not a power of two, or is more than Gramine's 1024G."""
    if size != power_of_two(size) or size > 1024 * GIB:
        nearest = format_size(min(max(power_of_two(size), 16 * MIB), 1024 * GIB))
        raise Refused(
            f"the enclave size {format_size(size)} is not a power of two up to 1024G; use {nearest}"
        )


def check_enclave(manifest: Settings, version: tuple[int, int], stats: bool) -> None:
    """Refuse what gramine-sgx would. `stats` says whether this build accepts sgx.enable_stats."""
    size, threads = manifest.enclave_size, manifest.max_threads
    rpc, fewest = manifest.rpc_threads, fewest_rpc_threads(version)
    check_size(size)
    if not 1 <= threads <= 4096:
        raise Refused(f"{MAX_THREADS} is {threads}; choose from 1 to 4096")
    if size < threads * SLOT_BYTES + 2 * MIB:
        raise Refused(
            f"enclave too small for {threads} thread slots; raise {ENCLAVE_SIZE}",
            FailureKind.MEMORY,
        )
    if rpc > 256:
        raise Refused(f"Gramine allows at most 256 RPC threads, not {rpc}; choose fewer")
    if 0 < rpc < fewest:
        raise Refused(
            f"too few RPC threads: Gramine's own helpers hold {fewest - 1}, so with {rpc} "
            "it hangs; "
            f"use 0, or at least {fewest + 1}"
        )
    if rpc and threads > 1024:
        raise Refused(f"Exitless serves at most 1024 threads; lower {MAX_THREADS}")
    if manifest.edmm and manifest.preheat:
        raise Refused(f"{PREHEAT} and {EDMM} exclude each other; turn one off")
    if manifest.edmm and size < EDMM_MIN_SIZE and version >= (1, 8):
        raise Refused(f"with EDMM, Gramine hangs in an enclave under 128M; raise {ENCLAVE_SIZE}")
    if manifest.get("sgx.enable_stats") and not stats:
        raise Refused(
            "release builds of Gramine 1.8 and later refuse sgx.enable_stats; remove it",
            FailureKind.STATS_REFUSED,
        )
    for key in ("sgx.enable_stats", "sgx.profile.enable"):
        if manifest.get(key, "none") not in (False, "none") and not manifest.get("sgx.debug"):
            raise Refused(f"{key} needs a debug enclave; set sgx.debug = true")
    if version < (1, 6) and any(key.startswith("sgx.cpu_features.") for key in manifest):
        raise Refused("sgx.cpu_features came with Gramine 1.6; remove it, or upgrade")
