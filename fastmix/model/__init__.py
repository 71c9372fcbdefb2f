"""Immutable values: `Mixture`, `Statistics`, the covariance families, and `maximize`."""

from .maximization import maximize
from .mixture import Mixture
from .statistics import Statistics

__all__ = ["Mixture", "Statistics", "maximize"]
