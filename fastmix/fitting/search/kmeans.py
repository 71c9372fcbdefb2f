"""A first partition: k-means++ and a few of Lloyd's steps, in the columns' own units."""

import numpy as np

from ...data import InMemory
from ...kernels import (
    DIAGONAL,
    Array,
    Gaussians,
    Layout,
    Rows,
    goals,
    seed_rows,
)
from ...model import Statistics
from ...model.expectation import batch_statistics, expect
from .sample import Units, weights_of

_LLOYD_STEPS = 3


def _seeds(Z: Array, weights: Array, anchors: Array, rng: np.random.Generator) -> Array:
    """``anchors`` with each row of NaN replaced by a row of ``Z``, far from the others."""
    is_known = ~np.isnan(anchors[:, 0])
    n_known, seeds = int(is_known.sum()), anchors.copy()
    pool = np.concatenate([anchors[is_known], Z]) if n_known else Z
    chosen = np.where(np.arange(len(anchors)) < n_known, np.arange(len(anchors)), -1)
    chosen = seed_rows(pool, np.append(np.zeros(n_known), weights), chosen, rng)
    seeds[~is_known] = pool[chosen[n_known:]]
    return seeds


def nearest(sample: InMemory, layout: Layout, means: Array, scales: Array) -> Statistics:
    """The statistics of giving each row to the nearest of ``means``."""
    factors = layout.scatter.from_diagonals(
        np.tile(1 / scales, (layout.shape(len(means), 1)[0], 1))
    )
    gaussians = Gaussians(layout.scatter, np.zeros(len(means)), means, factors)
    exact = sample.with_engine(sample.engine.exact)
    return expect(exact, gaussians, goals.SumMoments("hard"), 1e-12 * scales**2)


def partition(
    sample: InMemory, layout: Layout, units: Units, anchors: Array, rng: np.random.Generator
) -> Statistics:
    """One component for each row of ``anchors`` (K, d). Those that are not NaN stay in place."""
    is_free = np.isnan(anchors[:, :1])
    if is_free.any():
        Z, weights = units.standardise(sample.rows.X), weights_of(sample.rows)
        places = _seeds(Z, weights, (anchors - units.centres) / units.scales, rng)
        rows, goal = Rows(Z, weights), goals.SumMoments("hard")
        for _ in range(_LLOYD_STEPS):
            moved = batch_statistics(
                sample.engine.exact, Gaussians.at(DIAGONAL, places), goal, rows
            ).means
            places = np.where(is_free, moved, places)
        anchors = np.where(is_free, units.centres + places * units.scales, anchors)
    return nearest(sample, layout, anchors, units.scales)
