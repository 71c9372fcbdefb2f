"""Priors, as pseudo-statistics that add to the real ones before an M-step.

The inverse-trace penalty, shrinkage, adaptation, the Bayesian mixture's prior and the penalty on
conditional gates are all of this one form.
"""

from typing import NamedTuple

import numpy as np

from ..kernels import DIAGONAL, Array, Covariances, Layout
from ..kernels.densities.low_rank import LowRankLayout
from .batch import take_unless_shared
from .statistics import Statistics


class Augmented(NamedTuple):
    """Statistics with a prior added. Each parameter has a count of its own."""

    weight_counts: Array  # (K,)
    means: Array  # (K, d)
    mean_counts: Array  # (K,)
    scatter: Array  # about those means
    scatter_counts: Array  # (K,), by which the scatter is divided

    @classmethod
    def without_prior(cls, statistics: Statistics) -> "Augmented":
        counts = statistics.counts
        return cls(counts, statistics.means, counts, statistics.matrices, counts)


_ZERO = np.zeros(1)
# The dimensions of each field of `Prior`, for one problem.
_NDIMS = 3, 1, 1, 2, 1, 1


class Prior(NamedTuple):
    """The pseudo-statistics of each component. An axis of length 1 broadcasts over components.

    Any field may also have a leading axis of problems.
    """

    scatter: Array  # (K, h, d), diagonal or full
    scatter_counts: Array = _ZERO  # (K,)
    #: Added to the log density, so that its terms in each covariance are at most 0.
    constants: Array = _ZERO  # (K,)
    means: Array | None = None  # (K, d)
    mean_counts: Array = _ZERO  # (K,)
    weight_counts: Array = _ZERO  # (K,)

    @classmethod
    def penalty(cls, layout: Layout, weights: Array) -> "Prior":
        """The inverse-trace penalty, with a weight for each column, (d,)."""
        return cls(layout.from_diagonals(weights[..., None, :]))

    @classmethod
    def shrinkage(cls, strengths: Array, targets: Covariances) -> "Prior":
        """Each covariance becomes (C + m T) / (N + m), with m from ``strengths`` (K,).

        A tied covariance pools what its components gain, so m should then be a K-th of its own.
        """
        d = targets.matrices.shape[-1]
        scatter = strengths[..., None, None] * targets.matrices
        return cls(scatter, strengths, strengths * (d / 2 - targets.log_dets))

    def plus(self, other: "Prior | None") -> "Prior":
        """Both priors, of which at most one may have means."""
        if other is None:
            return self
        assert self.means is None or other.means is None
        pairs = zip(self, other)
        return Prior._make(b if a is None else a if b is None else a + b for a, b in pairs)

    def for_problems(self, problems: Array | int) -> "Prior":
        return Prior._make(take_unless_shared(*each, problems) for each in zip(self, _NDIMS))

    def select(self, components: Array) -> "Prior":
        """The prior of some components of one problem."""
        return Prior._make(a if a is None or len(a) == 1 else a[components] for a in self)

    def add_to(self, statistics: Statistics, is_active: Array | bool = True) -> Augmented:
        """The sums of real rows and pseudo-rows. Idle components add nothing to pooled scatter."""
        layout, counts, means = statistics.layout, statistics.counts, statistics.means
        scatter, mean_counts = self.scatter, counts + self.mean_counts
        if layout.is_pooled:
            shares = np.broadcast_to(is_active, counts.shape)[..., None, None]
            is_shared = scatter.shape[-3] == 1
            shares = shares.sum(axis=-3, keepdims=True) if is_shared else shares
            scatter = (scatter * shares).sum(axis=-3, keepdims=True)
        scatter = statistics.matrices + scatter
        if self.means is not None:
            pull, offsets = self.mean_counts / mean_counts, means - self.means
            means = np.where(counts[..., None] > 0, means - pull[..., None] * offsets, self.means)
            scatter = scatter + layout.outer(counts * pull, offsets)
        weight_counts, scatter_counts = counts + self.weight_counts, counts + self.scatter_counts
        return Augmented(weight_counts, means, mean_counts, scatter, scatter_counts)

    def component_log_densities(self, layout: Layout, means: Array, factored: Covariances) -> Array:
        """The terms of each component's mean and covariance in the objective, (K,)."""
        factors, log_dets = factored.factors, factored.log_dets
        if isinstance(layout, LowRankLayout):  # whose prior is on the noise alone
            layout, factors = DIAGONAL, factors[..., :1, :]
            log_dets = np.log(factors).sum(axis=(-2, -1))
        traces = (layout.precisions(factors) * self.scatter).sum(axis=(-2, -1))
        terms = self.constants + self.scatter_counts * log_dets - traces / 2
        if self.means is None:
            return terms
        distances = np.square(layout.whiten(factors, means - self.means)).sum(axis=-1)
        return terms - self.mean_counts * distances / 2

    def log_density(
        self, layout: Layout, weights: Array, means: Array, factored: Covariances
    ) -> Array:
        """What the prior adds to the total log-likelihood. Components of weight 0 add nothing."""
        is_active = weights > 0
        terms = self.component_log_densities(layout, means, factored)
        if self.weight_counts is not _ZERO:
            terms = terms + self.weight_counts * np.log(np.where(is_active, weights, 1.0))
        return (terms * is_active).sum(axis=-1)
