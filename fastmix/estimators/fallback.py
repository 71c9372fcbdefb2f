"""The cases that scikit-learn's own code must run, and how they are handed to it."""

import contextlib
import functools
import inspect
import logging
import operator
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture

from .assignment import forget_assignments
from .sklearn_private import STEPS
from .validation import Method, all_or_nothing, defaults, is_auto, own_defaults

SKLEARN_FAMILIES = ("full", "tied", "diag", "spherical")

logger = logging.getLogger("fastmix")
_GET_STEPS = {cls: operator.attrgetter(*steps) for cls, steps in STEPS.items()}
_OWN_STEPS = {cls: tuple(steps.values()) for cls, steps in STEPS.items()}
# Settings of fastmix's own parameters under which scikit-learn's loop does what was asked.
_HARMLESS = {"accelerate": False, "eigenvalue_floor": 0, "on_empty": "keep", "shrinkage": 0}


def sklearn_class(estimator: BaseEstimator) -> Any:
    """The class of scikit-learn's from which an estimator derives, or None."""
    if isinstance(estimator, GaussianMixture):
        return GaussianMixture
    return BayesianGaussianMixture if isinstance(estimator, BayesianGaussianMixture) else None


def reason_to_fall_back(estimator: BaseEstimator, X: object) -> str:
    """Why the kernels cannot do this estimator's work on ``X``, or "" if they can."""
    base, cls = sklearn_class(estimator), type(estimator)
    if base is None:
        return ""
    steps, own = STEPS[base], vars(estimator)
    if _GET_STEPS[base](cls) != _OWN_STEPS[base] or not own.keys().isdisjoint(steps.keys()):
        changed = [name for name in steps if name in own or getattr(cls, name) is not steps[name]]
        return f"it overrides {', '.join(changed)}"
    if isinstance(X, np.ndarray) or not get_config()["array_api_dispatch"]:
        return ""
    is_array_api = hasattr(X, "__array_namespace__") or hasattr(X, "__dlpack__")
    return "X is an Array API array" if is_array_api else ""


def log_fallback(estimator: BaseEstimator, reason: str) -> None:
    logger.info("%s is fitted by scikit-learn's loop, since %s.", type(estimator).__name__, reason)


def refusal(what: str, reason: str) -> ValueError:
    return ValueError(f"{what} cannot be used here: scikit-learn's own code runs, since {reason}.")


def sklearn_parameters(estimator: BaseEstimator) -> dict[str, object]:
    """The estimator's values for scikit-learn's parameters, with its defaults for "auto"."""
    values = {}
    for name, default in defaults(sklearn_class(estimator)).items():
        value = getattr(estimator, name)
        is_ours = is_auto(value) or (name == "reg_covar" and value is None)
        values[name] = default if is_ours else value
    return values


def _beyond_sklearn(estimator: BaseEstimator) -> list[str]:
    """The options in use that scikit-learn's loop would ignore."""
    ours = own_defaults(estimator)
    is_used = {
        "covariance_type": estimator.covariance_type not in SKLEARN_FAMILIES,
        "init_params": not isinstance(estimator.init_params, str),
    }
    for name in sorted(ours.keys() - defaults(sklearn_class(estimator)) - {"n_jobs"}):
        value, default = getattr(estimator, name), ours[name]
        unused = default, _HARMLESS.get(name, default)
        is_used[name] = not any(np.array_equal(value, each) for each in unused)  # type: ignore[arg-type]
    return [name for name in is_used if is_used[name]]


@contextlib.contextmanager
def _in_sklearns_loop(estimator: BaseEstimator, reason: str) -> Iterator[None]:
    """Stand in for "auto" while scikit-learn fits, and refuse what it would ignore."""
    if refused := _beyond_sklearn(estimator):
        raise refusal(", ".join(refused), reason)
    log_fallback(estimator, reason)
    theirs = sklearn_parameters(estimator)
    ours = {name: getattr(estimator, name) for name in theirs}
    with all_or_nothing(estimator):
        vars(estimator).update(theirs)
        yield
        vars(estimator).update(ours)
        forget_assignments(estimator)


def _has_own_fit_predict(cls: type[BaseEstimator]) -> bool:
    return not cls.fit_predict.__module__.startswith("fastmix.")


def _given(call: inspect.BoundArguments) -> dict[str, object]:
    """The arguments by name, without the optional ones that are None."""
    _, *arguments = call.arguments.items()
    return {name: value for name, value in arguments if value is not None or name == "X"}


def _run_sklearns(method: Callable[..., object], call: inspect.BoundArguments, why: str) -> object:
    estimator, given = call.arguments["self"], _given(call)
    theirs = getattr(sklearn_class(estimator), method.__name__)
    if refused := given.keys() - inspect.signature(theirs).parameters.keys():
        raise refusal(", ".join(sorted(refused)), why)
    if method.__name__ != "fit_predict":  # which scikit-learn's fit calls
        return theirs(estimator, **given)
    with _in_sklearns_loop(estimator, why):
        return theirs(estimator, **given)


def or_sklearn(method: Method) -> Method:
    """Run scikit-learn's method of the same name when there is a `reason_to_fall_back`."""

    @functools.wraps(method)
    def choose(self: BaseEstimator, *args: object, **kwargs: object) -> object:
        is_draw = method.__name__ == "sample"
        X = getattr(self, "means_", None) if is_draw else args[0] if args else kwargs.get("X")
        if reason := reason_to_fall_back(self, X):
            call = inspect.signature(method).bind(self, *args, **kwargs)
            return _run_sklearns(method, call, reason)
        if method.__name__ == "fit" and _has_own_fit_predict(type(self)):
            # scikit-learn's fit goes through fit_predict, and a subclass may rely on that.
            self.fit_predict(**_given(inspect.signature(method).bind(self, *args, **kwargs)))
            return self
        return method(self, *args, **kwargs)

    return cast(Method, choose)
