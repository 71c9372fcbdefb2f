"""Variational Bayes for mixtures (Bishop 2006, section 10.2; Blei and Jordan 2006).

The E-step is the Gaussian one with a constant added to each component, and the update reads the
same statistics, so it runs in the same pass and the same loop as maximum likelihood.
"""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaln, digamma, gammaln

from ..data import Source
from ..kernels import Array, Gaussians, Request, Safeguards
from ..model import Mixture, Statistics
from ..model.expectation import expect
from ..model.families import Family, Problem
from ..model.maximization import check_definite, find_empty
from ..model.mixture import LOG_2PI
from ..model.statistics import KINDS, outer_sums
from .learner import Step


class Prior(NamedTuple):
    is_process: bool  # a Dirichlet process on the weights, or else a Dirichlet distribution
    concentration: float
    mean: Array  # (d,)
    mean_precision: float
    degrees_of_freedom: float
    covariance: Array  # one block


def expected_weights(concentration: Any) -> Array:
    """The posterior mean of the weights, from a pair of Beta parameters or from a Dirichlet's."""
    if np.ndim(concentration) == 2:
        taken, left = concentration
        concentration = (
            taken / (taken + left) * np.cumprod(np.r_[1.0, (left / (taken + left))[:-1]])
        )
    return concentration / np.sum(concentration)


def _expected_log_weights(concentration: Any) -> Array:
    if np.ndim(concentration) == 1:
        return digamma(concentration) - digamma(np.sum(concentration))
    taken, left = digamma(concentration) - digamma(np.sum(concentration, axis=0))
    return taken + np.concatenate([[0.0], np.cumsum(left[:-1])])


def _half_freedoms(degrees_of_freedom: Any, d: int) -> Array:
    return (np.reshape(degrees_of_freedom, (-1, 1)) - np.arange(d)) / 2


@dataclasses.dataclass(frozen=True)
class Posterior:
    mixture: Mixture  # expected weights and means, and the inverses of the expected precisions
    concentration: Any  # (K,), or a pair of those for a Dirichlet process
    mean_precision: Array  # (K,)
    degrees_of_freedom: Any  # (K,), or one number if tied
    shares: Array | None = None  # (K,), N_k / n

    @property
    def empty(self) -> Array:
        return self.mixture.empty

    @functools.cached_property
    def gaussians(self) -> Gaussians:
        """Expected log joint densities: those of the mixture, less each component's uncertainty."""
        mixture, freedom = self.mixture, self.degrees_of_freedom
        d = mixture.means.shape[1]
        shortfall = digamma(_half_freedoms(freedom, d)).sum(axis=1) - d * np.log(freedom / 2)
        constants = _expected_log_weights(self.concentration) + mixture.blocks.log_dets
        constants += (shortfall - d / self.mean_precision - d * LOG_2PI) / 2
        return Gaussians(
            mixture.family.form, constants, mixture.means, mixture.blocks.factors, self.shares
        )


@dataclasses.dataclass(frozen=True)
class Variational:
    """Coordinate ascent on the evidence lower bound."""

    family: Family
    prior: Prior
    ridge: Array  # (d,)

    def step(self, source: Source, model: Posterior) -> Step[Posterior]:
        request = Request(assignment="entropy", n_jobs=source.n_jobs)
        statistics = expect(source.reduce, model.gaussians, request, self.ridge)
        posterior = self.maximize(statistics, model)
        return Step(statistics, self._bound(statistics, posterior), posterior)

    def per_row(self, step: Step[Posterior]) -> float:
        return step.objective / step.statistics.counts.sum()

    def without_reseeding(self) -> "Variational":
        return self

    def _concentration(self, counts: Array) -> Any:
        if not self.prior.is_process:
            return self.prior.concentration + counts
        later = np.append(np.cumsum(counts[:0:-1])[::-1], 0.0)
        return 1 + counts, self.prior.concentration + later

    def maximize(self, statistics: Statistics, previous: Posterior | None) -> Posterior:
        prior, kind = self.prior, KINDS[self.family.form]
        statistics = statistics.as_kind(kind)
        counts, d = statistics.counts, len(self.ridge)
        mean_precision = prior.mean_precision + counts
        pull, offsets = prior.mean_precision / mean_precision, statistics.means - prior.mean
        means = np.where(
            counts[:, None] > 0, statistics.means - pull[:, None] * offsets, prior.mean
        )
        scatter, sizes = statistics.blocks + outer_sums(kind, counts * pull, offsets), counts
        if kind == "pooled":  # as in scikit-learn, a tied covariance sees the average component
            scatter, sizes = scatter / len(counts), counts.mean(keepdims=True)
        ridge = self.ridge if kind == "diagonal" else np.diag(self.ridge)
        scatter = prior.covariance + scatter + sizes[:, None, None] * ridge
        freedom = prior.degrees_of_freedom + sizes
        # A trace of the ridge keeps even an empty component definite under a singular prior.
        guards = Safeguards.none(d)._replace(penalty=2e-15 * self.ridge)
        blocks = check_definite(self.family.estimate(Problem(freedom, scatter, guards)))
        concentration = self._concentration(counts)
        weights = expected_weights(concentration)
        mixture = Mixture.of(self.family, weights, means, blocks, empty=find_empty(counts))
        degrees = float(freedom[0]) if kind == "pooled" else freedom
        return Posterior(mixture, concentration, mean_precision, degrees, counts / counts.sum())

    def _bound(self, statistics: Statistics, posterior: Posterior) -> float:
        """The lower bound just after an update, without its constant: entropy plus normalisers."""
        assert statistics.r_log_r is not None
        d, freedom = len(self.ridge), posterior.degrees_of_freedom
        wishart = freedom * (posterior.mixture.blocks.log_dets - d / 2 * np.log(freedom / 2))
        wishart += gammaln(_half_freedoms(freedom, d)).sum(axis=1)
        per_component = wishart - d / 2 * np.log(posterior.mean_precision)
        concentration = posterior.concentration
        if self.prior.is_process:
            of_weights = betaln(*concentration).sum()
        else:
            of_weights = gammaln(concentration).sum() - math.lgamma(concentration.sum())
        return float(per_component.sum() + of_weights - statistics.r_log_r)
