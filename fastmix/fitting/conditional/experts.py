"""The experts' step: a weighted ridge regression for each."""

import numpy as np

from ...kernels import Array, transposed
from ...model import Statistics
from ...model.conditional import Experts, times
from .problem import Problem

# An expert with less of the weight than this has too few rows to learn from.
_IDLE_SHARE = 1e-10


def divided(cross: Array, scatter: Array, least: float = 0.0) -> Array:
    """``cross`` times the pseudo-inverse, which collinear inputs need when there is no ridge.

    The inverse is applied in factors, since forming it would lose the well-determined directions.
    """
    values, axes = np.linalg.eigh(scatter)
    values = np.where(values > 1e-14 * values[:, -1:] + least, values, np.inf)
    return cross @ axes / values[:, None] @ transposed(axes)


def update_experts(problem: Problem, posterior: Statistics, old: Experts) -> Experts:
    """The exact maximiser within the floor, from the moments of (x, y) under h."""
    _, eta, kappa = problem.penalties
    _, k, d = old.slopes.shape
    is_live = posterior.counts > _IDLE_SHARE * problem.total_weight
    live = posterior.select(is_live)
    scatter = live.matrices + np.diag([eta] * d + [kappa] * k)
    slopes = divided(scatter[:, d:, :d], scatter[:, :d, :d])
    residual = np.concatenate([-slopes, np.broadcast_to(np.eye(k), (len(slopes), k, k))], axis=2)
    noise = residual @ scatter @ transposed(residual) / live.counts[:, None, None]
    fresh = times(residual, live.means), slopes, problem.floored_factors(noise, of_experts=True)
    experts = Experts._make(part.copy() for part in old)
    for part, values in zip(experts, fresh):
        part[is_live] = values
    return experts
