"""The distribution function of a mixture in one dimension, and its inverse."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from ..kernels import Array

# Bisection alone would reach rounding well within this.
_MOST_STEPS = 200
_ROOT_2PI = math.sqrt(2 * math.pi)


class Univariate(NamedTuple):
    """b mixtures of K Gaussians. Each array is (K, b), or (K, 1) if the mixtures share it."""

    shares: Array
    means: Array
    widths: Array

    def cdf(self, x: Array) -> Array:
        """The probability of a value up to ``x`` (b,)."""
        return np.asarray((self.shares * ndtr((x - self.means) / self.widths)).sum(axis=0))

    def pdf(self, x: Array) -> Array:
        z = (x - self.means) / self.widths
        return np.asarray((self.shares / self.widths * np.exp(-z * z / 2)).sum(axis=0) / _ROOT_2PI)

    def quantile(self, levels: Array) -> Array:
        """The inverse of `cdf` at ``levels``, (b,) or (1,)."""
        # The lower tail keeps its digits, so the upper one is found in a mirror.
        signs, tails = np.where(levels > 0.5, -1.0, 1.0), np.minimum(levels, 1 - levels)
        mirrored = self._replace(means=self.means * signs)
        found = mirrored._solve(np.where(tails > 0, tails, 0.5))
        return np.asarray(signs * np.where(tails > 0, found, -np.inf))

    def _solve(self, levels: Array) -> Array:
        """Newton's method, within the bracket that the components' own quantiles give."""
        own, mixtures = self.means + self.widths * ndtri(levels), self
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
            mixtures = type(self)(*(a if a.shape[1] == 1 else a[:, going] for a in mixtures))
        return np.asarray(found)
