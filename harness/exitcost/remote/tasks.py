"""What can be sent to another machine, and what comes back."""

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
    """A pydantic model of work that one machine does from start to end."""

    workload: Workload

    def perform(self, options: Options, folder: Path) -> _Given:
        """`folder` is for files that the answer names, which stay on that machine."""

    def model_dump_json(self) -> str: ...

    def model_copy(self, *, update: Mapping[str, Any]) -> Self: ...

    @classmethod
    def model_validate_json(cls, json_data: str) -> Self: ...


class Measure(Job):
    """A job as a task."""

    def perform(self, options: Options, folder: Path) -> list[tuple[str, str]]:
        """The keys of its rows, whose runs the caller has in its store."""
        return [row.key for row in run_job(self, options)]


_KINDS: tuple[type[Task[object]], ...] = (Measure, TuneJob, ProfileJob)
KINDS = {kind.__name__: kind for kind in _KINDS}


def _answers(task: Task[Answer]) -> TypeAdapter[Answer]:
    return TypeAdapter(get_type_hints(task.perform)["return"])


def answer_text(task: Task[Answer], answer: Answer) -> str:
    """As JSON, which unlike a pickle cannot run code on the caller's machine."""
    return json.dumps(_answers(task).dump_python(answer, mode="json"))  # keeps an infinity


def read_answer(task: Task[Answer], text: str) -> Answer:
    """The reverse of `answer_text`."""
    return _answers(task).validate_python(json.loads(text))
