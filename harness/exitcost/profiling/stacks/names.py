"""Naming a frame, telling whose code it is, and telling what work a stack is doing."""

import os
import re
from collections.abc import Sequence
from functools import cache, cached_property

from exitcost.core.attribution import Frame, Origin, Work
from exitcost.profiling.stacks.binary import Binary

GENERATED = Frame("(generated code)", "", Origin.PROGRAM)
"""This stands for code from a just-in-time compiler, or from a file that we cannot find."""
VDSO = Frame("(vDSO)", "vdso", Origin.RUNTIME)

_GRAMINE = re.compile(r"/(libsysdb\.so|libpal\.so|(sgx|direct)/loader)$")
_RUNTIME = re.compile(
    r"/(ld-|lib(c|m|mvec|dl|rt|pthread|gcc_s|stdc\+\+|c\+\+|gfortran|nss_\w+|resolv)[.-])[^/]*$"
    r"|/(lib)?python[\d.]*(so[\d.]*)?$|/lib-dynload/"
)
_GO_PACKAGES = "bufio|fmt|internal|io|log|net|os|runtime|sync|syscall|time"
_STANDARD = re.compile(rf"<?(std|core|alloc)::|({_GO_PACKAGES})[./](?!cold|part|isra|constprop)")
_COMPILER_SUFFIX = re.compile(r"(\.(cold|part|isra|constprop|lto_priv|abi0)(\.\d+)?)+$|@.*")
# The first sign that matches any frame wins. A fork encrypts, and an encrypted file hashes.
_SIGNS = [
    (Work.FORK, r"create_process_and_send|receive_checkpoint|init_child_process|PalProcessCreate"),
    (Work.MANIFEST, r"^toml_|^init_(trusted|allowed)_files|^register_(trusted_|allowed_)?file"),
    (Work.PIPES, r"^_PalStream(Secure|KeyExchange|Report)|^lib_SSL"),
    (Work.ENCRYPTION, r"^i?pf_|^encrypted_file_"),
    (Work.HASHING, r"^lib_SHA256|^mbedtls_(internal_)?sha256|(load|verify)_trusted_"),
]
_PATTERNS = [(work, re.compile(sign, re.MULTILINE)) for work, sign in _SIGNS]


class Symbols:
    """This names frames. Given a `libc` with symbols, it knows libc in static programs too."""

    def __init__(self, libc: str | None = None) -> None:
        self._libc, self._binary = libc, cache(Binary)

    @cached_property
    def _libc_names(self) -> set[str]:
        names = self._binary(self._libc).names if self._libc else ()
        return {_COMPILER_SUFFIX.sub("", name) for name in names}

    def _is_static_libc(self, binary: Binary, name: str) -> bool:
        return "__libc_start_main" in binary.names and name in self._libc_names

    def frame(self, path: str, file_offset: int) -> Frame:
        """Return the frame at an offset in a file. Stripped code is named by its address."""
        binary = self._binary(path)
        address = binary.address(file_offset)
        name = _COMPILER_SUFFIX.sub("", binary.function(address) or "") or f"{address:#x}"
        if _GRAMINE.search(path):
            return Frame(name, path, Origin.GRAMINE)
        library = _RUNTIME.search(path) or _RUNTIME.search(os.path.realpath(path))
        runtime = library or _STANDARD.match(name) or self._is_static_libc(binary, name)
        return Frame(name, path, Origin.RUNTIME if runtime else Origin.PROGRAM)


def work_of(frames: Sequence[Frame]) -> Work:
    """Tell what a sample in an enclave was doing, by the names of Gramine's functions."""
    names = [frame.name for frame in frames if frame.origin == Origin.GRAMINE]
    if not names:
        return Work.PROGRAM
    if "sgx_exitless_ocall" in names:  # it spins until a thread outside has made the call
        return Work.TRANSITIONS
    listing = "\n".join(names)
    return next((work for work, sign in _PATTERNS if sign.search(listing)), Work.LIBRARY_OS)
