"""Hides what formats 1 and 2 could quote of a program's output and variables."""

import re
from collections.abc import Mapping
from typing import Any

from exitcost.core.profile_summary import CostlyPattern
from exitcost.core.settings import ENV, HIDDEN, TUNING_VARIABLES
from exitcost.core.terms import Status

PRIVATE_FORMAT = 3
"""The first format whose lines need none of this."""
_LEAD_IN = re.compile(
    r"exit code -?\d+(?=:)|failed(?=:)|wrong output(: standard \w+, (line|byte) \d+)?"
    r"|trusted file|even for root|(?= \((?!--))|^(?=.* is broken)"
)
"""Every quotation came after one of these."""
_LEFT_OUT = "the rest of the stored cause is not shown, as it may quote the program"


def public_cause(cause: str) -> str:
    """Keep our own words, up to where a quotation may start."""
    lead_in = _LEAD_IN.search(cause)
    if not lead_in or cause.endswith(_LEFT_OUT):
        return cause
    return f"{cause[: lead_in.end()] or 'wrong output'}; {_LEFT_OUT}"


def public_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Hide all variables but the usual tuning ones, as old formats do not say who set them."""
    return {
        key: HIDDEN
        if key.startswith(ENV) and key.removeprefix(ENV) not in TUNING_VARIABLES
        else value
        for key, value in settings.items()
    }


def public_line(line: dict[str, Any]) -> dict[str, Any]:
    """Hide the quotations, the variables and the names of files in a stored run."""
    public = line | {key: public_settings(line[key]) for key in ("settings", "changed")}
    if line["status"] != Status.SKIPPED:
        public["cause"] = public_cause(str(line["cause"]))
    if names := line.get("output_varies"):
        public["output_varies"] = [n if n == "standard output" else "a file" for n in names]
    if digest := line.get("digest"):
        culprits = [
            each if each["habit"] == "frequent_call" else each | {"subject": "a file or socket"}
            for each in digest["culprits"]
        ]
        public["digest"] = digest | {"culprits": culprits}
    return public


def _public_change(change: dict[str, Any]) -> dict[str, Any]:
    cause = change["cause"] and public_cause(change["cause"])
    return change | {"cause": cause, "settings": public_settings(change["settings"])}


def public_tuning(tuning: dict[str, Any]) -> dict[str, Any]:
    """Hide the same in a tuning of format 1, and leave out its advice that names files."""
    return tuning | {
        "settings": public_settings(tuning["settings"]),
        "recommendations": list(map(_public_change, tuning["recommendations"])),
        "exitless": _public_change(tuning["exitless"]),
        "advice": [item for item in tuning["advice"] if item["id"] not in set(CostlyPattern)],
    }
