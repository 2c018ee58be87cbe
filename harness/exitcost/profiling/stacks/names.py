"""What a frame is called, and whose code it is."""

import os
import re
from functools import cache, cached_property

from exitcost.core.attribution import Frame, Origin
from exitcost.profiling.stacks.binary import Binary

GENERATED = Frame("(generated code)", "", Origin.PROGRAM)
"""Of a just-in-time compiler, or from a file that we cannot find."""
VDSO = Frame("(vDSO)", "vdso", Origin.RUNTIME)

_GRAMINE = re.compile(r"/(libsysdb\.so|libpal\.so|(sgx|direct)/loader)$")
_RUNTIME = re.compile(
    r"/(ld-|lib(c|m|mvec|dl|rt|pthread|gcc_s|stdc\+\+|c\+\+|gfortran|nss_\w+|resolv)[.-])[^/]*$"
    r"|/(lib)?python[\d.]*(so[\d.]*)?$|/lib-dynload/"
)
_GO_PACKAGES = "bufio|fmt|internal|io|log|net|os|runtime|sync|syscall|time"
_STANDARD = re.compile(rf"<?(std|core|alloc)::|({_GO_PACKAGES})[./](?!cold|part|isra|constprop)")
_COMPILER_SUFFIX = re.compile(r"(\.(cold|part|isra|constprop|lto_priv|abi0)(\.\d+)?)+$|@.*")


class Symbols:
    """With `libc`, a copy that has its symbols, libc is told apart within static programs too."""

    def __init__(self, libc: str | None = None) -> None:
        self._libc, self._binary = libc, cache(Binary)

    @cached_property
    def _libc_names(self) -> set[str]:
        names = self._binary(self._libc).names if self._libc else ()
        return {_COMPILER_SUFFIX.sub("", name) for name in names}

    def _is_static_libc(self, binary: Binary, name: str) -> bool:
        return "__libc_start_main" in binary.names and name in self._libc_names

    def frame(self, path: str, file_offset: int) -> Frame:
        """Stripped code is named by its address within the file."""
        binary = self._binary(path)
        address = binary.address(file_offset)
        name = _COMPILER_SUFFIX.sub("", binary.function(address) or "") or f"{address:#x}"
        if _GRAMINE.search(path):
            return Frame(name, path, Origin.GRAMINE)
        library = _RUNTIME.search(path) or _RUNTIME.search(os.path.realpath(path))
        runtime = library or _STANDARD.match(name) or self._is_static_libc(binary, name)
        return Frame(name, path, Origin.RUNTIME if runtime else Origin.PROGRAM)
