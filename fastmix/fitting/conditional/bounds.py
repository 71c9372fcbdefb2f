"""The published step for the gates: three lower bounds, each maximised in closed form."""

import math

import numpy as np

from ...kernels import Gaussians
from ...model import Statistics
from ...model.conditional import covariances_of, normalized
from .problem import Problem, State
from .tables import covariance_table, mean_table

# Sums that are a smaller share of the weight than this may have lost terms to underflow.
_LEAST_SHARE = math.exp(-250)


def step_amplitudes(problem: Problem, state: State) -> tuple[Gaussians, Statistics]:
    """Raising both sums to a least value only shortens the step, which is safe."""
    gates, least = state.model.gates, _LEAST_SHARE * problem.total_weight
    wanted, held = (np.maximum(part.counts, least) for part in (state.posterior, state.gated))
    gates = normalized(gates.replace(constants=gates.constants + np.log(wanted / held)))
    return gates, problem.passes.of_gates(gates, state.posterior.counts)


def step_means(
    problem: Problem, gates: Gaussians, posterior: Statistics, gated: Statistics
) -> tuple[Gaussians, Statistics]:
    """The maximum of the parabolic bound.

    The bound is isotropic in whitened coordinates, so whitening and un-whitening cancel.
    """
    curvatures = problem.passes.curvatures(gates, mean_table())
    least = _LEAST_SHARE * problem.total_weight
    widths = np.maximum(posterior.counts + problem.penalties.gates + 2 * curvatures, least)
    shifts = problem.pull(gates, posterior, gated).first / widths[:, None]
    gates = gates.replace(means=gates.means + shifts)
    return gates, problem.passes.of_gates(gates, posterior.counts)


def step_covariances(
    problem: Problem, gates: Gaussians, posterior: Statistics, gated: Statistics
) -> tuple[Gaussians, Statistics]:
    """The log-Gaussian bound's maximum: I + A / D in whitened coordinates, then un-whitened.

    With L the gate's root, L I L' is its covariance and L A L' the pull less tau times that.
    """
    tau, covariances = problem.penalties.gates, covariances_of(gates.factors)
    curvatures = problem.passes.curvatures(gates, covariance_table())
    widths = np.maximum(tau + 2 * curvatures, _LEAST_SHARE * problem.total_weight)
    change = problem.pull(gates, posterior, gated).second - tau * covariances
    factors = problem.floored_factors(covariances + change / widths[:, None, None])
    gates = gates.replace(factors=factors)
    return gates, problem.passes.of_gates(gates, posterior.counts)


def bound_gates(problem: Problem, state: State) -> tuple[Gaussians, Statistics]:
    """Better gates for the state's h, and the moments of x under them."""
    gates, gated = step_amplitudes(problem, state)
    gates, gated = step_means(problem, gates, state.posterior, gated)
    return step_covariances(problem, gates, state.posterior, gated)
