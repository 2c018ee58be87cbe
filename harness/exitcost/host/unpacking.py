"""Making Gramine's package, which is built for /usr, work from a folder of the user's.

Only scripts and the SGX loader are changed. Every file that goes into an enclave stays as its
makers built it. Gramine's libc still looks for its locales in /usr, but it does so inside the
enclave, where a derived manifest mounts them.
"""

import re
import shlex
import shutil
from collections.abc import Callable
from pathlib import Path

from exitcost.errors import ExitcostError
from exitcost.support.elf import shebang
from exitcost.support.files import RESOURCES, discard, locked
from exitcost.support.process import capture, check_output

_LIBRARIES = "usr/lib/x86_64-linux-gnu"
_MODULES = "usr/lib/python3/dist-packages"
_LOADER = f"{_LIBRARIES}/gramine/sgx/loader"
_BROKEN = "Gramine does not work when it is unpacked here: {}. Use `install-gramine --system`."


def _missing_dependencies(package: Path) -> list[str]:
    """Return the packages that this one needs and that are not installed, ignoring versions."""
    field = check_output(["dpkg-deb", "--field", str(package), "Depends"], _BROKEN)
    needed = re.findall(r"(?:^|,)\s*([a-z0-9][a-z0-9.+-]+)", field)  # the first of alternatives
    listing = "${db:Status-Status} ${Package} ${Provides}\n"
    known = check_output(["dpkg-query", "--show", "--showformat", listing], _BROKEN)
    installed = " ".join(re.findall(r"^installed (.*)", known, re.MULTILINE)).replace(",", " ")
    return sorted(set(needed) - set(installed.split()))


def _relocate_scripts(root: Path) -> None:
    """Point the loaders' wrappers, the Python tools and their package at `root`."""
    own_python = root / "usr/bin/python3"
    for tool in (root / "usr/bin").glob("gramine-*"):
        if not (interpreter := " ".join(shebang(tool))):
            continue
        first, rest = tool.read_text(encoding="utf-8").split("\n", 1)
        if "python" in interpreter:
            if own_python.exists():
                first = f"#!{own_python}"
            rest = f"import sys; sys.path.insert(0, {str(root / _MODULES)!r})\n{rest}"
        else:
            rest = re.sub(
                r"^(PAL_CMD|LIBPAL_PATH|HOST_PAL_PATH)=(/.*)",
                lambda match: f"{match[1]}={shlex.quote(f'{root}{match[2]}')}",
                rest,
                flags=re.MULTILINE,
            )
        tool.write_text(f"{first}\n{rest}", encoding="utf-8")
    settings = root / _MODULES / "graminelibos/__init__.py"
    text = re.sub(
        r"^(_CONFIG_(?:PKG)?LIBDIR) = '(/.*)'",
        lambda match: f"{match[1]} = {f'{root}{match[2]}'!r}",
        settings.read_text(encoding="utf-8"),
        flags=re.MULTILINE,
    )
    settings.write_text(text, encoding="utf-8")


def _link_loader(root: Path) -> None:
    """Let the loader find libraries in `root`. LD_LIBRARY_PATH could reach the user's program."""
    loader = str(root / _LOADER)
    if b"not found" not in capture(["ldd", loader]).stdout:
        return
    patchelf = shutil.which("patchelf") or str(root / "usr/bin/patchelf")
    check_output(
        [patchelf, "--force-rpath", "--set-rpath", str(root / _LIBRARIES), loader], _BROKEN
    )
    if lacking := re.search(
        r".*not found", capture(["ldd", loader]).stdout.decode(errors="replace")
    ):
        raise ExitcostError(_BROKEN.format(lacking[0].strip()))


def _fill(folder: Path, package: Path, say: Callable[[str], None]) -> None:
    root = folder / "files/packages"  # where packages.sh puts what it unpacks into files
    root.mkdir(parents=True)
    if missing := _missing_dependencies(package):
        say(f"Fetching what it needs from the system's own sources: {' '.join(missing)}")
        script = str(RESOURCES / "harness/packages.sh")
        failure = "Cannot get the packages that Gramine needs: {}. Have them installed."
        check_output(["sh", script, "unpack", str(root.parent), *missing], failure, timeout=1800)
    check_output(["dpkg-deb", "--extract", str(package), str(root)], _BROKEN)
    _relocate_scripts(root)
    _link_loader(root)
    for tool in ("gramine-manifest", "gramine-sgx-sign"):
        check_output([str(root / "usr/bin" / tool), "--help"], _BROKEN)
    # exitcost looks for the commands in bin, so that folder appears last, and whole.
    (links := folder / "links").mkdir()
    for tool_path in (root / "usr/bin").glob("gramine-*"):
        (links / tool_path.name).symlink_to(tool_path)
    links.rename(folder / "bin")


def unpack(package: Path, folder: Path, say: Callable[[str], None]) -> None:
    """Unpack the package into `folder`, with whatever it needs that the system lacks."""
    if re.search(
        r"[:=;]", str(folder)
    ):  # these would split a library path, or end a wrapper's `env`
        raise ExitcostError(
            f"Gramine cannot run from {folder}. Set XDG_DATA_HOME to a path without : ; or =."
        )
    if folder.is_symlink():  # what it leads to is not ours to empty
        raise ExitcostError(f"{folder} is a link. Remove it, and set XDG_DATA_HOME instead.")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with locked(folder.with_name("gramine.lock")):
            if (folder / "bin/gramine-sgx").exists():  # another set-up was quicker
                return
            discard(folder)
            try:
                _fill(folder, package, say)
            except BaseException:
                discard(folder)
                raise
    except OSError as error:
        raise ExitcostError(
            f"Cannot unpack Gramine: {error.strerror}: {error.filename or folder}. "
            "Set XDG_DATA_HOME to another folder, or use `install-gramine --system`."
        ) from None
