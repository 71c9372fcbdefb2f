"""Keeping a sketch small, by merging the cells that lose least likelihood (Runnalls 2007)."""

import math

import numpy as np

from ...kernels import ONE_THREAD, Array, Covariances, Rows, goals
from ...model.expectation import per_row
from ...model.splitting import disjoint, merged
from .sketch import Sketch

#: A cell of fewer rows discloses them: one row is its mean, and two are the ends of its scatter.
LEAST_ROWS = 4
# The loss of a merge is worked out for this many of each cell's nearest neighbours.
_NEIGHBOURS = 3
_FAR = 1e300


def reach(d: int) -> float:
    """A squared Mahalanobis distance beyond which a row is no part of a cell."""
    return d + 3 * math.sqrt(2 * d) + 8


def _distances(sketch: Sketch, covariances: Covariances) -> Array:
    """The mean squared Mahalanobis distance of each cell's rows from each other cell, (M, M)."""
    cells, M = sketch.cells, len(sketch.sizes)
    density = sketch.density(covariances).replace(constants=np.zeros(M))
    of_means = -2 * per_row(ONE_THREAD, density, goals.ComponentLogProb(), Rows(cells.means))
    precisions = cells.layout.precisions(covariances.factors).reshape(M, -1)
    distances = np.minimum(of_means + cells.covariances.reshape(M, -1) @ precisions.T, _FAR)
    distances[sketch.labels[:, None] != sketch.labels] = _FAR
    np.fill_diagonal(distances, np.inf)
    return distances


def _unions(sketch: Sketch, first: Array, second: Array) -> Sketch:
    sizes, intake = (part[first] + part[second] for part in (sketch.sizes, sketch.intake))
    labels = sketch.labels[np.where(sketch.sizes[first] > sketch.sizes[second], first, second)]
    return Sketch(merged(sketch.cells, first, second), sizes, labels, intake)


def _partners(sketch: Sketch, chosen: Array) -> tuple[Array, Array, Array]:
    """The best partner of each chosen cell, the nats that merging loses, and how far it is."""
    typical = sketch.typical_covariance()
    covariances = sketch.covariances(typical)
    distances = _distances(sketch, covariances)[chosen]
    n_tried = min(_NEIGHBOURS, len(sketch.sizes) - 1)
    nearest = np.argpartition(distances / 2 - covariances.log_dets, n_tried - 1)[:, :n_tried]
    first, second = chosen.repeat(n_tried), nearest.ravel()
    unions, apart = _unions(sketch, first, second), sketch.cells.counts * covariances.log_dets
    together = unions.cells.counts * unions.covariances(typical).log_dets
    losses = apart[first] + apart[second] - together
    losses[sketch.labels[first] != sketch.labels[second]] = _FAR
    each, best = np.arange(len(chosen)), losses.reshape(nearest.shape).argmin(axis=1)
    return nearest[each, best], losses[each * n_tried + best], distances.min(axis=1)


def _merge(sketch: Sketch, first: Array, second: Array) -> Sketch:
    """Merge these pairs, but for any that shares a cell with an earlier one."""
    pairs = disjoint(np.column_stack([first, second]))
    is_alone = np.ones(len(sketch.sizes), bool)
    is_alone[pairs] = False
    return sketch.select(is_alone).join(_unions(sketch, *pairs.T))


def reduced(sketch: Sketch, n_cells: int) -> Sketch:
    """The sketch with at most an eighth more than this many cells."""
    while (surplus := len(sketch.sizes) - n_cells) > n_cells // 8:
        partners, losses, _ = _partners(sketch, np.arange(len(sketch.sizes)))
        cheapest = np.argsort(losses, kind="stable")[: min(surplus, len(losses) // 2)]
        sketch = _merge(sketch, cheapest, partners[cheapest])
    return sketch


def without_small_cells(sketch: Sketch, within: float = np.inf) -> Sketch:
    """Merge each cell of under `LEAST_ROWS` rows, if another is ``within`` a squared distance."""
    while len(small := np.flatnonzero(sketch.sizes < LEAST_ROWS)) and len(sketch.sizes) > 1:
        partners, losses, distances = _partners(sketch, small)
        order = np.argsort(losses, kind="stable")
        if not len(order := order[distances[order] <= within]):
            break
        sketch = _merge(sketch, small[order], partners[order])
    return sketch
