"""Rewrites a manifest template so that it may be shared, and still builds.

Where the template had a secret, the new one asks gramine-manifest for it: a variable's value comes
from the environment, and a key or the name of an output file from a -D option.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from exitcost.manifests.render import comment, toml_key, toml_value
from exitcost.running.redactor import Redactor
from exitcost.support.masking import Mask
from exitcost.support.text import parse_toml

_ENV, _KEYS = ("loader", "env"), ("fs", "insecure__keys")
_QUOTED = (
    "# {% macro quoted(text) %}{{ text"
    r""" | replace('\\', '\\\\') | replace('"', '\\"')"""
    r""" | replace('\n', '\\n') | replace('\r', '\\r') }}"""
    "{% endmacro %}"
)
_FIRST_MARK = 0xF0000
"""Each Jinja expression is one private-use character until the text is quoted as TOML."""


class ShareableTemplates:
    """Rewrites the templates of one program. A secret has the same name in all of them."""

    def __init__(self, redactor: Redactor, variables: Mapping[str, str]) -> None:
        self._redactor, self._variables = redactor, variables
        self._expressions: dict[str, str] = {}
        self._needs: dict[str, str] = {}
        self._outputs: dict[str, str] = {}
        self._marks = {name: self._variable(name) for name in variables}
        self._mask = Mask({self._marks[name]: value for name, value in variables.items()})

    def _mark(self, expression: str, need: str = "") -> str:
        """Return the character that stands for an expression. `need` says what users must give."""
        mark = chr(_FIRST_MARK + len(self._expressions))
        mark = self._expressions.setdefault(expression, mark)
        if need:
            self._needs[mark] = need
        return mark

    def _variable(self, name: str) -> str:
        plain = re.fullmatch(r"[A-Z][A-Z0-9_]*", name)
        lookup = f"env.{name}" if plain else f"env[{json.dumps(name)}]"
        return self._mark(f"quoted({lookup})", f"the variable {name}")

    def _option(self, name: str, meaning: str) -> str:
        return self._mark(f"quoted({name})", f"-D{name}=..., {meaning}")

    def _masked(self, text: str) -> str:
        marks = "".join(self._marks.values())
        masked = self._mask(text)
        return re.sub(rf"\$\{{([{marks}])\}}|\$([{marks}])", r"\1\2", masked) if marks else masked

    def _path(self, path: str) -> str:
        """A name that the program chose is its output, so the user has to give it again."""
        public = self._redactor.path(path)
        if public == self._redactor.text(path) or "*" not in public:
            # The version of libz.so.1 does not come from a variable that happens to be 1.
            stem, *version = re.split(r"(\.so(?:\.\d+)+)$", path)
            return self._masked(stem) + "".join(version)
        name = self._outputs.setdefault(path, f"path_{len(self._outputs) + 1}")
        return self._option(name, f"the path {public}")

    def _string(self, key: tuple[str, ...], text: str) -> str:
        if key[:2] == _KEYS:
            return self._option("key_" + re.sub(r"\W", "_", key[2]), "a key as 32 hex digits")
        if key[:2] == _ENV and self._variables.get(key[2]) == text:
            return self._marks[key[2]]
        if text.startswith("file:"):
            return "file:" + self._path(text.removeprefix("file:"))
        if key == ("fs", "mounts", "path") and self._redactor.is_written(text):
            return self._path(text)
        return self._masked(text)

    def _public(self, key: tuple[str, ...], value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._public((*key, name), item) for name, item in value.items()}
        if isinstance(value, list):
            return [self._public(key, item) for item in value]
        return self._string(key, value) if isinstance(value, str) else value

    def template(self, text: str) -> str:
        """Return the shareable form of a template of ours. Its comments name files, and go."""
        for expression in ("gramine.runtimedir()", "gramine.libos"):
            text = text.replace(f"{{{{ {expression} }}}}", self._mark(expression))
        body = "\n".join(_lines((), self._public((), parse_toml(text, "The manifest"))))
        header = ["# A manifest from `exitcost tune`, for trials. It is not fit for production."]
        if needs := [need for mark, need in self._needs.items() if mark in body]:
            header.append("# Give gramine-manifest these, with the values that the tuning had:")
            header += [*(f"#   {comment(need)}" for need in needs), _QUOTED]
        for expression, mark in self._expressions.items():
            body = body.replace("{" + mark, r"\u007B" + mark)
            body = body.replace(mark, f"{{{{ {expression} }}}}")
        return "\n".join([*header, "", body, ""])


def _lines(prefix: tuple[str, ...], table: Mapping[str, Any]) -> Iterator[str]:
    """Write one setting or list entry to a line, so that a difference is easy to read."""
    for name, value in table.items():
        key = ".".join(map(toml_key, (*prefix, name)))
        if isinstance(value, dict) and prefix != _ENV:
            yield from _lines((*prefix, name), value)
        elif isinstance(value, list) and value:
            yield from (f"{key} = [", *(f"  {toml_value(item)}," for item in value), "]")
        else:
            yield f"{key} = {toml_value(value)}"
