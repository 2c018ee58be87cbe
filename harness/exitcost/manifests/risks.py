"""Everything that makes a manifest unfit for production, and how to do without each thing.

The audit of a user's manifest, the header of a derived one and the production folder all take
their warnings from here.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from exitcost.core import settings as keys
from exitcost.core.settings import Settings, Value
from exitcost.manifests.checks import file_path
from exitcost.manifests.fast_load import served_mounts
from exitcost.support.files import is_within

ALLOWED_FILES = "sgx.allowed_files"
FILE_POLICY = "sgx.file_check_policy"
FLOCK = "sys.experimental__enable_flock"
TEST_KEYS = "fs.insecure__keys"
PROTECT_FILES = "protect_files"
"""Our own setting, which trusts or encrypts the files that a user's manifest leaves unprotected."""

ALLOWED_IS_UNPROTECTED = "allowed files are unprotected: the host can read and change them"
_EXITLESS_FLAWS = "leaves the enclave open to CVE-2022-21233 and CVE-2022-21166"
EXITLESS_IS_INSECURE = f"Exitless is marked insecure by Gramine: it {_EXITLESS_FLAWS}"
NO_ATTESTATION = "There is no remote attestation, so nobody can tell this enclave from a fake."
OPEN_SOCKETS = (
    "The host can connect to any socket on which the program listens, even on loopback, and it "
    "sees and can change all traffic. The program itself must use TLS and authenticate its clients."
)
OPEN_STREAMS = "The host reads standard output and standard error, and chooses standard input."
OLD_FILES = (
    "The host sees the names and sizes of encrypted files, and can hide one or put back an older "
    "version."
)
_ALWAYS_OPEN = "Standard streams and sockets are not encrypted, and trusted files are not secret."


@dataclass(frozen=True)
class Risk:
    """A setting that gives up protection."""

    key: str
    danger: str
    fix: str = "Remove it."
    in_banner: bool = True
    """Whether gramine-sgx 1.9 lists it at start-up."""
    safe: Settings = keys.NO_SETTINGS
    """The settings that mend it, if mending it can change how fast the program runs."""
    applies: Callable[[Value], bool] = lambda value: value not in (False, "none", [])
    """Tells whether a value of the key is an unsafe one."""


_BY_KEY = [
    Risk(
        ALLOWED_FILES,
        "The host can read and change these files.",
        "Trust those that are only read, put the rest in an encrypted mount, and remove the key: "
        "even an empty list is in the banner.",
        safe=Settings({PROTECT_FILES: True}),
        applies=lambda _: True,
    ),
    Risk(
        FILE_POLICY,
        "Every file that is not trusted is the host's to read and change.",
        "Remove it, and list or encrypt the files.",
        safe=Settings({PROTECT_FILES: True}),
        applies=lambda value: value != "strict",
    ),
    Risk(
        keys.RPC_THREADS,
        f"Exitless {_EXITLESS_FLAWS}.",
        in_banner=False,
        safe=Settings({keys.RPC_THREADS: 0}),
    ),
    Risk("sgx.debug", "The host can read and change the enclave's memory."),
    Risk(
        "loader.log_level",
        "The log tells the host what the program does.",
        'Set it to "error".',
        safe=Settings({"loader.log_level": "error"}),
        applies=lambda value: value not in ("none", "error"),
    ),
    Risk(
        "loader.insecure__use_cmdline_argv",
        "The host chooses the arguments.",
        "Put them in loader.argv, and sign once for each command line.",
    ),
    Risk(
        "loader.insecure__use_host_env",
        "The host chooses the environment, and with LD_PRELOAD much else.",
        "Give each variable in loader.env.",
    ),
    Risk("loader.insecure__disable_aslr", "Addresses are the same in each run."),
    Risk(
        "sys.insecure__allow_eventfd",
        "The host can forge and drop events.",
        "Remove it: since 1.7 Gramine has a safe eventfd, for use within one process.",
        safe=Settings({"sys.insecure__allow_eventfd": False}),
    ),
    Risk(
        FLOCK,
        "Gramine calls its flock experimental.",
        "Remove it, if the program can do without, or use fcntl locks.",
        safe=Settings({FLOCK: False}),
    ),
    Risk(
        "sgx.insecure__allow_memfaults_without_exinfo",
        "The host can forge memory faults.",
        "Remove it, and use a CPU with EXINFO.",
    ),
    *(
        Risk(key, "It needs a debug enclave.", "Remove it; it is for debugging.", in_banner=False)
        for key in ("sgx.enable_stats", "sgx.profile.enable", "sgx.vtune_profile")
    ),
    Risk(
        "sys.allowed_ioctls",
        "These calls pass the enclave's data to the host's devices, and trust the answers.",
        "Remove it, or encrypt and check the data in the program.",
        in_banner=False,
    ),
]
_TEST_KEY = Risk(
    TEST_KEYS,
    "Anyone who has the manifest has the key of the encrypted files.",
    "Take it by secret provisioning, which needs DCAP and a key server, and adds an attestation "
    "to each start.",
)
_OPEN_MOUNT = Risk(
    "fs.mounts",
    "A mount shares memory with the host, or shows the host's /dev, /proc or /sys.",
    "Remove that mount.",
    in_banner=False,
)
_DEBUG_FLAG = 0x2
_SEALS_FOR_DEBUG = Risk(
    "sgx.seal_key.flags_mask",
    "It leaves out the debug flag, so a debug enclave, which the host can read, can get the "
    "same sealing keys.",
    in_banner=False,
)
_ACCEPTED_PEERS = {
    "DEBUG_ENCLAVE_INSECURE": "that is a debug enclave, whose memory its host can read",
    "OUTDATED_TCB_INSECURE": "whose platform lacks security updates",
    "HW_CONFIG_NEEDED": "whose platform needs other hardware settings to be safe",
    "SW_HARDENING_NEEDED": "that is safe only if its code is hardened against known CPU flaws",
}
_STEERS_THE_PROGRAM = re.compile(
    "LD_(PRELOAD|LIBRARY_PATH|AUDIT)|PATH|BASH_ENV|PYTHON(PATH|HOME|HTTPSVERIFY)|CLASSPATH"
    "|(JAVA_TOOL|JDK_JAVA|_JAVA)_OPTIONS|NODE_(OPTIONS|PATH|EXTRA_CA_CERTS|TLS_REJECT_UNAUTHORIZED)"
    "|RA_TLS_(ALLOW_.*|MR.*|ISV_.*)|SECRET_PROVISION_CA_CHAIN_PATH|SSL_CERT_(FILE|DIR)"
    "|(CURL|REQUESTS)_CA_BUNDLE|OPENSSL_CONF"
)
_NAMES_A_SECRET = re.compile(
    r"(?i).*(PASSWORD|PASSWD|_PWD|_PW|SECRET|TOKEN|(API|SECRET|ACCESS|PRIVATE)_?KEY)"
)
_CONCESSIONS = {
    keys.MOCKED_CALLS: f"{keys.MOCKED_CALLS}: these calls report success and do nothing.",
    "sys.enable_sigterm_injection": "The host can stop the program with SIGTERM.",
}


def _is_open_mount(mount: object, checked: Collection[str]) -> bool:
    """`checked` has the paths of the shared memory that the helper of `fast_load` checks."""
    if not isinstance(mount, Mapping):
        return False
    shows_host = any(is_within(file_path(mount), top) for top in ("/dev", "/proc", "/sys"))
    return shows_host or (mount.get("type") == "untrusted_shm" and mount.get("path") not in checked)


def risks(manifest: Settings) -> list[Risk]:
    """Return the risks of a whole manifest, or of some settings for one."""
    found = [risk for risk in _BY_KEY if risk.key in manifest and risk.applies(manifest[risk.key])]
    if any(key.startswith(f"{TEST_KEYS}.") for key in manifest):
        found.append(_TEST_KEY)
    checked = served_mounts(manifest)
    if any(_is_open_mount(mount, checked) for mount in manifest.entries("fs.mounts")):
        found.append(_OPEN_MOUNT)
    return found


def _variable_name(key: str) -> str:
    return key.removeprefix(keys.ENV).removesuffix(".passthrough").removesuffix(".value")


def _variable_risks(manifest: Settings) -> Iterator[Risk]:
    passed = passed_through(manifest)
    values = {
        _variable_name(key): str(value)
        for key, value in manifest.items()
        if key.startswith(keys.ENV) and not key.endswith(".passthrough")
    }
    for name in filter(_STEERS_THE_PROGRAM.fullmatch, passed):
        danger = "The host chooses its value, and so what code runs or whom the program trusts."
        yield Risk(keys.ENV + name, danger, "Give it a fixed value, or remove it.", in_banner=False)
    for name, value in values.items():
        key = keys.ENV + name
        if name.startswith("RA_TLS_ALLOW_") and value.lower() not in ("", "0", "false"):
            peer = _ACCEPTED_PEERS.get(name.removeprefix("RA_TLS_ALLOW_"), "that fails a check")
            yield Risk(key, f"RA-TLS accepts a peer {peer}.", in_banner=False)
        elif name in ("NODE_TLS_REJECT_UNAUTHORIZED", "PYTHONHTTPSVERIFY") and value == "0":
            yield Risk(key, "TLS accepts any certificate, the host's too.", in_banner=False)
        elif _NAMES_A_SECRET.fullmatch(name) and value:
            danger = "Its name suggests a secret, and the host can read the manifest."
            fix = "Move it to an encrypted file, such as that of loader.env_src_file."
            yield Risk(key, danger, fix, in_banner=False)
    if values.get("RA_TLS_MRENCLAVE") == values.get("RA_TLS_MRSIGNER") == "any":
        danger = "Neither it nor RA_TLS_MRSIGNER names an enclave, so RA-TLS accepts anyone's."
        fix = "Give the measurement or the signer that the peer must have."
        yield Risk(f"{keys.ENV}RA_TLS_MRENCLAVE", danger, fix, in_banner=False)


def audited_risks(manifest: Settings) -> list[Risk]:
    """Return `risks`, and also those that need their owner's judgement and so stop no release."""
    found = [*risks(manifest), *_variable_risks(manifest)]
    mask = str(manifest.get(_SEALS_FOR_DEBUG.key, ""))
    if re.fullmatch("0x[0-9a-fA-F]+", mask) and not int(mask, 16) & _DEBUG_FLAG:
        found.append(_SEALS_FOR_DEBUG)
    return found


def concessions(settings: Mapping[str, object]) -> list[str]:
    """Describe the settings that are fit for production, but that its owner should know of."""
    return [text for key, text in _CONCESSIONS.items() if settings.get(key)]


def passed_through(manifest: Settings) -> list[str]:
    """Return the names of the variables whose value the host chooses."""
    passed = (key for key in manifest if key.startswith(keys.ENV) and key.endswith(".passthrough"))
    return [_variable_name(key) for key in passed if manifest[key]]


def production_warnings(
    settings: Mapping[str, object],
    allowed: Sequence[str],
    passthrough: Sequence[str],
    public_key: bool,
) -> list[str]:
    """Return the lines for the header of a derived manifest, one for each thing to change."""
    found = {
        f"{ALLOWED_FILES}: {ALLOWED_IS_UNPROTECTED}. Use an encrypted mount.": allowed,
        f"The host chooses the value of {', '.join(passthrough)}.": passthrough,
        f"{TEST_KEYS}: the key is public. Provision one after attestation.": public_key,
        "sgx.debug: the host can read a debug enclave's memory.": settings.get("sgx.debug"),
        f"{EXITLESS_IS_INSECURE}.": settings.get(keys.RPC_THREADS),
    }
    lines = [text for text, applies in found.items() if applies]
    for key, value in settings.items():
        if value and "insecure__" in key and key != keys.RPC_THREADS:
            lines.append(f"{key} is marked insecure by Gramine.")
    lines += concessions(settings)
    lines.append(_ALWAYS_OPEN)
    if settings.get("sgx.remote_attestation", "none") == "none":
        lines.append(NO_ATTESTATION)
    return lines


def listed_warnings(manifest: str) -> list[str]:
    """Read those lines back from the header of a manifest that we rendered."""
    return [line[6:] for line in manifest.splitlines() if line.startswith("#   - ")]
