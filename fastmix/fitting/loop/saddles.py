"""Split-and-merge moves for the saddle points of a mixture's likelihood."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from ...kernels import FULL, Array, any_set
from ...model import Statistics
from ...model.maximization import find_empty
from ...model.splitting import absorbed, disjoint, split_off

# Two components coincide when their means and widths differ by less than this, in squared sds.
_COINCIDENT = 0.05
# Up to this many components, comparing all pairs costs less than building a tree.
_FEW = 8


def _have_one_shape(statistics: Statistics, variances: Array, pairs: Array) -> Array:
    """Components that agree in every column can still differ in their correlations."""
    if statistics.layout is not FULL:
        return np.ones(len(pairs), bool)
    d, scales = variances.shape[1], np.sqrt(variances)[pairs]
    both = statistics.covariances[pairs] / scales[..., None] / scales[..., None, :]
    both += 1e-9 * np.eye(d)
    gaps = np.linalg.slogdet(both.mean(axis=1))[1] - np.linalg.slogdet(both)[1].mean(axis=1)
    return 2 * gaps < _COINCIDENT * d


def _variances(statistics: Statistics) -> Array:
    variances = np.abs(statistics.layout.diagonals(statistics.covariances)) + 1e-300
    return variances + np.zeros(statistics.means.shape)


def _places(statistics: Statistics) -> Array:
    """Each component's means and log widths, in units in which twins are within 1 of each other."""
    variances = _variances(statistics)
    typical = np.sort(variances, axis=-2)[..., variances.shape[-2] // 2, None, :]
    places = np.concatenate([statistics.means / np.sqrt(typical), np.log(variances) / 2], axis=-1)
    return places.clip(-1e100, 1e100) / np.sqrt(_COINCIDENT * variances.shape[-1])


def may_have_twins(statistics: Statistics) -> Array:
    """For each problem of a batch with few components, whether `parted_twins` is worth a call."""
    places = _places(statistics)
    distances = np.square(places[..., None, :] - places[..., None, :, :]).sum(axis=-1)
    return np.asarray((distances < 1).sum(axis=(-2, -1)) > places.shape[-2])


def parted_twins(statistics: Statistics) -> Iterator[Statistics]:
    """A move for coincident components: a saddle that EM leaves too slowly for a rule to see."""
    if len(statistics.counts) <= _FEW and not (
        any_set(statistics.empty) or may_have_twins(statistics)
    ):
        return
    alive = np.flatnonzero(~find_empty(statistics.counts))
    own = statistics.select(alive)
    places = _places(own)
    pairs = KDTree(places).query_pairs(1.0, output_type="ndarray")
    if not len(pairs):
        return
    distances = np.square(places[pairs[:, 0]] - places[pairs[:, 1]]).sum(axis=1)
    pairs = disjoint(pairs[np.lexsort([*pairs.T, distances])])
    if len(pairs := pairs[_have_one_shape(own, _variances(own), pairs)]):
        first, second = alive[pairs].T
        n_components, n_pairs = len(statistics.counts), len(first)
        donors = np.arange(n_components - 2 * n_pairs, n_components - n_pairs)
        parted = split_off(absorbed(statistics, first, second), donors)
        order = np.concatenate([np.setdiff1d(range(n_components), [first, second]), first, second])
        yield parted.select(np.argsort(order))
