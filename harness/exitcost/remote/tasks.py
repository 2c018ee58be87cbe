"""The tasks that can be sent to another machine, and the answers that come back."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar, get_type_hints

from pydantic import TypeAdapter

from exitcost.experiments.job import Job, run_job
from exitcost.experiments.profile_job import ProfileJob
from exitcost.options import Options
from exitcost.tuning.job import TuneJob
from exitcost.workloads.model import Workload

Answer = TypeVar("Answer")
_Given = TypeVar("_Given", covariant=True)


class Task(Protocol[_Given]):
    """A task is a pydantic model of work that one machine does from start to end."""

    workload: Workload

    def perform(self, options: Options, folder: Path) -> _Given:
        """Do the work. Files that the answer names go in `folder`, and stay on that machine."""

    def model_dump_json(self) -> str: ...

    def model_copy(self, *, update: Mapping[str, Any]) -> Self: ...

    @classmethod
    def model_validate_json(cls, json_data: str) -> Self: ...


class Measure(Job):
    """This makes a task of a job."""

    def perform(self, options: Options, folder: Path) -> list[tuple[str, str]]:
        """Run the job, and return the keys of its rows. The caller's store has their runs."""
        return [row.key for row in run_job(self, options)]


_KINDS: tuple[type[Task[object]], ...] = (Measure, TuneJob, ProfileJob)
KINDS = {kind.__name__: kind for kind in _KINDS}


def _answers(task: Task[Answer]) -> TypeAdapter[Answer]:
    return TypeAdapter(get_type_hints(task.perform)["return"])


def answer_text(task: Task[Answer], answer: Answer) -> str:
    """Return the answer as JSON, which unlike a pickle cannot run code for the caller."""
    return json.dumps(_answers(task).dump_python(answer, mode="json"))  # keeps an infinity


def read_answer(task: Task[Answer], text: str) -> Answer:
    return _answers(task).validate_python(json.loads(text))
