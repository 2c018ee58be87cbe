"""Writes the report: one offline page, with Markdown, CSV and figure files beside it."""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path

from exitcost.errors import ExitcostError
from exitcost.report_page.contents import report_files
from exitcost.support.files import replace_file, sha256_of

_LEDGER = ".written.json"
"""It lists the hashes of the files that reports wrote, which the next report may replace."""
_FORMATS = {
    ".html": "report.html",
    ".htm": "report.html",
    ".md": "report.md",
    ".csv": "results.csv",
}


def write_report(folders: Sequence[Path], output: Path | None) -> Path:
    """Write every form of the report, replacing only files that are as an earlier one left them."""
    if output and output.suffix.lower() not in _FORMATS:
        raise ExitcostError(
            f"Cannot tell the format of {output}. End its name in .html, .md or .csv."
        )
    first = folders[0].parent if folders[0].is_file() else folders[0]
    assets = output.with_name(f"{output.stem}-files") if output else first / "report"
    contents, linked_markdown = report_files(folders, assets.name)
    files = {assets / name: content for name, content in contents.items()}
    if output:
        name = _FORMATS[output.suffix.lower()]
        files[output] = linked_markdown if name == "report.md" else contents[name]
    ledger = assets / _LEDGER
    ours = set(json.loads(ledger.read_text())) if ledger.is_file() else set()
    ours |= {hashlib.sha256(content).hexdigest() for content in files.values()}
    for path in files:
        if os.path.lexists(path) and not (path.is_file() and sha256_of(path) in ours):
            raise ExitcostError(
                f"{path} is not as exitcost left it. Move it away, or give another --output."
            )
    replace_file(ledger, json.dumps(sorted(ours)))
    for path, content in files.items():
        replace_file(path, content)
    return output or assets / "report.html"
