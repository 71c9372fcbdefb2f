"""What a conditional model says about each row: moments, densities, quantiles and draws."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..kernels import Array, Engine, Rows, goals, quiet_blas
from .conditional import Conditional, covariances_of, roots_of, times
from .expectation import checked_pass, per_row
from .univariate import Univariate

# Rows are taken in runs whose temporary arrays hold about this many numbers.
_RUN_ELEMENTS = 1 << 17


def runs(n_rows: int, width: int, n_elements: int = _RUN_ELEMENTS) -> list[slice]:
    step = max(n_elements // width, 256)
    return [slice(start, start + step) for start in range(0, n_rows, step)]


class Predictor(NamedTuple):
    """Results for rows X (n, d), in memory that grows only with the result."""

    model: Conditional
    engine: Engine

    def _by_runs(self, X: Array, height: int, function: Callable[[Array, Array], Array]) -> Array:
        """``function(gates (K, b), means (K, k, b)) -> (height, k, b)`` as (n, height, k)."""
        gates, experts = self.model
        n_components, k, d = experts.slopes.shape
        result = np.empty((len(X), height, k))
        with quiet_blas(n_components * k * d):
            for run in runs(len(X), n_components * k + d):
                shares = per_row(self.engine, gates, goals.Responsibilities(), Rows(X[run]))
                values = function(shares.T.copy(), experts.means(X[run]))
                result[run] = values.transpose(2, 0, 1)
        return result

    def mean(self, X: Array) -> Array:
        """E[y | x], (n, k)."""
        gates, (intercepts, slopes, _) = self.model
        planes = np.column_stack([slopes.reshape(intercepts.size, -1), intercepts.ravel()])
        return checked_pass(self.engine, gates, goals.Regression(planes), Rows(X))

    def mean_and_std(self, X: Array) -> Array:
        """The mean and the standard deviation of each output, (n, 2, k)."""
        noise = self._variances[:, :, None]

        def moments(shares: Array, means: Array) -> Array:
            mean = _average(shares, means)
            return np.stack([mean, np.sqrt(_average(shares, np.square(means - mean) + noise))])

        return self._by_runs(X, 2, moments)

    def quantiles(self, X: Array, levels: Array) -> Array:
        """Quantiles of each output, (n, len(levels), k)."""
        widths = np.sqrt(self._variances)

        def solve(shares: Array, means: Array) -> Array:
            found = np.empty((len(levels), *means.shape[1:]))
            for i, j in np.ndindex(found.shape[:2]):
                output = Univariate(shares, means[:, j], widths[:, j, None])
                found[i, j] = output.quantile(levels[i, None])
            return found

        return self._by_runs(X, len(levels), solve)

    def sample(self, X: Array, n_draws: int, rng: np.random.Generator) -> Array:
        """Draws of y for each row, (n, n_draws, k)."""
        roots = roots_of(self.model.experts.factors)

        def draw(shares: Array, means: Array) -> Array:
            edges, (_, k, size) = np.cumsum(shares, axis=0), means.shape
            draws = np.empty((n_draws, k, size))
            for values in draws:
                chosen = (edges[:-1] <= rng.random(size) * edges[-1]).sum(axis=0)
                noise = times(roots[chosen], rng.standard_normal((size, k)))
                values[:] = (means[chosen, :, np.arange(size)] + noise).T
            return draws

        return self._by_runs(X, n_draws, draw)

    def log_prob(self, X: Array, Y: Array) -> Array:
        """log p(y | x), (n,)."""
        engine, goal = self.engine, goals.LogProb()
        result = per_row(engine, self.model.joint, goal, Rows(X, outputs=Y, name="X or y"))
        result -= per_row(engine, self.model.gates, goal, Rows(X))
        return result

    @property
    def _variances(self) -> Array:
        return covariances_of(self.model.experts.factors).diagonal(0, 1, 2)


def _average(shares: Array, values: Array) -> Array:
    return np.einsum("mi,mji->ji", shares, values)
