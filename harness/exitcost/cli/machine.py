"""The commands that concern this machine: emulate, doctor, list and their kin."""

import json
import os
import signal
from dataclasses import asdict
from functools import partial
from pathlib import Path

import click

from exitcost.cli import parameters
from exitcost.cli.layout import terminal_width, wrapped
from exitcost.errors import ExitcostError

_COUNTS_MARK = "exitcost emulate"


def _tell(message: str) -> None:
    click.echo(wrapped(message, terminal_width()), err=True)


def _check_counts_file(path: Path) -> None:
    """Refuse a --counts that would replace anything but an empty file or earlier counts."""
    from exitcost.support.elf import first_bytes

    if not path.parent.is_dir():
        raise ExitcostError(
            f"The folder {path.parent} does not exist. Create it, or give another --counts."
        )
    if path.is_dir() or (
        path.is_file() and path.stat().st_size and _COUNTS_MARK.encode() not in first_bytes(path)
    ):
        raise ExitcostError(f"{path} exists already and holds no counts. Give another --counts.")


@click.command(context_settings={"allow_interspersed_args": False})
@parameters.profile
@click.option(
    "--counts", type=parameters.PATH, metavar="FILE", help="Write the counts here, as JSON."
)
@click.option("--trap", is_flag=True, help="Trap every transition, as for an unknown loader.")
@click.argument("command", nargs=-1, required=True, metavar="-- gramine-sgx APP...")
def emulate(profile: str | None, counts: Path | None, trap: bool, command: tuple[str, ...]) -> int:
    """Run a signed Gramine app without SGX, and without any security."""
    from exitcost.emulation.counts import counter_warnings, summarise_counters
    from exitcost.emulation.emulator import NO_SECURITY
    from exitcost.emulation.passthrough import emulate as run_emulated
    from exitcost.host.gramine import unpacked_folder
    from exitcost.model.machine_profile import DEFAULT_PROFILE, load_machine_profile

    hardware = load_machine_profile(profile or DEFAULT_PROFILE)
    if counts:
        _check_counts_file(counts)
    _tell(f"exitcost: {NO_SECURITY} Profile: {hardware.name}.")
    if (own_gramine := unpacked_folder() / "bin").exists():
        os.environ["PATH"] = f"{os.environ.get('PATH', os.defpath)}:{own_gramine}"
    status, raw = run_emulated(command, hardware, always_trap=trap)
    warnings = counter_warnings(raw)
    totals = summarise_counters(raw).to_json()
    if not raw["processes"]:
        totals = dict.fromkeys(totals)
        warnings.append(
            "No SGX loader of Gramine 1.4 to 1.9 ran with the emulator. That is as it should be "
            "for a key server. Otherwise give gramine-sgx or a script that calls it, and keep "
            "LD_PRELOAD set."
        )
    for warning in warnings:
        _tell(f"exitcost: {warning}")
    if counts:
        header = {"source": _COUNTS_MARK, "evidence": "emulated", "profile": hardware.name}
        counts.write_text(json.dumps({**header, **totals, "warnings": warnings}, indent=2) + "\n")
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status


@click.command()
@parameters.verbose
@parameters.as_json
def doctor(verbose: bool, as_json: bool) -> None:
    """Show what this machine can do, and how to add what is missing."""
    from exitcost.cli.console import Terminal
    from exitcost.cli.doctor import checks, show_checks
    from exitcost.host.gramine import find_gramine
    from exitcost.model.machine_profile import load_machine_profile
    from exitcost.running.device import choose_device

    found, terminal = checks(), Terminal()
    evidence = choose_device("auto", find_gramine(), load_machine_profile()).evidence
    if as_json:
        terminal.json(
            {
                "evidence": evidence,
                "checks": [asdict(check) | {"ok": not check.fix} for check in found],
            }
        )
        return
    show_checks(terminal, found, evidence, verbose)


@click.command("list")
@parameters.as_json
def list_apps(as_json: bool) -> None:
    """List the built-in apps and hardware profiles."""
    from exitcost.cli.console import Terminal
    from exitcost.model.machine_profile import load_machine_profile, profile_names
    from exitcost.reporting.tables import Table
    from exitcost.workloads.catalog import built_in_workloads, missing_programs

    terminal, apps = Terminal(), [(app, missing_programs(app)) for app in built_in_workloads()]
    profiles = [[name, load_machine_profile(name).description] for name in profile_names()]
    if as_json:
        listed = [
            app.model_dump(include={"name", "description", "knobs", "packages"})
            | {"missing": missing}
            for app, missing in apps
        ]
        terminal.json(
            {
                "apps": listed,
                "profiles": [{"name": name, "description": text} for name, text in profiles],
            }
        )
        return
    cells = [
        [app.name, f"needs {', '.join(missing)}" if missing else "ready", app.description]
        for app, missing in apps
    ]
    ready = [app.name for app, missing in apps if not missing]
    terminal.say(
        f"{len(ready)} of the {len(apps)} built-in apps are ready for `exitcost run NAME`. "
        "A profile names the SGX machine to predict for, as in `--profile skylake`.",
        "bold",
    )
    terminal.table(Table("Apps", ["name", "state", "description"], cells))
    terminal.table(Table("Profiles", ["name", "description"], profiles))


@click.command()
def clean() -> None:
    """Empty the cache of inputs, enclaves and builds. Results are kept."""
    from exitcost.support import cache

    freed = cache.clean(lambda: click.echo("Waiting for a run that is using the cache.", err=True))
    click.echo(f"Freed {freed / 2**20:,.0f} MB in {cache.cache_root()}.")


@click.command("install-gramine")
@click.option(
    "--repository",
    envvar="EXITCOST_GRAMINE_REPOSITORY",
    metavar="URL",
    help="A mirror of Gramine's apt repository.",
)
@click.option("--system", is_flag=True, help="Install it for every user with apt, as root.")
@click.option("--link-into", type=parameters.PATH, hidden=True)
def install_gramine(repository: str | None, system: bool, link_into: Path | None) -> None:
    """Fetch Gramine's binary package on Debian or Ubuntu, with no need for root."""
    from exitcost.host import install

    url, say = repository or install.REPOSITORY, partial(click.echo, err=True)
    if link_into:  # as harness/setup.sh asks
        install.set_up(url, link_into, say)
    else:
        install.install_gramine(url, say, system=system)


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the completion script for a shell to source."""
    from click.shell_completion import get_completion_class

    script = get_completion_class(shell)
    assert script
    click.echo(script(context.find_root().command, {}, "exitcost", "_EXITCOST_COMPLETE").source())


@click.command(hidden=True)
def worker() -> None:
    """Serve one request of --host."""
    from exitcost.remote.worker import serve

    serve()


@click.command(hidden=True)
@click.argument("app")
def packages(app: str) -> None:
    """Print the Debian packages of a built-in app that lacks a program, for `make`."""
    from exitcost.workloads.catalog import built_in_workloads, missing_programs

    for workload in built_in_workloads():
        if workload.name == app.strip().lower() and missing_programs(workload):
            click.echo(" ".join(workload.packages))


COMMANDS = (emulate, doctor, list_apps, clean, install_gramine, completion, worker, packages)
