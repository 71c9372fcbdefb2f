"""Splitting and merging components in their statistics, from where any M-step can go on."""

import numpy as np

from ..kernels import Array
from .statistics import Statistics, outer_sums

# Each half of a Gaussian has its mean this many standard deviations from the cut.
_HALF_MEAN = 0.8


def _overall_scales(statistics: Statistics) -> Array:
    overall = statistics.within + statistics.between
    scales = np.sqrt(np.abs(overall if overall.ndim == 1 else overall.diagonal()))
    return np.where(scales > 0, scales, 1.0)


def _longest_axes(spreads: Array, scales: Array) -> Array:
    """One standard deviation along the longest axis of each block, in units of ``scales``."""
    if spreads.shape[1] == 1:
        widest = (spreads[:, 0] / scales**2).argmax(axis=1)
        return np.sqrt(np.abs(spreads[:, 0])) * (np.arange(len(scales)) == widest[:, None])
    values, vectors = np.linalg.eigh(spreads / np.outer(scales, scales))
    return np.sqrt(np.abs(values[:, -1:])) * vectors[:, :, -1] * scales


def without_pooled_scatter(statistics: Statistics) -> Statistics:
    """For a selection that will be put with another, which already holds all the pooled scatter."""
    if statistics.kind != "pooled":
        return statistics
    blocks = np.zeros_like(statistics.blocks)
    return Statistics.of("pooled", statistics.counts, statistics.means, blocks)


def joined(first: Statistics, second: Statistics) -> Statistics:
    """The components of one followed by those of the other."""
    is_pooled = first.kind == "pooled"
    blocks = (
        first.blocks + second.blocks if is_pooled else np.concatenate([first.blocks, second.blocks])
    )
    counts, means = (
        np.append(first.counts, second.counts),
        np.concatenate([first.means, second.means]),
    )
    return Statistics.of(first.kind, counts, means, blocks)


def split_off(statistics: Statistics, donors: Array, scales: Array | None = None) -> Statistics:
    """Cut each donor across its longest axis. One half stays in place, and the other goes last."""
    kind, halves = statistics.kind, statistics.select(donors).scaled(0.5)
    counts, means, blocks = (
        a.copy() for a in (statistics.counts, statistics.means, statistics.blocks)
    )
    sizes = counts.sum() / 2 if kind == "pooled" else halves.counts[:, None, None] + 1e-300
    scales = _overall_scales(statistics) if scales is None else scales
    steps = _HALF_MEAN * _longest_axes(halves.blocks / sizes, scales) + np.zeros_like(halves.means)
    explained = outer_sums(kind, halves.counts, steps)
    counts[donors], means[donors] = halves.counts, halves.means + steps
    if kind == "pooled":
        new_blocks = -2 * explained
    else:
        new_blocks = blocks[donors] = halves.blocks - explained
    others = Statistics.of(kind, halves.counts, halves.means - steps, new_blocks)
    return joined(Statistics.of(kind, counts, means, blocks), others)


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
