"""An iteration of CEM, with over-relaxation."""

import dataclasses
from typing import Literal, NamedTuple

import numpy as np

from ...kernels import FULL, Array, Gaussians
from ...model.conditional import Conditional, Experts
from ..loop import Expectation, Fit, LastChange, Learner, Trace, run
from .bounds import bound_gates
from .experts import update_experts
from .lbfgs import lbfgs_gates
from .problem import Problem, State

Solver = Literal["lbfgs", "bound"]
_GATE_STEPS = {"bound": bound_gates, "lbfgs": lbfgs_gates}


class Iterate(NamedTuple):
    """What CEM carries from one iteration to the next."""

    state: State
    stretch: float = 1.0  # the over-relaxation factor for the next step

    @property
    def empty(self) -> Array:
        return np.zeros(len(self.state.gated.counts), bool)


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
                FULL,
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
    problem: Problem, state: State, solver: Solver, stretch: float = 1.0, tol: float = 0.0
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


@dataclasses.dataclass(frozen=True)
class ConditionalEM(Learner[Iterate]):
    """CEM as a learner for the EM loop. Its objective is J after each iteration."""

    problem: Problem
    solver: Solver
    tol: float

    def expect(self, model: Iterate) -> Expectation[Iterate]:
        fresh = Iterate(*iterate(self.problem, model.state, self.solver, model.stretch, self.tol))
        return Expectation(np.float64(fresh.state.objective), None, fresh)  # type: ignore[arg-type]


def converge(
    problem: Problem, state: State, solver: Solver, tol: float, trace: Trace
) -> Fit[Iterate]:
    """Go on from ``state`` until a plain iteration gains less than ``tol``."""
    learner = ConditionalEM(problem.passes.pairs, problem, solver, tol)
    return run(learner, Iterate(state), LastChange(tol, state.objective), trace)
