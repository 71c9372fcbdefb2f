"""The default priors of the Bayesian mixture, which come from the rows."""

import numpy as np

from ..data import Source
from ..kernels import Array, Covariances, Request, Safeguards
from ..model import Statistics
from ..model.expectation import expect
from ..model.families import Family, Problem
from ..model.statistics import unit_gaussians


def _one_covariance(
    statistics: Statistics, count: float, family: Family, ridge: Array
) -> Covariances:
    scatter = statistics.within.reshape(1, -1, len(ridge))
    guards = Safeguards.none(len(ridge))._replace(ridge=ridge)
    return family.estimate(Problem(np.array([count]), scatter, guards))


def overall_covariance(source: Source, family: Family) -> Array:
    """scikit-learn's default: the unbiased covariance of all the rows, as one block."""
    columns, d = source.survey.columns, source.n_features
    whole = Statistics.of(
        "diagonal", columns.counts[:1], columns.means.T, columns.blocks.reshape(1, 1, d)
    )
    if not family.is_diagonal and d > 1:
        gaussians = unit_gaussians("full", whole.means)._replace(factors=np.zeros((1, d, d)))
        request = Request(assignment="hard", n_jobs=source.n_jobs, precision="float64")
        whole = expect(source.reduce, gaussians, request)
    count = source.total_weight - 1 if source.total_weight > 1 else source.total_weight
    return _one_covariance(whole, count, family, np.zeros(d)).matrices


def within_clusters(
    clusters: Statistics, family: Family, mean: Array, ridge: Array
) -> tuple[Array, float]:
    """The covariance within clusters, and a mean precision under which none of them is far out."""
    covariance = _one_covariance(clusters, clusters.counts.sum(), family, ridge)
    offsets, factor = clusters.means[clusters.counts > 0] - mean, covariance.factors[0]
    whitened = offsets * factor if family.is_diagonal else offsets @ factor.T
    return covariance.matrices, 1 / max(np.square(whitened).mean(axis=1).max(), 1.0)
