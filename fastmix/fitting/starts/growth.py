"""Adding components where they may help: on outliers, and by splitting."""

from typing import NamedTuple

import numpy as np

from ...kernels import Array
from ...model import Mixture, Statistics
from ...model.splitting import joined, overall_scales, split_off
from .sample import Sample

# An outlier's log density is this many standard deviations below the mean, and this many nats more.
_OUTLIER_DEVIATIONS, _OUTLIER_NATS = 4, 10


class Depths(NamedTuple):
    """How far each row's log density is below that which marks an outlier."""

    of_rows: Array
    deepest: Array  # (P,)

    @classmethod
    def under(cls, mixture: Mixture, sample: Sample) -> "Depths":
        (problems, places), values = sample.numbering(), sample.log_densities(mixture.density)
        shares = sample.rows.weights_or_ones[places] / sample.weights[problems]
        depths = sample.reduce(np.add, shares * values)[problems] - values
        spreads = np.sqrt(sample.reduce(np.add, shares * np.minimum(depths, 1e100) ** 2))
        depths -= (_OUTLIER_DEVIATIONS * spreads + _OUTLIER_NATS + sample.floor.shape[-1])[problems]
        return cls(depths, sample.reduce(np.maximum, depths))


def _outliers(sample: Sample, mixture: Mixture, n_rows: int, rng: np.random.Generator) -> Array:
    """The deepest row, and the deepest above each of some lesser depths, (P, n_rows, d).

    The rows of a distant cluster have like depths, so one cluster cannot hide the others.
    """
    (problems, places), (depths, deepest) = sample.numbering(), Depths.under(mixture, sample)
    chosen = []
    for power in 1 - (np.arange(n_rows) + rng.random()) / n_rows * (np.arange(n_rows) > 0):
        limits = np.maximum(deepest, 1) ** power
        capped = np.where(depths <= limits[problems], depths, -np.inf)
        is_chosen = capped == sample.reduce(np.maximum, capped)[problems]
        chosen.append(sample.reduce(np.maximum, np.where(is_chosen, places, 0)))
    return np.asarray(sample.rows.X[np.stack(chosen, axis=1)])


def _newcomers(statistics: Statistics, means: Array) -> Statistics:
    """Components of less than a row, at these places and as wide as the others together."""
    layout, counts = statistics.layout, np.full(means.shape[:-1], 0.1)
    means = np.where(np.isnan(means), statistics.means[:, :1], means)
    pooled = statistics.matrices.sum(axis=1) / statistics.counts.sum(axis=1)[:, None, None]
    return Statistics.of(layout, counts, means, pooled[:, None] * layout.sizes(counts))


def split_at_random(statistics: Statistics, n_splits: int, rng: np.random.Generator) -> Statistics:
    """Cut heavy components, and the widest, which may span two small clusters."""
    counts, (K, d) = statistics.counts, statistics.means.shape[-2:]
    variances = np.abs(statistics.layout.diagonals(statistics.covariances))
    scales = overall_scales(statistics)
    # Drawn by rank, which does not depend on how the components are numbered.
    appeal = counts * rng.random(K)[counts.argsort(axis=-1).argsort(axis=-1)]
    if not statistics.layout.is_pooled and n_splits > 1:
        widest = (variances / scales[:, None] ** 2).max(axis=-1).argmax(axis=-1)
        appeal[np.arange(len(counts)), widest] = np.inf
    donors = np.argsort(-appeal)[:, :n_splits]
    return split_off(statistics, donors, scales * rng.lognormal(0, 0.2, d))


def split_in_width(statistics: Statistics) -> Statistics:
    """The heaviest component becomes a narrow one and, last, a wide one about the same mean."""
    order = statistics.counts.argsort(axis=-1)
    doubled = statistics.select(np.column_stack([order, order[:, -1]]))
    shares, squares = np.ones((2, order.shape[-1] + 1))
    shares[-2:], squares[-2:] = (2 / 3, 1 / 3), (1 / 3, 2 / 3)
    scatter = doubled.matrices * squares[:, None, None]
    return Statistics.of(doubled.layout, doubled.counts * shares, doubled.means, scatter)


def grown(
    sample: Sample, statistics: Statistics, mixture: Mixture, n_extra: int, rng: np.random.Generator
) -> Statistics:
    n_outliers = max(min(n_extra // 3, 8), 2)
    n_splits = min(max(n_extra - n_outliers, 1), statistics.counts.shape[-1])
    newcomers = _newcomers(statistics, _outliers(sample, mixture, n_outliers, rng))
    return joined(split_at_random(statistics, n_splits, rng), newcomers)
