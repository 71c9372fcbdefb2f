"""Ways on from a point where EM has stopped, but should not have.

Each gives statistics to try. A try is kept only if the objective then ends higher.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import pdist

from ..data import Source
from ..kernels import Array
from ..model import Statistics
from ..model.maximization import find_empty
from ..model.splitting import absorbed, reseed, split_off
from .em import Fit
from .learner import Learner, M, MaximumLikelihood
from .search import pruning
from .surplus import without_surplus
from .variational import Variational, heaviest_first

# Two components coincide when their means and widths differ by less than this, in squared sds.
_COINCIDENT = 0.05


def _have_one_shape(statistics: Statistics, variances: Array, pairs: Array) -> Array:
    """Components that agree in every column can still differ in their correlations."""
    if statistics.kind != "full":
        return np.ones(len(pairs), bool)
    d, scales = variances.shape[1], np.sqrt(variances * statistics.counts[:, None])[pairs]
    both = statistics.blocks[pairs] / scales[..., None] / scales[..., None, :] + 1e-9 * np.eye(d)
    gaps = np.linalg.slogdet(both.mean(axis=1))[1] - np.linalg.slogdet(both)[1].mean(axis=1)
    return 2 * gaps < _COINCIDENT * d


def _parted_twins(statistics: Statistics) -> Iterator[Statistics]:
    """Components that coincide sit on a saddle, which EM leaves too slowly for any rule to see."""
    alive = np.flatnonzero(~find_empty(statistics.counts))
    own = statistics.select(alive)
    sizes = own.counts.sum() if own.kind == "pooled" else own.counts[:, None]
    variances = np.abs(own.diagonals) / sizes + 1e-300 + np.zeros_like(own.means)
    places = np.hstack([own.means / np.sqrt(np.median(variances, axis=0)), np.log(variances) / 2])
    distances = pdist(places, "sqeuclidean")
    if not (is_close := distances < _COINCIDENT * own.means.shape[1]).any():
        return
    pairs = np.column_stack(np.triu_indices(len(alive), 1))[is_close]
    pairs = pruning.disjoint(pairs[np.argsort(distances[is_close])])
    if len(pairs := pairs[_have_one_shape(own, variances, pairs)]):
        first, second = alive[pairs].T
        n_components, n_pairs = len(statistics.counts), len(first)
        donors = np.arange(n_components - 2 * n_pairs, n_components - n_pairs)
        parted = split_off(absorbed(statistics, first, second), donors)
        places = np.concatenate([np.setdiff1d(range(n_components), [first, second]), first, second])
        yield parted.select(np.argsort(places))


def _split_survivor(statistics: Statistics) -> Iterator[Statistics]:
    """A prior on the weights can starve all but one of several twins before they part."""
    counts = statistics.counts
    if counts.max() > 0.99 * counts.sum():
        order = np.arange(len(counts))
        yield heaviest_first(reseed(statistics, order == counts.argmin(), order == counts.argmax()))


def _matched_shapes(statistics: Statistics, shapes: Array) -> Iterator[Statistics]:
    """Give each fixed shape the cluster that it suits, since EM cannot make two change places."""
    counts, d = statistics.counts, shapes.shape[1]
    traces = np.einsum("aij,kij->ak", np.linalg.inv(shapes), statistics.blocks)
    costs = counts * (d * np.log(traces + 1e-300) + np.linalg.slogdet(shapes)[1][:, None])
    rows, order = linear_sum_assignment(costs)
    if costs[rows, order].sum() < costs.trace() - 1e-6 * counts.sum():
        yield statistics.select(order)


def _tries(learner: Learner[M], source: Source, fit: Fit[M]) -> Iterator[Statistics]:
    statistics = fit.statistics
    assert statistics is not None
    if isinstance(learner, Variational):
        yield from _parted_twins(statistics)
        yield from _split_survivor(statistics)
        yield from without_surplus(source, fit.model.gaussians, statistics, learner)
    elif isinstance(learner, MaximumLikelihood) and learner.maximizer.frozen is None:
        yield from _parted_twins(statistics)
        shapes = learner.maximizer.shapes
        if shapes is not None and len(shapes) == len(statistics.counts):
            yield from _matched_shapes(statistics, shapes)


def escape(
    learner: Learner[M], source: Source, fit: Fit[M], run: Callable[..., Fit[M]], max_iter: int
) -> Fit[M]:
    """Go on from a converged fit for as long as a try improves it."""
    while fit.converged and fit.statistics is not None and len(fit.empty) > 1:
        for statistics in _tries(learner, source, fit):
            left = max_iter - len(fit.objectives)
            if left == 0:
                return fit._replace(converged=False)
            try:
                other = run(learner.maximize(statistics, fit.model), max_iter=left)
            except ValueError:  # the try was singular, or left a component empty
                continue
            if other.objective > fit.objective + 1e-7 * (abs(fit.objective) + 1):
                later = [value for value in other.objectives if value > fit.objective]
                fit = other._replace(objectives=fit.objectives + later)
                break
        else:
            break
    return fit
