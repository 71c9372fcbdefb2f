"""The default start: a search for a good optimum on a sample of the rows."""

import numpy as np

from ..data import InMemory, Source
from ..kernels import Array, Gaussians, Request, Rows, seed_rows
from ..model import Statistics
from ..model.expectation import expect
from ..model.families import Family
from ..model.statistics import assigned


def search(
    source: Source,
    family: Family,
    n_components: int,
    floor: Array,
    rng: np.random.Generator,
    anchors: Array | None = None,
) -> Statistics:
    """Statistics from which to start, of the kind that the family needs.

    ``anchors`` (K, d) gives the places of components that are known, and NaN for the others.
    """
    rows = source.sample(max(4096, 200 * n_components), rng)
    assert rows.weights is not None
    scales = np.sqrt(source.survey.variances + floor)
    X = np.where(np.isnan(rows.X), source.survey.means, rows.X)
    means = X[seed_rows(X / scales, rows.weights, np.full(n_components, -1), rng)]
    if anchors is not None:
        means = np.where(np.isnan(anchors), means, anchors)
    factors = np.tile(1 / scales, (n_components, 1, 1))
    sample = InMemory(Rows(X, rows.weights))
    for _ in range(5):
        gaussians = Gaussians("diag", np.zeros(n_components), means, factors)
        means = expect(sample.reduce, gaussians, Request(assignment="hard"), floor).means
    from ..model.expectation import per_row

    labels = per_row(gaussians, "labels", None, np.float64, sample.rows)
    return assigned(Rows(X, rows.weights, labels), n_components, family.form)
