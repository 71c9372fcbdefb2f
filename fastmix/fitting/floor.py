"""The default eigenvalue floor, which follows the units of each column."""

import numpy as np

from ..data import Source
from ..kernels import (
    Array,
    Rows,
)

#: The floor, as a multiple of a robust variance within clusters.
RELATIVE_FLOOR = 1e-6
_FEWEST_ROWS, _MOST_ROWS, _SAMPLE_VALUES = 512, 4096, 1 << 16


def quantiles(rows: Rows, levels: Array) -> Array:
    """Weighted quantiles of what was observed in each column, (len(levels), d); NaN if nothing."""
    columns, weights = np.array(rows.X.T, np.float64, order="C"), rows.weights
    is_seen, across = ~np.isnan(columns), np.arange(len(columns))
    levels = levels * (1 - 1e-9)  # so that rounding cannot decide a level that falls between rows
    if weights is None or weights.min() == weights.max():
        columns.sort(axis=1)
        return columns[across, (levels[:, None] * is_seen.sum(axis=1)).astype(np.intp)]
    order = columns.argsort(axis=1)
    running = np.cumsum(weights[order] * np.take_along_axis(is_seen, order, axis=1), axis=1)
    ranks = np.array([np.searchsorted(line, levels * line[-1]) for line in running]).T
    return columns[across, order[across, ranks]]


def _local_spreads(ladder: Array) -> Array:
    """A cluster's width in each column, from the gaps between quantiles where rows are dense.

    Gaps between clusters and out to outliers are the wide ones, and ties give gaps of 0 or of
    rounding, so the lowest decile of the others is used. NaN if there are none.
    """
    gaps = np.diff(ladder, axis=0)
    is_real = gaps > 1e-14 * np.abs(ladder[1:])
    ordered = np.sort(np.where(is_real, gaps, np.nan), axis=0)
    narrow = ordered[is_real.sum(axis=0) // 10, np.arange(gaps.shape[1])]
    return narrow * is_real.sum(axis=0) / 2.5  # a Gaussian's peak density is 1 / (2.5 sd)


def auto_floor(source: Source, n_components: int, is_scale_free: bool) -> Array:
    """One floor for each column, equal if the family does not allow for rescaling columns.

    It needs no clustering and no random numbers, so every start and source gets the same one.
    """
    size = min(max(_SAMPLE_VALUES // source.n_features, _FEWEST_ROWS), _MOST_ROWS)
    sample = source.sample(size, np.random.default_rng(0))
    steps = min(16 * n_components, size // 16)
    ladder = quantiles(sample, (np.arange(steps) + 0.5) / steps)
    magnitude = np.nan_to_num(np.abs(ladder[steps // 2]))
    overall = source.summary.variances
    variances = np.fmin(_local_spreads(ladder) ** 2, overall)
    is_varied = overall > np.square(1e-15 * magnitude)
    _check_range(ladder, variances)
    floor = RELATIVE_FLOOR * np.where(is_varied, variances, 1.0)
    # A mean is only as exact as the dtype that holds it.
    floor = np.maximum(floor, np.square(magnitude * (6e-8 if source.is_float32 else 1e-15)))
    if is_scale_free:
        return floor
    varied = floor[is_varied] if is_varied.any() else floor.max(keepdims=True)
    # Axes that mix the columns cannot resolve a variance below the rounding of the widest.
    return np.full_like(floor, max(varied.min(), 1e-8 * varied.max()))


def _check_range(ladder: Array, variances: Array) -> None:
    is_tiny = (ladder[-1] > ladder[0]) & (variances < 1e-290)
    if is_tiny.any():
        raise ValueError(
            f"Columns {np.flatnonzero(is_tiny).tolist()} of X vary so little that their variances "
            "underflow float64. Rescale them."
        )
