"""Checking an estimator's parameters, and opening and checking its rows."""

import contextlib
import functools
import inspect
import math
from collections.abc import Callable, Iterator
from numbers import Integral, Real
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from ..data import Source, open_source
from ..fitting.starts import CLASSIC_STARTS
from ..model.families import family_named
from ..model.names import check_names, names_of, names_of_row
from ..model.validation import check_model_size
from .sklearn_private import (
    Interval,
    StrOptions,
    has_own_validation,
    validate_parameter_constraints,
)

Method = TypeVar("Method", bound=Callable[..., object])
#: An array or frame in memory, on disk or in Dask; a list of chunks; or a function that gives them.
Data = Any
#: For each parameter, what scikit-learn's validation accepts.
Constraints = dict[str, list[object]]

AUTO = StrOptions({"auto"})
NOT_NEGATIVE = Interval(Real, 0, None, closed="left")
COUNT = Interval(Integral, 1, None, closed="left")
SHARED_CONSTRAINTS: Constraints = {
    "eigenvalue_floor": [AUTO, NOT_NEGATIVE, "array-like"],
    "reg_covar": [NOT_NEGATIVE, None],
    "init_params": [StrOptions({"auto", *CLASSIC_STARTS}), "array-like"],
    "tol": [AUTO, NOT_NEGATIVE],
    "accelerate": [AUTO, "boolean"],
    "n_jobs": [COUNT, Interval(Integral, None, -1, closed="right"), None],
}
# The parameters that have a value for each column, with how to find the names of those columns.
_BY_COLUMN = {
    **dict.fromkeys(["means_init", "precisions_init", "covariance_shape"], names_of),
    **dict.fromkeys(["eigenvalue_floor", "mean_prior", "covariance_prior"], names_of_row),
    "prior": lambda mixture: getattr(mixture, "names", None),
}
_SCALARS = int, float, str, type(None), np.integer, np.floating


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


@functools.lru_cache(maxsize=256)
def defaults(cls: type) -> dict[str, object]:
    """The parameters of a class, with their defaults."""
    return {name: each.default for name, each in inspect.signature(cls).parameters.items()}


def own_defaults(estimator: BaseEstimator) -> dict[str, object]:
    """The `defaults` of the class of fastmix from which an estimator derives."""
    classes = type(estimator).__mro__
    return defaults(next(cls for cls in classes if cls.__module__.startswith("fastmix.")))


@functools.lru_cache(maxsize=1024, typed=True)
def _check_scalar(cls: type[BaseEstimator], name: str, value: object) -> None:
    validate_parameter_constraints(cls._parameter_constraints, {name: value}, cls.__name__)


def check_parameters(estimator: BaseEstimator) -> None:
    """scikit-learn's check, which costs a tenth of a small fit, but once for each scalar value."""
    cls = estimator.__class__
    if has_own_validation(cls):
        estimator._validate_params()
        return
    for name in defaults(cls).keys() & cls._parameter_constraints.keys():
        value = getattr(estimator, name)
        check = _check_scalar if isinstance(value, _SCALARS) else _check_scalar.__wrapped__
        check(cls, name, value)


def validating(fit: Method) -> Method:
    """Check the estimator's parameters first, and not those of the estimators that it calls."""

    @functools.wraps(fit)
    def checked_fit(estimator: BaseEstimator, *args: object, **kwargs: object) -> object:
        if not get_config()["skip_parameter_validation"]:
            check_parameters(estimator)
        with config_context(skip_parameter_validation=True):
            return fit(estimator, *args, **kwargs)

    return cast(Method, checked_fit)


@contextlib.contextmanager
def all_or_nothing(estimator: BaseEstimator) -> Iterator[None]:
    """Leave the estimator as it was if the block fails or is interrupted."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        estimator.__dict__ = before
        raise


def check_names_in_parameters(estimator: BaseEstimator, template: object) -> None:
    names = names_of(template)
    for parameter, find_names in _BY_COLUMN.items():
        check_names(find_names(getattr(estimator, parameter, None)), names, parameter)
    if getattr(estimator, "warm_start", False):
        check_names(names, getattr(estimator, "feature_names_in_", None), "X")


def check_features(estimator: BaseEstimator, source: Source, reset: bool) -> None:
    """Record the number and the names of the columns, or compare them with the record."""
    # scikit-learn's check is slow beside a pass over a few rows, and needless without names.
    is_plain = type(source.template) is np.ndarray and not hasattr(estimator, "feature_names_in_")
    if is_plain and reset:
        estimator.n_features_in_ = source.n_features
    elif not is_plain or source.n_features != getattr(estimator, "n_features_in_", -1):
        if reset:
            check_names_in_parameters(estimator, source.template)
        validate_data(estimator, source.template, reset=reset, skip_check_array=True)


def open_rows(
    estimator: BaseEstimator, X: Data, allow_missing: bool = False, **per_row: ArrayLike | None
) -> Source:
    """``X`` and the values that go with its rows, under the estimator's options."""
    allow_missing = allow_missing or getattr(estimator, "allow_missing", False)
    source = open_source(X, allow_missing=allow_missing, n_jobs=estimator.n_jobs, **per_row)
    if per_row.get("labels") is not None and estimator.on_empty == "drop" and source.is_labelled:
        raise ValueError("labels does not combine with on_empty='drop', which renumbers.")
    return source


def check_size(
    source: Source, n_components: int, covariance_type: str, expects_more_rows: bool = False
) -> None:
    """Refuse a model that is too large for the memory, or for the number of rows."""
    d = source.n_features
    n_values = math.prod(family_named(covariance_type).layout.shape(n_components, d))
    check_model_size(n_components, d, max(n_values, n_components * d))
    if source.summary.n_rows < (1 if expects_more_rows else max(n_components, 2)):
        raise ValueError(
            f"Expected n_samples >= n_components but got n_components = {n_components}, "
            f"n_samples = {source.summary.n_rows}. Rows of weight 0 do not count, and a "
            "minimum of 2 is required."
        )
