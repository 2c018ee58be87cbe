"""What `exitcost size` was asked, which a results folder keeps so that its report can answer."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from exitcost.core.frozen import FrozenModel
from exitcost.sizes.catalogue import Catalogue, Family
from exitcost.support.files import replace_file, unused_path


class SizeQuestion(FrozenModel):
    """The targets of one workload, the sizes to choose from, and the rows to predict from."""

    format: Literal[1] = 1
    workload: str
    targets: list[str]
    catalogue: Catalogue
    left_out: dict[str, Family]
    """The families that are not in `catalogue` because they are retired."""
    rows: list[tuple[str, str]]
    """The key of the native row, and then those of the SGX rows."""


def _stored(folder: Path) -> Iterator[tuple[Path, SizeQuestion]]:
    for path in sorted(path for path in folder.glob("size*.json") if path.is_file()):
        try:
            yield path, SizeQuestion.model_validate_json(path.read_bytes())
        except ValidationError:
            continue  # a file of the user's with a similar name


def stored_questions(folder: Path) -> list[SizeQuestion]:
    """Return the latest question about each workload of a results folder."""
    return [question for _, question in _stored(folder)]


def keep_question(folder: Path, question: SizeQuestion) -> None:
    """Store a question in place of the last one about the same workload."""
    earlier = (path for path, stored in _stored(folder) if stored.workload == question.workload)
    path = next(earlier, None) or unused_path(folder, "size", ".json")
    replace_file(path, question.model_dump_json())
