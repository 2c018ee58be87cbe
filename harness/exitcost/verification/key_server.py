"""Runs the key server that a production folder brings, on loopback."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from exitcost.support.process import ProcessTree
from exitcost.verification.folder_copy import CheckFailed, FolderCopy

_START_S = 120


@dataclass(frozen=True)
class KeyServer:
    """A running key server, which tells in its log what it has done."""

    log: Path

    def count(self, words: str) -> int:
        """Return how often it has said these words."""
        return self.log.read_bytes().count(words.encode())

    @property
    def keys_given(self) -> int:
        """Return how often it has given the key."""
        return self.count("gave the key")

    @property
    def complaint(self) -> str:
        """Return the first thing that it found wrong, or "" if there is none."""
        lines = os.fsdecode(self.log.read_bytes()).splitlines()
        usual = ("key-server: listening", "key-server: gave", "exitcost emulator: accepted")
        return next((line.rstrip(".") for line in lines if not line.startswith(usual)), "")


@contextmanager
def key_server(copy: FolderCopy, env: Mapping[str, str], log: Path) -> Iterator[KeyServer]:
    """Start `make key-server` for the enclave that is signed in the copy, and end it afterwards."""
    server, deadline = KeyServer(log), time.monotonic() + _START_S
    argv = copy.command("key-server")
    with (
        log.open("wb") as stream,
        ProcessTree(argv, cwd=copy.path, env=env, stdout=stream, stderr=stream) as tree,
    ):
        while not server.count("key-server: listening"):
            if tree.wait(0.05) is not None or time.monotonic() > deadline:
                raise CheckFailed(f"The key server did not start: {server.complaint}.")
        yield server
