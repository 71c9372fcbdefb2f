"""Putting `fastmix.compat` in the place of scikit-learn's mixtures."""

import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from . import compat
from .estimators.fallback import stock_class

_OURS = [compat.GaussianMixture, compat.BayesianGaussianMixture]
# Pickle finds each class in the module that defines it, so those are left alone.
_UNTOUCHED = ("fastmix.", "sklearn.mixture._")

# While patched: the names that held our classes already, which unpatching must leave.
_already_ours: list[set[tuple[str, str]]] = []


def _holders(cls: type) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Each global name, in any loaded module, that is bound to ``cls``."""
    for title, module in list(sys.modules.items()):
        if issubclass(type(module), ModuleType) and not title.startswith(_UNTOUCHED):
            names = object.__getattribute__(module, "__dict__")  # leaves lazy modules asleep
            yield from ((title, names, name) for name, value in list(names.items()) if value is cls)


class _Patch:
    """Restores on exit the state that `patch_sklearn` found."""

    def __init__(self, was_patched: bool) -> None:
        self._was_patched = was_patched

    def __enter__(self) -> None:
        return None

    def __exit__(self, *error: object) -> None:
        if not self._was_patched:
            unpatch_sklearn()


def patch_sklearn() -> _Patch:
    """Make ``sklearn.mixture``'s two classes those of `fastmix.compat`.

    Modules that have already imported the classes by name are patched too, unless they have
    subclassed them. Those subclasses keep scikit-learn's class as their base, so patch first.

    Returns
    -------
    context manager
        The patch is in force at once. In a ``with`` statement it ends with the block.
    """
    was_patched = bool(_already_ours)
    if not was_patched:
        _already_ours.append({(title, name) for cls in _OURS for title, _, name in _holders(cls)})
    for cls in _OURS:
        # A subclass may call its base by name, which must then stay its base.
        subclasses: list[type] = stock_class(cls).__subclasses__()
        spared = {subclass.__module__ for subclass in subclasses}
        for title, names, name in _holders(stock_class(cls)):
            if title not in spared:
                names[name] = cls
    return _Patch(was_patched)


def unpatch_sklearn() -> None:
    """Undo `patch_sklearn`, also in modules imported since. Fitted models keep working."""
    if _already_ours:
        kept = _already_ours.pop()
        for cls in _OURS:
            for title, names, name in _holders(cls):
                if (title, name) not in kept:
                    names[name] = stock_class(cls)
