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
