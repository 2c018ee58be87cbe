"""Finding workloads: built in, in a file, or a plain command."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from exitcost.errors import ExitcostError, suggestion
from exitcost.host.machine import madagascar_bin
from exitcost.images.image import Volume
from exitcost.images.references import located, short_name
from exitcost.support.files import RESOURCES
from exitcost.support.text import load_model
from exitcost.workloads.model import Workload

MADAGASCAR_PAGE = "https://ahay.org/wiki/Installation"


class MissingProgram(ExitcostError):
    """A workload needs something that is not installed."""


def _built_in_files() -> dict[str, Path]:
    paths = [*RESOURCES.glob("madagascar/*.toml"), *RESOURCES.glob("apps/**/*.toml")]
    return {path.stem: path for path in sorted(paths)}


def _with_real_paths(workload: Workload) -> Workload:
    """Take the paths of an image and its volumes from the workload's folder."""
    if not workload.image:
        return workload
    image = located(workload.image, workload.directory)
    volumes = [volume.located(workload.directory) for volume in workload.volumes]
    return workload.model_copy(update={"image": image, "volumes": volumes})


def _load(path: Path) -> Workload:
    workload = load_model(Workload, path, name=path.stem)
    folder = (path.parent / workload.directory).resolve()
    if not folder.is_dir():
        raise ExitcostError(f"{path}: the directory {folder} does not exist. Correct 'directory'.")
    return _with_real_paths(workload.model_copy(update={"directory": folder}))


def built_in_workloads() -> list[Workload]:
    """Load every workload that ships with exitcost."""
    return [_load(path) for path in _built_in_files().values()]


def seismic_programs() -> list[str]:
    """Return the names of the twelve single Madagascar programs."""
    workloads, several = built_in_workloads(), ("sfpipeline", "sfflow")
    return [w.name for w in workloads if w.suite == "madagascar" and w.name not in several]


def load_workload(name: str | Path) -> Workload:
    """Load a built-in workload by its name, or a workload file by its path."""
    files = _built_in_files()
    key = str(name).strip().lower()
    if key in files:
        return _load(files[key])
    if key.endswith(".toml") or (Path(name).is_file() and not os.access(name, os.X_OK)):
        return _load(Path(name))
    hint = f"`exitcost list` shows the apps; for a program of your own, put `--` before {name}."
    if not shutil.which(name):
        hint = suggestion(key, files, hint)
    raise ExitcostError(f"There is no app '{name}'. {hint}")


def command_workload(argv: Sequence[str], directory: Path | None = None) -> Workload:
    """Make a workload of an ordinary command, which runs in `directory` or the current one."""
    try:
        return Workload(
            name=Path(argv[0]).name,
            command=list(argv),
            directory=(directory or Path()).resolve(),
            exit_code="any",
        )
    except ValidationError:
        raise ExitcostError(
            "The command is empty or is not UTF-8, which a manifest needs. Rename or retype it."
        ) from None


def _reason(error: ValidationError) -> str:
    return error.errors()[0]["msg"].removeprefix("Value error, ")


def _volume(text: str) -> Volume:
    try:
        return Volume.model_validate(text).located(Path())
    except ValidationError as error:
        raise ExitcostError(f"'{text}' is no volume: {_reason(error)}.") from None


def image_workload(image: str, arguments: Sequence[str]) -> Workload:
    """Make a workload of an image. Any `arguments` replace the image's own."""
    try:
        return Workload(
            name=short_name(located(image, Path())),
            image=located(image, Path()),
            command=list(arguments),
            directory=Path().resolve(),
            exit_code="any",
        )
    except ValidationError:
        raise ExitcostError(
            "The image's name or its first argument is empty or is not UTF-8. Retype it."
        ) from None


def with_image_options(
    workload: Workload,
    image: str | None,
    volumes: Sequence[str],
    entrypoint: str | None = None,
    workdir: str | None = None,
    user: str | None = None,
) -> Workload:
    """Apply the options that are named after those of `docker run`. Paths start from here."""
    given: dict[str, object] = {"workdir": workdir, "user": user}
    if image:
        given["image"] = located(image, Path())
    if volumes:
        given["volumes"] = [*workload.volumes, *map(_volume, volumes)]
    if entrypoint is not None:
        given["entrypoint"] = [entrypoint] if entrypoint else []
    if not (changes := {key: value for key, value in given.items() if value is not None}):
        return workload
    if not (image or workload.image):
        option = next(iter(changes)).removesuffix("s")
        raise ExitcostError(f"--{option} is for an image. Name one with --image.")
    if workload.runs_in_scratch or workload.is_built_in:
        raise ExitcostError(
            f"{workload.name} brings its own files, so it cannot run in an image. Give the image's "
            "arguments after `--`, and its data with --volume."
        )
    try:
        checked = Workload.model_validate(dict(workload) | changes)
    except ValidationError as error:
        option = "".join(map(str, error.errors()[0]["loc"][:1])) or "image"
        raise ExitcostError(f"--{option} is not right: {_reason(error)}.") from None
    # A copy remembers which keys the user has set, and a default storage is not a chosen one.
    return workload.model_copy(update={key: getattr(checked, key) for key in changes})


def search_path(workload: Workload) -> str:
    """Return the PATH that the workload runs with."""
    path = workload.env.get("PATH") or os.environ.get("PATH", os.defpath)
    folder = madagascar_bin() if workload.suite == "madagascar" else None
    if workload.is_built_in and "/usr/sbin" not in path.split(":"):  # where Debian has servers
        path += ":/usr/sbin"
    return f"{folder}:{os.defpath}" if folder else path


def _is_installed(name: str, path: str) -> bool:
    if name.endswith(".h"):
        return any(Path(folder, name).exists() for folder in ("/usr/include", "/usr/local/include"))
    return bool(shutil.which(name, path=path))


def missing_programs(workload: Workload) -> list[str]:
    """Return what must be installed before the workload can run."""
    if workload.suite == "madagascar" and not madagascar_bin():
        return ["Madagascar"]
    path = search_path(workload)
    return [name for name in workload.requires if not _is_installed(name, path)]


def require_programs(workload: Workload) -> None:
    """Refuse a workload that cannot run here, and name some that can."""
    if not (missing := missing_programs(workload)):
        return
    fix = "Install what is missing; `exitcost doctor` names the packages."
    if workload.packages:
        fix = f"Run `apt install {' '.join(workload.packages)}`."
    if workload.suite == "madagascar":
        fix = f"Install Madagascar ({MADAGASCAR_PAGE}) and set RSFROOT."
    ready = [other.name for other in built_in_workloads() if not missing_programs(other)]
    raise MissingProgram(
        f"{workload.name} needs {', '.join(missing)}, which is not installed. {fix}\n"
        f"Apps that can run now: {', '.join(ready) or 'none, but `exitcost run -- CMD` can'}."
    )
