"""All of the Numba. Arrays and named tuples go in and arrays come out; no estimator is known."""

from . import goals
from .bisection import bisect
from .covariance import FLOORED, SINGULAR, Covariances, Safeguards
from .densities import Density, Gaussians
from .engine import ONE_THREAD, Engine
from .layouts import DIAGONAL, FULL, POOLED, SPHERICAL, Array, Layout, transposed
from .masks import all_set, any_set
from .merging import merge_cheapest
from .noise import white_noise
from .rows import Rows, readable
from .threads import openmp_limit, quiet_blas, thread_count

__all__ = [
    "DIAGONAL",
    "FLOORED",
    "FULL",
    "ONE_THREAD",
    "POOLED",
    "SINGULAR",
    "SPHERICAL",
    "Array",
    "Covariances",
    "Density",
    "Engine",
    "Gaussians",
    "Layout",
    "Rows",
    "Safeguards",
    "all_set",
    "any_set",
    "bisect",
    "goals",
    "merge_cheapest",
    "openmp_limit",
    "quiet_blas",
    "readable",
    "thread_count",
    "transposed",
    "white_noise",
]
