"""The script that puts our results back after the real run, even if exitcost is killed.

Its arguments are pairs of where something is kept and where it belongs. It moves them once its
standard input ends.
"""

import filecmp
import os
import shutil
import sys
from pathlib import Path

_FIRST_BYTES = b'{"format":'


def _holds_runs(path: Path) -> bool:
    with path.open("rb") as stream:
        return path.name == "runs.jsonl" and stream.read(len(_FIRST_BYTES)) == _FIRST_BYTES


def _add_runs(kept: Path, home: Path) -> None:
    present = set(home.read_bytes().splitlines())
    missing = [line for line in kept.read_bytes().splitlines() if line not in present]
    with home.open("ab") as stream:
        stream.write(b"\n".join([b"", *missing, b""]))


def put_back(kept: Path, home: Path) -> None:
    """Move `kept` home. What was made there meanwhile stays, and ours joins it."""
    both_files = kept.is_file() and home.is_file()
    if not os.path.lexists(kept):
        return
    if not os.path.lexists(home):
        home.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(kept, home)
    elif kept.is_dir() and home.is_dir() and not kept.is_symlink():
        for child in list(kept.iterdir()):
            put_back(child, home / child.name)
        kept.rmdir()
    elif both_files and filecmp.cmp(kept, home, shallow=False):
        kept.unlink()
    elif both_files and _holds_runs(kept) and _holds_runs(home):
        _add_runs(kept, home)
        kept.unlink()
    else:
        put_back(kept, home.with_name(f"{home.name}.exitcost"))


if __name__ == "__main__":
    sys.stdin.buffer.read()
    for place, origin in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
        put_back(Path(place), Path(origin))
