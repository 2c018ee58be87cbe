"""What Gramine is doing, by the names of its functions on the stack."""

import re
from collections.abc import Sequence

from exitcost.core.attribution import Frame, Origin, Work

# The first that matches any frame. A fork encrypts, and an encrypted file hashes.
_SIGNS = [
    (Work.FORK, r"create_process_and_send|receive_checkpoint|init_child_process|PalProcessCreate"),
    (Work.MANIFEST, r"^toml_|^init_(trusted|allowed)_files|^register_(trusted_|allowed_)?file"),
    (Work.PIPES, r"^_PalStream(Secure|KeyExchange|Report)|^lib_SSL"),
    (Work.ENCRYPTION, r"^i?pf_|^encrypted_file_"),
    (Work.HASHING, r"^lib_SHA256|^mbedtls_(internal_)?sha256|(load|verify)_trusted_"),
]
_PATTERNS = [(work, re.compile(sign, re.MULTILINE)) for work, sign in _SIGNS]


def work_of(frames: Sequence[Frame]) -> Work:
    """Of a sample inside the enclave."""
    names = [frame.name for frame in frames if frame.origin == Origin.GRAMINE]
    if not names:
        return Work.PROGRAM
    if "sgx_exitless_ocall" in names:  # it spins until a thread outside has made the call
        return Work.TRANSITIONS
    listing = "\n".join(names)
    return next((work for work, sign in _PATTERNS if sign.search(listing)), Work.LIBRARY_OS)
