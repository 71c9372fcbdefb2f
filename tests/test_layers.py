"""Layers import only downward, and all of the Numba is in the lowest."""

import ast
import re
from importlib.util import resolve_name
from pathlib import Path

import pytest

import fastmix

PACKAGE = Path(fastmix.__file__).parent
LAYERS = ["kernels", "model", "data", "fitting", "estimators"]
SOURCES = sorted(PACKAGE.rglob("*.py"))


def height(module):
    """The place of a module's layer. Anything else in the package is on top."""
    layer = [*module.split("."), ""][1]
    return LAYERS.index(layer) if layer in LAYERS else len(LAYERS)


def imports(code, package):
    """The full name of everything that the code imports, inside functions too."""
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def faults(code, package):
    def is_forbidden(name):
        library = name.partition(".")[0]
        if library == "fastmix":
            return height(name) > height(package)
        return library in ("numba", "llvmlite") and height(package) > 0

    return list(filter(is_forbidden, imports(code, package)))


def test_the_package_keeps_to_its_layers():
    assert {source.parent.name for source in SOURCES} >= set(LAYERS)
    found = [
        (source.name, name)
        for source in SOURCES
        for name in faults(
            source.read_text(encoding="utf-8"),
            ".".join(source.parent.relative_to(PACKAGE.parent).parts),
        )
    ]
    assert found == []


@pytest.mark.parametrize(
    ("code", "package"),
    [
        ("from ..data import Source", "fastmix.model"),
        ("from ... import fitting", "fastmix.model.families"),
        ("def f():\n    import fastmix", "fastmix.estimators"),
        ("from numba import njit", "fastmix.model"),
        ("import llvmlite.ir", "fastmix"),
    ],
)
def test_a_breach_is_seen(code, package):
    assert faults(code, package)


@pytest.mark.parametrize(
    ("private", "home"),
    [(r"numba\.(core|np)\b", "internals.py"), (r"sklearn\b.*\._", "sklearn_private.py")],
)
def test_each_librarys_private_names_are_imported_in_one_module(private, home):
    def has_any(source):
        return any(
            re.match(private, name) for name in imports(source.read_text("utf-8"), "a.b.c.d")
        )

    assert [source.name for source in filter(has_any, SOURCES)] == [home]
