"""The results folder: every raw run as one line of runs.jsonl. docs/results.md has the format."""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import orjson
import tomli_w
from pydantic import ValidationError

from exitcost.core.failure_log import FailureLog
from exitcost.core.terms import RunKind
from exitcost.errors import ExitcostError
from exitcost.results.lines import Known, from_line, to_line
from exitcost.results.runs import FORMAT, RunRecord
from exitcost.support.cache import cache_prefix
from exitcost.support.files import replace_file, unused_path, write_new
from exitcost.support.roots import on_host

RunKey = tuple[str, str, RunKind, int]
_OURS = re.compile(
    r"runs\.jsonl|manifests|failures|profiles|report|slurm|targets\.txt|tun(ed|ing)\b.*"
    r"|libbigbuffers.*|size(-\d+)?\.json"
)
_RECORD = "# What was measured, with values hidden. `exitcost manifest` writes one to run.\n"
_OPENING = b'{"format":'


def log_folder_name(name: str) -> str:
    """Return a name that is safe as one part of a path."""
    return re.sub(r"[^\w=-]+", "_", name)[-80:]


class Store:
    """One results folder. Runs are only ever appended, so several processes can share it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.parent if folder.name == "runs.jsonl" else folder
        self.path = self.folder / "runs.jsonl"

    @on_host()
    def own_paths(self, work: Path) -> list[Path]:
        """Return what exitcost writes here.

        That is the whole folder if exitcost makes it or made it, and the program does not work in
        it.
        """
        folder = self.folder.resolve()
        made = [path for path in (folder, *folder.parents) if not path.exists()]
        if self.path.exists() and all(_OURS.fullmatch(path.name) for path in folder.iterdir()):
            made = [] if work.is_relative_to(folder) else [folder]
        return made[-1:] or [folder / name for name in ("runs.jsonl", "manifests", "failures")]

    @on_host()
    def keep_log(self, name: str, log: FailureLog) -> Path:
        """Put a failed run's output in a new file that only the user can read, and return that."""
        folder = self.folder / "failures"
        self.folder.mkdir(parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        with suppress(FileExistsError), (folder / ".gitignore").open("x") as ignored:
            ignored.write("*\n")  # people commit results as a baseline
        path = unused_path(folder, log_folder_name(name), ".log")
        write_new(path, log.text + "\n", private=True)
        return path

    @on_host()
    def check(self) -> None:
        """Refuse now, rather than after the first run, a folder that cannot be added to."""
        if self.folder.exists() and not self.folder.is_dir():
            raise ExitcostError(f"{self.folder} is a file. Give a folder for the results.")
        for _ in self.records():
            pass

    @on_host()
    def append(self, run: RunRecord) -> None:
        """Add one run, on a line of its own even if the last writer was cut short."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab+") as stream:
            fcntl.flock(stream, fcntl.LOCK_EX)
            size = os.fstat(stream.fileno()).st_size
            line = to_line(run) + b"\n"
            if size and os.pread(stream.fileno(), 1, size - 1) != b"\n":
                line = b"\n" + line
            stream.write(line)

    def manifest_path(self, sha256: str) -> Path:
        """Return where the manifest with this hash is kept."""
        return self.folder / "manifests" / f"{sha256[:16]}.manifest.template"

    @on_host()
    def keep_manifest(self, sha256: str, text: str) -> None:
        """Keep a copy of the manifest that runs name by its hash.

        It is for reading, not running.
        """
        if not (path := self.manifest_path(sha256)).exists():
            cached = tomli_w.dumps({"v": cache_prefix()}).removeprefix('v = "').removesuffix('"\n')
            replace_file(path, _RECORD + text.replace(cached, "{{ cache }}/exitcost-"))

    def records(self) -> Iterator[RunRecord]:
        """Yield the runs, oldest first, and skip any line that was only half written."""
        with on_host():
            if not self.path.is_file():
                return
            stream = self.path.open("rb")
        known: Known = {}
        with stream:
            for number, line in enumerate(stream, 1):
                try:
                    record = orjson.loads(line)
                except orjson.JSONDecodeError:
                    start = line.strip().replace(b" ", b"")[: len(_OPENING)]
                    if number > 1 or _OPENING.startswith(start):
                        continue
                    record = None
                yield self._read(record, number, known)

    def _read(self, line: object, number: int, known: Known) -> RunRecord:
        version = line.get("format") if isinstance(line, dict) else None
        if isinstance(version, int) and version > FORMAT:
            raise ExitcostError(
                f"{self.path} has format {version}, and this exitcost reads up to {FORMAT}. "
                "Upgrade exitcost, or use another folder."
            )
        problem = "this is not a run stored by exitcost. Use another folder"
        try:
            if version and isinstance(line, dict):
                return from_line(line, known)
        except (KeyError, TypeError, ValueError) as error:
            what = error.errors()[0]["loc"][0] if isinstance(error, ValidationError) else error
            problem = f"this run is damaged ({what}). Delete the line, or use another folder"
        raise ExitcostError(f"{self.path}, line {number}: {problem}.")

    def finished(self) -> set[RunKey]:
        """Return the configuration, stage, kind and round of each run that succeeded."""
        done = (run for run in self.records() if not run.outcome.failure)
        return {(*run.configuration.key, run.kind, run.round) for run in done}


def stores_in(*folders: str | Path) -> Iterator[Store]:
    """Yield the stores of these results folders, or of the results folders within them."""
    for folder in map(Path, folders):
        direct = Store(folder).path
        paths = [direct] if direct.is_file() else sorted(folder.glob("*/runs.jsonl"))
        if not paths:
            raise ExitcostError(
                f"There are no results in {folder}. Name the --out folder of a run."
            )
        yield from map(Store, paths)


def stored_records(*folders: str | Path) -> Iterator[RunRecord]:
    """Yield the runs of all `stores_in` these folders."""
    return (run for store in stores_in(*folders) for run in store.records())
