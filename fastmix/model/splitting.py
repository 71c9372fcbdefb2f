"""Splitting and merging components in their statistics, from where any M-step can go on."""

import numpy as np

from ..kernels import Array, Layout
from .statistics import Statistics

# Each half of a Gaussian has its mean this many standard deviations from the cut.
_HALF_MEAN = 0.8


def _overall_scales(statistics: Statistics) -> Array:
    overall = statistics.within + statistics.between
    scales = np.sqrt(np.abs(overall if overall.ndim == 1 else overall.diagonal()))
    return np.where(scales > 0, scales, 1.0)


def _longest_axes(layout: Layout, covariances: Array, scales: Array) -> Array:
    """One standard deviation along the longest axis of each covariance, in units of ``scales``."""
    if layout.is_diagonal:
        variances = layout.diagonals(covariances)
        widest = (variances / scales**2).argmax(axis=1)
        return np.sqrt(np.abs(variances)) * (np.arange(len(scales)) == widest[:, None])
    values, vectors = np.linalg.eigh(covariances / np.outer(scales, scales))
    return np.sqrt(np.abs(values[:, -1:])) * vectors[:, :, -1] * scales


def without_pooled_scatter(statistics: Statistics) -> Statistics:
    """For a selection that will be put with another, which already holds all the pooled scatter."""
    if not statistics.layout.is_pooled:
        return statistics
    nothing = np.zeros_like(statistics.matrices)
    return Statistics.of(statistics.layout, statistics.counts, statistics.means, nothing)


def joined(first: Statistics, second: Statistics) -> Statistics:
    """The components of one followed by those of the other."""
    return Statistics.of(
        first.layout,
        np.concatenate([first.counts, second.counts], axis=-1),
        np.concatenate([first.means, second.means], axis=-2),
        first.layout.join(first.matrices, second.matrices),
    )


def split_off(statistics: Statistics, donors: Array, scales: Array | None = None) -> Statistics:
    """Cut each donor across its longest axis. One half stays in place, and the other goes last."""
    layout, halves = statistics.layout, statistics.select(donors).scaled(0.5)
    counts, means, scatter = (
        a.copy() for a in (statistics.counts, statistics.means, statistics.matrices)
    )
    scales = _overall_scales(statistics) if scales is None else scales
    axes = _longest_axes(layout, layout.take(statistics.covariances, donors), scales)
    steps = np.broadcast_to(_HALF_MEAN * axes, halves.means.shape)
    explained = layout.outer(halves.counts, steps)
    counts[donors], means[donors] = halves.counts, halves.means + steps
    if layout.is_pooled:
        new_scatter = -2 * explained
    else:
        new_scatter = scatter[donors] = halves.matrices - explained
    others = Statistics.of(layout, halves.counts, halves.means - steps, new_scatter)
    return joined(Statistics.of(layout, counts, means, scatter), others)


def merged(statistics: Statistics, first: Array, second: Array) -> Statistics:
    """One component for each pair. Pooled scatter is that of the whole, after every merge."""
    return statistics.select(first) + without_pooled_scatter(statistics.select(second))


def absorbed(statistics: Statistics, first: Array, second: Array) -> Statistics:
    """Merge pairs that share no component, and put them last."""
    is_alone = np.ones(len(statistics.counts), bool)
    is_alone[first] = is_alone[second] = False
    rest = without_pooled_scatter(statistics.select(is_alone))
    return joined(rest, merged(statistics, first, second))


def reseed(statistics: Statistics, targets: Array, donors: Array) -> Statistics:
    """Fill each target by splitting the heaviest donor, if possible one with any spread."""
    donors = donors.copy()
    for k in np.flatnonzero(targets):
        has_spread = (statistics.diagonals > 0).any(axis=1)
        appeal = np.where(donors, statistics.counts * np.where(has_spread, 1.0, 1e-30), -1.0)
        order = np.where(np.arange(len(donors)) == k, len(donors), np.arange(len(donors)))
        statistics, donors[k] = (
            split_off(statistics, np.array([appeal.argmax()])).select(order),
            True,
        )
    return statistics


def disjoint(pairs: Array) -> Array:
    """The pairs that share no component with an earlier one that was kept."""
    taken: set[int] = set()
    kept = []
    for pair in pairs.tolist():
        if taken.isdisjoint(pair):
            taken.update(pair)
            kept.append(pair)
    return np.array(kept, np.intp).reshape(-1, 2)
