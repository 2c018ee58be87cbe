"""Makes the index by which the helper of `fast_load` checks a file.

exitcost imports this file, and also copies it beside the manifests that it writes. So it needs
nothing but Python, and for secret files the package cryptography, which Gramine needs too.
"""

import argparse
import hashlib
import os
import struct
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

CHUNK = 4096
PLAIN, SECRET = b"FLPLAIN1", b"FLSECRT1"
_TOOL = "gramine-sgx-pf-crypt"
_KEY_BYTES = 16
_BLOCK = 256 * CHUNK


def _blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while block := file.read(_BLOCK):
            yield block


def _index(kind: bytes, key: bytes, blocks: Iterable[bytes]) -> bytes:
    size, hashes = 0, bytearray()
    for block in blocks:
        size += len(block)
        for start in range(0, len(block), CHUNK):
            hashes += hashlib.sha256(block[start : start + CHUNK]).digest()
    return struct.pack("<8sQ16s", kind, size, key) + hashes


def plain_index(file: Path) -> bytes:
    """Return the index of a file that is not secret."""
    return _index(PLAIN, bytes(_KEY_BYTES), _blocks(file))


def encrypt_copy(file: Path, copy: Path) -> bytes:
    """Write a copy that is encrypted under a new key, and return its index, which holds the key."""
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

    key = os.urandom(_KEY_BYTES)
    cipher = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()

    def written_blocks() -> Iterator[bytes]:
        """Hash what is written. To read the copy back would let its disk change it first."""
        with copy.open("wb") as stream:
            for block in _blocks(file):
                stream.write(encrypted := cipher.update(block))
                yield encrypted

    return _index(SECRET, key, written_blocks())


def _encrypt(file: Path, stem: str, key: str) -> None:
    """Write `stem`.data, and `stem`.index as one of Gramine's encrypted files under `key`.

    The plain index goes to Gramine's tool through memory, and never to a disk.
    """
    Path(stem).parent.mkdir(parents=True, exist_ok=True)
    with open(os.memfd_create("index"), "wb") as index:
        index.write(encrypt_copy(file, Path(f"{stem}.data")))
        index.flush()
        command = [_TOOL, "encrypt", "-w", key, "-i", "/proc/self/fd/0", "-o", f"{stem}.index"]
        if subprocess.run(command, stdin=index, capture_output=True, check=False).returncode:
            raise OSError(f"{_TOOL} cannot write {stem}.index with the key {key}")


def _write_index(file: Path, index: Path) -> None:
    """Replace an older index, but no other file."""
    if index.exists() and not next(_blocks(index), PLAIN).startswith(PLAIN):
        raise OSError(f"{index} exists and is no index")
    content = plain_index(file)
    index.parent.mkdir(parents=True, exist_ok=True)
    index.write_bytes(content)


def main() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    actions = parser.add_subparsers(dest="action", required=True)
    plain = actions.add_parser("index", help="write the index of a file that is not secret")
    plain.add_argument("file", type=Path)
    plain.add_argument("index", type=Path)
    secret = actions.add_parser("encrypt", help="write STEM.data and STEM.index for a secret file")
    secret.add_argument("file", type=Path)
    secret.add_argument("stem")
    secret.add_argument("key", help="the file with the key of Gramine's encrypted files")
    given = parser.parse_args()
    try:
        if given.action == "index":
            _write_index(given.file, given.index)
        elif os.path.lexists(data := f"{given.stem}.data"):
            raise OSError(f"{data} exists already")
        else:
            _encrypt(given.file, given.stem, given.key)
    except ImportError:
        sys.exit("Encrypting needs Python's package cryptography. Install python3-cryptography.")
    except OSError as error:
        sys.exit(f"Cannot prepare {given.file} for fast_load: {error}.")


if __name__ == "__main__":
    main()
