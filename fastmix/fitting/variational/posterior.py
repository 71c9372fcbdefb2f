"""The Bayesian mixture's prior and posterior. Either may have a leading axis of problems."""

import functools
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, digamma, gammaln

from ...kernels import Array, Gaussians
from ...model import Mixture, Statistics
from ...model.batch import Value, take_unless_shared
from ...model.mixture import LOG_2PI
from ...model.prior import Prior

#: A Dirichlet's parameters (K,), or for a Dirichlet process the pair of each stick's Beta.
Concentration = Array | tuple[Array, Array]


class ConjugatePrior(NamedTuple):
    is_process: bool  # a Dirichlet process on the weights, or else a Dirichlet distribution
    concentration: float
    mean: Array  # (d,)
    mean_precision: Array | float
    degrees_of_freedom: float
    covariance: Array  # one matrix, in the family's layout

    @property
    def pseudo_statistics(self) -> Prior:
        return Prior(
            self.covariance,
            np.array([self.degrees_of_freedom], float),
            means=self.mean[..., None, :],
            mean_counts=np.asarray(self.mean_precision, float)[..., None],
        )

    def for_problems(self, problems: Array | int) -> "ConjugatePrior":
        return self._replace(
            mean=take_unless_shared(self.mean, 1, problems),
            mean_precision=take_unless_shared(self.mean_precision, 0, problems),
            covariance=take_unless_shared(self.covariance, 3, problems),
        )

    def updated_concentration(self, counts: Array) -> Concentration:
        if not self.is_process:
            return self.concentration + counts
        later = np.zeros(counts.shape)
        later[..., :-1] = counts[..., :0:-1].cumsum(axis=-1)[..., ::-1]
        return 1 + counts, self.concentration + later


def heaviest_first(statistics: Statistics) -> Statistics:
    """The order of components that a Dirichlet process favours."""
    return statistics.select(np.argsort(-statistics.counts, axis=-1, kind="stable"))


def expected_weights(concentration: Concentration) -> Array:
    """The posterior mean of the weights."""
    if isinstance(concentration, tuple):
        taken, left = concentration
        shares = taken / (taken + left)
        shares[..., 1:] *= (left / (taken + left))[..., :-1].cumprod(axis=-1)
    else:
        shares = concentration
    return shares / np.add.reduce(shares, -1, keepdims=True)


def _expected_log_weights(concentration: Concentration) -> Array:
    if not isinstance(concentration, tuple):
        return digamma(concentration) - digamma(concentration.sum(axis=-1, keepdims=True))
    taken, left = concentration
    of_both = digamma(taken + left)
    logs = digamma(taken) - of_both
    logs[..., 1:] += (digamma(left) - of_both)[..., :-1].cumsum(axis=-1)
    return logs


class Posterior(Value):
    mixture: Mixture  # expected weights and means, and the inverses of the expected precisions
    concentration: Concentration
    mean_precision: Array  # (K,)
    degrees_of_freedom: Array  # (K,), or (1,) if tied
    shares: Array | None  # (K,), N_k / n

    _per_problem = "mixture", "concentration", "mean_precision", "degrees_of_freedom", "shares"

    def __init__(
        self,
        mixture: Mixture,
        concentration: Concentration,
        mean_precision: Array,
        degrees_of_freedom: Array,
        shares: Array | None = None,
    ) -> None:
        values = mixture, concentration, mean_precision, degrees_of_freedom, shares
        vars(self).update(zip(self._per_problem, values))

    @property
    def empty(self) -> Array:
        return self.mixture.empty

    @functools.cached_property
    def _wishart_terms(self) -> tuple[Array, Array]:
        """(nu - j) / 2 for j below d, and half the log determinant of twice the scale matrix."""
        d, half = self.mixture.means.shape[-1], self.degrees_of_freedom / 2
        log_dets = self.mixture.factored.log_dets - d / 2 * np.log(half)
        return half[..., None] - np.arange(0, d / 2, 0.5), log_dets

    @property
    def density(self) -> Gaussians:
        """Expected log joint densities: those of the mixture, less each component's uncertainty."""
        mixture, d = self.mixture, self.mixture.means.shape[-1]
        half_freedoms, log_dets = self._wishart_terms
        constants = _expected_log_weights(self.concentration) + log_dets
        constants += (
            digamma(half_freedoms).sum(axis=-1) - d / self.mean_precision - d * LOG_2PI
        ) / 2
        factors = mixture.factored.factors
        return Gaussians(mixture.family.layout, constants, mixture.means, factors, self.shares)

    @property
    def log_normalizer(self) -> Array:
        """With the entropy of the responsibilities, this makes the bound just after an update."""
        d, (half_freedoms, log_dets) = self.mixture.means.shape[-1], self._wishart_terms
        wishart = self.degrees_of_freedom * log_dets + gammaln(half_freedoms).sum(axis=-1)
        total = (wishart - d / 2 * np.log(self.mean_precision)).sum(axis=-1)
        if isinstance(self.concentration, tuple):
            return total + betaln(*self.concentration).sum(axis=-1)
        return (
            total
            + gammaln(self.concentration).sum(axis=-1)
            - gammaln(self.concentration.sum(axis=-1))
        )
