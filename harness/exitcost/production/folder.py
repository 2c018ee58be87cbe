"""Writing the production folder, beside whatever is in it already."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from exitcost.core.settings import Settings, Storage
from exitcost.errors import ExitcostError
from exitcost.manifests.derived import DerivedManifest
from exitcost.manifests.files import is_code
from exitcost.manifests.risks import OLD_FILES, OPEN_SOCKETS, concessions, risks
from exitcost.manifests.sizing import safe_size
from exitcost.manifests.standalone import copy_scratch_file
from exitcost.production import texts
from exitcost.production.design import PORTABLE_WORK, Design
from exitcost.production.gramine_copy import copy_gramine
from exitcost.production.image_root import copy_root
from exitcost.production.record import RECORD, FolderRecord
from exitcost.production.source import ProductionManifest
from exitcost.support.files import RESOURCES, discard, is_within, refuse_existing, write_new
from exitcost.support.roots import on_host
from exitcost.tracing.footprint import Footprint, Headroom
from exitcost.workloads.staging import StagedWorkload

TEMPLATE = "app.manifest.template"
_KEY_SERVER = "key-server.c"
_FOLDERS = (texts.INPUT, texts.PRIVATE, texts.APP, texts.HELPERS)
_FOR_AN_IMAGE = (*texts.CONTAINER_FILES, texts.ROOT, texts.GRAMINE)
_WRITTEN = (TEMPLATE, "Makefile", "README.md", "hosts", _KEY_SERVER, RECORD, *_FOLDERS)
BUILT = ("trial", "app.manifest", "app.manifest.sgx", "app.sig", "app.ca.crt", "key-server.bin")
"""The names that the Makefile replaces."""
_OTHER_MAKEFILES = ("GNUmakefile", "makefile")
"""make would read one of these in place of ours."""


@dataclass(frozen=True)
class Shipment:
    """What to tell the user of a folder that was written."""

    folder: Path
    keyed: bool
    inputs: list[str]
    private: list[str]
    """The files in its `private/`."""
    stated: list[str]
    """Variables whose values the user must give to make, since the folder cannot hold them."""
    limits: list[str]
    image: bool = False
    """This is true if the folder builds a container image."""


def _nearest(folder: Path) -> Path:
    """Return the folder itself if it exists, and otherwise the nearest path above it that does."""
    return next(filter(os.path.lexists, (folder.absolute(), *folder.absolute().parents)))


def require_room(folder: Path, *, image: bool = False) -> None:
    """Refuse a folder in which we or the Makefile would replace anything."""
    if str(folder) == "-":
        raise ExitcostError("--production writes a folder. Name one with -o DIR.")
    place = _nearest(folder)
    if not (place.is_dir() and os.access(place, os.W_OK)):
        raise ExitcostError(f"{place} is not a folder that you may write to. Give another -o.")
    names = [*_WRITTEN, *BUILT, texts.CODE, *_OTHER_MAKEFILES]
    if image:
        names += _FOR_AN_IMAGE
    for name in names:
        refuse_existing(folder / name, "give another folder with -o")


def some(names: list[str]) -> str:
    """Name the first five for a sentence, and count the rest."""
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if names[5:] else "")


def _limits(design: Design, prints: bool, reads: bool, serves: bool) -> list[str]:
    settings = design.settings
    own = [path for path in design.trusted if is_within(path, design.work)]
    readable = [os.path.relpath(path, design.work) for path in (*design.checked, *own)]
    readable += design.readable
    code = [name for path, name in design.private.items() if is_code(path)]
    found: dict[str, object] = {}
    for risk in risks(settings):
        state = "on, and in the banner" if risk.in_banner else "on"
        found[f"{risk.key} is {state}. {risk.danger}"] = True
    found |= {
        "The program prints, and the host sees all that it prints. To keep that secret, redirect "
        "it within the command: sh -c 'exec PROGRAM > FILE'.": prints,
        "The program reads standard input, which the host sees and chooses. Give it to make, or "
        "to keep it secret redirect it within the command: sh -c 'exec PROGRAM < FILE'.": reads,
        OPEN_SOCKETS: serves,
        f"The host can read {some(readable)}: trusted files are not secret.": readable,
        f"Only its owner may read {some(code)}, so that code is encrypted, and the enclave's "
        "measurement does not cover it. To have it signed instead, let others read it.": code,
        **dict.fromkeys(concessions(settings), True),
        OLD_FILES: design.keyed,
        "Nothing attests the enclave, so a client cannot tell it from a fake. Gramine's RA-TLS "
        "does that.": not design.keyed,
        **dict.fromkeys(design.limits, True),
    }
    return [text for text, applies in found.items() if applies]


def _is_input(path: str, footprint: Footprint) -> bool:
    """Tell whether a file is an input. An earlier run's result is one only if it is read."""
    use = footprint.whole.files.get(os.path.realpath(path))
    only_written = path in footprint.written and not (use and use.reads + use.maps)
    return os.path.isfile(path) and not only_written


def _copy(paths: Iterable[tuple[str, Path]], scratch: str | None) -> None:
    for source, target in paths:
        target.parent.mkdir(parents=True, exist_ok=True)
        refuse_existing(target)
        if os.path.isdir(source):
            shutil.copytree(source, target)
        elif scratch:
            copy_scratch_file(source, target, scratch, PORTABLE_WORK)
        else:
            shutil.copy(source, target)


def _close(paths: Iterable[Path]) -> None:
    """Take all permissions from group and others."""
    for path in paths:
        path.chmod(path.stat().st_mode & stat.S_IRWXU)


def _record(design: Design, staged: StagedWorkload, exit_code: int) -> FolderRecord:
    workload, layout = staged.workload, design.layout
    stdin = None
    if staged.stdin and not (staged.piped or staged.inputs):
        stdin = Path(staged.stdin)
    return FolderRecord(
        name=workload.name,
        areas={layout.names[a]: layout.given(a) for a in layout.data if a in layout.names},
        scratch=bool(staged.inputs),
        directory=workload.directory,
        files=workload.files,
        reads_stdin=bool(staged.stdin),
        stdin=stdin,
        outputs=workload.outputs,
        metrics=workload.metrics,
        exit_code=exit_code,
        timeout=workload.timeout,
        knobs=workload.knobs,
        server=workload.server,
        image=staged.image.reference if staged.image else None,
        digest=staged.image.digest if staged.image else None,
    )


@contextmanager
def _all_or_nothing(folder: Path, *, image: bool) -> Iterator[Path]:
    """Yield a draft of the folder, whose files move into it only if all could be written.

    The draft is named by a descriptor, since that also leads to it from within an image.
    """
    with on_host():
        draft = Path(tempfile.mkdtemp(prefix=".writing-", dir=_nearest(folder)))
        descriptor = os.open(draft, os.O_PATH)
    try:
        yield Path(f"/proc/self/fd/{descriptor}")
        with on_host():
            require_room(folder, image=image)
            folder.mkdir(parents=True, exist_ok=True)
            for path in draft.iterdir():
                path.rename(folder / path.name)
    finally:
        os.close(descriptor)
        with on_host():
            discard(draft)


def _write_for_image(design: Design, derived: DerivedManifest, draft: Path) -> dict[str, str]:
    """Copy the program, its image's variables and Gramine. Return the texts that build an image."""
    staged, footprint = derived.staged, derived.footprint
    assert derived.gramine
    copy_root(design, footprint, draft / texts.ROOT)
    if design.keyed:
        names = (name for name in design.variables if name not in design.stated)
        entries = "".join(f"{name}={staged.environment[name]}\0" for name in names)
        (draft / texts.PRIVATE).mkdir(mode=0o700, exist_ok=True)
        write_new(draft / texts.IMAGE_VARIABLES, os.fsencode(entries), private=True)
    with on_host():
        gramine = copy_gramine(derived.gramine, draft / texts.GRAMINE)
    epc_bytes = design.settings.enclave_size
    if design.settings.edmm:  # The enclave then takes only the memory that it uses.
        as_traced = footprint.model_copy(update={"headroom": Headroom()})
        epc_bytes = min(epc_bytes, safe_size(as_traced, one_arena=True))
    serves = bool(staged.workload.server)
    return texts.container_files(design, gramine, serves=serves, epc_bytes=epc_bytes)


def write_folder(
    source: ProductionManifest,
    settings: Settings,
    folder: Path,
    *,
    prints: bool,
    exit_code: int,
    tried: str,
) -> Shipment:
    """Write the folder, with the README saying `tried` of where the manifest was confirmed.

    `prints` and `exit_code` describe the native run. The workload's files must be in their starting
    state, since some of them are copied.
    """
    design = source.design(settings)
    staged, footprint = source.derived.staged, source.derived.footprint
    layout, scratch = design.layout, design.work if staged.inputs else None
    inputs = {
        layout.given(path): path
        for path in (*design.checked, *design.secret)
        if _is_input(path, footprint)
    }
    encrypts = bool(set(inputs.values()) - set(design.checked))
    encrypts |= settings.storage == Storage.ENCRYPTED and any(map(layout.area, layout.data))
    limits = _limits(design, prints, reads=bool(staged.stdin), serves=bool(staged.workload.server))
    files = {
        TEMPLATE: source.export(settings, folder),
        "Makefile": texts.makefile(
            design, scratch=bool(scratch), encrypts_input=encrypts, reads=bool(staged.stdin)
        ),
        "README.md": texts.readme(
            design, scratch=bool(scratch), inputs=sorted(inputs), limits=limits, tried=tried
        ),
        RECORD: _record(design, staged, exit_code).model_dump_json(indent=2) + "\n",
    }
    if design.keyed:
        with on_host():
            files[_KEY_SERVER] = (RESOURCES / "manifests/production" / _KEY_SERVER).read_text()
    if design.needs_hosts:
        files["hosts"] = "127.0.0.1 localhost\n"
    with _all_or_nothing(folder, image=design.image) as draft:
        if encrypts or inputs:
            (draft / texts.INPUT).mkdir(mode=0o700)
        _copy(((path, draft / texts.INPUT / name) for name, path in inputs.items()), scratch)
        _close(draft / texts.INPUT / name for name, path in inputs.items() if path in design.secret)
        if design.private:
            (draft / texts.PRIVATE).mkdir(mode=0o700)
            copies = {path: draft / texts.PRIVATE / name for path, name in design.private.items()}
            _copy(copies.items(), scratch)
            _close(copies.values())
        _copy(((path, draft / texts.HELPERS / name) for path, name in design.helpers.items()), None)
        if scratch:
            app = draft / texts.APP
            _copy(((f"{scratch}/{name}", app / name) for name in design.own_files), scratch)
        if design.image:
            files |= _write_for_image(design, source.derived, draft)
        for name, text in files.items():
            (draft / name).write_text(text, encoding="utf-8")
    private = list(design.private.values())
    return Shipment(
        folder, design.keyed, sorted(inputs), private, design.stated, limits, design.image
    )
