"""The results folder: every raw run as one line of runs.jsonl. docs/results.md has the format."""

import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson

from exitcost.errors import ExitcostError
from exitcost.support.files import replace_file

FORMAT = 1
Record = dict[str, Any]
Finished = set[tuple[str, str, str, int]]
_OPENING = b'{"format":'
_REQUIRED = frozenset(
    {"kind", "app", "mode", "evidence", "series", "config", "stage", "round", "status"}
)


class Store:
    """Append-only, and safe to share between processes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.parent if folder.name == "runs.jsonl" else folder
        self.path = self.folder / "runs.jsonl"

    def check(self) -> None:
        """Refuse now, rather than after the first run, a folder that cannot be added to."""
        if self.folder.exists() and not self.folder.is_dir():
            raise ExitcostError(f"{self.folder} is a file. Give a folder for the results.")
        for _ in self.records():
            pass

    def append(self, record: Record) -> None:
        """Add one run, on a line of its own even if the last writer was cut short."""
        line = orjson.dumps({"format": FORMAT} | record)
        self.folder.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab+") as stream:
            fcntl.flock(stream, fcntl.LOCK_EX)
            size = os.fstat(stream.fileno()).st_size
            torn = size and os.pread(stream.fileno(), 1, size - 1) != b"\n"
            stream.write(b"\n" * torn + line + b"\n")

    def manifest_path(self, sha256: str) -> Path:
        """Where the manifest with this hash is kept."""
        return self.folder / "manifests" / f"{sha256[:16]}.manifest.template"

    def keep_manifest(self, sha256: str, text: str) -> None:
        """Keep the manifest that records name by its hash."""
        if not (path := self.manifest_path(sha256)).exists():
            replace_file(path, text)

    def records(self) -> Iterator[Record]:
        """The runs, oldest first, without any line that was only half written."""
        if not self.path.is_file():
            return
        with self.path.open("rb") as stream:
            for number, line in enumerate(stream, 1):
                try:
                    record = orjson.loads(line)
                except orjson.JSONDecodeError:
                    start = line.strip().replace(b" ", b"")[: len(_OPENING)]
                    if number > 1 or _OPENING.startswith(start):
                        continue
                    record = None
                version = record.get("format") if isinstance(record, dict) else None
                if isinstance(version, int) and version > FORMAT:
                    raise ExitcostError(
                        f"{self.path} has format {version}, and this exitcost reads up to "
                        f"{FORMAT}. "
                        "Upgrade exitcost, or use another folder."
                    )
                if version != FORMAT or not record.keys() >= _REQUIRED:
                    raise ExitcostError(
                        f"{self.path}, line {number}: this is not a run stored by exitcost. "
                        "Use another folder."
                    )
                yield record

    def finished(self) -> Finished:
        """The configuration, stage, kind and round of each run that succeeded."""
        done = (record for record in self.records() if record["status"] == "ok")
        return {(run["config"], run["stage"], run["kind"], run["round"]) for run in done}


def stored_records(*folders: str | Path) -> Iterator[Record]:
    """The runs of results folders, or of folders that hold such folders."""
    for folder in map(Path, folders):
        direct = Store(folder).path
        paths = [direct] if direct.is_file() else sorted(folder.glob("*/runs.jsonl"))
        if not paths:
            raise ExitcostError(
                f"There are no results in {folder}. Name the --out folder of a run."
            )
        for path in paths:
            yield from Store(path).records()
