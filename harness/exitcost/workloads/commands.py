"""Turning a workload's command into arguments, in which each knob's value stays plain text."""

import os
import re
import shlex
from collections.abc import Mapping

from exitcost.workloads.model import Knob

_KNOB = r"(?<![${])\{(?P<knob>\w+)\}"
_SHELL_SIGN = re.compile(
    rf"""{_KNOB}|\\.|\$\(|[()'"`\n]|(?<!\S)#|<<-? *(?P<quote>['"\\]?)(?P<end>[A-Za-z_]\w*)['"]?"""
)


def fill(text: str, values: Mapping[str, Knob]) -> str:
    """Replace `{name}` for the names in `values`, leaving all other braces as they are."""
    return re.sub(_KNOB, lambda match: str(values.get(match["knob"], match[0])), text)


def _as_text(value: str, inside: str) -> str:
    """Quote a value. Any open quote is closed around it, as no one escape works in all quotes."""
    quoted = shlex.quote(value)
    return inside + quoted + inside if inside in "'\"" and quoted != value else quoted


def _here_document(
    text: str, opening: re.Match[str], values: Mapping[str, Knob]
) -> tuple[str, int]:
    """Fill in the here-document that `text` starts with. Return it and its original length."""
    end = re.search(rf"^\t*{opening['end']}$", text, re.MULTILINE)
    body = text[: end.start() if end else None]
    if not opening["quote"]:
        values = {name: re.sub(r"[\\$`]", r"\\\g<0>", str(value)) for name, value in values.items()}
    return fill(body, values), len(body)


def fill_script(script: str, values: Mapping[str, Knob]) -> str:
    """Fill in a shell script, quoting each value for the place where it stands."""
    parts, at, within, documents = [], 0, ["("], []
    while match := _SHELL_SIGN.search(script, at):
        sign, inside, end = match[0], within[-1], match.end()
        bare = inside in "(`"
        if match["knob"]:
            known = match["knob"] in values
            sign = _as_text(str(values[match["knob"]]), inside) if known else sign
        elif inside == "#" or (inside == "'" and sign != "'"):
            sign, end = sign[0], match.start() + 1  # the rest of it may be a sign
            if inside == "#" and sign == "\n":
                within.pop()
        elif sign == (")" if inside == "(" else inside) and len(within) > 1:
            within.pop()
        elif sign in ("$(", "`") or (bare and sign in ("(", "'", '"', "#")):
            within.append(sign[-1])
        elif bare and match["end"]:
            documents.append(match)
        parts += [script[at : match.start()], sign]
        at = end
        while sign == "\n" and documents:
            document, length = _here_document(script[at:], documents.pop(0), values)
            parts.append(document)
            at += length
    return "".join(parts) + script[at:]


_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:[^"$`\\]|\\.|\$(?!\())*"|\$\{\w+\}""")
_SHELL_WORDS = {"!", ".", ":", "cd", "command", "eval", "exec", "exit", "export", "set", "type"}


def argv_of(command: str | list[str], values: Mapping[str, Knob]) -> list[str]:
    """Return the arguments of a command. A string gets a shell only if it needs one."""
    if isinstance(command, list):
        shell = os.path.basename(command[0]) in ("sh", "bash", "dash")
        script = 2 if shell and re.fullmatch(r"-[a-z]*c[a-z]*", "".join(command[1:2])) else None
        return [(fill_script if n == script else fill)(w, values) for n, w in enumerate(command)]
    line = fill_script(command, values).strip()
    bare = _QUOTED.sub(lambda match: "$" if "$" in match[0] and match[0][0] != "'" else "x", line)
    first = bare.split()[0]
    if re.search(r"""[|;&(){}`'"\n]""", bare) or "=" in first or first in _SHELL_WORDS:
        return ["/bin/sh", "-c", line]
    if re.search(r"[<>$*?\[~#]", bare):
        return ["/bin/sh", "-c", f"exec {line}"]  # without exec, the fork costs a second enclave
    return shlex.split(line)
