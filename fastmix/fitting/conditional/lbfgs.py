"""The default step for the gates: a few L-BFGS steps on R = sum h log p, less their penalty."""

import contextlib
import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from ...kernels import FULL, Array, Gaussians, transposed
from ...model import Statistics
from ...model.conditional import roots_of, times
from ...model.errors import SingularCovarianceError
from .bounds import bound_gates
from .problem import Problem, State, Sums, total_log_likelihood

_MOST_STEPS = 10
# No unknown goes further than this in one gate step, so a trial cannot overflow.
_REACH = 10.0


class Trial(NamedTuple):
    gates: Gaussians
    gated: Statistics
    value: float  # R


class GateSearch:
    """R as a function of each gate's unknowns, which are all 0 at the gates of ``state``.

    A row of unknowns holds b, added to the log amplitude; u, the whitened shift of the mean; and
    the lower triangle of T, with its diagonal as logs, which multiplies the whitening factor.
    """

    def __init__(self, problem: Problem, state: State) -> None:
        self._problem, self._posterior, self._gates = problem, state.posterior, state.model.gates
        n_components, d = self._gates.means.shape
        self._roots, self._is_lower = roots_of(self._gates.factors), np.tri(d, dtype=bool)
        self.shape = n_components, 1 + d + d * (d + 1) // 2
        self.origin = self.best = self.trial(self._gates, state.gated)

    def trial(self, gates: Gaussians, gated: Statistics | None = None) -> Trial:
        problem, posterior = self._problem, self._posterior
        gated = gated or problem.passes.of_gates(gates, posterior.counts)
        distances = Sums.about(gates.means, posterior).squared_distances(gates.factors)
        log_gates = posterior.counts @ gates.constants - distances / 2
        value = log_gates - total_log_likelihood(gated) - problem.gate_penalty(gates)
        return Trial(gates, gated, value)

    def _moved(self, unknowns: Array) -> tuple[Gaussians, Array]:
        """The gates at these unknowns, and T."""
        old, d = self._gates, len(self._is_lower)
        T = np.zeros_like(self._roots)
        T[:, self._is_lower] = unknowns[:, 1 + d :]
        diagonals = np.einsum("kii->ki", T)
        np.exp(diagonals, out=diagonals)
        means = old.means + times(self._roots, unknowns[:, 1 : 1 + d])
        return Gaussians(FULL, old.constants + unknowns[:, 0], means, T @ old.factors), T

    def value_and_gradient(self, unknowns: Array) -> tuple[float, Array]:
        """One pass over x, or none at the origin. The best trial is kept."""
        gates, T = self._moved(unknowns)
        trial = self.trial(gates) if unknowns.any() else self.origin
        if trial.value > self.best.value:
            self.best = trial
        pull = self._problem.pull(gates, self._posterior, trial.gated)
        by_shift = times(transposed(T), times(gates.factors, pull.first))
        by_T = -gates.factors @ pull.second @ transposed(self._gates.factors)
        diagonals = np.einsum("kii->ki", by_T)
        diagonals[:] = diagonals * T.diagonal(0, 1, 2) + self._problem.penalties.gates
        return trial.value, np.hstack([pull.counts[:, None], by_shift, by_T[:, self._is_lower]])


def _climb(search: GateSearch, curvatures: Array, least_gain: float) -> bool:
    """Run SciPy's L-BFGS, unless the gradient promises no gain. Returns whether it ran.

    The variables are scaled so that its first step, which has length 1, is about Newton's.
    """
    value, gradient = search.value_and_gradient(np.zeros(search.shape))
    gain = float((gradient**2 / curvatures[:, None]).sum())
    if gain <= least_gain:
        return False
    scales = np.sqrt(gain / curvatures)[:, None]

    def loss(variables: Array) -> tuple[float, Array]:
        unknowns = variables.reshape(search.shape) * scales
        within = np.clip(unknowns, -_REACH, _REACH)
        reached, slope = search.value_and_gradient(within)
        return (value - reached) / gain, (slope * (within == unknowns) * scales).ravel() / -gain

    options = {"maxiter": _MOST_STEPS, "maxfun": 3 * _MOST_STEPS, "ftol": 0.0}
    options["gtol"] = math.sqrt(least_gain / gain)
    minimize(loss, np.zeros(gradient.size), method="L-BFGS-B", jac=True, options=options)
    return True


def lbfgs_gates(problem: Problem, state: State) -> tuple[Gaussians, Statistics]:
    """Better gates for the state's h, and the moments of x under them; else the bounds' gates."""
    search, weight = GateSearch(problem, state), problem.total_weight
    curvatures = state.posterior.counts + problem.penalties.gates + problem.passes.pairs.one_row
    if not _climb(search, curvatures, 1e-12 * weight):
        return state.model.gates, state.gated
    best = search.best
    with contextlib.suppress(SingularCovarianceError, np.linalg.LinAlgError):
        factors = problem.within_floor(best.gates.factors)
        if factors is not best.gates.factors:
            best = search.trial(best.gates.replace(factors=factors))
        if best.value > search.origin.value:
            return best.gates, best.gated
    return bound_gates(problem, state)
