"""What `manifest` and `tune` say of a production folder, and of an unsafe manifest."""

from pathlib import Path

from exitcost.cli.arguments import WorkloadRequest
from exitcost.cli.console import Terminal
from exitcost.cli.layout import unbroken
from exitcost.cli.next_step import NextStep, quoted
from exitcost.cli.parameters import Arguments
from exitcost.core.settings import Settings
from exitcost.errors import ExitcostError
from exitcost.host.gramine import MISSING, find_gramine
from exitcost.manifests.risks import audited_risks
from exitcost.production.folder import Shipment, require_room, some
from exitcost.production.source import production_settings
from exitcost.production.texts import IMAGE_VARIABLES
from exitcost.support.text import flatten, parse_toml
from exitcost.workloads.model import Workload


def production_request(
    request: WorkloadRequest, arguments: Arguments, terminal: Terminal
) -> tuple[Workload, Settings, Path]:
    """Return what to ship, and where. Call it before the program runs, as it may refuse."""
    workload, settings = request.single()
    settings = production_settings(workload, settings)
    folder = arguments.output or Path(f"{workload.name.replace('/', '_')}-production")
    require_room(folder, image=bool(workload.image))
    if workload.image and not ((gramine := find_gramine()) and gramine.supports("sgx")):
        raise ExitcostError(f"The new image gets a copy of this machine's Gramine, but {MISSING}.")
    if request.manifest:
        terminal.note(
            f"The folder is derived from a trace: of {request.manifest.path.name} it takes only "
            "the command and the variables."
        )
    return workload, settings, folder


def tuning_request(
    request: WorkloadRequest, arguments: Arguments, allow_insecure: bool, terminal: Terminal
) -> tuple[Workload, Settings, Path | None]:
    """Return what to tune, and the folder to ship it in if --production asks for one."""
    if not arguments.production:
        if arguments.output:
            raise ExitcostError("-o names the folder of --production. For the results, give --out.")
        return *request.single(), None
    if allow_insecure:
        raise ExitcostError("--production and --allow-insecure exclude each other. Leave one out.")
    if arguments.host or arguments.slurm:
        raise ExitcostError(
            "A production folder fits the machine that it is made on. Run --production there."
        )
    return production_request(request, arguments, terminal)


def note_risks(terminal: Terminal, text: str, path: Path) -> None:
    """Name the unsafe settings that a tuned manifest has kept from the user's own."""
    if found := audited_risks(Settings(flatten(parse_toml(text, path)))):
        terminal.note(
            f"Unsafe for production: {', '.join(risk.key for risk in found)}. `exitcost manifest "
            f"--manifest {quoted(path)}` tells how to mend each, and what that costs."
        )


def show_shipment(terminal: Terminal, shipment: Shipment) -> None:
    """Say what was written, what to do with it, and what it does not protect."""
    folder = unbroken(shipment.folder)
    steps = (
        "build the image with its Dockerfile and run it" if shipment.image else "sign and run it"
    )
    terminal.say(f"Wrote {folder}. Its README.md has the steps to {steps}.", "bold")
    terminal.say("Before a release, check it with `exitcost verify`.")
    if shipment.stated:
        terminal.note(
            f"The folder holds no value of {some(shipment.stated)}. Give make each one in its "
            "environment, or sign one that is no secret with --set loader.env.NAME=VALUE."
        )
    if shipment.private:
        terminal.note(
            f"{shipment.folder}/private has a plain copy of {some(shipment.private)}, which not "
            "everyone may read."
        )
    if shipment.image and shipment.keyed:
        terminal.note(
            f"{shipment.folder}/{IMAGE_VARIABLES} has a plain copy of the variables that the image "
            "sets. No plain copy goes into the new image."
        )
    if shipment.inputs:
        terminal.note(f"{shipment.folder}/input has a plain copy of {some(shipment.inputs)}.")
    if shipment.keyed:
        terminal.note(
            "Its variables and data are encrypted. Trials use a test key; the production manifest "
            "attests to the folder's key server, which gives the key to that enclave alone."
        )
    terminal.note("\n  - ".join(["What stays open:", *shipment.limits]))
    values = [f"{name}=..." for name in shipment.stated]
    terminal.next_step(
        NextStep("try it", [*values, "make", "-s", "-C", quoted(shipment.folder), "try"])
    )
