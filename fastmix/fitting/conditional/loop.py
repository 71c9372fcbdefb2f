"""The CEM loop, with over-relaxation."""

from typing import NamedTuple

import numpy as np

from ...kernels import Array, Gaussians
from ...model.conditional import Conditional, Experts
from .bounds import bound_gates
from .experts import update_experts
from .lbfgs import lbfgs_gates
from .problem import Problem, State

_GATE_STEPS = {"bound": bound_gates, "lbfgs": lbfgs_gates}


class Run(NamedTuple):
    problem: Problem
    state: State
    objectives: list[float]  # J after each iteration
    converged: bool = False


def _beyond(old: Array, new: Array, stretch: float) -> Array:
    return old + stretch * (new - old)


def _factors_beyond(problem: Problem, old: Array, new: Array, stretch: float) -> Array:
    """Diagonals move as logs, and so stay positive."""
    factors, before = _beyond(old, new, stretch), old.diagonal(0, 1, 2)
    np.einsum("kii->ki", factors)[:] = before * (new.diagonal(0, 1, 2) / before) ** stretch
    return problem.within_floor(factors)


def _over_relaxed(problem: Problem, state: State, new: Conditional, stretch: float) -> State | None:
    """The state ``stretch`` times as far as the plain step goes, if it can be evaluated."""
    (gates, experts), (new_gates, new_experts) = state.model, new
    try:
        with np.errstate(over="raise", divide="raise", invalid="raise"):
            gates = Gaussians(
                "full",
                _beyond(gates.constants, new_gates.constants, stretch),
                _beyond(gates.means, new_gates.means, stretch),
                _factors_beyond(problem, gates.factors, new_gates.factors, stretch),
            )
            experts = Experts(
                _beyond(experts.intercepts, new_experts.intercepts, stretch),
                _beyond(experts.slopes, new_experts.slopes, stretch),
                _factors_beyond(problem, experts.factors, new_experts.factors, stretch),
            )
            return problem.evaluate(Conditional(gates, experts), state.posterior.counts)
    except (ValueError, FloatingPointError):  # it went so far as to be singular, or to overflow
        return None


def iterate(
    problem: Problem, state: State, solver: str, stretch: float = 1.0, tol: float = 0.0
) -> tuple[State, float]:
    """One iteration, and the stretch to try in the next."""
    experts = update_experts(problem, state.posterior, state.model.experts)
    gates, gated = _GATE_STEPS[solver](problem, state)
    model = Conditional(gates, experts)
    if stretch > 1:
        far = _over_relaxed(problem, state, model, stretch)
        if far is not None and far.objective > state.objective + tol:
            return far, 2 * stretch
    may_stretch = solver == "lbfgs" and stretch == 1
    return problem.evaluate(model, gated=gated), 2.0 if may_stretch else 1.0


def begin(problem: Problem, model: Conditional) -> Run:
    return Run(problem, problem.evaluate(model), [])


def resume(run: Run, solver: str, tol: float, max_iter: int) -> Run:
    """Go on until a plain iteration gains less than ``tol``, or there are ``max_iter`` in all."""
    problem, state, objectives, stretch = run.problem, run.state, list(run.objectives), 1.0
    while len(objectives) < max_iter:
        fresh, stretch = iterate(problem, state, solver, stretch, tol)
        gain = fresh.objective - state.objective
        if gain > 0:  # at the top, rounding may make it fall
            state = fresh
        objectives.append(state.objective)
        if gain < tol:
            return Run(problem, state, objectives, True)
    return Run(problem, state, objectives)
