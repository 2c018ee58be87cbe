"""The rules that keep the package easy to find one's way in."""

import ast
from collections import Counter, defaultdict

from helpers import ROOT

PACKAGE = ROOT / "harness/exitcost"
SOURCES = [path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py")]


def test_no_two_classes_share_a_name():
    files = defaultdict(list)
    for path in SOURCES:
        for node in ast.walk(ast.parse((PACKAGE / path).read_bytes())):
            if isinstance(node, ast.ClassDef):
                files[node.name].append(str(path))
    assert files["ExitcostError"] == ["errors.py"]
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}


def test_no_package_has_more_than_22_files():
    sizes = Counter(str(path.parent) for path in SOURCES)
    assert sizes["support"] > 1
    assert {package: size for package, size in sizes.items() if size > 22} == {}
