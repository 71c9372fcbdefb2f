"""The one EM loop."""

import math
from collections.abc import Callable
from typing import Generic, NamedTuple

import numpy as np

from ..data import Source
from ..kernels import Array
from ..model import Statistics
from .acceleration import Momentum
from .learner import Learner, M, Step
from .stopping import LastChange, Rule

# After this many reseeds, an empty component is kept at weight 0.
_MOST_RESEEDS = 10


class Fit(NamedTuple, Generic[M]):
    model: M
    objectives: list[float]
    converged: bool
    empty: Array  # (K,), the components that were found empty at any time
    statistics: Statistics | None = None  # from which `model` came

    @property
    def objective(self) -> float:
        return self.objectives[-1] if self.objectives else -math.inf


def _leap(learner: Learner[M], source: Source, last: Step[M], momentum: Momentum) -> Step[M] | None:
    """A step from an extrapolated model, if that model is no worse than the last."""
    guess = momentum.propose(last.statistics, last.model.blocks.factors)
    if guess is None:
        return None
    try:
        step = learner.step(source, learner.maximize(guess, last.model))
    except ValueError:  # the guess was singular, or left a component empty
        step = None
    if step is None or step.is_break or step.objective < last.objective:
        momentum.reject()
        return None
    return step


def run(
    learner: Learner[M],
    source: Source,
    model: M,
    rule: Rule,
    max_iter: int,
    accelerate: bool = False,
    on_step: Callable[[list[float]], None] | None = None,
) -> Fit[M]:
    """Iterate from ``model`` until ``rule`` is met. The objective falls only after a reseed."""
    objectives: list[float] = []
    per_row: list[float] = []
    step: Step[M] | None = None
    momentum, empty, n_reseeds, converged = Momentum(), model.empty, 0, False
    while len(objectives) < max_iter and not converged:
        leap = _leap(learner, source, step, momentum) if accelerate and step and per_row else None
        step = leap or learner.step(source, model)
        model = step.model
        empty = np.logical_or(empty, model.empty) if len(empty) == len(model.empty) else model.empty
        objectives.append(step.objective)
        per_row.append(learner.per_row(step))
        if on_step:
            on_step(objectives)
        if step.is_break:
            momentum, per_row, n_reseeds = Momentum(), [], n_reseeds + 1
            rule = LastChange(rule.tol) if isinstance(rule, LastChange) else rule
            if n_reseeds == _MOST_RESEEDS and model.empty.any():
                learner = learner.without_reseeding()
        else:
            converged = rule.is_met(objectives[-len(per_row) :], per_row)
    return Fit(model, objectives, converged, empty, step and step.statistics)
