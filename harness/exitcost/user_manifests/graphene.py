"""Reading manifests from before TOML and Jinja, as Graphene and its Makefiles had them."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from exitcost.errors import ExitcostError
from exitcost.manifests.tables import put
from exitcost.support.text import parse_toml

_SIGN = re.compile(r"^[ \t]*loader\.(preload|exec)[ \t]*=", re.MULTILINE)
_VARIABLE = re.compile(r"\$\((\w+)\)")
_ENTRY = re.compile(r'([\w-]+(?:\.[\w-]+){1,4})\s*=\s*(?:"([^"]*)"|([^"#\[{][^#]*?)?)\s*(?:#.*)?')
# What the Makefiles of its examples passed. Translation moves the Runtime folder to Gramine's.
_USUAL_VARIABLES = {
    "GRAPHENEDIR": "/graphene",
    "GRAPHENE_DIR": "/graphene",
    "LIBCDIR": "/graphene/Runtime",
    "SHIMPATH": "/graphene/Runtime/libsysdb.so",
    "GRAPHENEDEBUG": "none",
    "GRAPHENE_DEBUG": "none",
    "ARCH_LIBDIR": "/lib/x86_64-linux-gnu",
    "TRUSTED_CHILDREN": "",
}
_ARGUMENT_KEYS = ("loader.insecure__use_cmdline_argv", "loader.argv_src_file")


def is_graphenes(text: str) -> bool:
    """Tell whether a manifest is from Graphene's time."""
    return bool(_SIGN.search(text))


def _missing_variables(text: str, defines: Mapping[str, str]) -> list[str]:
    used = {name for line in text.splitlines() for name in _VARIABLE.findall(line.split("#")[0])}
    return sorted(used - _USUAL_VARIABLES.keys() - defines.keys())


def fill_makefile_variables(
    text: str, defines: Mapping[str, str], stand_in: Callable[[str], str] = str
) -> str:
    """Replace each `$(NAME)`. `stand_in` gives the text for a variable that has no value."""
    values = _USUAL_VARIABLES | dict(defines)
    values |= {name: stand_in(name) for name in _missing_variables(text, defines)}
    return _VARIABLE.sub(lambda match: values.get(match[1], match[0]), text)


def parse_manifest(text: str, path: Path, defines: Mapping[str, str]) -> dict[str, Any]:
    """Parse a manifest as TOML or, if it is Graphene's, as `key = value` lines of plain text."""
    if not is_graphenes(text):
        return parse_toml(text, path)
    if missing := _missing_variables(text, defines):
        raise ExitcostError(
            f"{path} has variables that its Makefile fills in: {', '.join(missing)}. Give each "
            f"like -D {missing[0]}=VALUE, or give the manifest that make wrote."
        )
    text = fill_makefile_variables(text, defines)
    try:
        return parse_toml(text, path)
    except ExitcostError:
        lines = (line.strip() for line in text.split("\n"))
        matches = [_ENTRY.fullmatch(line) for line in lines if line and not line.startswith("#")]
        if not all(matches):
            raise
    values = {match[1]: match[2] or match[3] or "" for match in matches if match}
    if not values.keys() & _ARGUMENT_KEYS:  # until mid-2020 the arguments always got through
        values[_ARGUMENT_KEYS[0]] = "1"
    table: dict[str, Any] = {}
    for key, value in values.items():
        put(table, key, value)
    return table
