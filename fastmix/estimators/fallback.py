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
STOCK_FAMILIES = ("full", "tied", "diag", "spherical")


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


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
        is_ours = is_auto(value) or (name == "reg_covar" and value is None)
        values[name] = parameter.default if is_ours else value
    return values


def _beyond_stock(estimator: Any) -> list[str]:
    """The options in use that scikit-learn's loop does not have."""
    names = "penalty", "covariance_shape", "min_scale", "frozen", "forgetting"
    floor = estimator.eigenvalue_floor
    is_used = {name: getattr(estimator, name, None) is not None for name in names} | {
        "covariance_type": estimator.covariance_type not in STOCK_FAMILIES,
        "init_params": not isinstance(estimator.init_params, str),
        "on_empty": getattr(estimator, "on_empty", None) in ("drop", "raise"),
        "allow_missing": getattr(estimator, "allow_missing", False),
        "accelerate": estimator.accelerate not in ("auto", False),
        "eigenvalue_floor": not isinstance(floor, str) and np.any(floor),
    }
    return [name for name in is_used if is_used[name]]


def not_in_stock_loop(what: str) -> ValueError:
    return ValueError(
        f"{what} cannot be used here: overridden private steps and Array API input run "
        "scikit-learn's own loop."
    )


@contextlib.contextmanager
def stock_settings(estimator: Any, **arguments: Any) -> Iterator[None]:
    """Let scikit-learn's loop run on the estimator, and refuse what that loop would ignore."""
    given = [name for name, value in arguments.items() if value is not None]
    if refused := _beyond_stock(estimator) + given:
        raise not_in_stock_loop(", ".join(refused))
    stock = stock_parameters(estimator)
    own = {
        n: getattr(estimator, n) for n, value in stock.items() if value is not getattr(estimator, n)
    }
    vars(estimator).update({name: stock[name] for name in own})
    try:
        yield
    finally:
        vars(estimator).update(own)
