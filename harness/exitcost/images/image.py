"""An unpacked image, and the volumes that bring data into it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import model_validator

from exitcost.core.frozen import FrozenModel
from exitcost.support.files import is_within

_FORM = "write it as HOST-PATH:/PATH-IN-THE-IMAGE, with :ro after it if it is only read"


@dataclass(frozen=True)
class Image:
    """An image in the cache, with what its configuration says of how to run it."""

    reference: str
    source: str
    """The name by which skopeo found it, such as docker-archive:/srv/app.tar."""
    digest: str
    """The hash of its configuration, which Docker shows as the image's ID."""
    root: Path
    """Its files. Nothing may write there, or follow a link there from the host."""
    entrypoint: Sequence[str]
    cmd: Sequence[str]
    env: Mapping[str, str]
    working_folder: Path
    uid: int
    gid: int

    def command(self, entrypoint: Sequence[str] | None, arguments: Sequence[str]) -> list[str]:
        """Return what `docker run` would start. Another entry point also drops the image's CMD."""
        if entrypoint is None:
            return [*self.entrypoint, *(arguments or self.cmd)]
        return [*entrypoint, *arguments]


class Volume(FrozenModel):
    """A folder or a file of the host, and where the program sees it."""

    source: Path
    target: str
    read_only: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: object) -> object:
        """Read the form of `docker run --volume`. SELinux's options z and Z change nothing."""
        if not isinstance(given, str):
            return given
        parts = given.strip().split(":")
        options = {word.strip().lower() for part in parts[2:] for word in part.split(",")}
        if len(parts) not in (2, 3) or not parts[0] or not options <= {"ro", "rw", "z"}:
            raise ValueError(_FORM)
        return {"source": parts[0], "target": parts[1], "read_only": "ro" in options}

    @model_validator(mode="after")
    def _has_usable_target(self) -> Self:
        if not self.target.startswith("/") or "\0" in self.target:
            raise ValueError(_FORM)
        if not os.path.normpath(self.target).strip("/"):
            raise ValueError("a volume cannot replace the whole image; give a folder in it")
        return self

    def __str__(self) -> str:
        return f"{self.source}:{self.target}{':ro' if self.read_only else ''}"

    def located(self, folder: Path) -> Self:
        """Return the volume with its source as a real path, taking it from `folder` if relative."""
        source = os.path.realpath(folder / os.path.expanduser(self.source))
        return self.model_copy(update={"source": Path(source)})

    def seen_at(self, path: Path) -> Path | None:
        """Return where the program sees a real path of the host, if this volume holds it."""
        if not is_within(str(path), self.source):
            return None
        return self.target / path.relative_to(self.source)
