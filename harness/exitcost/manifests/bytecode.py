"""The `python_bytecode` setting compiles modules in a form that Python accepts under Gramine.

Gramine gives files no times, so Python finds every ordinary .pyc stale and compiles its source on
each start. These are checked by the source's hash instead, so an edit still takes effect.
"""

import json
import os
import re
import tempfile
from pathlib import Path

from exitcost.core.identity import bytecode_key
from exitcost.errors import ExitcostError
from exitcost.manifests.files import python_sources
from exitcost.support.cache import cached_folder
from exitcost.support.process import check_output
from exitcost.support.roots import image_namespaces
from exitcost.tracing.footprint import Footprint

# The traced interpreter runs this. Before Python 3.8 there is no prefix, so it compiles nothing.
_COMPILE = """
import importlib.util, json, py_compile, sys
sys.dont_write_bytecode = True
with open(sys.argv[1]) as job:
    sys.pycache_prefix, sources, level = json.load(job)
for source in sources if sys.version_info >= (3, 8) else []:
    target = importlib.util.cache_from_source(source, optimization=level or "")
    checked = py_compile.PycInvalidationMode.CHECKED_HASH
    py_compile.compile(source, target, optimize=level, invalidation_mode=checked, quiet=2)
"""


def interpreter(footprint: Footprint) -> str | None:
    """Return the Python that the program runs, if it runs exactly one."""
    real = set(map(os.path.realpath, footprint.programs))
    found = [path for path in real if re.fullmatch(r"python[\d.]*t?", os.path.basename(path))]
    return found[0] if len(found) == 1 else None


def modules(footprint: Footprint) -> list[str]:
    """Return the sources that Python compiles under Gramine."""
    return sorted(python_sources(footprint) | {p for p in footprint.read if p.endswith(".py")})


def bytecode_folder(footprint: Footprint) -> Path:
    """Compile the modules into a folder in the cache that serves as PYTHONPYCACHEPREFIX."""
    if not (python := interpreter(footprint)):
        raise ExitcostError(
            "python_bytecode is for a program that runs one Python interpreter. Leave it out."
        )
    sources = modules(footprint)
    levels = (re.search(r"\.opt-([12])\.pyc$", path) for path in footprint.read)
    level = max((int(match[1]) for match in levels if match), default=0)

    def compile_all(folder: Path) -> None:
        (folder / "bytecode").mkdir()
        with tempfile.NamedTemporaryFile("w", encoding="ascii") as job:
            json.dump([str(folder / "bytecode"), sources, level], job)
            job.flush()
            check_output(
                [python, "-I", "-S", "-B", "-W", "ignore", "-c", _COMPILE, job.name],
                f"{python} cannot compile its modules: {{}}. Leave out python_bytecode.",
                namespaces=image_namespaces(),
            )

    return cached_folder("builds", bytecode_key(python, sources, level), compile_all) / "bytecode"
