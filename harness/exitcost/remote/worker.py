"""The far end of `--host`: takes a request on standard input and sends each run back at once."""

import base64
import json
import os
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path

import orjson
from pydantic import BaseModel, ValidationError

import exitcost
from exitcost.core.failure_log import FailureLog
from exitcost.errors import ExitcostError
from exitcost.host.gramine import data_folder
from exitcost.images.entering import get_ready
from exitcost.model.machine_profile import MachineProfile
from exitcost.options import Options, ProvisionalRows
from exitcost.remote.tasks import KINDS, Task, answer_text
from exitcost.results.lines import from_line, to_line
from exitcost.results.runs import RunRecord
from exitcost.results.store import Store, log_folder_name
from exitcost.running.device import SgxChoice
from exitcost.support.files import digest


class WorkerRequest(BaseModel):
    """A request has a task, as JSON, and all that it needs. `records` are earlier runs."""

    version: str
    kind: str
    task: str
    out: Path
    """Messages name this, the caller's results folder."""
    profile: MachineProfile
    sgx: SgxChoice
    debug_gramine: Path | None
    cpus: frozenset[int] | None
    files: dict[str, tuple[int, str]]
    """Each of the workload's `files` has its mode, and its content in base 64."""
    records: list[str]
    wants_provisional: bool = False


def _send(kind: str, content: object) -> None:
    sys.stdout.buffer.write(b"\n" + orjson.dumps({"exitcost": kind, "content": content}) + b"\n")
    sys.stdout.buffer.flush()


def _send_provisional(rows: ProvisionalRows) -> None:
    _send("provisional", json.dumps(rows.model_dump(mode="json")))  # keeps an infinity


def _stop_when_caller_leaves() -> None:
    while os.read(sys.stdin.fileno(), 4096):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


def _lasting_folder(out: Path) -> Path:
    """Return a folder for a manifest's helpers, which must outlive command and cache."""
    return data_folder() / f"{log_folder_name(out.name)}-{digest(out)[:8]}"


def _work(request: WorkerRequest, task: Task[object], folder: Path) -> None:
    store = Store(folder / "results")
    for record in request.records:
        store.append(from_line(orjson.loads(record), {}))
    if task.workload.runs_in_scratch:
        (files := folder / "files").mkdir()
        for name, (mode, content) in request.files.items():
            (files / name).write_bytes(base64.b64decode(content))
            (files / name).chmod(mode)
        local = {"directory": files, "files": list(request.files), "scratch": True}
        task = task.model_copy(update={"workload": task.workload.model_copy(update=local)})
    elif not task.workload.directory.is_dir():
        raise ExitcostError(
            f"The folder {task.workload.directory} does not exist there. Copy it to the same path, "
            "or use a workload file with `files` or `generate`."
        )
    sent: set[str] = set()

    def stored(run: RunRecord) -> None:
        if (sha256 := run.configuration.manifest_sha256) and sha256 not in sent:
            sent.add(sha256)
            _send("manifest", [sha256, store.manifest_path(sha256).read_text(encoding="utf-8")])
        _send("record", to_line(run).decode())

    def send_log(name: str, log: FailureLog) -> Path:
        file_name = log_folder_name(f"{name} {time.time_ns()}")
        _send("log", [name, file_name, log.to_json()])
        return request.out / "failures" / f"{file_name}.log"

    options = Options(
        store.folder,
        request.profile,
        request.sgx,
        request.debug_gramine,
        request.cpus,
        progress=lambda text: _send("progress", text),
        note=lambda text: _send("note", text),
        stored=stored,
        send_log=send_log,
        provisional=_send_provisional if request.wants_provisional else None,
    )
    answer = task.perform(options, lasting := _lasting_folder(request.out))
    if lasting.exists():
        _send("note", f"Files that the manifest needs stay in {lasting}.")
    _send("done", answer_text(task, answer))


def serve() -> None:
    """Handle one request. Its runs do not stay behind."""
    _send("progress", "starting")
    try:
        request = WorkerRequest.model_validate_json(sys.stdin.buffer.readline())
        task = KINDS[request.kind].model_validate_json(request.task)
        understood = request.version == exitcost.__version__
    except (ValidationError, KeyError):
        understood = False
    if not understood:
        _send("error", f"It has exitcost {exitcost.__version__}. Install the same version on both.")
        return
    try:
        if task.workload.image:
            get_ready(task.workload.image)
        threading.Thread(target=_stop_when_caller_leaves, daemon=True).start()
        with tempfile.TemporaryDirectory(prefix="exitcost-") as folder:
            _work(request, task, Path(folder))
    except ExitcostError as error:
        _send("error", str(error))
