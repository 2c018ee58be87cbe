"""The command to run next, made from the one that the user typed so that it can be pasted."""

import os
import re
import shlex
import shutil
import sys
from dataclasses import dataclass

import click
from click.core import ParameterSource

from exitcost.cli.parameters import Arguments

# These options say what to run and where. The others belong to the command that was typed.
_CARRIED_OVER = {
    *("image", "volumes", "entrypoint", "workdir", "user", "variables"),
    *("stdin", "prepare", "timeout", "client", "check", "port", "warm_up", "allow_errors"),
    *("rpc_threads", "enclave_size", "storage", "assignments", "manifest", "defines", "targets"),
    *("profile", "sgx", "debug_gramine", "pin", "host", "slurm", "sbatch"),
}


@dataclass(frozen=True)
class NextStep:
    """`purpose` ends a sentence that starts with "Next, to". `words` are quoted for a shell."""

    purpose: str
    words: list[str]
    remark: str = ""


def _our_name() -> list[str]:
    """Return how to start exitcost, which need not be on the PATH of the user's shell."""
    started_as = sys.argv[0]
    is_script = os.path.basename(started_as) == "exitcost"
    if is_script and not os.path.isabs(started_as):  # as `make run` starts it
        return [started_as]
    if shutil.which("exitcost"):
        return ["exitcost"]
    return [started_as] if is_script else [sys.executable, "-m", "exitcost"]


def quoted(word: object) -> str:
    """Quote a word. One with control characters is escaped, as they are never printed."""
    text = str(word)
    if text.isprintable():
        return shlex.quote(text)
    escaped = (
        chr(byte) if 32 <= byte < 127 and chr(byte) not in "'\\" else f"\\x{byte:02x}"
        for byte in os.fsencode(text)
    )
    return f"$'{''.join(escaped)}'"


def step(purpose: str, *words: object) -> NextStep:
    """Suggest an exitcost command with exactly these words."""
    return NextStep(purpose, list(map(quoted, [*_our_name(), *words])))


def _variable_set_by(option: str, text: str) -> str | None:
    """Name the variable whose value this option gives. Such a value may be a secret."""
    name = text.partition("=")[0].strip()
    if option == "variables":
        return name if "=" in text else None
    if option == "defines" or (option == "assignments" and name.startswith("loader.env.")):
        return re.sub(r"\W", "_", name.removeprefix("loader.env."))
    return None


def on_same_program(
    purpose: str, arguments: Arguments, name: str, *options: object, also: tuple[str, ...] = ()
) -> NextStep:
    """Suggest the command `name` for the same program, with the typed options that it takes.

    `also` names further parameters to keep. The value of a variable is never repeated: the
    command takes it from the shell, and the shell refuses if it is not set.
    """
    from exitcost.workloads.piped import given_input

    context = click.get_current_context()
    commands = context.find_root().command
    assert isinstance(commands, click.Group)
    words, variables = step(purpose, name).words, []
    if arguments.app:
        words.append(quoted(arguments.app))
    for parameter in commands.commands[name].params:
        key, flag = parameter.name or "", parameter.opts[0]
        typed = context.get_parameter_source(key) == ParameterSource.COMMANDLINE
        given = getattr(arguments, key, None)
        if typed and key == "entrypoint" and given == "":
            words.append(f"{flag} ''")
        if not (typed and given and key in (*_CARRIED_OVER, *also)) or given == parameter.default:
            continue
        for value in given if parameter.multiple else [given]:
            if value is True:
                words.append(flag)
            elif variable := _variable_set_by(key, str(value)):
                variables.append(variable)
                words.append(f'{flag} {quoted(value.partition("=")[0])}="${{{variable}:?}}"')
            else:
                words.append(f"{flag} {quoted(value)}")
    words += map(quoted, options)
    if arguments.command:
        words += ["--", *map(quoted, arguments.command)]
    remarks = []
    if variables:
        remarks.append(f"Set {', '.join(variables)} in your shell first, as values are not shown.")
    if arguments.command and not arguments.stdin and given_input():
        remarks.append("If the program reads standard input, give it the same again.")
    return NextStep(purpose, words, " ".join(remarks))
