"""The box over which a background is uniform."""

import math

import numpy as np

from ..data import Source
from ..kernels import SPHERICAL, Array, Rows
from ..model.maximization import Maximizer
from .floor import Columns

_SAMPLE_VALUES, _FEWEST_ROWS, _MOST_ROWS = 1 << 20, 4096, 1 << 15
# The bulk of a column leaves out this share at each end, but at least a few rows of a small table.
_END_SHARE, _END_ROWS, _MOST_END_SHARE = 0.01, 3.5, 0.1
# A value is an outlier if it lies beyond the bulk by more than this share of the bulk's width.
_FENCE = 0.5


def _range_without_outliers(rows: Rows, end_share: float) -> Array:
    """The least and the greatest value of each column, (2, d), apart from outliers."""
    X, weights = np.array(rows.X.T, np.float64, order="C"), rows.weights_or_ones
    order = X.argsort(axis=1)
    running = weights[order].cumsum(axis=1)
    levels = np.array([end_share, 1 - end_share]) * (1 - 1e-9)  # so that no level falls on a step
    ranks = (running[..., None] < levels * running[:, -1:, None]).sum(axis=1)
    low, high = np.take_along_axis(X, np.take_along_axis(order, ranks, 1), 1).T[..., None]
    tame = np.where(np.abs(X - np.clip(X, low, high)) <= _FENCE * (high - low), X, low)
    return np.array([tame.min(axis=1), tame.max(axis=1)])


def box_around(source: Source, columns: Columns, maximizer: Maximizer) -> Array:
    """The lowest and the highest corner, (2, d). Each side is longer by its column's resolution.

    In a constant column the background then has the density that every Gaussian has there, so that
    the column changes nothing.
    """
    size = min(max(_SAMPLE_VALUES // source.n_features, _FEWEST_ROWS), _MOST_ROWS)
    rows = source.sample(size, np.random.default_rng(0))
    rows.check_exact("a background")
    end_share = np.clip(_END_ROWS / source.summary.effective_size, _END_SHARE, _MOST_END_SHARE)
    box, least = _range_without_outliers(rows, end_share), np.add(*maximizer.safeguards)
    variances = np.where(columns.is_dead & (least > 0), least, columns.floor)
    margins = np.sqrt(2 * math.pi * variances)
    if maximizer.family.layout is SPHERICAL:  # which is as wide in a constant column as elsewhere
        margins = np.where(columns.is_dead, (box[1] - box[0] + margins).max(), margins)
    return box + [[-0.5], [0.5]] * margins


def with_density(box: Array, density: float) -> Array:
    """The box of the same centre and shape whose volume is ``1 / density``."""
    sides = box[1] - box[0]
    sides = sides * np.exp(-(math.log(density) + np.log(sides).sum()) / len(sides))
    return box.mean(axis=0) + [[-0.5], [0.5]] * sides
