"""Writes a run as a line of JSON, and reads every format. docs/results.md lists the keys."""

from typing import Any

import orjson

from exitcost.core.failure import Failure, FailureKind
from exitcost.core.terms import RunKind, Status
from exitcost.results.older import PRIVATE_FORMAT, public_line
from exitcost.results.runs import Configuration, Outcome, RunRecord

Known = dict[tuple[str, str], Configuration]
# Format 1 has no `failure_kind`, and these words of its `cause` stand in for it.
_FORMAT_1_KINDS = {
    "too few threads": FailureKind.THREADS,
    "refuse sgx.enable_stats": FailureKind.STATS_REFUSED,
}


def to_line(run: RunRecord) -> bytes:
    """Return the run as one flat object, which pandas and jq read as it is."""
    failure, profile = run.outcome.failure, run.configuration.profile
    return orjson.dumps(
        {"format": run.configuration.format, "kind": run.kind, "round": run.round, "time": run.time}
        | {"status": run.outcome.status, "cause": failure and failure.cause}
        | {"failure_kind": failure and failure.kind}
        | run.outcome.model_dump(mode="json", exclude={"failure"})
        | {"counts": run.outcome.counts and run.outcome.counts.to_json()}
        | run.configuration.model_dump(mode="json", exclude={"format"})
        | {"profile": profile and profile.numbers()}
    )


def _failure(line: dict[str, Any]) -> Failure | None:
    status, cause = Status(line["status"]), str(line["cause"])
    if status == Status.OK:
        return None
    kind = line.get("failure_kind")
    if not kind and status != Status.FAILED:
        kind = status.value
    guesses = (kind for words, kind in _FORMAT_1_KINDS.items() if words in cause)
    return Failure(FailureKind(kind or next(guesses, FailureKind.EXIT)), cause)


def from_line(line: dict[str, Any], known: Known) -> RunRecord:
    """Read a run, or raise KeyError, TypeError or ValueError.

    `known` caches the configurations that were read before.
    """
    if line["format"] < PRIVATE_FORMAT:
        line = public_line(line)
    key = (line["config"], line["stage"])
    if key not in known:
        known[key] = Configuration.model_validate(line)
    kind = RunKind(line["kind"])
    outcome = Outcome.model_validate(line | {"failure": _failure(line)})
    if kind == RunKind.RUN and not (outcome.failure or outcome.wall_s is not None):
        raise KeyError("wall_s")
    return RunRecord(known[key], kind, int(line["round"]), str(line["time"]), outcome)
