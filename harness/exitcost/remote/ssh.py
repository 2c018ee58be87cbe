"""Running tasks over the user's own OpenSSH set-up."""

import base64
import contextlib
import json
import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any

import orjson

import exitcost
from exitcost.core.failure_log import FailureLog
from exitcost.errors import ExitcostError
from exitcost.options import Options, ProvisionalRows
from exitcost.remote.tasks import Answer, Task, read_answer
from exitcost.remote.worker import WorkerRequest
from exitcost.results.lines import from_line, to_line
from exitcost.results.store import Store
from exitcost.support.process import last_line

# The worker's own runs have deadlines; these put one on a connection that has gone dead.
_KEEPALIVE = shlex.split("-o ConnectTimeout=30 -o ServerAliveInterval=15 -o ServerAliveCountMax=8")
_SSH_FAILED = 255
# The login shell reads this, and it may be csh or fish.
_WORKER = """sh -c 'PATH="$PATH:$HOME/.local/bin"; exec exitcost worker'"""


def _request(task: Task[object], options: Options, store: Store) -> WorkerRequest:
    workload = task.workload
    paths = [workload.directory / name for name in workload.files]
    return WorkerRequest(
        version=exitcost.__version__,
        kind=type(task).__name__,
        task=task.model_dump_json(),
        out=store.folder.absolute(),
        profile=options.profile,
        sgx=options.sgx,
        debug_gramine=options.debug_gramine,
        cpus=options.cpus,
        files={
            p.name: (p.stat().st_mode & 0o777, base64.b64encode(p.read_bytes()).decode())
            for p in paths
        },
        records=[
            to_line(r).decode() for r in store.records() if r.configuration.app == workload.name
        ],
        wants_provisional=bool(options.provisional),
    )


def _messages(lines: IO[bytes]) -> Iterator[tuple[str, Any]]:
    for line in lines:
        # A login script may print things too.
        if line.startswith(b'{"exitcost":') and line.endswith(b"\n"):
            kind, content = orjson.loads(line).values()
            yield kind, content


def _receive(
    messages: Iterable[tuple[str, Any]], host: str, options: Options, store: Store
) -> str | None:
    """Act on each message, and return the answer, or None if the messages end before it."""
    for kind, content in messages:
        if kind == "error":
            raise ExitcostError(f"On {host}: {content}")
        if kind == "done":
            return str(content)
        if kind == "record":
            store.append(from_line(orjson.loads(content), {}))
        elif kind == "provisional" and options.provisional:
            options.provisional(ProvisionalRows.model_validate(json.loads(content)))
        elif kind == "log":
            name, file_name, log = content[0], content[1], FailureLog.model_validate(content[2])
            options.excerpt(name, log.excerpt)
            store.keep_log(file_name, log)
        elif kind == "manifest":
            store.keep_manifest(f"{int(content[0], 16):064x}", content[1])
        else:
            (options.note if kind == "note" else options.progress)(f"{host}: {content}")
    return None


def perform_over_ssh(task: Task[Answer], options: Options, host: str) -> Answer:
    """Runs land in the local store as they finish, so a broken connection loses none of them."""
    store = Store(options.out)
    store.check()
    request = _request(task, options, store).model_dump_json().encode() + b"\n"
    ssh = shlex.split(os.environ.get("EXITCOST_SSH", "ssh"))
    remote = os.environ.get("EXITCOST_REMOTE")
    argv = [*ssh, "-T", *_KEEPALIVE, "--", host, f"{remote} worker" if remote else _WORKER]
    with tempfile.TemporaryFile() as errors:
        try:
            # Not a ProcessTree: ssh may need the terminal, and both ends stop when our pipe closes.
            child = subprocess.Popen(
                argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors
            )
        except OSError:
            raise ExitcostError(
                f"{Path(ssh[0]).name} is not installed. Install openssh-client."
            ) from None
        assert child.stdin and child.stdout
        try:
            with contextlib.suppress(BrokenPipeError):
                child.stdin.write(request)
                child.stdin.flush()
            messages = _messages(child.stdout)
            started = next(messages, None)
            if started and (text := _receive(chain([started], messages), host, options, store)):
                return read_answer(task, text)
        finally:
            try:
                child.communicate(timeout=10)
            except subprocess.TimeoutExpired:
                child.kill()
                child.wait()
        errors.seek(0)
        fix = "Check that `ssh` gets there; the same command then goes on where it stopped."
        if not started and child.returncode != _SSH_FAILED:
            fix = "Install exitcost there, or set EXITCOST_REMOTE to its path."
        raise ExitcostError(
            f"The run on {host} stopped: {last_line(errors.read()) or 'no message'}. {fix}"
        )
