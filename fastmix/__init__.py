"""Gaussian mixtures for very large data."""

import importlib

from . import compat
from .estimators.bayesian import BayesianGaussianMixture
from .estimators.conditional import ConditionalMixture
from .estimators.gaussian import GaussianMixture
from .estimators.grouped import GroupedMixture
from .estimators.merged import MergedMixture
from .estimators.selection import MixtureSearch
from .estimators.student import StudentMixture
from .model import Mixture, Statistics, maximize
from .patching import patch_sklearn, unpatch_sklearn
from .storage import load, save
from .warming import warmup

__version__ = "0.1.0"

__all__ = [
    "BayesianGaussianMixture",
    "ConditionalMixture",
    "GaussianMixture",
    "GroupedMixture",
    "MergedMixture",
    "Mixture",
    "MixtureSearch",
    "Statistics",
    "StudentMixture",
    "compat",
    "load",
    "maximize",
    "patch_sklearn",
    "save",
    "unpatch_sklearn",
    "warmup",
]


def __getattr__(name: str) -> object:
    if name == "plot":  # imported at first use, since it needs matplotlib
        return importlib.import_module(".plot", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
