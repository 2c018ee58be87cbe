"""The command line. Commands import what they need when they run, to keep `--help` quick."""

import errno
import io
import os
import signal
import sys
from types import FrameType

import click

import exitcost
from exitcost.cli import analyse, derive, machine, measure, profile, research, size, verify
from exitcost.cli.layout import terminal_width, wrapped
from exitcost.cli.parameters import Commands
from exitcost.errors import ExitcostError


@click.group(
    cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(exitcost.__version__, prog_name="exitcost")
def cli() -> None:
    """What an unmodified Linux program costs in an SGX enclave under Gramine, and why.

    Start with `exitcost run redis`, or `exitcost run -- YOUR COMMAND`.
    """


for module in (measure, size, profile, derive, verify, analyse, research, machine):
    for command in module.COMMANDS:
        cli.add_command(command)


def _stop(number: int, _frame: FrameType | None) -> None:
    """End the command on a signal, with no traceback whatever a library makes of the exception."""
    sys.excepthook = lambda *_: os._exit(128 + number)
    if number == signal.SIGINT:
        _fail("interrupted. The same command with the same --out goes on from here.", 130)
    raise SystemExit(128 + number)


def _fail(message: str, code: int) -> None:
    click.echo(wrapped(f"exitcost: {message}", terminal_width()), err=True)
    sys.exit(code)


def main() -> None:
    """Run a command, turning what the user can fix into a short message."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _stop)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        os.getcwd()
    except FileNotFoundError:
        _fail("The current folder has been deleted. Change to another.", 2)
    try:
        sys.exit(cli.main(prog_name="exitcost", standalone_mode=False))
    except ExitcostError as error:
        _fail(str(error), 2)
    except click.ClickException as error:
        error.show(shown := io.StringIO())
        click.echo(wrapped(shown.getvalue(), terminal_width()), err=True, nl=False)
        sys.exit(error.exit_code)
    except click.Abort:
        _fail("interrupted.", 130)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            fix = "Free some space (see `exitcost clean`); the same command and --out then go on."
        else:
            fix = "Check the path and its permissions."
        message = f"{error.strerror or error}. {fix}"
        if isinstance(error.filename, str | bytes | os.PathLike):
            message = f"{os.fsdecode(error.filename)}: {message}"
        _fail(message, 2)
