"""Finding the asv benchmarks, and calling them in this process."""

import contextlib
import importlib
import inspect
import itertools
import os
import pkgutil
import re
import sys
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
PROFILES = ("tiny", "quick", "full")
PREFIXES = ("time_", "timeraw_", "track_", "peakmem_")


def use(tree, profile):
    """Make this process and its children measure the package in ``tree``, at that profile."""
    sys.path.insert(0, str(tree))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(tree), os.getenv("PYTHONPATH")]))
    os.environ["FASTMIX_PROFILE"] = profile


def _nothing(*_):
    pass


class Case(NamedTuple):
    """One benchmark with one choice of its parameters."""

    name: str
    owner: object  # a class, or a module for a plain function
    args: tuple

    @property
    def method(self):
        return self.name.rpartition(".")[2]

    @property
    def label(self):
        flat = [part for arg in self.args for part in (arg if type(arg) is tuple else [arg])]
        return " ".join(map(str, flat))

    @property
    def title(self):
        return f"{self.name} {self.label}"

    @contextlib.contextmanager
    def prepared(self):
        """Between ``setup`` and ``teardown``: yields the benchmark, which takes no arguments."""
        subject = self.owner() if inspect.isclass(self.owner) else self.owner
        getattr(subject, "setup", _nothing)(*self.args)
        try:
            yield lambda: getattr(subject, self.method)(*self.args)
        finally:
            getattr(subject, "teardown", _nothing)(*self.args)


def _grid(owner, method):
    params = getattr(getattr(owner, method), "params", getattr(owner, "params", []))
    is_flat = params and not isinstance(params[0], list | tuple)
    return itertools.product(*([params] if is_flat else params))


def _owners():
    for found in pkgutil.iter_modules([str(HERE / "benchmarks")]):
        module = importlib.import_module(f"benchmarks.{found.name}")
        yield found.name, module
        for name, value in vars(module).items():
            if inspect.isclass(value) and value.__module__ == module.__name__ and name[0] != "_":
                yield f"{found.name}.{name}", value


def find(pattern):
    """The cases whose title matches a regular expression."""
    cases = [
        Case(f"{prefix}.{method}", owner, args)
        for prefix, owner in _owners()
        for method in dir(owner)
        if method.startswith(PREFIXES)
        for args in _grid(owner, method)
    ]
    return [case for case in cases if re.search(pattern, case.title)]
