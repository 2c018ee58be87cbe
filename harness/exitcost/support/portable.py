"""Copies of the host's programs that run in any root, even in one with musl or with no libc."""

import os
import shutil
from pathlib import Path

from exitcost.errors import ExitcostError
from exitcost.support.cache import cached_folder
from exitcost.support.elf import dynamic_linker, linked_libraries
from exitcost.support.files import digest, sha256_of_input
from exitcost.support.process import check_output
from exitcost.support.roots import image_root, on_host


@on_host()
def copy_with_libraries(program: Path, folder: Path, seen_as: Path) -> Path:
    """Copy a program, its dynamic linker and its libraries into `folder`, and return the copy.

    The copy works in any root that has the folder at `seen_as`. It names the linker itself, rather
    than being started through it, because Gramine's loader forks by running /proc/self/exe.
    """
    folder.mkdir(parents=True, exist_ok=True)
    copy = folder / program.name
    shutil.copyfile(program, copy)
    copy.chmod(0o755)
    if not (linker := dynamic_linker(program)):
        return copy
    if not shutil.which("patchelf"):
        raise ExitcostError("Running an image needs patchelf. Run `apt install patchelf`.")
    for library in [linker, *linked_libraries(str(program), namespaces=())]:
        shutil.copy(library, folder)
    # Unlike a RUNPATH, an RPATH comes before the image's LD_LIBRARY_PATH.
    changes = ["--set-interpreter", str(seen_as / os.path.basename(linker))]
    changes += ["--force-rpath", "--set-rpath", "$ORIGIN"]
    check_output(
        ["patchelf", *changes, str(copy)],
        f"Cannot make {program} run in an image: {{}}. Install a newer patchelf.",
    )
    return copy


@on_host()
def portable(program: str | Path) -> str:
    """Return the path by which a run starts one of the host's programs, which may be on PATH.

    While an image is measured, that is a copy in the cache, which both roots have.
    """
    found = Path(shutil.which(program) or program)
    if not image_root():
        return str(found)

    def fill(folder: Path) -> None:
        # Gramine's loaders are recognised by the name of their folder.
        copy_with_libraries(found, folder / found.parent.name, folder / found.parent.name)

    key = digest(found, sha256_of_input(found), os.confstr("CS_GNU_LIBC_VERSION"))
    return str(cached_folder("builds", key, fill) / found.parent.name / found.name)
