"""Finding the programs that a command runs, behind wrappers and shells."""

import contextlib
import os
import re
import shlex
from collections.abc import Sequence
from itertools import pairwise

_SHELLS = {"sh", "dash", "bash"}
# For each wrapper, its options that take a value, and how many operands precede the command.
_WRAPPERS: dict[str, tuple[tuple[str, ...], int]] = {
    "env": (("-u", "--unset", "-C", "--chdir"), 0),
    "nice": (("-n", "--adjustment"), 0),
    "stdbuf": (("-i", "-o", "-e"), 0),
    "taskset": ((), 1),
    "timeout": (("-s", "--signal", "-k", "--kill-after"), 1),
    **dict.fromkeys(("exec", "nohup", "time", "if", "then", "else", "do", "{"), ((), 0)),
}
_WORD = r"""(?:\\.|'[^']*'|"(?:\\.|[^"\\])*"|\$\([^()]*\)|[^\s;&|()<>'"\\])+"""
_IGNORED = rf"\\\n|#[^\n]*|\d*[<>]+&?[ \t]*{_WORD}"  # a joined line, a comment, a redirection
_TOKEN = re.compile(rf"{_IGNORED}|(?P<word>{_WORD})|(?P<end>[;&|()\n])", re.DOTALL)


def _split(line: str) -> list[list[str]]:
    commands: list[list[str]] = [[]]
    for token in _TOKEN.finditer(line):
        if token["end"]:
            commands.append([])
        elif token["word"]:
            with contextlib.suppress(ValueError):
                commands[-1].append(" ".join(shlex.split(token["word"].replace("\\\n", ""))))
    return commands


def _unwrapped(argv: Sequence[str]) -> list[str]:
    words = list(argv)
    while words:
        word = words.pop(0)
        if re.match(r"\w+=", word):
            continue
        if (name := os.path.basename(word)) not in _WRAPPERS:
            return [name, *words]
        valued, operands = _WRAPPERS[name]
        while words and words[0].startswith("-"):
            del words[: 2 if words[0] in valued else 1]
        del words[:operands]
    return []


def commands_in(argv: Sequence[str]) -> list[list[str]]:
    """Return each program's name, without its folder, and its arguments, in the order written."""
    words = _unwrapped(argv)
    if words and words[0] in _SHELLS:
        for option, line in pairwise(words):
            if re.fullmatch("-[a-z]*c[a-z]*", option):
                return [command for part in _split(line) for command in commands_in(part)]
    return [words] if words else []
