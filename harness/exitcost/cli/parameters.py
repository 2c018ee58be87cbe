"""Options that several commands share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import Any, Literal, TypeVar

import click

from exitcost.errors import suggestion

Function = TypeVar("Function", bound=Callable[..., Any])
PATH = click.Path(path_type=Path, readable=False)
GROUPS = {
    "Everyday": ("run", "profile", "tune", "size", "manifest", "verify", "report"),
    "Going further": ("estimate", "sweep", "compare", "init", "list", "stats", "emulate", "study"),
    "On SGX hardware": ("hardware-check", "calibrate"),
    "This machine": ("doctor", "install-gramine", "clean", "completion"),
}


@dataclass(frozen=True)
class Arguments:
    """The options of the commands that run a workload. One that a command lacks has its default."""

    app: str | None = None
    command: Sequence[str] = ()
    image: str | None = None
    volumes: Sequence[str] = ()
    entrypoint: str | None = None
    workdir: str | None = None
    user: str | None = None
    variables: Sequence[str] = ()
    stdin: Path | None = None
    prepare: str | None = None
    timeout: float | None = None
    client: str | None = None
    check: str | None = None
    port: int | None = None
    allow_errors: bool = False
    warm_up: bool = False
    targets: Sequence[str] = ()
    rpc_threads: str | None = None
    enclave_size: str | None = None
    storage: str | None = None
    assignments: Sequence[str] = ()
    manifest: Path | None = None
    defines: Sequence[str] = ()
    mode: str = ""
    runs: int = 0
    budget: str | None = None
    allow_insecure: bool = False
    profile: str | None = None
    sgx: Literal["auto", "hardware", "emulator", "rehearsal", "estimate"] = "auto"
    debug_gramine: Path | None = None
    pin: str | None = None
    out: Path | None = None
    output: Path | None = None
    production: bool = False
    host: str | None = None
    slurm: bool = False
    sbatch: Sequence[str] = ()
    as_json: bool = False
    verbose: bool = False


def gathered(function: Callable[..., int | None]) -> Callable[..., int | None]:
    """Pass a command its shared options as one `Arguments`, and its own ones by name."""

    @wraps(function)
    def command(**given: Any) -> int | None:
        shared = {f.name: given.pop(f.name) for f in fields(Arguments) if f.name in given}
        return function(Arguments(**shared), **given)

    return command


class Commands(click.Group):
    """The top command, which lists its commands in groups and suggests the one that was meant."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for title, names in GROUPS.items():
            with formatter.section(title):
                lines = [(n.ljust(width), self.commands[n].get_short_help_str(200)) for n in names]
                formatter.write_dl(lines)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if (
            args[0] not in self.commands
            and not args[0].startswith("-")
            and not ctx.resilient_parsing
        ):
            ctx.fail(f"There is no command '{args[0]}'. {suggestion(args[0], self.commands)}")
        return super().resolve_command(ctx, args)


class TakesProgram(click.Command):
    """A command that gets all that follows `--` as its parameter `command`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        command = args[split + 1 :]
        rest = super().parse_args(ctx, args[:split])
        ctx.params["command"] = command
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


def _together(*decorators: Callable[[Any], Any]) -> Callable[[Function], Function]:
    def apply(function: Function) -> Function:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _complete_app(_ctx: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    from exitcost.workloads.catalog import built_in_workloads

    names = [workload.name for workload in built_in_workloads()]
    names += map(str, Path().glob("*.toml"))
    return [name for name in names if name.startswith(start)]


def runs(
    default: int | None = None, help_text: str = "Timed runs of each configuration."
) -> Callable[[Function], Function]:
    """Add --runs, whose default differs between commands."""
    counts = click.IntRange(1, 1_000_000)
    return click.option(
        "--runs", type=counts, default=default, show_default=True, metavar="N", help=help_text
    )


def runs_up_to(most: int) -> Callable[[Function], Function]:
    """Add --runs to a command that otherwise chooses the number from its warm-up."""
    default = f"[default: {most}, or down to 3 if they are long]"
    return runs(help_text=f"Timed runs of each configuration.  {default}")


debug_gramine = click.option(
    "--debug-gramine",
    type=PATH,
    metavar="PREFIX",
    envvar="EXITCOST_DEBUG_GRAMINE",
    help="A debug Gramine to take counts from.",
)
out = click.option(
    "--out", type=PATH, metavar="DIR", help="The results folder; an existing one is resumed."
)
pin = click.option("--pin", metavar="CPUS", help="Run on these CPUs only, such as 0-3,8.")
as_json = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object and nothing else."
)
verbose = click.option("--verbose", "-v", is_flag=True, help="Print the details after the answer.")
profile = click.option(
    "--profile",
    metavar="NAME|FILE",
    help="The SGX machine: one from `exitcost list`, or a TOML file. The default is this machine "
    "if it has SGX, or else icelake. "
    "run and estimate compare several: a,b,c.",
)
mode = click.option(
    "--mode",
    default="native,direct,sgx",
    show_default=True,
    metavar="LIST",
    help="Modes to report.",
)
output = click.option("--output", "-o", type=PATH, metavar="FILE", help="The file to write.")
production = _together(
    click.option(
        "--production",
        is_flag=True,
        help="Write a folder to ship, with no unprotected file and a Makefile that signs it.",
    ),
    click.option(
        "--output", "-o", type=PATH, metavar="PATH", help="The folder, or the file, to write."
    ),
)
program = _together(
    click.option(
        "--image",
        metavar="IMAGE",
        help="Run this container image: an archive, an OCI layout or a name. What follows -- "
        "replaces its arguments.",
    ),
    click.option(
        "--volume",
        "volumes",
        multiple=True,
        metavar="HOST:PATH[:ro]",
        help="Give the image a folder or a file.",
    ),
    click.option("--entrypoint", metavar="PROGRAM", help="Replace the image's entry point."),
    click.option("--workdir", metavar="PATH", help="Replace the image's working folder."),
    click.option("--user", metavar="UID[:GID]", help="Replace the image's user."),
    click.option(
        "--env",
        "-e",
        "variables",
        multiple=True,
        metavar="NAME[=VALUE]",
        help="Set a variable of the program, or pass on one of yours.",
    ),
    click.option("--stdin", type=PATH, metavar="FILE", help="Feed this file to the program."),
    click.option("--prepare", metavar="CMD", help="A shell command to run before every run."),
    click.option(
        "--timeout",
        type=click.FloatRange(0, 1e6, min_open=True),
        metavar="SECONDS",
        help="The deadline of one run.  [default: 300]",
    ),
    click.option(
        "--client",
        metavar="CMD",
        help="The program is a server, and this is its load. {port} is its port.",
    ),
    click.option(
        "--check", metavar="CMD", help="Run after the load; its output must equal the native one."
    ),
    click.option(
        "--port",
        type=click.IntRange(1, 65535),
        metavar="N",
        help="Which of a server's own ports to load.",
    ),
    click.option(
        "--warm-up", is_flag=True, help="Run the client once more, untimed, before its load."
    ),
    click.option("--allow-errors", is_flag=True, help="Accept errors that the client reports."),
)
workload = _together(
    click.argument("app", required=False, metavar="[APP|FILE.toml]", shell_complete=_complete_app),
    program,
    click.option("--rpc-threads", metavar="N", help="Exitless threads; 0 turns it off."),
    click.option("--enclave-size", metavar="SIZE", help="A power of two, such as 256M."),
    click.option(
        "--storage",
        metavar="KIND",
        help="For the data: trusted, encrypted, or allowed (unprotected).",
    ),
    click.option(
        "--set",
        "assignments",
        multiple=True,
        metavar="KEY=VALUE",
        help="Any manifest key or workload knob.",
    ),
)
require = click.option(
    "--require",
    "targets",
    multiple=True,
    metavar="TARGET",
    help="A target such as 'throughput>=2000', 'p99<=20ms' or 'slowdown<=2'. Exit with 1 if the "
    "enclave misses it, and with 3 if the runs cannot tell.",
)
own_manifest = _together(
    click.option(
        "--manifest", type=PATH, metavar="FILE", help="Use this manifest or template of yours."
    ),
    click.option(
        "--define",
        "-D",
        "defines",
        multiple=True,
        metavar="NAME=VALUE",
        help="A variable for that template.",
    ),
)
machine = _together(
    profile,
    click.option(
        "--sgx",
        type=click.Choice(["auto", "hardware", "emulator", "rehearsal", "estimate"]),
        default="auto",
        help="What gramine-sgx runs on. A rehearsal uses the emulator as if it were hardware.  "
        "[default: the best there is]",
    ),
    debug_gramine,
    pin,
    out,
)
elsewhere = _together(
    click.option("--host", metavar="USER@BOX", help="Run there, over ssh."),
    click.option("--slurm", is_flag=True, help="Run on exclusive Slurm nodes."),
    click.option(
        "--sbatch", multiple=True, metavar="OPTION=VALUE", help="For Slurm, such as partition=sgx."
    ),
)
