"""Compiling the kernels ahead of time."""

import itertools
import warnings
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from sklearn.exceptions import ConvergenceWarning

from . import compat
from .estimators.bayesian import BayesianGaussianMixture
from .estimators.fallback import SKLEARN_FAMILIES
from .estimators.gaussian import GaussianMixture
from .fitting.loop.stopping import HEAVY_WORK
from .kernels import Array
from .model.families import family_named

# Any other width runs on the machine code of one of these.
_WIDTHS = (*range(1, 9), *range(13, 17), *range(82, 90, 2))
_N_COMPONENTS = 4
# Enough values that a pass takes threads and, for float32 rows, float32 arithmetic.
_N_VALUES = 100_000


def _clusters(d: int, dtype: DTypeLike) -> Array:
    n = max(_N_VALUES // d, 4096)
    noise = np.random.default_rng(0).normal(size=(n, d))
    return (20 + 4 * noise + 20 * (np.arange(n) % _N_COMPONENTS)[:, None]).astype(dtype)


def _fit(model: Any, X: Array) -> None:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.set_params(n_components=_N_COMPONENTS, max_iter=2, random_state=0, n_jobs=2).fit(X)


def _exercise(model: Any, X: Array) -> None:
    _fit(model, X)
    for method in "predict", "predict_proba", "score_samples", "score", "icl", "impute":
        if hasattr(model, method):
            getattr(model, method)(X)
    model.sample(len(X))


def _heavy(X: Array, family: str) -> Array:
    """Enough copies of the rows that a default fit turns to float32."""
    work = len(X) * family_named(family).layout.row_cost(X.shape[1], _N_COMPONENTS)
    return np.tile(X, (1 + int(HEAVY_WORK // work), 1))


def _warm_low_rank(d: int, dtype: DTypeLike) -> None:
    """Any other number of factors runs on the machine code of one of these."""
    X = _clusters(max(d, 9), dtype)
    for n_factors in 4, 8:
        model = GaussianMixture(covariance_type="low_rank", n_factors=n_factors)
        _exercise(model, X)
        _exercise(model, X[:100])
        _fit(model, _heavy(X, "low_rank"))


def warmup(
    n_features: int | Iterable[int] = _WIDTHS,
    covariance_types: str | Iterable[str] = SKLEARN_FAMILIES,
    dtypes: Iterable[DTypeLike] = ("float64", "float32"),
    allow_missing: bool = False,
) -> None:
    """Fill Numba's disk cache, so that later processes fit and score without compiling.

    The cache serves only the kind of processor for which it was filled. To build it on one machine
    and use it on another, set ``NUMBA_CPU_NAME`` and ``NUMBA_CPU_FEATURES`` alike on both.

    Parameters
    ----------
    n_features : int or iterable of int, optional
        The widths of the data. The default covers every width.
    covariance_types : str or iterable of str, optional
        The default is scikit-learn's four.
    dtypes : iterable of dtype, default=("float64", "float32")
        The dtypes of the data.
    allow_missing : bool, default=False
        Whether to compile the kernels for missing values as well.
    """
    widths: Any = [n_features] if isinstance(n_features, Integral) else n_features
    families = [covariance_types] if isinstance(covariance_types, str) else covariance_types
    for d, dtype, family in itertools.product(widths, dtypes, families):
        if family_named(family).has_factors:
            _warm_low_rank(d, dtype)
            continue
        X = _clusters(d, dtype)
        estimators: list[type] = [GaussianMixture, compat.GaussianMixture]
        if family in SKLEARN_FAMILIES:
            estimators += [BayesianGaussianMixture, compat.BayesianGaussianMixture]
        for estimator in estimators:
            for rows in X, X[:100]:  # a few float32 rows run in float64
                _exercise(estimator(covariance_type=family), rows)
        for estimator in estimators[::2]:
            _fit(estimator(covariance_type=family), _heavy(X, family))
        if allow_missing and X.dtype.kind == "f":
            X[::7, 0] = np.nan
            _exercise(GaussianMixture(covariance_type=family, allow_missing=True), X)
