"""The cases that scikit-learn's own loop must run."""

import contextlib
import functools
import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np
import sklearn
from sklearn.mixture._bayesian_mixture import BayesianGaussianMixture
from sklearn.mixture._gaussian_mixture import GaussianMixture

_STEP_PREFIXES = (
    "_check",
    "_compute",
    "_e_step",
    "_estimate",
    "_initialize",
    "_m_step",
    "_set_par",
    "_get_parameters",
)
_NOT_STEPS = ("_check_feature_names", "_check_n_features")


def stock_class(cls: type) -> type:
    """The scikit-learn class from which an estimator derives."""
    return GaussianMixture if issubclass(cls, GaussianMixture) else BayesianGaussianMixture


@functools.cache
def _steps(stock: type) -> frozenset[str]:
    return frozenset(n for n in dir(stock) if n.startswith(_STEP_PREFIXES) and n not in _NOT_STEPS)


@functools.lru_cache(maxsize=256)
def _overrides_steps(cls: type) -> bool:
    stock = stock_class(cls)
    return any(getattr(cls, name) is not getattr(stock, name) for name in _steps(stock))


def needs_stock_loop(estimator: Any, X: Any) -> bool:
    """Whether X is Array API input, or private steps are overridden that a pass would skip."""
    cls: type = type(estimator)
    if _overrides_steps(cls) or not _steps(stock_class(cls)).isdisjoint(vars(estimator)):
        return True
    if isinstance(X, np.ndarray) or not sklearn.get_config()["array_api_dispatch"]:
        return False
    return hasattr(X, "__array_namespace__") or hasattr(X, "__dlpack__")


def stock_parameters(estimator: Any) -> dict[str, Any]:
    """The estimator's values for scikit-learn's parameters, with its defaults for "auto"."""
    values = {}
    for name, parameter in inspect.signature(stock_class(type(estimator))).parameters.items():
        value = getattr(estimator, name)
        is_auto = (isinstance(value, str) and value == "auto") or (
            name == "reg_covar" and value is None
        )
        values[name] = parameter.default if is_auto else value
    return values


@contextlib.contextmanager
def stock_settings(estimator: Any, **arguments: Any) -> Iterator[None]:
    """Let scikit-learn's loop run on the estimator, and refuse what that loop would ignore."""
    names = "penalty", "covariance_shape", "min_scale", "frozen", "forgetting"
    options = {name: getattr(estimator, name, None) for name in names} | arguments
    options["allow_missing"] = getattr(estimator, "allow_missing", False) or None
    options["accelerate"] = estimator.accelerate is True or None
    floor = estimator.eigenvalue_floor
    options["eigenvalue_floor"] = None if isinstance(floor, str) or not np.any(floor) else floor
    if refused := [name for name, value in options.items() if value is not None]:
        raise ValueError(
            f"{', '.join(refused)} cannot be used here: overridden private steps and Array API "
            "input run scikit-learn's own loop."
        )
    stock = stock_parameters(estimator)
    own = {
        n: getattr(estimator, n) for n, value in stock.items() if value is not getattr(estimator, n)
    }
    vars(estimator).update({name: stock[name] for name in own})
    try:
        yield
    finally:
        vars(estimator).update(own)
