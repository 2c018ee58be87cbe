"""Expanding a template whose variables are not all given, without Gramine and without a program.

An open variable expands to a number that stands for it, since a number is valid TOML both inside
and outside quotes. A condition on an open variable is followed both ways.
"""

import os
import re
from collections.abc import Iterator, Mapping, MutableMapping
from pathlib import Path
from typing import Any, Self

import jinja2
from jinja2 import nodes
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import missing

from exitcost.errors import ExitcostError

_PREFIX = "7304186529"
_STAND_IN = re.compile(rf"{_PREFIX}(\d{{6}})")
_GRAMINES_OWN = ("gramine", "graphene", "python", "ldd")
"""Gramine defines these. They give only paths, and some run a program to find them."""


class OpenTemplate(jinja2.BaseLoader):
    """A template that can be expanded once for each way through its open conditions."""

    def __init__(self, text: str, path: Path, defines: Mapping[str, str]) -> None:
        self._text, self._path, self._defines = text, path, defines
        self._numbers: dict[str, int] = {}
        self._used: list[str] = []
        self._reversed: frozenset[str] = frozenset()
        self.conditions: dict[str, list[str]] = {}
        """The open conditions that the last expansion met, each with its open variables."""
        self.missing_files: set[str] = set()
        """The templates that it includes or extends, and that were not found."""
        self._jinja = SandboxedEnvironment(loader=self, undefined=_open_variable(self))
        self._jinja.filters["tojson"] = self._to_json(self._jinja.filters["tojson"])
        self._jinja.globals |= {"env": os.environ, "_count": self._count, "_decide": self._decide}

    @property
    def variables(self) -> list[str]:
        """Return the names of all variables that were needed and had no value."""
        return sorted(self._numbers.keys() - _GRAMINES_OWN)

    def stand_in(self, name: str) -> str:
        """Note that this variable is open, and return the digits that stand for it."""
        self._used.append(name)
        return f"{_PREFIX}{self._numbers.setdefault(name, len(self._numbers)):06}"

    def variables_in(self, value: object) -> list[str]:
        """Return the open variables that went into a value of the expanded manifest."""
        numbers = set(map(int, _STAND_IN.findall(str(value))))
        return [name for name, number in self._numbers.items() if number in numbers]

    def _to_json(self, usual: Any) -> Any:
        @jinja2.pass_eval_context
        def to_json(context: object, value: object, *args: object, **options: object) -> object:
            if isinstance(value, jinja2.Undefined):
                return str(value)
            return usual(context, value, *args, **options)

        return to_json

    def _count(self) -> int:
        return len(self._used)

    def _decide(self, condition: str, used_before: int, value: object) -> bool:
        """Return the outcome of a condition, or the opposite if this expansion reverses it."""
        outcome = bool(value)
        if names := self._used[used_before:]:
            self.conditions[condition] = names
            if condition in self._reversed:
                return not outcome
        return outcome

    def load(
        self,
        environment: jinja2.Environment,
        name: str,
        globals: MutableMapping[str, Any] | None = None,
    ) -> jinja2.Template:
        """Compile a template so that `_decide` settles each of its conditions."""
        text = self._text
        if name != str(self._path):
            # gsc names a template from its top folder, which is up to two levels higher.
            folders = jinja2.FileSystemLoader(self._path.resolve().parents[:3], "utf-8-sig")
            try:
                text = folders.get_source(environment, name)[0]
            except jinja2.TemplateNotFound:
                self.missing_files.add(name)
                text = ""
        tree = environment.parse(text, name)
        for branch in list(tree.find_all((nodes.If, nodes.CondExpr))):
            assert isinstance(branch, nodes.If | nodes.CondExpr)
            condition = nodes.Const(repr(branch.test))
            branch.test = _call("_decide", condition, _call("_count"), branch.test)
        tree.set_environment(environment).set_lineno(1)
        return environment.from_string(tree, globals)

    def expand(self, reversed_conditions: frozenset[str]) -> str:
        """Return the text that results if these conditions go the other way."""
        self._reversed, self.conditions = reversed_conditions, {}
        try:
            return self._jinja.get_template(str(self._path)).render(self._defines)
        except jinja2.TemplateSyntaxError as error:
            raise ExitcostError(
                f"{error.name or self._path}, line {error.lineno}: {error.message} Fix the Jinja."
            ) from None
        except Exception as error:  # A template can raise anything, and may quote a value in it.
            raise ExitcostError(
                f"{self._path} cannot be expanded ({type(error).__name__}). Give its variables "
                "with -D NAME=VALUE, or give the manifest that gramine-manifest wrote."
            ) from None


def without_open_lines(text: str) -> str:
    """Empty the lines that hold only an open variable, which stands for whole settings."""
    return re.sub(rf"(?m)^[ \t]*(?:{_STAND_IN.pattern}[ \t]*)+(?:#.*)?$", "", text)


def _call(name: str, *arguments: nodes.Node) -> nodes.Call:
    return nodes.Call(nodes.Name(name, "load"), list(arguments), [], None, None)


def _open_variable(template: OpenTemplate) -> type[jinja2.Undefined]:
    """Make the class of the template's open variables. A `default` filter still replaces one."""

    class OpenVariable(jinja2.ChainableUndefined):
        def __str__(self) -> str:
            if self._undefined_obj is missing:
                return template.stand_in(str(self._undefined_name))
            if self._undefined_obj is os.environ:
                return template.stand_in(f"env.{self._undefined_name}")
            return template.stand_in("an attribute")  # whose name may come from a value

        def _false(self, *_others: object) -> bool:
            str(self)
            return False

        def _same(self, *others: object, **_options: object) -> Self:
            for value in (self, *others):
                str(value)
            return self

        def __int__(self) -> int:  # type: ignore[override]
            return int(str(self))

        def __iter__(self) -> Iterator[Any]:
            str(self)
            return iter(())

        def __len__(self) -> int:
            return len(list(iter(self)))

        def __ne__(self, other: object) -> bool:
            return not self._false()

        __hash__ = jinja2.Undefined.__hash__
        __bool__ = __eq__ = _false

    for operator in ("lt", "le", "gt", "ge"):
        setattr(OpenVariable, f"__{operator}__", OpenVariable._false)
    for operator in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
        setattr(OpenVariable, f"__{operator}__", OpenVariable._same)
        setattr(OpenVariable, f"__r{operator}__", OpenVariable._same)
    OpenVariable.__call__ = OpenVariable._same  # type: ignore[method-assign]
    return OpenVariable
