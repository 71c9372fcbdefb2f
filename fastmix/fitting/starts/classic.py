"""scikit-learn's four starts, from the same random numbers, and the start from given labels."""

import functools
import operator

import numpy as np
from sklearn.cluster import KMeans, kmeans_plusplus

from ...data import Groups, Source
from ...kernels import (
    POOLED,
    Array,
    Engine,
    Layout,
    Rows,
    openmp_limit,
    quiet_blas,
)
from ...kernels.kmeans_plusplus import kmeans_plusplus_of_ranges
from ...model import Statistics
from ...model.expectation import assigned
from ...model.sampling import generator
from ...model.validation import slices

CLASSIC_STARTS = ("kmeans", "k-means++", "random", "random_from_data")
# These starts need their rows in memory, so other sources lend them a sample.
_SAMPLE_ELEMENTS = 1 << 22
# Their products with X wake the threads of BLAS as a matrix would whose width is X.size over this.
_VALUES_PER_WIDTH = 200


def _complete_rows(source: Source, n_components: int, rng: np.random.RandomState) -> Rows:
    size = max(_SAMPLE_ELEMENTS // source.n_features, 10 * n_components)
    rows = source.rows or source.sample(size, generator(rng))
    X, weights = rows.X, rows.weights
    if weights is not None and not weights.all():
        X, weights = X[weights > 0], weights[weights > 0]
    if rows.has_missing:
        X = np.where(np.isnan(X), source.summary.means, X)
    return Rows(X, weights)


def _at_random(
    rows: Rows, n_components: int, layout: Layout, rng: np.random.RandomState, engine: Engine
) -> Statistics:
    parts = []
    for part in slices(np.broadcast_to(0.0, (len(rows.X), n_components))):
        given = rng.uniform(size=(len(rows.X[part]), n_components))
        given /= given.sum(axis=1, keepdims=True)
        weights = None if rows.weights is None else rows.weights[part]
        parts.append(
            assigned(
                Rows(rows.X[part], weights, responsibilities=given), n_components, layout, engine
            )
        )
    return sum(parts[1:], parts[0])


def _at_rows(rows: Rows, chosen: Array, layout: Layout) -> Statistics:
    start = assigned(
        Rows(rows.X[chosen], labels=np.arange(len(chosen))), len(chosen), layout, Engine()
    )
    if not layout.is_pooled:
        return start
    # scikit-learn's first tied scatter is that of all the other rows about the origin.
    others = rows.weights_or_ones.copy()
    others[chosen] = np.maximum(others[chosen] - 1, 0)
    return Statistics.of(POOLED, start.counts, start.means, POOLED.outer(others, rows.X))


def classic_start(
    method: str, source: Source, n_components: int, layout: Layout, rng: np.random.RandomState
) -> Statistics:
    """Statistics of the kind that ``layout`` needs, for the first M-step."""
    if isinstance(source, Groups):
        assert method == "k-means++"
        means = source.rows.X[kmeans_plusplus_of_ranges(source.rows, n_components, rng)]
        scatter = np.zeros((len(means), *layout.scatter.shape(*means.shape[1:])))
        return Statistics.of(layout.scatter, np.ones(means.shape[:2]), means, scatter)
    rows, engine = _complete_rows(source, n_components, rng), source.engine
    X, weights = rows.X, rows.weights
    if method == "random":
        return _at_random(rows, n_components, layout, rng, engine)
    one_blas_thread = quiet_blas(X.size // _VALUES_PER_WIDTH)
    if method == "kmeans":
        with openmp_limit(engine.n_jobs), one_blas_thread:
            kmeans = KMeans(n_components, n_init=1, random_state=rng).fit(X, sample_weight=weights)
        return assigned(Rows(X, weights, kmeans.labels_), n_components, layout, engine)
    if method == "k-means++":
        with one_blas_thread:
            _, chosen = kmeans_plusplus(X, n_components, sample_weight=weights, random_state=rng)
    else:
        chances = None if weights is None else weights / rows.total_weight
        chosen = rng.choice(len(X), n_components, replace=False, p=chances)
    return _at_rows(rows, chosen, layout)


def _labelled_batch(
    n_components: int, layout: Layout, means: Array, engine: Engine, rows: Rows
) -> Statistics:
    def filled(part: slice) -> Rows:
        some = rows.take(part)
        return some.replace(np.where(np.isnan(some.X), means, some.X))

    parts = map(filled, slices(rows.X)) if rows.has_missing else [rows]
    return functools.reduce(
        operator.add, (assigned(p, n_components, layout, engine) for p in parts)
    )


def labelled_statistics(
    source: Source, n_components: int, layout: Layout, means: Array
) -> Statistics:
    """Statistics of the rows that have labels, with ``means`` (d,) in place of missing values."""
    return source.reduce(
        functools.partial(_labelled_batch, n_components, layout, means, source.engine)
    )
