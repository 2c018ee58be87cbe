"""Keeps Python from importing an input, such as a json.py that lies beside the program's script.

The enclave sees this module and its .pth file among the installed packages, so Python loads it
before the program. The manifest gives it two lists of paths, with one on each line: EXITCOST_DATA
has the folders of inputs and results, and EXITCOST_CODE has the program's code within them.
"""

import os
import sys
from importlib import machinery

DATA, CODE = (
    os.environ.get(name, "").split("\n") if os.environ.get(name) else []
    for name in ("EXITCOST_DATA", "EXITCOST_CODE")
)
LOADERS = [
    *((suffix, machinery.ExtensionFileLoader) for suffix in machinery.EXTENSION_SUFFIXES),
    (".py", machinery.SourceFileLoader),
    (".pyc", machinery.SourcelessFileLoader),
]


def is_within(path, folder):
    return (path + "/").startswith(folder.rstrip("/") + "/")


def is_data(path):
    """Return whether the innermost listed path that holds this one is a folder of data."""
    holding = [folder for folder in DATA + CODE if is_within(path, folder)]
    return bool(holding) and max(holding, key=len) in DATA


class CodeFinder(machinery.FileFinder):
    """Finds the program's own modules in a folder of data, and nothing else there."""

    def find_spec(self, name, target=None):
        stem = os.path.join(self.path, name.rpartition(".")[2])
        for base in (os.path.join(stem, "__init__"), stem):
            for suffix, loader in LOADERS:
                path = base + suffix
                if not is_data(path) and os.path.isfile(path):
                    spec = machinery.ModuleSpec(name, loader(name, path), origin=path)
                    spec.has_location = True
                    if base != stem:
                        spec.submodule_search_locations = [stem]
                    return spec
        if any(is_within(path, stem) for path in CODE) and os.path.isdir(stem):
            namespace = machinery.ModuleSpec(name, None)
            namespace.submodule_search_locations = [stem]
            return namespace
        return None


def finder_for(entry):
    """Take an entry of sys.path that lies among the data, and leave others to Python's hooks."""
    path = os.path.abspath(entry)
    if not is_data(path):
        raise ImportError("not a folder of data")
    return CodeFinder(path)


# An input named __pycache__/NAME.pyc would otherwise run in place of the signed NAME.py.
sys.pycache_prefix = getattr(sys, "pycache_prefix", None) or os.devnull
sys.path_hooks.insert(0, finder_for)
sys.path_importer_cache.clear()
