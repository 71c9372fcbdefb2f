"""All of the Numba. Arrays and named tuples go in and arrays come out; no estimator is known."""

from .covariance import FLOORED, SINGULAR, Covariances, Safeguards
from .inputs import Gaussians, Rows, readable
from .noise import white_noise
from .passes import Request, Totals, run_pass, run_update
from .pipeline import row_cost
from .records import Array
from .seeding import seed_rows
from .threads import openmp_limit, quiet_blas, thread_count

__all__ = [
    "FLOORED",
    "SINGULAR",
    "Array",
    "Covariances",
    "Gaussians",
    "Request",
    "Rows",
    "Safeguards",
    "Totals",
    "openmp_limit",
    "quiet_blas",
    "readable",
    "row_cost",
    "run_pass",
    "run_update",
    "seed_rows",
    "thread_count",
    "white_noise",
]
