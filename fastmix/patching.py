"""Speeding up scikit-learn's own mixture classes, in place.

Five methods are replaced where scikit-learn defines them. Each lends the estimator's parameters to
its twin in `fastmix.compat`, so types, pickles, signatures and tags all stay scikit-learn's.
"""

import functools
import multiprocessing
from collections.abc import Callable

import numpy as np
from sklearn import mixture
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from . import compat
from .estimators.base import FastMixture
from .estimators.export import SKLEARN_ATTRIBUTES
from .estimators.fallback import log_fallback, logger, reason_to_fall_back, sklearn_class
from .estimators.validation import Data, all_or_nothing, defaults, validating

Method = Callable[..., object]

# The base of both classes, which defines all five methods.
_OWNER = mixture.GaussianMixture.__mro__[1]
_TWINS = {
    mixture.GaussianMixture: compat.GaussianMixture,
    mixture.BayesianGaussianMixture: compat.BayesianGaussianMixture,
}
#: scikit-learn's own methods, while the patch is in force.
_originals: dict[str, Method] = {}


def _copy_attributes(source: BaseEstimator, target: BaseEstimator) -> None:
    for name in SKLEARN_ATTRIBUTES:
        if hasattr(source, name):
            setattr(target, name, getattr(source, name))


def _twin(model: BaseEstimator) -> FastMixture:
    """The same model in `fastmix.compat`. What a subclass has added stays behind."""
    cls = sklearn_class(model)
    twin = _TWINS[cls](**{name: getattr(model, name) for name in defaults(cls)})
    _copy_attributes(model, twin)
    return twin


def _is_plain(model: BaseEstimator, X: Data) -> bool:
    """Whether scikit-learn's validation, which costs as much as a small fit, would return ``X``."""
    is_table = type(X) is np.ndarray and X.ndim == 2 and X.dtype in (np.float64, np.float32)
    return is_table and not hasattr(model, "feature_names_in_")


@validating
def _fit_by_twin(model: BaseEstimator, X: Data, method: str) -> object:
    with all_or_nothing(model):
        with np.errstate(all="ignore"):
            is_valid = _is_plain(model, X) and len(X) > 1 and X.size and np.isfinite(X.sum())
        if not is_valid:
            X = validate_data(model, X, dtype=[np.float64, np.float32], ensure_min_samples=2)
        twin = _twin(model)
        result = getattr(twin, method)(X)
        _copy_attributes(twin, model)
        model.lower_bound_ = np.float64(twin.lower_bound_)  # a NumPy scalar, as callers expect
    return result


def _is_for_twin(model: BaseEstimator, X: Data) -> bool:
    is_sklearns = sklearn_class(model) is not None and not isinstance(model, FastMixture)
    return is_sklearns and not reason_to_fall_back(model, X)


def _faster_fit(original: Method) -> Method:
    def fit(self: BaseEstimator, X: Data, y: object = None) -> object:
        # The original calls fit_predict, whose labels it drops but which a subclass may override.
        if type(self).fit_predict is not _OWNER.fit_predict or not _is_for_twin(self, X):
            return original(self, X, y)
        _fit_by_twin(self, X, "fit")
        return self

    return fit


def _faster_fit_predict(original: Method) -> Method:
    def fit_predict(self: BaseEstimator, X: Data, y: object = None) -> object:
        if _is_for_twin(self, X):
            return _fit_by_twin(self, X, "fit_predict")
        if not isinstance(self, FastMixture):  # which has said so itself
            log_fallback(self, reason_to_fall_back(self, X) or "it is another kind of mixture")
        return original(self, X, y)

    return fit_predict


def _faster_scores(original: Method) -> Method:
    def scores(self: BaseEstimator, X: Data) -> object:
        if _is_for_twin(self, X) and hasattr(self, "precisions_cholesky_"):
            rows = X if _is_plain(self, X) else validate_data(self, X, reset=False)
            try:
                return getattr(_twin(self), original.__name__)(rows)
            except (AttributeError, ValueError) as error:
                # scikit-learn scores some models that fastmix refuses, such as one with NaN in it.
                logger.debug("%s is scored by scikit-learn: %s", type(self).__name__, error)
        return original(self, X)

    return scores


_FASTER = {"fit": _faster_fit, "fit_predict": _faster_fit_predict} | dict.fromkeys(
    ["predict", "predict_proba", "score_samples"], _faster_scores
)


class _Patch:
    """Restores on exit the state that `patch_sklearn` found."""

    def __init__(self, was_patched: bool) -> None:
        self._was_patched = was_patched

    def __enter__(self) -> None:
        return None

    def __exit__(self, *error: object) -> None:
        if not self._was_patched:
            unpatch_sklearn()


def patch_sklearn() -> _Patch:
    """Make ``sklearn.mixture``'s two classes fit and score as those of `fastmix.compat` do.

    The classes are changed in place, so instances, subclasses and imports from before the call
    gain too, and a fitted model is of scikit-learn's own type.

    Returns
    -------
    context manager
        The patch is in force at once. In a ``with`` statement it ends with the block.
    """
    was_patched = bool(_originals)
    if not was_patched:
        for name, faster in _FASTER.items():
            original = _originals[name] = getattr(_OWNER, name)
            setattr(_OWNER, name, functools.wraps(original)(faster(original)))
    return _Patch(was_patched)


def unpatch_sklearn() -> None:
    """Undo `patch_sklearn`. Fitted models keep working."""
    while _originals:
        setattr(_OWNER, *_originals.popitem())


class _PatchOnArrival:
    """Patches the process that unpickles it, and becomes another for that one's workers."""

    def __reduce__(self) -> tuple[Callable[[], "_PatchOnArrival"], tuple[()]]:
        return patch_with_workers, ()


def patch_with_workers() -> _PatchOnArrival:
    """Patch this process for good, and the workers that multiprocessing or joblib will start."""
    patch_sklearn()
    # Each new process object copies these settings and is pickled with them. Nothing public is.
    settings = multiprocessing.current_process()._config  # type: ignore[attr-defined]
    return settings.setdefault("fastmix", _PatchOnArrival())
