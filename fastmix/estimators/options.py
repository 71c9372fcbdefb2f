"""From the parameters that several estimators share to the values that `fitting` takes."""

from collections.abc import Callable

from sklearn.base import BaseEstimator

from ..fitting.loop import restarts
from ..kernels import Array, Safeguards
from ..model.maximization import as_safeguards
from .validation import is_auto

#: Gives the default floor. It costs a look at the rows, so it is called only when needed.
DefaultFloor = Callable[[], Array]


def safeguards(estimator: BaseEstimator, d: int, default_floor: DefaultFloor) -> Safeguards:
    """The floor and the ridge. The floor's "auto" gives way to any other safeguard."""
    floor, ridge = estimator.eigenvalue_floor, estimator.reg_covar
    if is_auto(floor):
        has_other = any(getattr(estimator, name, None) for name in ("penalty", "min_scale"))
        floor = 0.0 if ridge is not None or has_other else default_floor()
    return as_safeguards(d, floor, ridge or 0.0)


def loop_options(estimator: BaseEstimator, has_default_start: bool = True) -> restarts.Options:
    tol = None if is_auto(estimator.tol) else estimator.tol
    accelerate = tol is None if is_auto(estimator.accelerate) else bool(estimator.accelerate)
    options = restarts.Options(tol, estimator.max_iter, accelerate, estimator.n_init)
    return options._replace(has_default_start=has_default_start and accelerate)
