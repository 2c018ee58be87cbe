"""The workload file: what to run, with which inputs, and what to check."""

import re
from collections.abc import Mapping, Set
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictInt,
    model_validator,
)

from exitcost.clients import CLIENTS
from exitcost.core.setting_values import checked_settings
from exitcost.core.settings import NO_SETTINGS, Settings, Storage
from exitcost.errors import ExitcostError, suggestion
from exitcost.images.image import Volume
from exitcost.support.files import RESOURCES

Knob = StrictInt | float | str
_IMAGE_KEYS = ("image", "entrypoint", "workdir", "user", "volumes")


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _as_text(value: object) -> object:
    return str(value) if type(value) in (int, float) else value


def _passable(text: str) -> str:
    if re.search("[\0\ud800-\udfff]", text):
        raise ValueError("a manifest can hold only UTF-8 text without NUL characters")
    return text


def _not_empty(command: str | list[str]) -> str | list[str]:
    start = command.strip() if isinstance(command, str) else "".join(command[:1])
    if not start:
        raise ValueError("it is empty; name the program to run")
    return command


def _blank_or_command(command: str | list[str]) -> str | list[str]:
    """An image needs no arguments."""
    return command if command == [] else _not_empty(command)


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError("give a path in the image, which starts with /")
    return path


def _numeric_user(user: str) -> str:
    if not re.fullmatch(r"\d{1,9}(:\d{1,9})?", user := user.strip(), re.ASCII):
        raise ValueError("give numbers, as in 1000 or 1000:1000")
    return user


def _client_name(name: str) -> str:
    if (known := name.strip().lower()) not in CLIENTS:
        raise ValueError(suggestion(name, CLIENTS, f"choose from {', '.join(CLIENTS)}"))
    return known


def _settings(table: object) -> object:
    try:
        return checked_settings(table) if isinstance(table, Mapping) else table
    except ExitcostError as error:
        raise ValueError(str(error)) from None


Text = Annotated[str, BeforeValidator(_as_text), AfterValidator(_passable)]
Texts = Annotated[list[Text], BeforeValidator(_as_list)]
Command = Annotated[Text | list[Text], AfterValidator(_not_empty)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class Server(BaseModel):
    """Makes the workload a server. `{port}` stands for its port: a free one, or its own."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    client: Command
    ready: Command | None = None
    check: Command | None = None
    report: Annotated[str, AfterValidator(_client_name)] | None = None
    port: Annotated[StrictInt, Field(gt=0, lt=65536)] | None = None
    allow_errors: bool = False
    warm_up: bool = False


class Workload(BaseModel):
    """A program and its inputs. docs/workloads.md describes each key."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: Text
    description: Text = ""
    command: Annotated[Text | list[Text], AfterValidator(_blank_or_command)] = []
    image: Text | None = None
    entrypoint: Texts | None = None
    workdir: Annotated[Text, AfterValidator(_absolute)] | None = None
    user: Annotated[Text, AfterValidator(_numeric_user)] | None = None
    volumes: Annotated[list[Volume], BeforeValidator(_as_list)] = []
    suite: Literal["madagascar"] | None = None
    requires: Texts = []
    packages: Texts = []
    directory: Path = Path()
    scratch: bool | None = None
    files: Texts = []
    generate: Texts = []
    prepare: Text | None = None
    stdin: Text | None = None
    outputs: Texts | None = None
    metrics: Text | None = None
    exit_code: StrictInt | Literal["any"] = 0
    timeout: Annotated[float, Field(gt=0, le=1e6)] = 300
    storage: Storage = Storage.TRUSTED
    knobs: dict[Name, Knob] = {}
    env: dict[Name, Text] = {}
    manifest: Annotated[Settings, BeforeValidator(_settings)] = NO_SETTINGS
    server: Server | None = None

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.image and (self.runs_in_scratch or self.suite):
            raise ValueError("an image has no scratch folder; bring its inputs in with 'volumes'")
        if not self.image and (keys := list(self.image_keys)):
            raise ValueError(f"'{keys[0]}' is for an image; name one with 'image'")
        if not self.image and not self.command:
            raise ValueError("'command' is missing or empty; name the program to run")
        return self

    @property
    def image_keys(self) -> dict[str, object]:
        """The keys that concern an image and are set, as a workload file has them."""
        keys = {key: getattr(self, key) for key in _IMAGE_KEYS}
        keys["volumes"] = list(map(str, self.volumes)) or None
        return {key: value for key, value in keys.items() if value is not None}

    def identity(self, exclude: Set[str] = frozenset()) -> dict[str, object]:
        """Return its keys for hashing. Those of images count only where there is an image."""
        unused = () if self.image else _IMAGE_KEYS
        return self.model_dump(exclude={*exclude, *unused})

    @property
    def takes_port(self) -> bool:
        """Whether it listens where we say, rather than on a port of its own."""
        return "{port}" in str([self.entrypoint, self.command, self.env, self.prepare])

    @property
    def runs_in_scratch(self) -> bool:
        """Whether it runs in a folder of ours rather than among the user's files."""
        return bool(self.generate or self.files) if self.scratch is None else self.scratch

    @property
    def is_built_in(self) -> bool:
        """Whether it ships with exitcost."""
        return any(self.directory.is_relative_to(RESOURCES / f) for f in ("apps", "madagascar"))

    def with_knobs(self, values: Mapping[str, Knob]) -> Self:
        """Return the same workload with other values for some of its knobs."""
        for name in values.keys() - self.knobs.keys():
            known = f"Its knobs are: {', '.join(self.knobs) or 'none'}."
            raise ExitcostError(
                f"{self.name} has no knob '{name}'. {suggestion(name, self.knobs, known)}"
            )
        return self.model_copy(update={"knobs": self.knobs | dict(values)})
