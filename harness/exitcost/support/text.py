"""Reading text and TOML as editors, terminals and Windows save them."""

import io
import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from pydantic import BaseModel, ValidationError

from exitcost.errors import ExitcostError, suggestion
from exitcost.support.sizes import MIB, format_size

MAX_FILE_SIZE = MIB
MAX_NESTING = 32
_BLOCK = _LONGEST_LINE = 4 * MIB
_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")

Model = TypeVar("Model", bound=BaseModel)


def open_input(path: Path) -> BinaryIO:
    """Open a file that the user named."""
    try:
        return path.open("rb")
    except OSError as error:
        raise ExitcostError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def text_blocks(stream: BinaryIO) -> Iterator[str]:
    """Yield a log of any size as blocks of whole lines, without colour codes.

    Gramine writes ASCII. If its log was saved as UTF-16 or UTF-32, dropping the NULs restores it.
    """
    text = io.TextIOWrapper(stream, "utf-8", errors="replace")
    while block := text.read(_BLOCK) + text.readline(_LONGEST_LINE):
        yield _COLOUR.sub("", block.replace("\0", "").replace("\ufffd", "\u00a0"))


def read_text(path: Path, limit: int = MAX_FILE_SIZE) -> str:
    """Read a file that a person wrote, whatever its line ends and its Unicode encoding."""
    with open_input(path) as stream:
        data = stream.read(limit + 1)
    if len(data) > limit:
        raise ExitcostError(
            f"{path} is over the limit of {format_size(limit)} for such a file. Check the path."
        )
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ExitcostError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from None
    return _COLOUR.sub("", text.replace("\r\n", "\n").replace("\r", "\n"))


def printable(text: str) -> str:
    """Write the control characters and the invalid bytes of a text as escapes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _depth(value: object) -> int:
    if isinstance(value, dict):
        return _depth(list(value.values()))
    if isinstance(value, list):
        return 1 + max(map(_depth, value), default=0)
    return 0


def parse_toml(text: str, source: object) -> dict[str, Any]:
    """Parse TOML. Error messages call the text `source`."""
    too_deep = f"{source} is nested more than {MAX_NESTING} levels deep. Flatten it."
    # The parser takes quadratic time over a long dotted key, so that is refused first.
    if re.search(rf"^[ \t\[]*(?:[\w-]+\.){{{MAX_NESTING}}}[\w.-]*[ \t]*[=\]]", text, re.MULTILINE):
        raise ExitcostError(too_deep)
    try:
        data = tomllib.loads(text)
        if _depth(data) <= MAX_NESTING:
            return data
    except ValueError as error:
        fix = "Fix that line."
        if re.search("[\u201c\u201d\u00a0]", text):
            fix = "Replace curly quotes and no-break spaces with plain ones."
        raise ExitcostError(f"{source} is not valid TOML: {error}. {fix}") from None
    except RecursionError:
        pass
    raise ExitcostError(too_deep)


def flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn nested tables into one table with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def _field_names(model: type[BaseModel]) -> set[str]:
    schema = model.model_json_schema()
    return {
        name
        for table in (schema, *schema.get("$defs", {}).values())
        for name in table.get("properties", ())
    }


def _place_of(keys: list[str], path: Path, text: str) -> str:
    """Name the file, and the line of the innermost of these nested keys that it has."""
    line = position = 0
    for key in keys:
        pattern = re.compile(rf"^[ \t\[]*(?:[\w\"]+\.)*\"?{re.escape(key)}\b", re.MULTILINE)
        if match := pattern.search(text, position):
            position = match.start()
            line = text.count("\n", 0, position) + 1
    return f"{path}, line {line}" if line else str(path)


def load_model(model: type[Model], path: Path, **defaults: object) -> Model:
    """Read a TOML file as a `model`. An error names the file, the line and the cause."""
    text = read_text(path)
    try:
        return model.model_validate(defaults | parse_toml(text, path))
    except ValidationError as error:
        # A misspelt key is also a missing one, and the misspelling is the more useful news.
        problem = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
    keys = [str(part) for part in problem["loc"] if not isinstance(part, int)]
    known = _field_names(model)
    if problem["type"] == "extra_forbidden":
        cause = f"unknown key '{keys[-1]}'. " + suggestion(keys[-1], known, "Remove it.")
    elif problem["type"] == "missing":
        cause = f"'{'.'.join(keys)}' is missing. Add it."
    else:
        name = ".".join(key for key in keys if key in known)
        cause = problem["msg"].removeprefix("Value error, ").rstrip(".")
        if not cause.endswith("?"):
            cause += "."
        if name:
            cause = f"'{name}': {cause}"
    raise ExitcostError(f"{_place_of(keys, path, text)}: {cause}")
