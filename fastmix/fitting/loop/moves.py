"""Trying split-and-merge moves, which leave a saddle point or a poor local optimum.

Each gives statistics from which to run again. That run is kept only if it ends higher.
"""

from collections.abc import Callable

from ...model.errors import DegenerateError
from .em import Fit
from .learner import Learner, M

# A run must end higher by this share for further moves to be tried.
_MARGIN = 1e-7


def improve_by_moves(
    learner: Learner[M], fit: Fit[M], run: Callable[..., Fit[M]], least_gain: float = 0.0
) -> Fit[M]:
    """Go on from the converged fit of one problem for as long as a move gains ``least_gain``."""
    if fit.empty.ndim > 1 or len(fit.empty) == 1 or not fit.converged:
        return fit
    assert fit.statistics is not None
    for statistics in learner.moves(fit.statistics, fit.model):
        try:
            trial = run(learner.maximize(statistics, fit.model), rival=fit.objective)
        except DegenerateError:
            continue
        if trial.objective > fit.objective + least_gain + _MARGIN * (abs(fit.objective) + 1):
            return improve_by_moves(learner, trial, run, least_gain)
        kept = trial if trial.objective > fit.objective else fit
        fit = kept._replace(objectives=trial.objectives, converged=trial.converged | trial.fell)
        if not fit.converged:  # the passes ran out before the move could be judged
            break
    return fit
