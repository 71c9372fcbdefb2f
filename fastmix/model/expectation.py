"""The E-step and the scores, for any Gaussians and any rows."""

import functools
from collections.abc import Callable

import numpy as np

from ..kernels import Array, Gaussians, Request, Rows
from .statistics import Statistics, block_statistics, checked_pass

#: Applies a function to each block of rows and adds the results.
Reduce = Callable[[Callable[[Rows], Statistics]], Statistics]

# Skipping is judged by the last N_k, so it holds only while N_k does not fall much further.
_SAFE_FALL = 1e-2
# How far a mean may move, in squared standard deviations, before its scatter loses digits.
_SAFE_MOVE = {"float64": 1e4, "float32": 1e2}
_MOST_REPEATS = 3


def _skipped_too_much(statistics: Statistics, shares: Array | None) -> bool:
    if shares is None:
        return False
    counts = statistics.counts
    total = sum(counts.tolist())
    return bool(np.count_nonzero(counts < (_SAFE_FALL * total) * shares - 1e-14 * total))


def _moved_too_far(
    statistics: Statistics, centres: Array, safe: float, floor: Array | float
) -> bool:
    """Whether scatter about the centres was mostly the means' move, which then cancelled."""
    counts, means = statistics.counts[:, None], statistics.means
    move, bound = np.square(means - centres), safe * statistics.diagonals
    if not np.count_nonzero(counts * move > bound):  # the usual case, at the least cost
        return False
    move -= safe * floor
    is_far = counts * move > np.abs(bound)
    return bool((is_far & (move > np.square(1e-15 * means) + 1e-200)).any())


def expect(
    reduce: Reduce, gaussians: Gaussians, request: Request, floor: Array | float = 0.0
) -> Statistics:
    """One pass, repeated with more care in the rare case that its short cuts were not safe.

    ``floor`` is a variance for each column below which digits do not matter.
    """
    statistics = reduce(functools.partial(block_statistics, gaussians, request))
    centres, safe = gaussians.means, _SAFE_MOVE[statistics.precision]
    for _ in range(_MOST_REPEATS):
        if not (
            _skipped_too_much(statistics, gaussians.shares)
            or _moved_too_far(statistics, centres, safe, floor)
        ):
            break
        centres, safe = statistics.means, _SAFE_MOVE["float64"]
        gaussians = gaussians._replace(shares=None)
        request = request._replace(centres=centres, precision="float64")
        statistics = reduce(functools.partial(block_statistics, gaussians, request))
    return statistics


def per_row(gaussians: Gaussians, goal: str, n_jobs: int | None, dtype: type, rows: Rows) -> Array:
    """A result for each row: labels, or values in ``dtype`` for float32 rows, else float64."""
    dtype = dtype if rows.element == "float32" else np.float64
    if goal == "imputed" and not rows.has_holes:
        checked_pass(rows, gaussians, Request("log_likelihood", n_jobs=n_jobs))
        return rows.X.astype(dtype)
    # Small responsibilities are results here. A row's density needs only those above rounding.
    shares = None if goal in ("responsibilities", "imputed") else _even_shares(len(gaussians.means))
    precision = "float64" if dtype == np.float64 else None
    request = Request(goal, n_jobs=n_jobs, precision=precision)
    output = checked_pass(rows, gaussians._replace(shares=shares), request).output
    if goal == "labels":
        return output.labels
    values: Array = output.values.astype(dtype, copy=False)
    return values[:, 0] if goal == "log_prob" else values


@functools.lru_cache(maxsize=16)
def _even_shares(n_components: int) -> Array:
    return np.full(n_components, 1 / n_components)


def totals(gaussians: Gaussians, goal: str, n_jobs: int | None, dtype: type, rows: Rows) -> Array:
    """The total weight, the log-likelihood and, for "certainty", the sum of log max r."""
    request = Request(goal, n_jobs=n_jobs, precision="float64" if dtype == np.float64 else None)
    shares = _even_shares(len(gaussians.means))
    result = checked_pass(rows, gaussians._replace(shares=shares), request)
    return np.array([rows.total_weight, result.log_likelihood, result.r_log_r])
