"""From the parameters that several estimators share to the values that `fitting` takes."""

import functools
from collections.abc import Callable

import numpy as np
from sklearn.base import BaseEstimator

from ..data import Source
from ..fitting.floor import Columns, measure_columns
from ..fitting.loop import restarts
from ..kernels import Array, Safeguards
from ..model.families import family_named
from ..model.maximization import as_safeguards
from .validation import is_auto

#: Gives the default floor. It reads the rows, so it is called only when needed.
DefaultFloor = Callable[[], Array]


class ColumnMeasures:
    """What the defaults need to know of the columns, which is measured on first use."""

    def __init__(
        self, estimator: BaseEstimator, source: Source, steps: Array | None = None
    ) -> None:
        self._estimator, self._source, self._steps = estimator, source, steps

    @functools.cached_property
    def _columns(self) -> Columns:
        columns = measure_columns(self._source)
        return columns if self._steps is None else columns.on_grid(self._steps)

    def default_floor(self, covariance_type: str | None = None) -> Array:
        family = family_named(covariance_type or self._estimator.covariance_type)
        columns = self._columns
        if getattr(self._estimator, "_explains_outliers", False):
            columns = columns.for_outliers()
        return columns.floor_for(family.is_scale_free)

    def for_search(self, n_components: int | None = None) -> Columns:
        """With a wide floor that is at least what the user's own safeguards give."""
        estimator, d = self._estimator, self._source.n_features
        ridge, floor = safeguards(estimator, d, lambda: np.zeros(d))
        penalty = getattr(estimator, "penalty", None) or 0.0
        rows_each = self._source.summary.total_weight / (n_components or estimator.n_components)
        return self._columns.at_least(floor + ridge + penalty / np.asarray(rows_each)[..., None])


def has_safeguard(estimator: BaseEstimator) -> bool:
    """Whether the user chose a safeguard other than the floor."""
    has_other = any(getattr(estimator, name, None) for name in ("penalty", "min_scale"))
    return has_other or estimator.reg_covar is not None


def shrinkage_strength(estimator: BaseEstimator) -> float | None:
    """None leaves it to the data. "auto" gives way to any safeguard, and to plain EM steps."""
    strength = getattr(estimator, "shrinkage", "auto")
    if not is_auto(strength):
        return float(strength)
    is_guarded = has_safeguard(estimator) or not is_auto(estimator.eigenvalue_floor)
    has_own = any(
        getattr(estimator, name, None) is not None for name in ("covariance_shape", "prior")
    )
    return 0.0 if is_guarded or has_own or estimator.tol == 0 else None


def safeguards(estimator: BaseEstimator, d: int, default_floor: DefaultFloor) -> Safeguards:
    """The floor and the ridge. The floor's "auto" gives way to any other safeguard."""
    floor, ridge = estimator.eigenvalue_floor, estimator.reg_covar
    if is_auto(floor):
        if not has_safeguard(estimator):
            return Safeguards(np.zeros(d), default_floor())
        floor = 0.0
    return as_safeguards(d, floor, ridge or 0.0)


def loop_options(estimator: BaseEstimator, has_default_start: bool = True) -> restarts.Options:
    tol = None if is_auto(estimator.tol) else estimator.tol
    accelerate = tol is None if is_auto(estimator.accelerate) else bool(estimator.accelerate)
    options = restarts.Options(tol, estimator.max_iter, accelerate, estimator.n_init)
    return options._replace(has_default_start=has_default_start and accelerate)
