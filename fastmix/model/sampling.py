"""Drawing rows from a mixture."""

from collections.abc import Callable
from numbers import Integral

import numpy as np
from scipy.linalg import lapack
from sklearn.utils import check_random_state

from ..kernels import Array, Density, white_noise
from ..kernels.densities.low_rank import FactorAnalysers

#: Anything that scikit-learn takes as a random state, or a generator.
Seed = int | np.random.RandomState | np.random.Generator | None

# Rows are coloured in runs that stay in cache.
_RUN_ELEMENTS = 1 << 14


def generator(random_state: Seed) -> np.random.Generator:
    """NumPy's fast generator, seeded by anything that scikit-learn takes as a random state."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    if isinstance(random_state, int | np.integer):
        return np.random.Generator(np.random.SFC64(int(random_state)))
    return generator(check_random_state(random_state).randint(2**31 - 1))


def as_size(n: int) -> int:
    if not isinstance(n, Integral) or n < 1:
        raise ValueError(f"Invalid value for 'n_samples': {n!r}. It must be at least 1.")
    return n


def _colour(noise: Array, mean: Array, root: Array) -> None:
    """Turn white noise, in place, into rows with this mean (1, d) and root of the covariance."""
    step, is_diagonal = max(_RUN_ELEMENTS // noise.shape[1], 256), len(root) == 1
    if len(noise) > step:  # NumPy broadcasts short rows slowly, so they are repeated once
        mean = mean.repeat(step, axis=0)
        root = root.repeat(step, axis=0) if is_diagonal else root
    for start in range(0, len(noise), step):
        run = noise[start : start + step]
        if is_diagonal:
            run *= root[: len(run)]
            run += mean[: len(run)]
        else:
            np.add(run @ root, mean[: len(run)], out=run)


def _draw(
    weights: Array,
    means: Array,
    root_of: Callable[[int], Array],
    n: int,
    rng: np.random.RandomState | np.random.Generator,
) -> tuple[Array, Array]:
    """Rows grouped by component. ``root_of(k)`` is a covariance's root: (d, d), or one row."""
    sizes = rng.multinomial(as_size(n), weights / weights.sum())
    shape, start = (n, means.shape[1]), 0
    X = (
        white_noise(rng, shape)
        if isinstance(rng, np.random.Generator)
        else rng.standard_normal(shape)
    )
    for k, size in enumerate(sizes.tolist()):
        if size:
            _colour(X[start : start + size], means[k : k + 1], root_of(k))
            start += size
    return X, np.repeat(np.arange(len(sizes)), sizes)


def _roots(matrices: Array, root: Callable[[Array], Array]) -> Callable[[int], Array]:
    if len(matrices) > 1:
        return lambda k: root(matrices[k])
    shared = root(matrices[0])
    return lambda k: shared


def _draw_with_factors(
    gaussians: FactorAnalysers, weights: Array, n: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The noise, and then the factors' part."""
    scales, axes = np.split(gaussians.factors, [1], axis=1)
    X, labels = _draw(weights, gaussians.means, lambda k: 1 / scales[k], n, rng)
    for k, rows in enumerate(np.split(X, np.bincount(labels).cumsum()[:-1])):
        rows += rng.standard_normal((len(rows), axes.shape[1])) @ (axes[k] / scales[k])
    return X, labels


def draw(
    gaussians: Density, weights: Array, n: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    if isinstance(gaussians, FactorAnalysers):
        return _draw_with_factors(gaussians, weights, n, rng)

    def root(factor: Array) -> Array:
        return 1 / factor if len(factor) == 1 else lapack.dtrtri(factor.T)[0]

    return _draw(weights, gaussians.means, _roots(gaussians.factors, root), n, rng)


def draw_like_sklearn(
    weights: Array, means: Array, matrices: Array, n: int, rng: np.random.RandomState
) -> tuple[Array, Array]:
    """The rows that scikit-learn draws from the same seed: NumPy's legacy sampler uses the SVD."""

    def root(covariance: Array) -> Array:
        if len(covariance) == 1:
            return np.sqrt(covariance)
        _, values, axes = np.linalg.svd(covariance)
        return np.sqrt(values)[:, None] * axes

    return _draw(weights, means, _roots(matrices, root), n, rng)
