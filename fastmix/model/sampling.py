"""Drawing rows from a mixture."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from scipy.linalg import lapack
from sklearn.utils import check_random_state

from ..kernels import Array, Gaussians

# Rows are drawn and coloured in runs that stay in cache.
_RUN_ELEMENTS = 1 << 16


def generator(random_state: Any) -> np.random.Generator:
    """NumPy's fast generator, seeded by anything that scikit-learn takes as a random state."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    if not isinstance(random_state, Integral):
        random_state = check_random_state(random_state).randint(2**31 - 1)
    return np.random.Generator(np.random.SFC64(int(random_state)))


def _draw(
    weights: Array, means: Array, root_of: Callable[[int], Array], n: int, rng: Any
) -> tuple[Array, Array]:
    """Rows grouped by component. ``root_of(k)`` is a covariance's root: (d, d), or one row."""
    if not isinstance(n, Integral) or n < 1:
        raise ValueError(f"Invalid value for 'n_samples': {n!r}. It must be at least 1.")
    sizes, d = rng.multinomial(n, weights / weights.sum()), means.shape[1]
    X, stops, step = np.empty((n, d)), np.cumsum(sizes), max(_RUN_ELEMENTS // d, 256)
    for k in np.flatnonzero(sizes).tolist():
        root = root_of(k)
        for start in range(stops[k] - sizes[k], stops[k], step):
            run = X[start : min(start + step, stops[k])]
            (np.multiply if len(root) == 1 else np.matmul)(
                rng.standard_normal(run.shape), root, run
            )
            run += means[k]
    return X, np.repeat(np.arange(len(sizes)), sizes)


def _roots(blocks: Array, root: Callable[[Array], Array]) -> Callable[[int], Array]:
    if len(blocks) > 1:
        return lambda k: root(blocks[k])
    shared = root(blocks[0])
    return lambda k: shared


def draw(
    gaussians: Gaussians, weights: Array, n: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    def root(factor: Array) -> Array:
        return 1 / factor if len(factor) == 1 else lapack.dtrtri(factor.T)[0]

    return _draw(weights, gaussians.means, _roots(gaussians.factors, root), n, rng)


def draw_like_sklearn(
    weights: Array, means: Array, blocks: Array, n: int, rng: np.random.RandomState
) -> tuple[Array, Array]:
    """The rows that scikit-learn draws from the same seed: NumPy's legacy sampler uses the SVD."""

    def root(covariance: Array) -> Array:
        if len(covariance) == 1:
            return np.sqrt(covariance)
        _, values, axes = np.linalg.svd(covariance)
        return np.sqrt(values)[:, None] * axes

    return _draw(weights, means, _roots(blocks, root), n, rng)
