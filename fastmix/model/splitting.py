"""Splitting and merging components in their statistics, from where any M-step can go on."""

import numpy as np

from ..kernels import Array
from .statistics import Statistics, outer_sums

# Each half of a Gaussian has its mean this many standard deviations from the cut.
_HALF_MEAN = 0.8


def _widest_step(statistics: Statistics, k: int) -> Array:
    """One standard deviation along a component's longest axis, relative to all rows' spread."""
    pooled = statistics.kind == "pooled"
    block = statistics.blocks[0 if pooled else k]
    block = block / (statistics.counts.sum() if pooled else statistics.counts[k])
    overall = statistics.within + statistics.between
    scale = np.sqrt(np.abs(overall if overall.ndim == 1 else overall.diagonal()))
    scale[scale == 0] = 1.0
    if statistics.kind == "diagonal":
        return np.sqrt(block[0]) * (np.arange(len(scale)) == (block[0] / scale**2).argmax())
    values, vectors = np.linalg.eigh(block / np.outer(scale, scale))
    return np.sqrt(max(values[-1], 0.0)) * vectors[:, -1] * scale


def split(statistics: Statistics, donor: int, empty: int) -> Statistics:
    """Cut ``donor`` in two across its longest axis, and put one half in the place of ``empty``."""
    counts, means, blocks = (
        a.copy() for a in (statistics.counts, statistics.means, statistics.blocks)
    )
    step = _HALF_MEAN * _widest_step(statistics, donor)
    explained = outer_sums(statistics.kind, counts[[donor]], step[None])[0]
    if statistics.kind == "pooled":
        blocks[0] -= explained
    else:
        blocks[[donor, empty]] = (blocks[donor] - explained) / 2
    counts[[donor, empty]] = counts[donor] / 2
    means[[donor, empty]] = means[donor] + step, means[donor] - step
    return Statistics.of(statistics.kind, counts, means, blocks)


def merge(statistics: Statistics, keeper: int, leaver: int) -> Statistics:
    """Give the rows of ``leaver`` to ``keeper``, which leaves it empty."""
    order = np.arange(len(statistics.counts))
    order[[keeper, leaver]] = leaver, keeper
    is_leaver = order == keeper
    moved, blocks = statistics.select(order), statistics.blocks
    stays, goes = np.where(is_leaver, 0.0, 1.0), np.where(order == leaver, 1.0, 0.0)
    if statistics.kind == "pooled":
        kept_blocks, moved_blocks = blocks, np.zeros_like(blocks)
    else:
        kept_blocks, moved_blocks = (
            blocks * stays[:, None, None],
            moved.blocks * goes[:, None, None],
        )
    kept = Statistics.of(statistics.kind, statistics.counts * stays, statistics.means, kept_blocks)
    return kept + Statistics.of(statistics.kind, moved.counts * goes, moved.means, moved_blocks)


def reseed(statistics: Statistics, targets: Array, donors: Array) -> Statistics:
    """Fill each target by splitting the heaviest donor, if possible one with any spread."""
    donors = donors.copy()
    for k in np.flatnonzero(targets):
        has_spread = (statistics.diagonals > 0).any(axis=1)
        appeal = np.where(donors, statistics.counts * np.where(has_spread, 1.0, 1e-30), -1.0)
        statistics, donors[k] = split(statistics, int(appeal.argmax()), int(k)), True
    return statistics
