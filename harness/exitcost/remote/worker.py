"""The far end of `--host`: takes a request on standard input and sends each run back at once."""

import base64
import os
import signal
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

import orjson
from pydantic import BaseModel, ValidationError

import exitcost
from exitcost.emulation.profile import Profile
from exitcost.errors import ExitcostError
from exitcost.results.store import Record, Store
from exitcost.running.job import Job, run_job
from exitcost.running.options import Options, SgxChoice


class Request(BaseModel):
    """A job with all that it needs. `records` are the runs that need not be repeated."""

    version: str
    job: Job
    profile: Profile
    sgx: SgxChoice
    debug_gramine: Path | None
    cpus: frozenset[int] | None
    files: dict[str, tuple[int, str]]
    """The workload's `files`: name to mode and content in base 64."""
    records: list[Record]


def _send(kind: str, content: Any) -> None:
    sys.stdout.buffer.write(b"\n" + orjson.dumps({"exitcost": kind, "content": content}) + b"\n")
    sys.stdout.buffer.flush()


def _stop_when_caller_leaves() -> None:
    while os.read(sys.stdin.fileno(), 4096):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


def _work(request: Request, folder: Path) -> None:
    store, job = Store(folder / "results"), request.job
    for record in request.records:
        store.append(record)
    if job.workload.runs_in_scratch:
        for name, (mode, content) in request.files.items():
            (folder / name).write_bytes(base64.b64decode(content))
            (folder / name).chmod(mode)
        local = {"directory": folder, "files": list(request.files), "scratch": True}
        job = job.model_copy(update={"workload": job.workload.model_copy(update=local)})
    elif not job.workload.directory.is_dir():
        raise ExitcostError(
            f"The folder {job.workload.directory} does not exist there. Copy it to the same path, "
            "or use a workload file with `files` or `generate`."
        )
    sent: set[str] = set()

    def stored(record: Record) -> None:
        if (sha256 := record["manifest_sha256"]) and sha256 not in sent:
            sent.add(sha256)
            _send("manifest", store.manifest_path(sha256).read_text(encoding="utf-8"))
        _send("record", record)

    options = Options(
        store.folder,
        request.profile,
        request.sgx,
        request.debug_gramine,
        request.cpus,
        progress=lambda text: _send("progress", text),
        note=lambda text: _send("note", text),
        stored=stored,
    )
    _send("done", [(row.config, row.stage) for row in run_job(job, options)])


def serve() -> None:
    """Handle one request. Nothing stays behind but the cache."""
    try:
        request = Request.model_validate_json(sys.stdin.buffer.readline())
    except ValidationError:
        request = None
    if not request or request.version != exitcost.__version__:
        _send("error", f"It has exitcost {exitcost.__version__}. Install the same version on both.")
        return
    threading.Thread(target=_stop_when_caller_leaves, daemon=True).start()
    try:
        with tempfile.TemporaryDirectory(prefix="exitcost-") as folder:
            _work(request, Path(folder))
    except ExitcostError as error:
        _send("error", str(error))
