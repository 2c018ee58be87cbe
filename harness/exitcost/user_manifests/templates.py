"""Expanding the Jinja in a user's manifest template."""

import os
import re
import tempfile
import tomllib
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from exitcost.errors import ExitcostError
from exitcost.host.gramine import Gramine
from exitcost.support.process import capture

PACKAGED = "/usr/lib/x86_64-linux-gnu/gramine"
# What the Makefiles of Gramine's examples pass.
_USUAL_DEFINES = {"log_level": "error", "arch_libdir": "/lib/x86_64-linux-gnu"}


def _with_gramine(text: str, path: Path, defines: Mapping[str, str], gramine: Gramine) -> str:
    """Have gramine-manifest expand the template as one string, since it rejects old keys."""
    wrapped = (
        f"{{% set graphene = gramine %}}{{% set expanded %}}{text}{{% endset %}}\n"
        "loader.entrypoint = { uri = 'file:/dev/null', sha256 = '' }\n"
        "expanded = {{ expanded.encode() | list }}\n"
    )
    options = [f"-D{name}={value}" for name, value in defines.items()]
    if gramine.version >= (1, 7):
        options.append("--no-check")
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.write(wrapped)
        file.flush()
        argv = [gramine.tool("manifest"), *options, file.name]
        finished = capture(argv, cwd=path.parent, env=gramine.tool_environment())
    if finished.code != 0:
        raise jinja2.TemplateError(finished.last_words.rpartition("Error: ")[2])
    return bytes(tomllib.loads(finished.stdout.decode())["expanded"]).decode()


def _without_gramine(template: jinja2.Template, defines: Mapping[str, str]) -> str:
    gramine = SimpleNamespace(
        libos=f"{PACKAGED}/libsysdb.so",
        pkglibdir=PACKAGED,
        runtimedir=lambda libc="glibc": f"{PACKAGED}/runtime/{libc}",
    )
    return template.render(defines, gramine=gramine, graphene=gramine, env=os.environ)


def has_jinja(text: str) -> bool:
    """Tell whether a manifest is a template."""
    return bool(re.search(r"\{[{%#]", text))


def expand_template(
    text: str, path: Path, defines: Mapping[str, str], gramine: Gramine | None
) -> str:
    """Expand a template into TOML. Without Gramine, only its commonest variables are known."""
    if not has_jinja(text):
        return text
    defines = _USUAL_DEFINES | dict(defines)
    try:
        template = SandboxedEnvironment(undefined=jinja2.StrictUndefined).from_string(text)
        if gramine:
            return _with_gramine(text, path, defines, gramine)
        return _without_gramine(template, defines)
    except jinja2.TemplateSyntaxError as error:
        raise ExitcostError(
            f"{path}, line {error.lineno}: {error.message} Fix the Jinja."
        ) from None
    except jinja2.TemplateError as error:
        missing = re.search(r"'(\w+)' is undefined", str(error))
        fix = f"Give it with -D {missing[1]}=VALUE." if missing else "Fix the template."
        raise ExitcostError(f"{path}: {error}. {fix}") from None
    except (ArithmeticError, TypeError, ValueError) as error:  # which may quote a variable's value
        raise ExitcostError(
            f"{path} cannot be expanded ({type(error).__name__}). Give the manifest made from it."
        ) from None
