"""Gaussian mixtures for very large data."""

from . import compat
from .estimators.bayesian import BayesianGaussianMixture
from .estimators.gaussian import GaussianMixture
from .model import Mixture, Statistics, maximize
from .patching import patch_sklearn, unpatch_sklearn

__version__ = "0.1.0"

__all__ = [
    "BayesianGaussianMixture",
    "GaussianMixture",
    "Mixture",
    "Statistics",
    "compat",
    "maximize",
    "patch_sklearn",
    "unpatch_sklearn",
]

_LAZY = {
    "ConditionalMixture": ".estimators.conditional",
    "MixtureSearch": ".estimators.selection",
    "load": ".storage",
    "save": ".storage",
    "warmup": ".warming",
}


def __getattr__(name: str) -> object:
    import importlib

    if name == "plot":  # which needs matplotlib
        return importlib.import_module(".plot", __name__)
    if name in _LAZY:
        return getattr(importlib.import_module(_LAZY[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
