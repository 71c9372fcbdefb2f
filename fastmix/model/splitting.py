"""Splitting and merging components in their statistics, from where any M-step can go on."""

import numpy as np

from ..kernels import Array, Layout
from .statistics import Statistics

# Each half of a Gaussian has its mean this many standard deviations from the cut.
_HALF_MEAN = 0.8


def overall_scales(statistics: Statistics) -> Array:
    """Each column's standard deviation over all the components, but for a common factor."""
    overall = statistics.within + statistics.between
    scales = np.sqrt(
        np.abs(overall if statistics.layout.is_diagonal else overall.diagonal(0, -2, -1))
    )
    return np.where(scales > 0, scales, 1.0)


def _longest_axes(layout: Layout, covariances: Array, scales: Array) -> Array:
    """One standard deviation along the longest axis of each covariance, in units of ``scales``."""
    scales = scales[..., None, :]
    if layout.is_diagonal:
        variances = layout.diagonals(covariances)
        widest = (variances / scales**2).argmax(axis=-1, keepdims=True)
        return np.sqrt(np.abs(variances)) * (np.arange(scales.shape[-1]) == widest)
    values, vectors = np.linalg.eigh(covariances / scales[..., None] / scales[..., None, :])
    return np.sqrt(np.abs(values[..., -1:])) * vectors[..., -1] * scales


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
    """Cut each donor across its longest axis. One half stays in place, and the other goes last.

    In a batch, ``donors`` has a line of numbers for each problem.
    """
    layout, chosen = statistics.layout, statistics.select(donors)
    counts, means, scatter = (
        a.copy() for a in (statistics.counts, statistics.means, statistics.matrices)
    )
    scales = overall_scales(statistics) if scales is None else scales
    axes = _longest_axes(layout, (statistics if layout.is_pooled else chosen).covariances, scales)
    steps, halves = np.broadcast_to(_HALF_MEAN * axes, chosen.means.shape), chosen.scaled(0.5)
    explained = layout.outer(halves.counts, steps)
    index = donors if donors.ndim == 1 else (np.arange(len(donors))[:, None], donors)
    counts[index], means[index] = halves.counts, halves.means + steps
    if layout.is_pooled:
        new_scatter = -2 * explained
    else:
        new_scatter = scatter[index] = halves.matrices - explained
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
