"""A mixture of linear experts under Gaussian gates: the model of p(y | x)."""

import math
from typing import NamedTuple

import numpy as np

from ..kernels import FULL, Array, Gaussians, transposed

_HALF_LOG_2PI = math.log(2 * math.pi) / 2


#: Each of K matrices times its own vector.
times = FULL.whiten


def log_diagonals(factors: Array) -> Array:
    return np.log(factors.diagonal(0, 1, 2))


def roots_of(factors: Array) -> Array:
    """The lower Cholesky factors of the covariances that these factors whiten."""
    # Elimination does not pivot on an upper triangle, so columns in any units keep their digits.
    return transposed(np.linalg.inv(transposed(factors)))


def covariances_of(factors: Array) -> Array:
    roots = roots_of(factors)
    return roots @ transposed(roots)


class Experts(NamedTuple):
    """K linear regressions of k outputs on d inputs, each with Gaussian noise."""

    intercepts: Array  # (K, k)
    slopes: Array  # (K, k, d)
    factors: Array  # (K, k, k), the lower triangles that whiten the noise

    @property
    def constants(self) -> Array:
        """Each expert's log density at its own prediction."""
        return (log_diagonals(self.factors) - _HALF_LOG_2PI).sum(axis=1)

    def means(self, X: Array) -> Array:
        """Each expert's prediction for each row, (K, k, n)."""
        n_components, k, d = self.slopes.shape
        means = (self.slopes.reshape(-1, d) @ X.T).reshape(n_components, k, -1)
        means += self.intercepts[:, :, None]
        return means


class Conditional(NamedTuple):
    """p(y | x) = sum_m gate_m(x) expert_m(y | x) / sum_m gate_m(x).

    The gates' constants are their log amplitudes. They have no determinant, and are no density.
    """

    gates: Gaussians
    experts: Experts

    @classmethod
    def of_joint(cls, joint: Gaussians, d: int) -> "Conditional":
        """Full Gaussians over (x, y), conditioned on their first ``d`` columns."""
        means, factors = joint.means, joint.factors
        slopes = -roots_of(factors[:, d:, d:]) @ factors[:, d:, :d]
        intercepts = means[:, d:] - times(slopes, means[:, :d])
        experts = Experts(intercepts, slopes, factors[:, d:, d:])
        amplitudes = joint.constants - experts.constants
        return cls(Gaussians(FULL, amplitudes, means[:, :d], factors[:, :d, :d]), experts)

    @property
    def joint(self) -> Gaussians:
        """Each gate times its expert, which is an unnormalised Gaussian over (x, y)."""
        gates, (intercepts, slopes, noise) = self
        n_components, k, d = slopes.shape
        factors = np.zeros((n_components, d + k, d + k))
        factors[:, :d, :d], factors[:, d:, d:] = gates.factors, noise
        factors[:, d:, :d] = -noise @ slopes
        means = np.hstack([gates.means, intercepts + times(slopes, gates.means)])
        return Gaussians(FULL, gates.constants + self.experts.constants, means, factors)


def normalized(gates: Gaussians) -> Gaussians:
    """The same gates, with amplitudes that sum to 1."""
    return gates.replace(constants=gates.constants - np.logaddexp.reduce(gates.constants))
