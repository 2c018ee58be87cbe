"""The commands that write a file from a watched run: manifest and init."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from exitcost.cli import parameters
from exitcost.cli.parameters import Arguments

if TYPE_CHECKING:
    from exitcost.cli.arguments import WorkloadRequest
    from exitcost.cli.console import Terminal


def _destination(arguments: Arguments, name: str, suffix: str) -> Path:
    """Return the file to write. Call it before the program runs, as it refuses one that exists."""
    from exitcost.support.files import refuse_existing

    path: Path = arguments.output or Path(name.replace("/", "_") + suffix)
    if str(path) != "-":
        refuse_existing(path)
    return path


def _write(path: Path, text: str, *, private: bool) -> None:
    """Write a new file, or to stdout for `-`. A manifest is `private`, as it holds variables."""
    from exitcost.cli.console import Terminal
    from exitcost.cli.layout import unbroken
    from exitcost.support.files import write_new

    if str(path) == "-":
        click.echo(text, nl=False)
    else:
        write_new(path, text, private=private)
        Terminal().say(f"Wrote {unbroken(path)}.", "bold")


def _template(arguments: Arguments, request: "WorkloadRequest", terminal: "Terminal") -> int:
    from exitcost.cli.arguments import options_from
    from exitcost.cli.results import shipping_step
    from exitcost.core.terms import Mode
    from exitcost.experiments.opening import open_bench
    from exitcost.experiments.shipping import confirm, exporter, verdicts
    from exitcost.manifests.risks import listed_warnings
    from exitcost.running.launcher import Variant

    workload, settings = request.single()
    path = _destination(arguments, workload.name, ".manifest.template")
    options = options_from(arguments, workload.name, terminal)
    stem = workload.name.replace("/", "_") if str(path) == "-" else path.name.partition(".")[0]
    with terminal, open_bench(workload, options) as bench:
        trials = confirm(bench, settings, options)
        in_force = bench.launcher.settings(Variant(Mode.SGX, settings))
        text = exporter(bench, path.parent, stem).text(in_force)
        said = verdicts(bench, settings, trials)
    _write(path, text, private=True)
    terminal.note("\n".join(said))
    if in_force.encrypts:
        terminal.note("It has no input until you encrypt one, by the steps at its end.")
    terminal.note("\n  - ".join(["Unsafe for production:", *listed_warnings(text)]))
    if str(path) == "-":  # stdout holds the manifest alone
        terminal.note("--production writes a folder that is fit to ship.")
    elif not any(trial.failure for trial in trials):
        terminal.next_step(shipping_step(arguments, "manifest", options.out))
    return 1 if any(trial.failure for trial in trials) else 0


def _production(arguments: Arguments, request: "WorkloadRequest", terminal: "Terminal") -> int:
    from exitcost.cli.arguments import options_from
    from exitcost.cli.shipping import production_request, show_shipment
    from exitcost.experiments.opening import open_bench
    from exitcost.experiments.shipping import confirm, ship, verdicts

    workload, settings, folder = production_request(request, arguments, terminal)
    options = options_from(arguments, workload.name, terminal)
    real = not request.manifest  # whose files may be encrypted
    with terminal, open_bench(workload, options, production=True, for_real=real) as bench:
        trials = confirm(bench, settings, options)
        failed = any(trial.failure for trial in trials)
        shipment = None if failed else ship(bench, settings, folder, trials)
        said = verdicts(bench, settings, trials)
    terminal.note("\n".join(said))
    if not shipment:
        terminal.note(f"{folder} was not written, because the program fails with its manifest.")
        return 1
    show_shipment(terminal, shipment)
    return 0


def _own(path: Path, arguments: Arguments, terminal: "Terminal") -> int:
    from exitcost.cli.audit import audit_manifest
    from exitcost.support.files import write_new

    output = _destination(arguments, "", "") if arguments.output else None

    def save(text: str) -> None:
        assert output
        if arguments.as_json:  # stdout holds the JSON alone
            write_new(output, text, private=True)
        else:
            _write(output, text, private=True)

    return audit_manifest(path, arguments, terminal, save)


@click.command(cls=parameters.TakesProgram)
@parameters.workload
@parameters.own_manifest
@parameters.production
@parameters.runs(7)
@parameters.machine
@parameters.as_json
@parameters.gathered
def manifest(arguments: Arguments) -> int:
    """Write a manifest template for a command, or with --production a folder to ship.

    With --manifest, list what is unsafe in that manifest, template or gsc fragment. That needs no
    program and no Gramine. If the program can run, then time what mending each thing costs. -o
    gets the manifest with today's keys, and --json prints the audit.
    """
    from exitcost.cli.arguments import request_from
    from exitcost.cli.console import Terminal
    from exitcost.errors import ExitcostError

    terminal = Terminal()
    if arguments.manifest and not arguments.production:
        return _own(arguments.manifest, arguments, terminal)
    if arguments.as_json:
        raise ExitcostError("--json prints an audit. Give it --manifest FILE, and no --production.")
    request = request_from(arguments, terminal)
    if arguments.production:
        return _production(arguments, request, terminal)
    return _template(arguments, request, terminal)


@click.command(cls=parameters.TakesProgram)
@parameters.program
@parameters.output
@parameters.gathered
def init(arguments: Arguments) -> None:
    """Write a workload file for a command, to edit and then run."""
    from exitcost.cli.arguments import options_from, request_from
    from exitcost.cli.console import Terminal
    from exitcost.cli.next_step import step
    from exitcost.experiments.opening import open_executor
    from exitcost.running.native import learn_variables, trace
    from exitcost.workloads.export import workload_text
    from exitcost.workloads.piped import PIPED

    workload = request_from(arguments, terminal := Terminal()).workload
    path = _destination(arguments, workload.name, ".toml")
    with open_executor(workload, options_from(arguments, workload.name, terminal)) as executor:
        footprint, native = trace(executor)
        redactor = learn_variables(executor, footprint)
    stdin = None
    if workload.stdin and workload.stdin != PIPED:
        stdin = os.path.relpath(workload.stdin, workload.directory)
    workload = workload.model_copy(update={"exit_code": native.execution.exit_code, "stdin": stdin})
    written = (os.path.relpath(name, workload.directory) for name in sorted(footprint.written))
    outputs = [
        name
        for name in written
        if (workload.directory / name).is_file() and not name.endswith(".rsf@")
    ]
    if workload.image:  # its paths are not the host's, and without the key all are compared
        outputs = []
    directory = os.path.relpath(workload.directory, path.parent.resolve())
    _write(path, workload_text(workload, directory, outputs, redactor.output_name), private=False)
    if str(path) != "-":
        terminal.next_step(step("time it, once you have read and edited the file", "run", path))


COMMANDS = (manifest, init)
