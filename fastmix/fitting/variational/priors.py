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
    transposed,
)
from ...model import Statistics
from ...model.expectation import expect
from ...model.families import Family, Update


def _one_covariance(
    statistics: Statistics, count: Array | float, family: Family, ridge: Array
) -> Covariances:
    *problems, _, d = statistics.means.shape
    scatter, guards = statistics.within.reshape(*problems, 1, -1, d), Safeguards(ridge, 0 * ridge)
    return family.estimate(Update(np.asarray(count)[..., None], scatter, guards))


def overall_covariance(source: Source, family: Family) -> Array:
    """scikit-learn's default: the unbiased covariance of all the rows, as one matrix."""
    columns, d = source.summary.columns, source.n_features
    means, scatter = transposed(columns.means), columns.matrices.swapaxes(-1, -3)
    whole = Statistics.of(DIAGONAL, columns.counts[..., :1], means, scatter)
    if not family.layout.is_diagonal and d > 1:
        flat = Gaussians(FULL, np.zeros(1), means, np.zeros((1, d, d)))
        whole = expect(source.with_engine(source.engine.exact), flat, goals.SumMoments("hard"))
    count = source.problem_weights - (source.problem_weights > 1)
    return _one_covariance(whole, count, family, np.zeros(d)).matrices


def within_clusters(
    clusters: Statistics, family: Family, mean: Array, ridge: Array
) -> tuple[Array, Array]:
    """The covariance within clusters, and a mean precision under which none of them is far out."""
    covariance = _one_covariance(clusters, clusters.counts.sum(axis=-1), family, ridge)
    offsets = (clusters.means - mean[..., None, :]) * (clusters.counts > 0)[..., None]
    distances = np.square(family.layout.whiten(covariance.factors, offsets)).mean(axis=-1)
    return covariance.matrices, 1 / np.maximum(distances.max(axis=-1), 1.0)
