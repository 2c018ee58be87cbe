"""Renders the manifest template, the Makefile and the README of a production folder."""

import json
import math
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache

import jinja2

from exitcost.core.settings import Value
from exitcost.errors import ExitcostError
from exitcost.manifests import fast_load
from exitcost.manifests.checks import file_path
from exitcost.manifests.encrypted import VARIABLES_FILE
from exitcost.manifests.render import Raw, comment, dotted, toml_key, toml_value
from exitcost.production.design import PORTABLE_WORK, PRIVATE_FILES, Design
from exitcost.production.fast_files import served_within, stored_stem
from exitcost.production.gramine_copy import CopiedGramine
from exitcost.production.layout import Backing
from exitcost.support.cache import cache_prefix
from exitcost.support.files import RESOURCES, is_within
from exitcost.support.roots import on_host
from exitcost.support.sizes import MIB

HELPERS, APP, INPUT, PRIVATE = "helpers", "app", "input", "private"
ROOT, GRAMINE = "root", "gramine"
"""A folder for a container image has the program's files and a copy of Gramine in these."""
IMAGE_VARIABLES = f"{PRIVATE}/variables"
"""This file has the variables that the program's image sets, each ended by a zero byte."""
CODE = "code"
"""make links the program's own code into this folder, so the manifest need not say where it is."""
CONTAINER_FILES = ("Dockerfile", ".dockerignore", "pod.yaml")
_STARTER, _VARIABLES = "/dev/exitcost/starter", "/dev/exitcost/variables"
"""Where the enclave sees the starter, and its file. A listing of / does not show them there."""
_OWN_VARIABLES = ("WORK_DIR", "APP_DIR", "INPUT_DIR", "ENCRYPTED_DIR")


@cache
def _environment() -> jinja2.Environment:
    """Set up Jinja with other delimiters, since one of the files is a Jinja template itself."""
    environment = jinja2.Environment(
        "<%",
        "%>",
        "<<",
        ">>",
        "<#",
        "#>",
        loader=jinja2.FileSystemLoader(RESOURCES / "manifests" / "production"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "toml": toml_value,
        "key": toml_key,
        "dotted": dotted,
        "comment": comment,
        "jinja": _in_jinja,
        "json": _in_jinja,
        "recipe": _in_recipe,
        "literal": lambda name: re.sub(r"([*?\[\\])", r"\\\1", name),
    }
    environment.globals |= {"private_files": PRIVATE_FILES, "variables_file": VARIABLES_FILE}
    environment.globals["image_variables"] = IMAGE_VARIABLES
    return environment


def _template(name: str) -> jinja2.Template:
    with on_host():
        return _environment().get_template(name)


def _in_jinja(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _in_recipe(text: str) -> str:
    if not text.isprintable():
        raise ExitcostError(f"A Makefile cannot name the path {text!r}. Rename it.")
    return shlex.quote(text).replace("$", "$$")


def prefix_variables(design: Design) -> dict[str, str]:
    """Name a variable for each place where programs are installed, and give its value here."""
    variables: dict[str, str] = {}
    if design.image:
        return variables
    for prefix in design.prefixes:
        name = "_".join(re.findall("[a-z][a-z0-9]*", os.path.basename(prefix).lower())) or "prefix"
        while f"{name}_dir" in variables or f"{name}_dir".upper() in _OWN_VARIABLES:
            name += "_2"
        variables[f"{name}_dir"] = prefix
    return variables


class _Speller:
    """Writes TOML strings in which paths are variables. An image's files are below `root`."""

    def __init__(self, design: Design, root: str) -> None:
        self._root = root
        places = {path: name for name, path in prefix_variables(design).items()}
        places[design.runtime] = "gramine.runtimedir()"
        places |= {design.libos: "gramine.libos"} if design.libos else {}
        self._design, self._places = design, places

    def _spell(self, text: str, work: str) -> Raw:
        places = self._places | {self._design.work: work}
        choices = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
        parts = re.split(rf"(?:(?<![\w.])|(?<=-\w))({choices})(?![\w.-])", text)
        # A brace at the end of a literal would join the one that opens a variable.
        spelt = (
            f"{{{{ {places[part]} }}}}"
            if number % 2
            else re.sub(r"\{$", r"\\u007B", toml_value(part)[1:-1])
            for number, part in enumerate(parts)
        )
        return Raw(f'"{"".join(spelt)}"')

    def inside(self, text: str) -> Raw:
        """Spell text that the program sees, such as an argument or a path in the enclave."""
        spelt, port = self._spell(text, "work_dir"), self._design.port
        if port and text in port.words:
            return Raw(re.sub(rf"(?<!\d){port.traced}(?!\d)", "{{ port }}", spelt))
        return spelt

    def folder(self, path: str) -> str:
        """Spell a Jinja expression for the path of a folder of code on the host."""
        if self._root:
            return _in_jinja(self._root + path)
        places = {prefix: name for name, prefix in prefix_variables(self._design).items()}
        for place, name in (places | {self._design.work: "app_dir"}).items():
            if is_within(path, place):
                return f"paths.{name} ~ {_in_jinja(path.removeprefix(place))}"
        return _in_jinja(path)

    def host(self, path: str) -> Raw:
        """Spell the URI of a file of code on the host."""
        for cached, name in self._design.helpers.items():
            if is_within(path, cached):
                return toml_value(f"file:{HELPERS}/{name}{path.removeprefix(cached)}")
        if self._root and not (is_within(path, self._design.runtime) or path == self._design.libos):
            return toml_value(f"file:{self._root}{path}")
        return self._spell(f"file:{path}", "app_dir")

    def below(self, variable: str, name: str) -> Raw:
        """Spell the URI of a file below the folder that a template variable names."""
        rest = "" if name == "." else toml_value(f"/{name}")[1:-1]
        return Raw(f'"file:{{{{ {variable} }}}}{rest}"')


def _mounts(design: Design, spell: _Speller, in_place: bool) -> list[Raw]:
    layout, mounts = design.layout, dict[str, Mapping[str, Value]]()
    for path, backing in layout.mounts.items():
        if backing == Backing.HOST:
            mounts[path] = {"uri": spell.host(path)}
        elif backing == Backing.INPUT:
            given = spell.below("input_dir", layout.given(path))
            mounts[path] = {"uri": toml_value(f"file:{path}") if in_place else given}
        elif backing == Backing.ENCRYPTED:
            uri = spell.below("encrypted_dir", layout.names[path])
            mounts[path] = {"uri": uri, "type": "encrypted"}
        else:
            mounts[path] = {"type": "tmpfs"}
    files = {path: f"{PRIVATE_FILES}/{name}" for path, name in design.private.items()}
    if design.starter:
        mounts[_STARTER] = {"uri": spell.host(design.starter)}
        files[_VARIABLES] = VARIABLES_FILE
    for path, name in files.items():
        mounts[path] = {"uri": spell.below("encrypted_dir", name), "type": "encrypted"}
    if design.image:
        mounts[design.runtime] = {"uri": spell.host(design.runtime)}
    for mount in design.other_mounts:
        rest = {key: value for key, value in mount.items() if key != "path"}
        if str(mount.get("uri")).startswith("file:"):
            rest["uri"] = spell.host(file_path(mount))
        mounts[str(mount["path"])] = rest
    return [toml_value({"path": spell.inside(path), **mounts[path]}) for path in sorted(mounts)]


def _fast_mounts(design: Design, spell: _Speller, in_place: bool) -> Iterator[Raw]:
    for number, (path, cached_index) in enumerate(design.fast.items()):
        if cached_index:
            copy, index = spell.host(path), spell.host(cached_index)
            if path in design.checked and not in_place:
                copy = spell.below("input_dir", design.layout.given(path))
        elif in_place:
            stem = fast_load.secret_stem("{{ encrypted_dir }}", path)
            copy, index = Raw(f'"file:{stem}.data"'), Raw(f'"file:{stem}.index"')
        else:
            copy = spell.below("encrypted_dir", f"{stored_stem(design, path)}.data")
            index = spell.below("encrypted_dir", f"{stored_stem(design, path)}.index")
        device = Raw(copy.replace("file:", "dev:", 1))
        yield from map(toml_value, fast_load.mounts(number, device, index, secret=not cached_index))


def _in_shell(design: Design, path: str) -> str:
    """Spell for a recipe where the plain file is that the program opens as `path`."""
    if path in design.private:
        return f'"$$PRIVATE"/{_in_recipe(design.private[path])}'
    if path in design.checked or path in design.secret:
        return f'"$$INPUT"/{_in_recipe(design.layout.given(path))}'
    if design.image:
        return _in_recipe(ROOT + path)
    for name, prefix in prefix_variables(design).items():
        if is_within(path, prefix):
            below = _in_recipe(path.removeprefix(prefix))
            return f'"$$(printenv {name.upper()} | grep . || echo {_in_recipe(prefix)})"{below}'
    if is_within(path, design.work):
        return _in_recipe(f"{CODE}/{os.path.relpath(path, design.work)}")
    return _in_recipe(path)


def _fast_commands(design: Design) -> dict[str, list[str]]:
    """Return the recipe lines that make indexes, and those that take a key and a folder."""
    indexing, encrypting = [], []
    for path, index in design.fast.items():
        assert design.fast_script
        script = f"python3 {HELPERS}/{design.helpers[design.fast_script]}"
        if index:
            target = _in_recipe(f"{HELPERS}/{design.helpers[index]}")
            indexing.append(f"{script} index -- {_in_shell(design, path)} {target}")
        else:
            stem = _in_recipe(stored_stem(design, path))
            encrypting.append(f"{script} encrypt -- {_in_shell(design, path)} $(2)/{stem} $(1)")
    return {"fast_indexing": indexing, "fast_encrypting": encrypting}


def _has_own_code(design: Design) -> bool:
    """Tell whether the enclave takes anything but inputs from the working folder."""
    if design.image:
        return False
    mounts = design.layout.mounts.items()
    return any(backing == Backing.HOST and is_within(p, design.work) for p, backing in mounts)


def _own_code(design: Design) -> list[str]:
    """List the code in the working folder, by the names that it would have among the inputs."""
    layout, work = design.layout, design.work
    code = (p for p, kind in layout.mounts.items() if kind == Backing.HOST and is_within(p, work))
    return [layout.given(path) for path in code if work in layout.data]


def _known_inputs(design: Design) -> list[str]:
    """List the traced inputs that have names of code, and that the Makefile must not refuse."""
    names = (design.layout.given(path) for path in (*design.secret, *design.checked))
    return [n for n in names if any(fnmatchcase(f"./{n}", p) for p in design.refused_inputs)]


def template(design: Design, *, scratch: bool, in_place: bool = False) -> str:
    """Render the manifest template. `in_place` takes trusted inputs from where they were traced."""
    root = ROOT if design.image and not in_place else ""
    spell, env = _Speller(design, root), dict(design.env)
    preload = env.pop("LD_PRELOAD", "") if design.keyed else ""
    folders = {  # Our own folders are as we made them, so Gramine may list those itself.
        path: (*design.left_out.get(path.rstrip("/"), ()), *served_within(design, path))
        for path in design.trusted
        if (path.endswith("/") and not is_within(path, cache_prefix()))
        or path[:-1] in design.left_out
    }
    inputs, inputs_without = [], []
    if in_place:
        inputs = [toml_value(f"file:{path}") for path in design.checked if path not in design.fast]
    elif served := [design.layout.given(path) for path in design.checked if path in design.fast]:
        inputs_without = served
    elif design.checked:
        inputs = [spell.below("input_dir", "")]
    return _template("app.manifest.template.j2").render(
        design=design,
        work_dir=PORTABLE_WORK if scratch else design.enclave_work,
        app_dir=CODE,
        root=root,
        prefixes=prefix_variables(design),
        spell=spell,
        env=env,
        preload=preload,
        starter=_STARTER,
        variables=_VARIABLES,
        argv=list(map(spell.inside, design.argv)),
        mounts=[*_mounts(design, spell, in_place), *_fast_mounts(design, spell, in_place)],
        inputs=inputs,
        inputs_without=inputs_without,
        files=[path for path in design.trusted if path not in folders and path not in design.fast],
        folders=folders,
        has_hosts="/etc/hosts" in design.trusted,
    )


def _container_values(design: Design) -> dict[str, object]:
    """Return the image's name, the folder's files that go into it, and the settings of a build."""
    shipped, arguments = [ROOT], ["ISV_PROD_ID", "ISV_SVN", "ENCLAVE_SIZE"]
    if design.helpers:
        shipped.append(HELPERS)
    if design.checked:
        shipped.append(INPUT)
    if design.needs_hosts:
        shipped.append("hosts")
    if design.port:
        arguments.append("PORT")
    if design.keyed:
        arguments += ["KEY_SERVERS", "CA_CERT", "ENCRYPTED"]
    words = re.findall("[a-z0-9]+", design.name.lower()[:40])
    return {"tag": "-".join([*words, "sgx"]), "shipped": shipped, "arguments": arguments}


def _folder_values(design: Design) -> dict[str, object]:
    layout = design.layout
    return {
        **_container_values(design),
        "design": design,
        "prefixes": prefix_variables(design),
        "port": design.port and design.port.default,
        "own_code": _has_own_code(design),
        "code": _own_code(design),
        "areas": [
            (area, layout.names[area], f"/{top}" if (top := layout.given(area)) != "." else "")
            for area in layout.data
            if area in layout.names
        ],
    }


def makefile(design: Design, *, scratch: bool, encrypts_input: bool, reads: bool) -> str:
    """Render the Makefile, which names the program's variables and never holds their values."""
    for name in design.stated if design.image else design.variables:
        if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
            raise ExitcostError(f"A Makefile cannot name the variable {name!r}. Rename it.")
    programs = [name for path, name in design.private.items() if os.access(path, os.X_OK)]
    stored = [design.layout.stored(folder) for folder in design.layout.folders]
    deepest = [name for name in stored if not any(n.startswith(f"{name}/") for n in stored)]
    return _template("Makefile.j2").render(
        _folder_values(design) | _fast_commands(design),
        encrypts_input=encrypts_input,
        app_dir=APP if scratch else design.work,
        known_inputs=_known_inputs(design),
        folders=deepest,
        programs=programs,
        reads=reads,
    )


def container_files(
    design: Design, gramine: CopiedGramine, *, serves: bool, epc_bytes: int
) -> dict[str, str]:
    """Render the files that build an image and run it on Kubernetes, by their names."""
    values = _folder_values(design)
    values |= {"gramine": gramine, "serves": serves, "epc_mib": math.ceil(epc_bytes / MIB)}
    return {name: _template(f"{name.lstrip('.')}.j2").render(values) for name in CONTAINER_FILES}


def readme(
    design: Design, *, scratch: bool, inputs: Sequence[str], limits: Sequence[str], tried: str
) -> str:
    """Render the README, which gives the steps from a trial to a signed enclave."""
    work, argv = PORTABLE_WORK if scratch else design.enclave_work, design.argv
    if port := design.port:
        argv = [w.replace(str(port.traced), "PORT") if w in port.words else w for w in argv]
    return _template("README.md.j2").render(
        _folder_values(design),
        command=shlex.join(argv).replace(design.work, work),
        inputs=inputs,
        limits=limits,
        tried=tried,
    )
