"""The penalised objective J, and what the steps that raise it have in common."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from ...kernels import FULL, SINGULAR, Array, Gaussians, transposed
from ...model import Statistics
from ...model.conditional import Conditional, Experts, covariances_of, log_diagonals
from ...model.errors import SingularCovarianceError
from ...model.maximization import as_safeguards
from .passes import Passes


class Penalties(NamedTuple):
    gates: float = 0.0  # tau, on the divergence of each gate from its start
    slopes: float = 0.0  # eta
    noise: float = 0.0  # kappa


class State(NamedTuple):
    """A model, and what the CE step finds under it."""

    model: Conditional
    posterior: Statistics  # of (x, y) under h
    gated: Statistics  # of x under p
    log_likelihood: float  # conditional, per row
    objective: float  # J


class Sums(NamedTuple):
    """Sums of weights, of x - mean and of its outer square, about each gate's own mean."""

    counts: Array  # (K,)
    first: Array  # (K, d)
    second: Array  # (K, d, d)

    @classmethod
    def about(cls, means: Array, statistics: Statistics) -> "Sums":
        """From the first d columns of the statistics."""
        counts, d = statistics.counts, means.shape[1]
        gaps = statistics.means[:, :d] - means
        second = statistics.matrices[:, :d, :d] + FULL.outer(counts, gaps)
        return cls(counts, counts[:, None] * gaps, second)

    def squared_distances(self, factors: Array) -> float:
        """The weighted sum of rho over rows and gates."""
        return float(np.vdot(factors @ self.second, factors))


def total_log_likelihood(statistics: Statistics) -> float:
    assert statistics.log_likelihood is not None
    return statistics.log_likelihood


@dataclasses.dataclass(frozen=True)
class Problem:
    """All that stays fixed during a run from one start."""

    passes: Passes
    start: Gaussians  # the gates towards which the penalty draws
    penalties: Penalties
    floor: Array | float  # in standard units: one, or one for each column of (x, y)

    @property
    def total_weight(self) -> float:
        return self.passes.pairs.inputs.total_weight

    @functools.cached_property
    def _prior(self) -> Statistics:
        """The penalty on the gates is tau pseudo-rows with the moments of each starting gate."""
        tau, start = self.penalties.gates, self.start
        counts, scatter = np.full(len(start.means), tau), tau * covariances_of(start.factors)
        return Statistics.of(FULL, counts, start.means.copy(), scatter)

    def gate_penalty(self, gates: Gaussians) -> float:
        """tau times the sum of the gates' divergences."""
        distances = Sums.about(gates.means, self._prior).squared_distances(gates.factors)
        logs = log_diagonals(self.start.factors) - log_diagonals(gates.factors)
        return distances / 2 + self.penalties.gates * float((logs - 0.5).sum())

    def expert_penalty(self, experts: Experts) -> float:
        _, eta, kappa = self.penalties
        slopes = np.square(experts.factors @ experts.slopes).sum()
        return float(eta * slopes + kappa * np.square(experts.factors).sum()) / 2

    def evaluate(
        self, model: Conditional, counts: Array | None = None, gated: Statistics | None = None
    ) -> State:
        """The CE step. ``gated`` spares the pass over x, if it is already known."""
        gated = gated or self.passes.of_gates(model.gates, counts)
        posterior = self.passes.of_joint(model, gated.counts)
        total = total_log_likelihood(posterior) - total_log_likelihood(gated)
        penalty = self.gate_penalty(model.gates) + self.expert_penalty(model.experts)
        weight = self.total_weight
        return State(model, posterior, gated, total / weight, (total - penalty) / weight)

    def pull(self, gates: Gaussians, posterior: Statistics, gated: Statistics) -> Sums:
        """The sums under h - p, with the prior's moments: every gradient is made of these."""
        h, p, prior = (Sums.about(gates.means, part) for part in (posterior, gated, self._prior))
        first, second = h.first - p.first + prior.first, h.second - p.second + prior.second
        return Sums(h.counts - p.counts, first, second)

    def _floor(self, width: int, of_experts: bool = False) -> Array:
        floor = np.broadcast_to(self.floor, self.passes.pairs.n_features)
        return floor[-width:] if of_experts else floor[:width]

    def floored_factors(self, covariances: Array, of_experts: bool = False) -> Array:
        """Whitening factors, once every eigenvalue below the floor has been raised to it."""
        width = covariances.shape[1]
        safeguards = as_safeguards(width, self._floor(width, of_experts))
        symmetric = (covariances + transposed(covariances)) / 2
        result = self.passes.pairs.engine.update(np.ones(len(covariances)), symmetric, safeguards)
        if (result.status == SINGULAR).any():
            raise SingularCovarianceError("A covariance is singular. Raise eigenvalue_floor.")
        return result.factors

    def within_floor(self, factors: Array) -> Array:
        """`floored_factors` for the gates' factors; the same array if the floor does not bind."""
        relative, limit = factors * np.sqrt(self._floor(factors.shape[1])), 1 + 1e-9
        is_clear = np.square(relative).sum(axis=(1, 2)).max() <= limit  # which bounds the next
        if is_clear or np.linalg.svd(relative, compute_uv=False).max() ** 2 <= limit:
            return factors
        return self.floored_factors(covariances_of(factors))
