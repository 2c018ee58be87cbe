"""Finding a Gramine installation and learning what it can do."""

import os
import re
import shlex
import shutil
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from exitcost.core.identity import gramine_key
from exitcost.errors import ExitcostError
from exitcost.host.survey import distribution
from exitcost.support.elf import first_bytes
from exitcost.support.portable import portable
from exitcost.support.roots import image_root, on_host

INSTALL_PAGE = "https://gramine.readthedocs.io/en/stable/installation.html"
MISSING = f"Gramine is not installed; see {INSTALL_PAGE} or run `exitcost install-gramine`"
OLDEST, NEWEST = (1, 4), (1, 9)
_TOOL_PATCHES = str(Path(__file__).with_name("for_gramine_tools"))
_NO_PROFILER = b"SGX profiling works only when"  # the words after these changed in 1.5


@dataclass(frozen=True)
class Gramine:
    """An installation has a folder of commands and a folder of libraries."""

    bin: Path
    lib: Path
    version: tuple[int, int]

    def tool(self, name: str) -> str:
        return str(self.bin / f"gramine-{name}")

    def starter(self, mode: str) -> list[str]:
        """Return the words that start Gramine. An image may lack bash for Gramine's script."""
        if not image_root():
            return [self.tool(mode)]
        return [portable(self.lib / mode / "loader"), str(self.lib / mode / "libpal.so"), "init"]

    @on_host()
    def tool_environment(self) -> dict[str, str]:
        """Return the variables with which its Python tools find their own package."""
        packages = sorted(self.bin.parent.glob("lib*/python3*/*-packages/graminelibos"))
        env = {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}
        env["PYTHONUTF8"] = "1"  # as manifests are, whatever the locale
        own = [str(packages[0].parent)] if packages and self.bin.parent != Path("/usr") else []
        env["PYTHONPATH"] = ":".join(filter(None, [_TOOL_PATCHES, *own, env.get("PYTHONPATH")]))
        return env

    @on_host()
    def supports(self, mode: str) -> bool:
        """Tell whether it has the loader for `direct` or `sgx`."""
        return Path(self.tool(mode)).exists()

    @property
    def runtime(self) -> Path:
        """Return the folder of its patched glibc."""
        return self.lib / "runtime" / "glibc"

    @property
    def libc(self) -> str:
        return str(self.runtime / "libc.so.6")

    @property
    def version_text(self) -> str:
        return "{}.{}".format(*self.version)

    @cached_property
    def is_debug_build(self) -> bool:
        """Tell whether it was built for debugging, and so has its profiler."""
        loader = self.lib / "sgx" / "loader"
        return loader.exists() and _NO_PROFILER not in loader.read_bytes()

    @property
    def prints_stats(self) -> bool:
        """Tell whether it accepts `sgx.enable_stats`."""
        return self.version < (1, 8) or self.is_debug_build

    @property
    def dumps_stats(self) -> bool:
        """Tell whether SIGUSR1 makes it print its statistics while it runs."""
        return self.version >= (1, 8) and self.is_debug_build

    @cached_property
    def key(self) -> str:
        """Return a key that changes whenever any of its binaries does."""
        names = ("libsysdb.so", "direct/libpal.so", "sgx/libpal.so", "sgx/loader")
        return gramine_key([self.lib / name for name in names])


def _version(script: str, folder: Path) -> tuple[int, int]:
    if match := re.search(r"Gramine (\d+)\.(\d+)", script):
        return int(match[1]), int(match[2])
    # The wrapper has no version before 1.6; the SIGSTRUCT viewer came with 1.5.
    return (1, 5) if (folder / "gramine-sgx-sigstruct-view").exists() else (1, 4)


@cache
def gramine_from_wrapper(wrapper: Path) -> Gramine | None:
    """Return the installation of a `gramine-sgx` or `gramine-direct` script."""
    script = first_bytes(wrapper, 16384).decode(errors="replace")
    match = re.search(r"^HOST_PAL_PATH=(.+)$", script, re.MULTILINE)
    folder = wrapper.resolve().parent
    if not match:
        return None
    return Gramine(folder, Path(" ".join(shlex.split(match[1]))).parent, _version(script, folder))


def data_folder() -> Path:
    """Return our folder for what must last, unlike the cache."""
    return Path(
        os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "exitcost"
    ).resolve()


def unpacked_folder() -> Path:
    """Return where this user's own Gramine goes. Machines of several releases may share a home."""
    return data_folder() / f"gramine-{distribution()}"


@on_host()
def find_gramine() -> Gramine | None:
    """Return the installation on PATH, or else the one that was unpacked for this user."""
    own = unpacked_folder() / "bin"
    wrapper = shutil.which("gramine-sgx") or shutil.which("gramine-direct")
    wrapper = wrapper or shutil.which("gramine-sgx", path=own)
    return gramine_from_wrapper(Path(wrapper)) if wrapper else None


def debug_gramine(prefix: Path) -> Gramine:
    """Return the installation under `prefix`, which must be able to print statistics."""
    found = gramine_from_wrapper(prefix / "bin" / "gramine-sgx") or gramine_from_wrapper(
        prefix / "gramine-sgx"
    )
    if not found:
        raise ExitcostError(f"There is no bin/gramine-sgx in {prefix}. Name its install prefix.")
    if not found.prints_stats:
        raise ExitcostError(
            f"The Gramine in {prefix} is a release build, which refuses sgx.enable_stats. "
            "Name a debug or debugoptimized build."
        )
    return found
