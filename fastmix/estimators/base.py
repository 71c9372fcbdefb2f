"""The course of a fit, which the maximum-likelihood and Bayesian estimators share."""

import abc
import contextlib
import copy
import functools
import math
import warnings
from collections.abc import Callable, Iterator
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import _fit_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture._base import BaseMixture
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval, StrOptions

from ..data import Source
from ..fitting.classic_starts import CLASSIC_STARTS
from ..fitting.floor import auto_floor
from ..fitting.loop import restarts
from ..fitting.loop.em import Fit
from ..kernels import (
    Array,
    Rows,
    goals,
)
from ..model.families import family_named
from ..model.validation import check_model_size
from .attributes import read_mixture, write_mixture
from .fallback import (
    STOCK_FAMILIES,
    is_auto,
    needs_stock_loop,
    stock_class,
    stock_parameters,
    stock_settings,
)
from .progress import Bar
from .scoring import Scoring

AUTO = StrOptions({"auto"})
NOT_NEGATIVE = Interval(Real, 0, None, closed="left")
SHARED_CONSTRAINTS = {
    "eigenvalue_floor": [AUTO, NOT_NEGATIVE, "array-like"],
    "reg_covar": [NOT_NEGATIVE, None],
    "init_params": [StrOptions({"auto", *CLASSIC_STARTS}), "array-like"],
    "tol": [AUTO, NOT_NEGATIVE],
    "accelerate": [AUTO, "boolean"],
    "n_jobs": [
        Interval(Integral, 1, None, closed="left"),
        Interval(Integral, None, -1, closed="right"),
        None,
    ],
}


@contextlib.contextmanager
def all_or_nothing(estimator: Any) -> Iterator[None]:
    """Leave the estimator as it was if the block fails or is interrupted."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        estimator.__dict__ = before
        raise


def warn_of_fall(stacklevel: int) -> None:
    warnings.warn(
        "The objective fell by more than rounding, so the fit stopped and kept its best model. A "
        "covariance is probably too ill-conditioned. Raise eigenvalue_floor, or use fewer "
        "components.",
        ConvergenceWarning,
        stacklevel=stacklevel,
    )


def _keeping_known_labels(predict: Callable[[Rows], Array], rows: Rows) -> Array:
    found = predict(rows)
    return found if rows.labels is None else np.where(rows.labels < 0, found, rows.labels)


class FastMixture(Scoring):
    """Fitting and scoring on the fused pass. It comes before scikit-learn's class in the bases."""

    _progress: ClassVar[Any] = Bar

    @abc.abstractmethod
    def _learn(self, source: Source, rng: np.random.RandomState) -> Fit:
        """Fit, and set the attributes that hold the model."""

    @property
    def _resumes(self) -> bool:
        return bool(self.warm_start) and hasattr(self, "converged_")

    def _check_size(self, source: Source) -> None:
        n_components, d = int(self.n_components), source.n_features
        n_values = math.prod(family_named(self.covariance_type).layout.shape(n_components, d))
        check_model_size(n_components, d, max(n_values, n_components * d))
        if source.summary.n_rows < max(n_components, 2):
            raise ValueError(
                f"Expected n_samples >= n_components but got n_components = {n_components}, "
                f"n_samples = {source.summary.n_rows}. Rows of weight 0 do not count, and a "
                "minimum of 2 is required."
            )
        if self._resumes and np.shape(self.means_)[1] != d:
            raise ValueError(
                f"X has {d} features, but warm_start resumes a model of {np.shape(self.means_)[1]}."
            )

    def _check_resumable(self) -> None:
        """A warm start keeps its components, so it cannot honour another number of them."""
        surplus = len(self.weights_) - self.n_components
        if surplus > 0 or (surplus < 0 and getattr(self, "on_empty", None) != "drop"):
            raise ValueError(
                f"n_components is {self.n_components}, but warm_start resumes a model of "
                f"{len(self.weights_)}. Set warm_start=False to start afresh."
            )

    def _default_floor(self, source: Source) -> Array:
        is_scale_free = family_named(self.covariance_type).is_scale_free
        return auto_floor(source, int(self.n_components), is_scale_free)

    def _options(self) -> restarts.Options:
        tol = None if is_auto(self.tol) else self.tol
        accelerate = tol is None if is_auto(self.accelerate) else bool(self.accelerate)
        options = restarts.Options(tol, self.max_iter, accelerate, self.n_init)
        if self._resumes:
            return options._replace(n_init=1, before=self.lower_bound_)
        is_searched = is_auto(self.init_params) and getattr(self, "means_init", None) is None
        return options._replace(has_default_start=is_searched and accelerate)

    def _reporter(self) -> restarts.Progress | None:
        return self._progress(self) if self.verbose else None

    def _record(self, fit: Fit) -> None:
        self.converged_, self.n_iter_ = bool(fit.converged), len(fit.objectives)
        self.lower_bound_, self.lower_bounds_ = float(fit.objective), fit.objectives.tolist()
        self.empty_ = np.array(fit.empty)

    def _fit(self, X: Any, sample_weight: Any, labels: Any = None) -> Source:
        with all_or_nothing(self):
            source = self._open(X, True, sample_weight, labels)
            self._check_size(source)
            if self._resumes:
                self._check_resumable()
            fit = self._learn(source, check_random_state(self.random_state))
            self._record(fit)
        if fit.fell:
            warn_of_fall(stacklevel=5)
        elif not fit.converged and self.max_iter > 0:
            warnings.warn(
                # Callers of scikit-learn filter on this text.
                "Best performing initialization did not converge. Try different init parameters, "
                "or increase max_iter, tol, or check for degenerate data.",
                ConvergenceWarning,
                stacklevel=4,
            )
        return source

    def _fit_by_stock_loop(self, X: Any, y: Any, **arguments: Any) -> Array:
        with all_or_nothing(self), stock_settings(self, **arguments):
            return BaseMixture.fit_predict(self, X, y)

    def _fit_any(self, X: Any, y: Any, want_labels: bool, **arguments: Any) -> Any:
        """`fit` and `fit_predict`, for whichever keyword arguments the estimator takes."""
        if needs_stock_loop(self, X):
            return self._fit_by_stock_loop(X, y, **arguments)
        source = self._checked_fit(X, **arguments)
        if not want_labels:
            return None
        predict = self._per_row(source, goals.Labels(), self._gaussians())
        return source.map(functools.partial(_keeping_known_labels, predict))

    @_fit_context(prefer_skip_nested_validation=True)
    def _checked_fit(self, X: Any, **arguments: Any) -> Source:
        return self._fit(X, **arguments)

    def _fit_only(self, X: Any, y: Any, **arguments: Any) -> Self:
        if type(self).fit_predict.__module__.partition(".")[0] == "fastmix":
            self._fit_any(X, y, False, **arguments)
        else:  # scikit-learn's fit goes through fit_predict, and a subclass may rely on that
            self.fit_predict(X, y, **{name: v for name, v in arguments.items() if v is not None})
        return self

    def to_sklearn(self) -> Any:
        """A copy of this fitted model as scikit-learn's own class.

        Returns
        -------
        sklearn.mixture.GaussianMixture or sklearn.mixture.BayesianGaussianMixture

        Raises
        ------
        ValueError
            If scikit-learn cannot express the model.
        """
        mixture = read_mixture(self, need_covariances=True)
        if self.covariance_type not in STOCK_FAMILIES:
            raise ValueError(f"scikit-learn has no covariance_type={self.covariance_type!r}.")
        if getattr(self, "allow_missing", False):
            raise ValueError(
                "scikit-learn cannot score missing values. Set allow_missing=False first."
            )
        parameters = stock_parameters(self) | {"n_components": len(self.weights_)}
        if not isinstance(self.init_params, str):
            del parameters["init_params"]
        if parameters["n_components"] != self.n_components:  # the start was for another number
            for name in "weights_init", "means_init", "precisions_init":
                parameters.pop(name, None)
        stock = stock_class(type(self))(**parameters)
        write_mixture(stock, mixture, self._dtype)  # a model put together by hand may lack some
        arrays = vars(stock).copy()
        for name, value in vars(self).items():
            if name.endswith("_") and name not in ("eigenvalue_floor_", "floored_", "empty_"):
                setattr(stock, name, np.array(value, order="C") if name in arrays else value)
        return copy.deepcopy(stock)
