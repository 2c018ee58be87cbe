"""Stores with chosen times, for testing analysis apart from any timing."""

import copy
import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from exitcost.analysis.summaries import summarise
from exitcost.cli import cli
from exitcost.results.lines import from_line
from exitcost.results.runs import FORMAT
from helpers import ROOT, stored

SAMPLE = ROOT / "analysis" / "sample"


def template(mode):
    """A real stored run to vary."""
    lines = (ROOT / "tests" / "templates.jsonl").read_text().splitlines()
    return next(r for r in map(json.loads, lines) if r["mode"] == mode)


def runs(mode, times, *, eexit=None, config=None, **fields):
    base = template(mode)
    for number, wall_s in enumerate(times):
        record = copy.deepcopy(base) | {
            "format": FORMAT,
            "round": number,
            "wall_s": wall_s,
            "config": config or mode,
        }
        if eexit:
            record["counts"]["eexit"] = eexit
        yield record | fields


NOISE = [1.0, 1.01, 0.99, 1.02, 0.98, 1.0, 1.01]


def served(mode, rate, p99_s=0.01, exits=3, noise=NOISE, errors=None, **fields):
    """A load that always lasts 3 s, as wrk's does."""
    for record, factor in zip(runs(mode, [3.0] * len(noise), **fields), noise, strict=True):
        requests = round(3 * rate * factor)
        report = {"requests": requests, "throughput": rate * factor, "p99_s": p99_s * factor}
        counts = record["counts"] and record["counts"] | dict.fromkeys(
            ("eenter", "eexit"), exits * requests
        )
        yield record | {"served": report | {"errors": errors}, "counts": counts}


def summaries(*groups):
    """The rows of these runs."""
    return summarise(from_line(record, {}) for group in groups for record in group)


def printed_for(rows, *words):
    """What a command prints on stdout if its runs give these rows."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("exitcost.cli.arguments.run_jobs", lambda *_: rows)
        return CliRunner().invoke(cli, words, catch_exceptions=False).stdout


def save(folder, *groups):
    Path(folder).mkdir(exist_ok=True)
    lines = (json.dumps(record) + "\n" for group in groups for record in group)
    Path(folder, "runs.jsonl").write_text("".join(lines))
    return folder


def agree_with_any_time(folder):
    """So that a command resumes this store however busy the machine is. It needs two runs."""
    lines = stored(folder)
    for run in lines:
        if (run["mode"], run["kind"]) == ("native", "run"):
            run["wall_s"] = 1000 if run["round"] % 2 else 1e-6
    save(folder, lines)


TARGET = {"compute": 2.0, "syscall": 100.0, "send": 1500.0}
MACHINE = {
    "name": "mine",
    "cost_us": {"transition": 10},
    "native_ns": TARGET,
    "store_bypass": 3.0,
    "random_reads": {"8M": 1.0, "256M": 2.0},
}


def usage(wall_s, user, kernel=0, **more):
    return {"wall_s": wall_s, "program": {"user": user, "kernel": kernel}, **more}


def extra_runs(*, slower=1, stretch=1, without_bypass=None, memory=(), **speed):
    """What a prediction needs beside native runs, on a host that is `slower` than MACHINE."""
    probed = {name: ns * slower for name, ns in TARGET.items()}
    speed = {"native_ns": probed, "store_bypass": 3.0, "stretch": stretch} | speed
    yield from runs("native", [None], kind="speed", speed=speed)
    yield from runs("native", [None], kind="store_bypass", usage=without_bypass)
    yield from runs("native", [None], kind="memory", memory=memory)
