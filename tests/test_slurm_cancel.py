"""Cancelling a job on a real Slurm of one node."""

import os
import signal
from pathlib import Path

import pytest

from exitcost.remote.slurm import queued_jobs
from exitcost.support.process import ProcessTree
from helpers import EXITCOST, eventually, processes_in, stored, write
from test_remote import slurm as slurm


@pytest.mark.needs("slurmctld", "slurmd", "munged", "sbatch")
def test_a_cancelled_job_stops_and_leaves_nothing(slurm, monkeypatch, tmp_path):
    monkeypatch.setenv("SLURM_CONF", slurm["SLURM_CONF"])
    monkeypatch.setenv("EXITCOST_CACHE", str(cache := tmp_path / "cache"))
    path = write("w.toml", 'scratch = true\ncommand = "sleep 0.2"')
    command = ["run", path, "--slurm", "--mode", "native", "--runs", "1000", "--out", "o"]
    with ProcessTree([*EXITCOST, *map(str, command)]) as caller:
        eventually(lambda: stored("o"))
        os.kill(caller.pid, signal.SIGINT)
        assert caller.wait(60) == 130
    eventually(lambda: not queued_jobs() and not processes_in(tmp_path))
    assert not list(cache.rglob("program.out")) and not list(Path("o/slurm").glob("*.pkl"))
    # A job that went on would take the end of its program for a failure, and leave a receipt.
    assert not list(Path("o/slurm").glob("*.json"))
    assert all(run["status"] == "ok" for run in stored("o"))
