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
from ..kernels import Array, Covariances, Gaussians, Request, Safeguards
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


def heaviest_first(statistics: Statistics) -> Statistics:
    """The order of components that a Dirichlet process favours."""
    return statistics.select(np.argsort(-statistics.counts, kind="stable"))


def expected_weights(concentration: Any) -> Array:
    """The posterior mean of the weights, from a pair of Beta parameters or from a Dirichlet's."""
    shares = np.asarray(concentration)
    if shares.ndim == 2:
        shares, left = shares / (shares[0] + shares[1])
        shares[1:] *= left[:-1].cumprod()
    return shares / sum(shares.tolist())


def _expected_log_weights(concentration: Any) -> Array:
    counts = np.asarray(concentration)
    logs = digamma(counts) - digamma(counts.sum(axis=0))
    if logs.ndim == 1:
        return logs
    logs[0, 1:] += logs[1, :-1].cumsum()
    return logs[0]


@dataclasses.dataclass(frozen=True)
class Posterior:
    mixture: Mixture  # expected weights and means, and the inverses of the expected precisions
    concentration: Any  # (K,), or a pair of those for a Dirichlet process
    mean_precision: Array  # (K,)
    degrees_of_freedom: Any  # (K,), or one number if tied
    shares: Array | None = None  # (K,), N_k / n

    @property
    def blocks(self) -> Covariances:
        return self.mixture.blocks

    @property
    def empty(self) -> Array:
        return self.mixture.empty

    @functools.cached_property
    def wishart_terms(self) -> tuple[Array, Array]:
        """(nu - j) / 2 for j below d, and half the log determinant of twice the scale matrix."""
        d, half = self.mixture.means.shape[1], np.asarray(self.degrees_of_freedom / 2).reshape(-1)
        log_dets = self.mixture.blocks.log_dets - d / 2 * np.log(half)
        return half[:, None] - np.arange(0, d / 2, 0.5), log_dets

    @property
    def gaussians(self) -> Gaussians:
        """Expected log joint densities: those of the mixture, less each component's uncertainty."""
        mixture, d = self.mixture, self.mixture.means.shape[1]
        half_freedoms, log_dets = self.wishart_terms
        constants = _expected_log_weights(self.concentration) + log_dets
        constants += (
            digamma(half_freedoms).sum(axis=1) - d / self.mean_precision - d * LOG_2PI
        ) / 2
        return Gaussians(
            mixture.family.form, constants, mixture.means, mixture.blocks.factors, self.shares
        )


@dataclasses.dataclass(frozen=True)
class Variational:
    """Coordinate ascent on the evidence lower bound."""

    family: Family
    prior: Prior
    ridge: Array  # (d,)
    is_rough: bool = False

    def step(self, source: Source, model: Posterior) -> Step[Posterior]:
        request = Request(assignment="entropy", n_jobs=source.n_jobs, is_rough=self.is_rough)
        statistics = expect(source.reduce, model.gaussians, request, self.ridge)
        posterior = self.maximize(statistics, model)
        return Step(statistics, self._bound(statistics, posterior), posterior)

    def per_row(self, step: Step[Posterior]) -> float:
        return step.objective / sum(step.statistics.counts.tolist())

    def without_reseeding(self) -> "Variational":
        return self

    def roughly(self) -> "Variational":
        return dataclasses.replace(self, is_rough=True)

    def _concentration(self, counts: Array) -> Any:
        if not self.prior.is_process:
            return self.prior.concentration + counts
        later = np.zeros(len(counts))
        later[:-1] = counts[:0:-1].cumsum()[::-1]
        return 1 + counts, self.prior.concentration + later

    @functools.cached_property
    def _safeguards(self) -> Safeguards:
        # A trace of the ridge keeps even an empty component definite under a singular prior.
        return Safeguards.none(len(self.ridge))._replace(penalty=2e-15 * self.ridge)

    @functools.cached_property
    def _ridge_block(self) -> Array:
        return self.ridge if self.family.is_diagonal else np.diag(self.ridge)

    def maximize(self, statistics: Statistics, previous: Posterior | None) -> Posterior:
        prior, kind = self.prior, KINDS[self.family.form]
        statistics = statistics.as_kind(kind)
        counts, total = statistics.counts, sum(statistics.counts.tolist())
        mean_precision = prior.mean_precision + counts
        pull, offsets = prior.mean_precision / mean_precision, statistics.means - prior.mean
        means = np.where(
            counts[:, None] > 0, statistics.means - pull[:, None] * offsets, prior.mean
        )
        scatter, sizes = statistics.blocks + outer_sums(kind, counts * pull, offsets), counts
        if kind == "pooled":  # as in scikit-learn, a tied covariance sees the average component
            scatter, sizes = scatter / len(counts), counts.mean(keepdims=True)
        scatter = prior.covariance + scatter + sizes[:, None, None] * self._ridge_block
        freedom = prior.degrees_of_freedom + sizes
        blocks = check_definite(self.family.estimate(Problem(freedom, scatter, self._safeguards)))
        concentration = self._concentration(counts)
        weights = expected_weights(concentration)
        mixture = Mixture.of(self.family, weights, means, blocks, empty=find_empty(counts))
        degrees = float(freedom[0]) if kind == "pooled" else freedom
        return Posterior(mixture, concentration, mean_precision, degrees, counts / total)

    def _bound(self, statistics: Statistics, posterior: Posterior) -> float:
        """The lower bound just after an update, without its constant: entropy plus normalisers."""
        assert statistics.r_log_r is not None
        d, (half_freedoms, log_dets) = len(self.ridge), posterior.wishart_terms
        wishart = posterior.degrees_of_freedom * log_dets + gammaln(half_freedoms).sum(axis=1)
        per_component = wishart - d / 2 * np.log(posterior.mean_precision)
        concentration = posterior.concentration
        if self.prior.is_process:
            of_weights = betaln(*concentration)
        else:
            of_weights = gammaln(concentration) - math.lgamma(concentration.sum()) / len(
                concentration
            )
        return sum((per_component + of_weights).tolist()) - statistics.r_log_r
