"""What a conditional model says about each row: moments, densities, quantiles and draws."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from ..kernels import Array, Engine, Rows, goals, quiet_blas
from .conditional import Conditional, covariances_of, roots_of, times
from .expectation import checked_pass, per_row

# Rows are taken in runs whose temporary arrays hold about this many numbers.
_RUN_ELEMENTS = 1 << 17
# Bisection alone would reach rounding well within this.
_MOST_STEPS = 200
_ROOT_2PI = (2 * np.pi) ** 0.5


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
                found[i, j] = _quantile(shares, means[:, j], widths[:, j, None], float(levels[i]))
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


def _quantile(shares: Array, means: Array, widths: Array, level: float) -> Array:
    """Invert one mixture's distribution function for each row, by Newton's method in a bracket."""
    if level > 0.5:  # the lower tail keeps its digits
        return -_quantile(shares, -means, widths, 1 - level)
    if level == 0:
        return np.full(means.shape[1], -np.inf)
    own = means + widths * ndtri(level)
    low, high, guess = own.min(axis=0), own.max(axis=0), (shares * own).sum(axis=0)
    found, pending, last_move = guess.copy(), np.arange(len(guess)), high - low
    for _ in range(_MOST_STEPS):
        z = (guess - means) / widths
        excess = (shares * ndtr(z)).sum(axis=0) - level
        slope = (shares / widths * np.exp(-z * z / 2)).sum(axis=0) / _ROOT_2PI
        low, high = np.where(excess < 0, guess, low), np.where(excess < 0, high, guess)
        newton = guess - excess / (slope + 1e-300)
        is_good = (low <= newton) & (newton <= high) & (2 * np.abs(newton - guess) <= last_move)
        found[pending] = fresh = np.where(is_good, newton, (low + high) / 2)
        last_move = np.abs(fresh - guess)
        going = last_move > 1e-10 * widths.min() + 4e-16 * np.abs(fresh)
        if not going.any():
            break
        pending, guess, last_move = pending[going], fresh[going], last_move[going]
        low, high, shares, means = low[going], high[going], shares[:, going], means[:, going]
    return found
