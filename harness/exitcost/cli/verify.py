"""The command that checks a production folder before a release."""

import os
import re
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from exitcost.cli import parameters
from exitcost.cli.parameters import Arguments
from exitcost.errors import ExitcostError

if TYPE_CHECKING:
    from exitcost.cli.console import Terminal
    from exitcost.verification.gate import Verification

_EMULATED = (
    "Emulation proves no security. It shows that the steps work, and your enclave has yet to run "
    "on SGX hardware."
)


def _show(terminal: "Terminal", folder: Path, found: "Verification", emulated: bool) -> None:
    """Print the answer, and then what it rests on."""
    from exitcost.cli.layout import unbroken

    def section(title: str, sentences: list[str]) -> None:
        if sentences:
            terminal.say("\n  - ".join([f"\n{title}:", *sentences]))

    name = f"The folder {unbroken(folder.resolve().name)}"
    if found.failure:
        terminal.say(f"{name} is NOT ready for a release. {found.failure.detail}", "bold")
    else:
        where = "the SGX emulator" if emulated else "SGX hardware"
        terminal.say(f"{name} passes every check, on {where}.", "bold")
    if emulated:
        terminal.say(_EMULATED)
    section("Passed", [check.detail for check in found.checks if check.status == "passed"])
    needless = (check.detail for check in found.checks if check.status == "not needed")
    section("Not needed", list(dict.fromkeys(needless)))
    if names := [check.name for check in found.checks if check.status == "not run"]:
        terminal.say(f"\nNot checked yet: {', '.join(names).replace('_', ' ')}.")
    if found.failure:
        return
    section("Notes", found.notes)
    section("What stays unprotected", found.unprotected)
    if found.mrenclave:
        terminal.say(f"\nMRENCLAVE {found.mrenclave}")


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
    from exitcost.production.record import FolderRecord
    from exitcost.verification import gate
    from exitcost.verification.engine import require_engine

    if not all(re.match(r"\w+=", setting) for setting in settings):
        raise ExitcostError("verify takes one folder, and then only NAME=VALUE settings for make.")
    if FolderRecord.read(folder).image and os.geteuid() != 0:
        # buildah, podman and our own runs of an image must all be in one user namespace.
        require_engine()
        os.execvp(
            "buildah", ["buildah", "unshare", sys.executable, "-m", "exitcost", *sys.argv[1:]]
        )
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
        _show(terminal, folder, found, emulated)
    return 1 if found.failure else 0


COMMANDS = (verify,)
