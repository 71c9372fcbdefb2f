"""The default priors of the Bayesian mixture, which come from the rows."""

import numpy as np

from ...data import Source
from ...kernels import (
    DIAGONAL,
    FULL,
    Array,
    Covariances,
    Gaussians,
    Safeguards,
    goals,
)
from ...model import Statistics
from ...model.expectation import expect
from ...model.families import Family, Update


def _one_covariance(
    statistics: Statistics, count: float, family: Family, ridge: Array
) -> Covariances:
    scatter = statistics.within.reshape(1, -1, len(ridge))
    guards = Safeguards.none(len(ridge))._replace(ridge=ridge)
    return family.estimate(Update(np.array([count]), scatter, guards))


def overall_covariance(source: Source, family: Family) -> Array:
    """scikit-learn's default: the unbiased covariance of all the rows, as one matrix."""
    columns, d = source.summary.columns, source.n_features
    whole = Statistics.of(
        DIAGONAL, columns.counts[:1], columns.means.T, columns.matrices.reshape(1, 1, d)
    )
    if not family.layout.is_diagonal and d > 1:
        flat = Gaussians(FULL, np.zeros(1), whole.means, np.zeros((1, d, d)))
        whole = expect(source.with_engine(source.engine.exact), flat, goals.SumMoments("hard"))
    count = source.total_weight - 1 if source.total_weight > 1 else source.total_weight
    return _one_covariance(whole, count, family, np.zeros(d)).matrices


def within_clusters(
    clusters: Statistics, family: Family, mean: Array, ridge: Array
) -> tuple[Array, float]:
    """The covariance within clusters, and a mean precision under which none of them is far out."""
    covariance = _one_covariance(clusters, clusters.counts.sum(), family, ridge)
    offsets, factor = clusters.means[clusters.counts > 0] - mean, covariance.factors[0]
    whitened = offsets * factor if family.layout.is_diagonal else offsets @ factor.T
    return covariance.matrices, 1 / max(np.square(whitened).mean(axis=1).max(), 1.0)
