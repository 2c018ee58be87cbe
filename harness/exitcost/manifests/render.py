"""Manifests are rendered with Jinja. An undefined name is an error, and values become TOML."""

import re
from collections.abc import Mapping
from functools import cache

import jinja2
import tomli_w

from exitcost.support.files import RESOURCES
from exitcost.support.roots import on_host


class Raw(str):
    """This text is TOML already, so it is not quoted again."""


def hide_jinja(toml: str) -> str:
    """Escape Jinja's openings in TOML strings, because gramine-manifest runs Jinja again."""
    return re.sub(r"\{(?=[{%#])", r"\\u007B", toml)


def toml_value(value: object) -> Raw:
    """Return any value as TOML on one line."""
    if isinstance(value, jinja2.Undefined):
        value._fail_with_undefined_error()
    if isinstance(value, Raw):
        return value
    if isinstance(value, Mapping):
        pairs = (f"{toml_key(key)} = {toml_value(item)}" for key, item in value.items())
        return Raw(f"{{ {', '.join(pairs)} }}")
    if isinstance(value, list | tuple):
        return Raw(f"[{', '.join(map(toml_value, value))}]")
    return Raw(hide_jinja(tomli_w.dumps({"v": value}).removeprefix("v = ").rstrip("\n")))


def toml_key(key: str) -> Raw:
    """Return one part of a key, quoted if TOML requires it."""
    return Raw(key) if re.fullmatch(r"[\w-]+", key, re.ASCII) else toml_value(key)


def dotted(key: str) -> Raw:
    """Return a whole key, with each part quoted if TOML requires it."""
    return Raw(".".join(map(toml_key, key.split("."))))


def comment(text: str) -> Raw:
    """Return the text without what would end a comment or open a Jinja tag."""
    return Raw(re.sub(r"\{(?=[{%#])", "{ ", re.sub(r"[\x00-\x1f\x7f]", " ", str(text))))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(RESOURCES / "manifests"),
        undefined=jinja2.StrictUndefined,
        finalize=toml_value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"key": toml_key, "dotted": dotted, "comment": comment}
    return environment


@on_host()
def render(template: str, **values: object) -> str:
    """Fill in one of the templates in the top folder manifests/."""
    return _environment().get_template(f"{template}.manifest.j2").render(values)
