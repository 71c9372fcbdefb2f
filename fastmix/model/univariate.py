"""The distribution function of a mixture in one dimension, and its inverse."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from scipy.special import ndtr, ndtri, stdtr

from ..kernels import Array

# Bisection alone would reach rounding well within this.
_MOST_STEPS = 200
# Values are taken in runs of this many, so that a table for each component stays small.
_RUN = 1 << 12
_ROOT_2PI = math.sqrt(2 * math.pi)


class Univariate(NamedTuple):
    """b mixtures of K Gaussians. Each array is (K, b), or (K, 1) if the mixtures share it."""

    shares: Array
    means: Array
    widths: Array
    #: With these, the components are Student's t, and the widths are their scales.
    dof: Array | None = None
    #: Whether the last component is uniform instead, within one width of its mean.
    has_background: bool = False

    def cdf(self, x: Array) -> Array:
        """The probability of a value up to ``x`` (b,)."""
        z = (x - self.means) / self.widths
        own = ndtr(z) if self.dof is None else stdtr(self.dof, z)
        if self.has_background:
            own[-1] = np.clip((z[-1] + 1) / 2, 0, 1)
        return np.asarray((self.shares * own).sum(axis=0))

    def pdf(self, x: Array) -> Array:
        z = (x - self.means) / self.widths
        own = np.exp(-z * z / 2) / _ROOT_2PI if self.dof is None else stats.t.pdf(z, self.dof)
        if self.has_background:
            own[-1] = (np.abs(z[-1]) < 1) / 2
        return np.asarray((self.shares / self.widths * own).sum(axis=0))

    def quantile(self, levels: Array) -> Array:
        """The inverse of `cdf` at ``levels``, (b,) or (1,)."""
        # The lower tail keeps its digits, so upper quantiles come from the reflected mixture.
        signs, tails = np.where(levels > 0.5, -1.0, 1.0), np.minimum(levels, 1 - levels)
        mirrored = self._replace(means=self.means * signs)
        found = mirrored._solve(np.where(tails > 0, tails, 0.5))
        return np.asarray(signs * np.where(tails > 0, found, -np.inf))

    def _take(self, chosen: Array) -> "Univariate":
        shares, means, widths = (a if a.shape[1] == 1 else a[:, chosen] for a in self[:3])
        return self._replace(shares=shares, means=means, widths=widths)

    def _solve(self, levels: Array) -> Array:
        """Newton's method, within the bracket that the components' own quantiles give."""
        standard = ndtri(levels) if self.dof is None else stats.t.ppf(levels, self.dof)
        own, mixtures = self.means + self.widths * standard, self
        if self.has_background:
            own[-1] = self.means[-1] + self.widths[-1] * (2 * levels - 1)
        low, high, guess = own.min(axis=0), own.max(axis=0), (self.shares * own).sum(axis=0)
        found, pending, last_move = guess.copy(), np.arange(len(guess)), high - low
        levels = np.broadcast_to(levels, guess.shape)
        for _ in range(_MOST_STEPS):
            excess = mixtures.cdf(guess) - levels[pending]
            low, high = np.where(excess < 0, guess, low), np.where(excess < 0, high, guess)
            newton = guess - excess / (mixtures.pdf(guess) + 1e-300)
            is_good = (low <= newton) & (newton <= high) & (2 * np.abs(newton - guess) <= last_move)
            found[pending] = fresh = np.where(is_good, newton, (low + high) / 2)
            last_move = np.abs(fresh - guess)
            going = last_move > 1e-10 * self.widths.min() + 4e-16 * np.abs(fresh)
            if not going.any():
                break
            pending, guess, last_move = pending[going], fresh[going], last_move[going]
            low, high = low[going], high[going]
            mixtures = mixtures._take(going)
        return np.asarray(found)


def _by_runs(function: Callable[[Array], Array], values: Array) -> Array:
    flat, result = values.ravel(), np.empty(values.size)
    for start in range(0, len(flat), _RUN):
        result[start : start + _RUN] = function(flat[start : start + _RUN])
    return result.reshape(values.shape)


def _as_numbers(values: ArrayLike) -> Array:
    return np.ma.filled(np.ma.asarray(values, np.float64), np.nan)


def cdf_of_each(columns: list[Univariate], x: ArrayLike) -> Array:
    """Each column's distribution function, at values that broadcast to (..., d)."""
    values, d = _as_numbers(x), len(columns)
    if d == 1 and values.ndim:
        return _by_runs(columns[0].cdf, values)
    if values.shape[-1:] not in ((), (1,), (d,)):
        raise ValueError(f"x has shape {values.shape}, but the model has {d} features.")
    values = np.broadcast_to(values, (*values.shape[:-1], d))
    return np.stack([_by_runs(c.cdf, values[..., j]) for j, c in enumerate(columns)], axis=-1)


def quantiles_of_each(columns: list[Univariate], q: ArrayLike) -> Array:
    """Each column's quantiles, of shape (*q.shape, d)."""
    levels = _as_numbers(q)
    if not ((levels >= 0) & (levels <= 1)).all():
        raise ValueError(f"q must hold probabilities from 0 to 1, got {q!r}.")
    return np.stack([_by_runs(column.quantile, levels) for column in columns], axis=-1)
