"""Removing the lines that a runtime prints only because one of our settings reached it."""

import shutil
from pathlib import Path

from exitcost.core.settings import JAVA_OPTIONS, NODE_OPTIONS, Settings


def _notices(settings: Settings) -> list[bytes]:
    lines = []
    if JAVA_OPTIONS in settings:
        lines.append(f"Picked up JAVA_TOOL_OPTIONS: {settings[JAVA_OPTIONS]}")
    if "--jitless" in str(settings.get(NODE_OPTIONS)):
        lines.append("Warning: disabling flag --expose_wasm due to conflicting flags")
    return [f"{line}\n".encode() for line in lines]


def drop_notices(output: Path, settings: Settings) -> None:
    """Remove from a run's output the lines with which a JVM or Node acknowledges its options."""
    for notice in _notices(settings):
        draft = output.with_suffix(".draft")
        with output.open("rb") as lines, draft.open("wb") as kept:
            kept.writelines(line.removesuffix(notice) for line in lines)
        shutil.move(draft, output)
