"""The command that checks a production folder before a release."""

import re
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from exitcost.cli import parameters
from exitcost.cli.parameters import Arguments
from exitcost.errors import ExitcostError

if TYPE_CHECKING:
    from exitcost.verification.gate import Verification

_WIDTH = 80
_MARKS = {"passed": "ok", "failed": "FAILED", "not needed": "-"}
_EMULATED = (
    "Emulation proves no security. It shows that the steps work, and your enclave has yet to run "
    "on SGX hardware."
)


def _wrapped(text: str, label: str = "") -> str:
    return textwrap.fill(
        text,
        _WIDTH,
        initial_indent=label,
        subsequent_indent=" " * len(label),
        break_on_hyphens=False,
        break_long_words=False,
    )


def _lines(folder: Path, found: "Verification", emulated: bool) -> list[str]:
    """Return the report, which leads with the answer."""
    name = f"The folder {folder.resolve().name}"
    if found.failure:
        lines = [_wrapped(f"{name} is NOT ready for a release. {found.failure.detail}")]
    else:
        where = "the SGX emulator" if emulated else "SGX hardware"
        lines = [_wrapped(f"{name} passes every check, on {where}.")]
    if emulated:
        lines.append(_wrapped(_EMULATED))
    lines.append("")
    shown = set()
    for check in found.checks:
        if check.status == "failed":
            lines.append(f"  FAILED  The check of the {check.name.replace('_', ' ')}; see above.")
        elif check.status != "not run" and check.detail not in shown:
            lines.append(_wrapped(check.detail, f"  {_MARKS[check.status]:8}"))
            shown.add(check.detail)
    if found.failure:
        if found.failure is not found.checks[-1]:
            lines.append("          The checks after it were not run.")
        return lines
    lines.append("")
    if found.mrenclave:
        lines.append(f"MRENCLAVE {found.mrenclave}")
    lines += (_wrapped(note, "Note: ") for note in found.notes)
    if found.notes or found.mrenclave:
        lines.append("")
    return [*lines, "What stays unprotected:", *(_wrapped(t, "  - ") for t in found.unprotected)]


@click.command()
@click.argument("folder", type=parameters.PATH, metavar="DIR")
@click.argument("settings", nargs=-1, metavar="[NAME=VALUE]...")
@click.option("--stdin", type=parameters.PATH, metavar="FILE", help="Feed this to the program.")
@click.option(
    "--sgx",
    type=click.Choice(["auto", "hardware", "emulator"]),
    default="auto",
    help="What the enclave runs on.  [default: the best there is]",
)
@click.option(
    "--out", type=parameters.PATH, metavar="DIR", help="Where to keep the output of a failed run."
)
@parameters.as_json
@parameters.gathered
def verify(arguments: Arguments, folder: Path, settings: tuple[str, ...]) -> int:
    """Check a production folder before a release: build, attest, run, and tamper with it.

    Give the same NAME=VALUE settings as you give make, and export the program's variables. The
    folder stays as it is, and none of your keys is used. Exits with 1 if a check fails.
    """
    from exitcost.cli.arguments import options_from
    from exitcost.cli.console import Terminal
    from exitcost.core.terms import Evidence
    from exitcost.verification import gate

    if not all(re.match(r"\w+=", setting) for setting in settings):
        raise ExitcostError("verify takes one folder, and then only NAME=VALUE settings for make.")
    for_make = dict(setting.split("=", 1) for setting in settings)
    with Terminal() as terminal:
        options = options_from(arguments, "verify", terminal)
        found = gate.verify(folder, for_make, arguments.stdin, options)
    emulated = found.evidence == Evidence.EMULATED
    if arguments.as_json:
        notes = [_EMULATED, *found.notes] if emulated else found.notes
        answer = {"folder": str(folder), "passed": not found.failure}
        terminal.json({**answer, **asdict(found), "notes": notes})
    else:
        terminal.say("\n".join(_lines(folder, found, emulated)))
    return 1 if found.failure else 0


COMMANDS = (verify,)
