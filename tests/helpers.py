"""Running the real command line, and looking at what it left."""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from itertools import takewhile
from pathlib import Path

from exitcost.support.process import ProcessTree

EXITCOST = [sys.executable, "-m", "exitcost"]
ROOT = Path(__file__).parents[1]


class ForkServer:
    """Starts forkserver.py when it is first needed, and knows which commands it can run."""

    def __init__(self):
        self._env = dict(os.environ)
        self._open = ExitStack()
        self._address = None

    def can_run(self, env, options):
        """A copy must be like a new process. Python and libraries read variables as they load."""
        changed = {name for name, _ in env.items() ^ self._env.items()}
        return (
            options.keys() <= {"cwd"}
            and all(
                name.startswith(("EXITCOST_", "PYTEST_", "PATH", "RSFROOT", "XDG_DATA_HOME"))
                for name in changed
            )
            and threading.current_thread() is threading.main_thread()  # it runs one at a time
        )

    def command(self):
        """Return the words that stand in for `exitcost`."""
        script = str(ROOT / "tests/forkserver.py")
        if not self._address:
            folder = Path(self._open.enter_context(tempfile.TemporaryDirectory()))
            argv = [sys.executable, "-P", script, "serve", str(folder / "socket")]
            reader, writer = os.pipe()
            printed = self._open.enter_context(os.fdopen(reader))
            with os.fdopen(writer, "w") as pipe:
                self._open.enter_context(
                    ProcessTree(argv, cwd=folder, env=self._env, stdout=pipe, stderr=pipe)
                )
            lines = list(takewhile(lambda line: line != "ready\n", printed))
            assert not any("Traceback" in line for line in lines), "".join(lines)
            self._address = argv[-1]
        return [sys.executable, "-I", "-S", script, "run", self._address]

    def stop(self):
        self._address = None
        self._open.close()


FORK_SERVER = ForkServer()


def exitcost(*arguments, code=0, env=None, **options):
    """Run it and check its exit code; no input may ever lead to a traceback."""
    env = {**os.environ, **(env or {})}
    command = FORK_SERVER.command() if FORK_SERVER.can_run(env, options) else EXITCOST
    try:
        done = subprocess.run(
            [*command, *map(str, arguments)],
            capture_output=True,
            text=True,
            timeout=900,
            env=env,
            **{"stdin": subprocess.DEVNULL} | options,
        )
    except subprocess.TimeoutExpired:
        FORK_SERVER.stop()  # and with it the command
        raise
    assert "Traceback" not in done.stderr, done.stderr
    causes = re.findall(r'"cause": "(.*)', done.stdout)
    assert done.returncode == code, (causes or done.stdout, done.stderr)
    return done


def answer(command, *arguments, **options):
    """What a command prints under --json."""
    return json.loads(exitcost(command, "--json", *arguments, **options).stdout)


def rows_by_mode(*arguments, **options):
    """One short `exitcost run`."""
    results = answer("run", "--runs", "1", *arguments, **options)["results"]
    return {row["mode"]: row for row in results}


def refusal(*arguments, **options):
    """The message for bad input, which must be short."""
    message = exitcost(*arguments, code=2, **options).stderr
    assert len(message.splitlines()) <= 4, message
    return message


def stored(folder):
    """The whole lines of a store."""
    path = Path(folder, "runs.jsonl")
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("}\n")]


def write(path, text, mode=0o644):
    path = Path(path)
    path.write_text(text)
    path.chmod(mode)
    return path


def eventually(condition, seconds=60):
    """Wait for something that another process does."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def processes_in(folder):
    """The other processes whose working directory is in `folder`."""
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        try:
            if link.readlink().is_relative_to(folder) and int(link.parent.name) != os.getpid():
                found.append(int(link.parent.name))
        except OSError:
            continue
    return found
